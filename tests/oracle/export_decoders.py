"""Writes language models as people get them, a folder for each, for check_decoders.py.

It needs `optimum-onnx`. A folder's `source.txt` names the model that `transformers` compares it with.
"""

import argparse
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from optimum.exporters.onnx import onnx_export_from_model

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SETTINGS = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]


def tiny_model(folder: Path, kind: str, **options: Any) -> Any:
    """A random model, with weights so large that each token depends on all those before it."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    sizes = {
        "vocab_size": len(tokenizer),
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 8192,
        "initializer_range": 0.2,
        "tie_word_embeddings": False,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes | options)
    # The other implementations leave out Gemma's soft cap.
    implementation = "eager" if kind == "gemma2" else "sdpa"
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation=implementation
    ).eval()
    model.save_pretrained(folder / "source")
    model.config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "source.txt").write_text("source")
    return model


def export_tiny(folder: Path, kind: str, **options: Any) -> None:
    model = tiny_model(folder, kind, **options)
    onnx_export_from_model(model, folder, task="text-generation-with-past", do_validation=False)


def export_pretrained(folder: Path, name: str) -> None:
    if transformers.AutoConfig.from_pretrained(name).is_encoder_decoder:
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)
        task = "text2text-generation-with-past"
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        task = "text-generation-with-past"
    onnx_export_from_model(model, folder, task=task, do_validation=False)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    (folder / "source.txt").write_text(name)


class FlatCache(torch.nn.Module):
    """Takes and gives the cache as a list of tensors, which is what an exporter can trace."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any, mask: Any, past: list[Any]) -> tuple[Any, ...]:
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        logits = self.model(ids, attention_mask=mask, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export_plain(folder: Path, layers: int) -> None:
    """`torch.onnx.export` alone, with the cache of so many layers: all of them, or none."""
    model = tiny_model(folder, "llama")
    parts = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
    past = [torch.zeros(2, 2, 5, 16) for _ in parts]
    free = torch.export.Dim.DYNAMIC
    rows = {0: free, 1: free}
    torch.onnx.export(
        FlatCache(model).eval(),
        (torch.ones(2, 3).long(), torch.ones(2, 8 if past else 3).long(), past),
        folder / "model.onnx",
        input_names=["input_ids", "attention_mask", *(f"past_key_values.{p}" for p in parts)],
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_shapes=(rows, rows, [{0: free, 2: free} for _ in parts]),
    )


def download_whisper(folder: Path) -> None:
    graphs = [
        f"onnx/{graph}{precision}.onnx"
        for graph in ("encoder_model", "decoder_model_merged")
        for precision in ("", "_quantized")
    ]
    (folder / "onnx").mkdir()
    for file in SETTINGS + graphs:
        shutil.copyfile(hf_hub_download("Xenova/whisper-tiny", file), folder / file)
    (folder / "source.txt").write_text("openai/whisper-tiny")


GEMMA: dict[str, Any] = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 16}
MAKERS: dict[str, Callable[[Path], None]] = {
    "qwen2": partial(export_tiny, kind="qwen2"),
    "qwen3": partial(export_tiny, kind="qwen3", head_dim=32),
    "gemma2": partial(export_tiny, kind="gemma2", attn_logit_softcapping=5.0, **GEMMA),
    "gemma3": partial(export_tiny, kind="gemma3_text", sliding_window_pattern=2, **GEMMA),
    "phi": partial(export_tiny, kind="phi", num_key_value_heads=4),
    "phi3": partial(export_tiny, kind="phi3"),
    "whisper-tiny": download_whisper,
    "llama-plain": partial(export_plain, layers=2),
    "t5-small": partial(export_pretrained, name="google-t5/t5-small"),
    "distilgpt2": partial(export_pretrained, name="distilbert/distilgpt2"),
    "smollm2": partial(export_pretrained, name=SMOLLM2),
    "llama-no-cache": partial(export_plain, layers=0),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MAKERS)}; all by default")
    arguments = parser.parse_args()
    for name in arguments.names or MAKERS:
        folder = arguments.folder / name
        if folder.exists():
            continue
        # A folder gets its name once it is whole, so a run that was stopped can be taken up again.
        partial_folder = folder.with_name(f".{name}")
        shutil.rmtree(partial_folder, ignore_errors=True)
        partial_folder.mkdir(parents=True)
        MAKERS[name](partial_folder)
        partial_folder.rename(folder)
        print(name, flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
