"""Compares what `pdc generate` makes of text and sound with `generate` of `transformers`, in f32.

check_decoders.py gives only ids. This also covers each folder's tokenizer, chat template, start
tokens and suppressed tokens. It takes the same folders, after that script has run.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import transformers
from check_decoders import source_model

NEW_TOKENS = 16
TEXT = "translate English to German: The café's 2 naïve owners said “yes”."

# The flags of a prompt, and the text that should come of it.
Case = tuple[list[str], str]


def cases(folder: Path, scratch: Path) -> Iterator[Case]:
    model = source_model(folder)
    config = model.config
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def continuation(prompt: torch.Tensor) -> str:
        tokens = model.generate(prompt, max_new_tokens=NEW_TOKENS, do_sample=False)[0]
        added = tokens if config.is_encoder_decoder else tokens[prompt.shape[1] :]
        return str(tokenizer.decode(added, skip_special_tokens=True))

    if config.model_type == "whisper":
        features = np.fromfile(folder / "features.f32", np.float32).reshape(1, 80, 3000)
        np.save(scratch / "features.npy", features)
        flags = ["--input", f"input_features={scratch / 'features.npy'}"]
        yield flags, continuation(torch.from_numpy(features))
        return
    yield ["--prompt", TEXT], continuation(torch.tensor([tokenizer(TEXT).input_ids]))
    if tokenizer.chat_template:
        messages = [{"role": "user", "content": TEXT}]
        chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)
        yield ["--chat", TEXT], continuation(torch.tensor([chat["input_ids"]]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--pdc", type=Path, default=Path("target/release/pdc"))
    arguments = parser.parse_args()
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        for folder in arguments.folders:
            for flags, expected in cases(folder, Path(scratch)):
                command = [str(arguments.pdc), "generate", str(folder), *flags]
                command += ["--tokens", str(NEW_TOKENS), "--greedy", "--json"]
                [found] = json.loads(subprocess.check_output(command))["texts"]
                verdict = "agrees" if found == expected else f"is not {expected!r}"
                print(f"{folder.name} {flags[0]}: {found!r} {verdict}", flush=True)
                failures += found != expected
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
