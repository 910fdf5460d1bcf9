"""Writes distilgpt2 as `model.onnx`, with an explicit cache, and its settings and tokenizer.

Needs `pip install torch transformers onnxscript`.
"""

import argparse
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, DynamicCache

REPOSITORY = "distilbert/distilgpt2"


class Decoder(torch.nn.Module):
    """Maps new tokens and each layer's keys and values to the last logits and the longer cache."""

    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(REPOSITORY, attn_implementation="eager")

    def forward(self, tokens: torch.Tensor, past: list[torch.Tensor]) -> list[torch.Tensor]:
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        results = [self.model(tokens, past_key_values=cache, logits_to_keep=1).logits]
        for entry in cache.layers:
            results += [entry.keys, entry.values]
        return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("config.json", "tokenizer.json"):
        hf_hub_download(REPOSITORY, name, local_dir=folder)

    decoder = Decoder().eval()
    config = decoder.model.config
    names = [f"{kind}_{layer}" for layer in range(config.n_layer) for kind in ("key", "value")]
    # The exporter would take a size of 0 or 1 for a fixed one.
    past = [torch.zeros(1, config.n_head, 5, config.n_embd // config.n_head) for _ in names]
    torch.onnx.export(
        decoder,
        (torch.zeros(1, 2, dtype=torch.int64), past),
        folder / "model.onnx",
        input_names=["input_ids", *(f"past_{name}" for name in names)],
        output_names=["logits", *(f"present_{name}" for name in names)],
        dynamic_shapes=({1: "new"}, [{2: "old"} for _ in names]),
    )


if __name__ == "__main__":
    main()
