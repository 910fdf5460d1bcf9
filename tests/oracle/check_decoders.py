"""Compares the greedy tokens of `pdc generate` with those of `transformers`, in f32.

It takes the folders that export_decoders.py wrote, and keeps each one's reference in it. The command
takes no sound, so Whisper only gets its reference here: an ignored test in tests/decoders.rs reads it.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

NEW_TOKENS = 64
SHORT_PROMPT = "translate English to German: The history of compilers began when people grew tired."
# It is longer than the chunks in which pdc reads a prompt.
LONG_PROMPT = " ".join(f"Line {number} comes before line {number + 1}." for number in range(60))
# The start, English, transcription and no timestamps.
WHISPER_START = [50258, 50259, 50359, 50363]


def greedy(model: Any, start: list[int], **encoded: Any) -> list[int]:
    """The next tokens, with none of the settings that `generate` would apply."""
    import torch

    name = "decoder_input_ids" if encoded else "input_ids"
    added: list[int] = []
    cache = None
    for _ in range(NEW_TOKENS):
        ids = {name: torch.tensor([added[-1:] or start])}
        result = model(**ids, **encoded, past_key_values=cache, use_cache=True)
        cache = result.past_key_values
        added.append(int(result.logits[0, -1].argmax()))
    return added


def source_model(folder: Path) -> Any:
    """The model that a folder was exported from, in f32."""
    # These take long to import, and a run with stored references needs neither.
    import torch
    import transformers

    name = (folder / "source.txt").read_text()
    source = folder / name if (folder / name).exists() else name
    config = transformers.AutoConfig.from_pretrained(source)
    options = {"dtype": torch.float32, "attn_implementation": "eager"}
    if config.model_type == "whisper":
        return transformers.AutoModelForSpeechSeq2Seq.from_pretrained(source, **options)
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM.from_pretrained(source, **options)
    return transformers.AutoModelForCausalLM.from_pretrained(source, **options)


def make_references(folder: Path) -> list[dict[str, list[int]]]:
    import torch
    import transformers

    torch.set_grad_enabled(False)
    model = source_model(folder)
    config = model.config
    if config.model_type == "whisper":
        time = torch.arange(3000) / 40
        features = torch.sin(time * torch.linspace(0.5, 4, 80)[:, None])[None] * torch.sin(time / 3)
        features.numpy().tofile(folder / "features.f32")
        added = greedy(model, WHISPER_START, encoder_outputs=model.get_encoder()(features))
        return [{"prompt": WHISPER_START, "added": added}]

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompts = [tokenizer(text).input_ids for text in (SHORT_PROMPT, LONG_PROMPT)]
    if not config.is_encoder_decoder:
        return [{"prompt": prompt, "added": greedy(model, prompt)} for prompt in prompts]
    references = []
    for prompt in prompts:
        encoded = model.get_encoder()(torch.tensor([prompt]))
        added = greedy(model, [config.decoder_start_token_id], encoder_outputs=encoded)
        references.append({"prompt": prompt, "added": added})
    return references


def difference(pdc: Path, folder: Path, references: list[dict[str, list[int]]]) -> str | None:
    """How pdc's tokens differ, when it continues all the prompts in one batch."""
    command = [str(pdc), "generate", str(folder), "--tokens", str(NEW_TOKENS)]
    for reference in references:
        command += ["--ids", ",".join(map(str, reference["prompt"]))]
    command += ["--ignore-end", "--greedy", "--json"]
    result = subprocess.run(command, check=False, capture_output=True, text=True)
    if result.returncode:
        return f"pdc ended with status {result.returncode}: {result.stderr.strip()}"
    for reference, added in zip(references, json.loads(result.stdout)["ids"], strict=True):
        if added != reference["added"]:
            return f"after {len(reference['prompt'])} tokens, {added} is not {reference['added']}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--pdc", type=Path, default=Path("target/release/pdc"))
    arguments = parser.parse_args()
    failures = 0
    for folder in arguments.folders:
        stored = folder / "references.json"
        if not stored.exists():
            stored.write_text(json.dumps(make_references(folder)))
        if (folder / "features.f32").exists():
            print(f"{folder.name}: left to tests/decoders.rs", flush=True)
            continue
        cause = difference(arguments.pdc, folder, json.loads(stored.read_text()))
        print(f"{folder.name}: {cause or f'{NEW_TOKENS} tokens agree'}", flush=True)
        failures += cause is not None
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
