"""Measures decoding with distilgpt2, in each format of weights, beside ONNX Runtime in f32.

Each engine reads the same text token by token, with a cache that grows as it does in generation.
Every round is a process of its own, the engines take turns, and each step's best time counts.
`examples/generate/export.py` writes the model.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from measuring import Command, output_of, table

Steps = dict[str, Any]

PEER = "ONNX Runtime f32"
FORMATS: dict[str, Command] = {
    "pdc f32": [],
    "pdc f16": ["--weights", "f16"],
    "pdc int8": ["--weights", "int8"],
}
# A time is the median of the steps around one of these lengths.
LENGTHS = (128, 512)
AROUND = 32
POSITIONS = 500

# What int8 weights must reach under `--check`.
LEAD = 2.5
AGREEMENT = 0.9


def tokens_of(text: Path) -> list[int]:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("distilbert/distilgpt2", "tokenizer.json"))
    # Runs of spaces are tokens that any precision would predict.
    tokens: list[int] = tokenizer.encode(" ".join(text.read_text("utf-8").split())).ids
    needed = max(LENGTHS) + AROUND
    if len(tokens) < needed:
        sys.exit(f"{text} has {len(tokens)} tokens, and {needed} are needed")
    return tokens[:needed]


def serve_as_peer(model: Path, tokens: list[int], threads: int) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    cache: dict[str, np.ndarray] = {
        past.name: np.zeros([n if isinstance(n, int) else 0 for n in past.shape], np.float32)
        for past in session.get_inputs()
        if past.name.startswith("past_")
    }
    wanted = ["logits", *(name.replace("past_", "present_") for name in cache)]
    steps: Steps = {"ms": [], "top": []}
    for token in tokens:
        inputs = cache | {"input_ids": np.array([[token]], np.int64)}
        start = time.perf_counter()
        logits, *present = session.run(wanted, inputs)
        steps["ms"].append((time.perf_counter() - start) * 1e3)
        steps["top"].append(int(logits.argmax()))
        cache = dict(zip(cache, present, strict=True))
    print(json.dumps(steps))


def measure(scratch: Path, args: argparse.Namespace) -> dict[str, Steps]:
    tokens, threads = [str(token) for token in tokens_of(args.text)], str(args.threads)
    commands: dict[str, Command] = {
        PEER: [sys.executable, __file__, args.model, "--threads", threads, "--as-peer", *tokens]
    }
    for number, (engine, flags) in enumerate(FORMATS.items()):
        artifact = scratch / f"{number}.pdc"
        keep_cache = ["--state", "present_*=past_*"]
        output_of([args.pdc, "compile", args.model, "-o", artifact, *keep_cache, *flags])
        commands[engine] = ["cargo", "bench", "--bench", "tokens", "--", artifact, threads, *tokens]

    best: dict[str, Steps] = {}
    for _ in range(args.rounds):
        for engine, command in commands.items():
            steps = json.loads(output_of(command))
            best[engine] = steps | {"ms": np.minimum(steps["ms"], best.get(engine, steps)["ms"])}
    return best


def around(length: int, steps: Steps, key: str) -> Any:
    return steps[key][length - AROUND : length + AROUND]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the ONNX file of distilgpt2")
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[2] / "LICENSE")
    parser.add_argument("--pdc", default="target/release/pdc")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--check", action="store_true", help="fail if a figure is past its limit")
    parser.add_argument("--as-peer", type=int, nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    if args.as_peer:
        serve_as_peer(args.model, args.as_peer, args.threads)
        return 0

    with tempfile.TemporaryDirectory() as scratch:
        engines = measure(Path(scratch), args)
    times = {
        engine: np.array([statistics.median(around(length, steps, "ms")) for length in LENGTHS])
        for engine, steps in engines.items()
    }
    rows, within_limits = [], True
    for engine, steps in engines.items():
        leads = times[PEER] / times[engine]
        agreement = np.equal(steps["top"], engines[PEER]["top"])[:POSITIONS].mean()
        cells = [f"{ms:.2f} ({lead:.2f})" for ms, lead in zip(times[engine], leads, strict=True)]
        rows.append([engine, *cells, f"{agreement:.1%}"])
        within_limits &= engine != "pdc int8" or (min(leads) >= LEAD and agreement >= AGREEMENT)
    header = ["Engine", *(f"At {n} tokens, ms (lead)" for n in LENGTHS), "Same top token"]
    print(table(header, rows))

    # A copy of the cache would show as a buffer that moves, or as the memory to hold the copy.
    steps, length = engines["pdc int8"], max(LENGTHS)
    moves, sizes = sum(around(length, steps, "moved")), steps["state_bytes"]
    print(
        f"Around {length} tokens the cache moved in {moves} of {2 * AROUND} steps. It has "
        f"{sum(sizes) / 1e6:.1f} MB, and all other tensors {steps['other_bytes'] / 1e6:.2f} MB."
    )
    # It may move once, since its room doubles when it is full.
    within_limits &= moves <= 1 and steps["other_bytes"] < min(sizes)
    return int(args.check and not within_limits)


if __name__ == "__main__":
    sys.exit(main())
