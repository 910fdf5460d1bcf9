"""Checks that models, and `pdc generate`, give the same bits at every number of threads.

Usage: same_bits.py DECODER FOLDER ...

DECODER is a folder from ONNX Runtime GenAI's builder. Each FOLDER holds cases, as for `check.py`.
"""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from cases import data_sets, save_npz
from check import call

PDC = "target/release/pdc"
THREADS = (1, 2, 3, 16, 64)

Tensors = dict[str, np.ndarray]
# Gives a result at so many threads.
Trial = Callable[[int], object]


def running(artifact: Path, inputs: Tensors) -> Trial:
    given = artifact.with_name("in.npz")
    taken = artifact.with_name("out.npz")

    def run(threads: int) -> dict[str, bytes]:
        save_npz(given, inputs)
        call(PDC, "run", artifact, "--inputs", given, "--output", taken, "--threads", str(threads))
        with np.load(taken) as outputs:
            return {name: tensor.tobytes() for name, tensor in outputs.items()}

    return run


def generating(artifact: Path, lengths: list[int]) -> Trial:
    prompts = [f"--ids={','.join(str(100 + 37 * at) for at in range(it))}" for it in lengths]
    flags = ["--tokens", "24", "--ignore-end", "--greedy", "--json"]

    def run(threads: int) -> object:
        report = call(PDC, "generate", artifact, *prompts, *flags, "--threads", str(threads))
        return json.loads(report)["ids"]

    return run


def decoder_inputs(model: Path, past: int, tokens: int) -> Tensors:
    random = np.random.default_rng(0)
    inputs = {
        "input_ids": random.integers(100, 40_000, (1, tokens)),
        "attention_mask": np.ones((1, past + tokens), np.int64),
    }
    config = json.loads(model.with_name("genai_config.json").read_text())["model"]["decoder"]
    cache = (1, config["num_key_value_heads"], past, config["head_size"])
    for value in onnx.load(model, load_external_data=False).graph.input:
        if value.name not in inputs:
            inputs[value.name] = random.normal(size=cache).astype(np.float32)
    return inputs


def trials(decoder: Path, folders: list[Path], artifact: Path) -> Iterator[tuple[str, Trial]]:
    for data in (data for folder in folders for data in data_sets(folder)):
        call(PDC, "compile", data.model, "-o", artifact)
        yield data.name, running(artifact, data.inputs())
    call(PDC, "compile", decoder, "-o", artifact)
    for lengths in ([300], [5, 60, 131]):
        yield f"tokens after {lengths}", generating(artifact, lengths)
    # Equal tokens could hide a last bit, so the scores and the cache are compared too.
    model = decoder / "model.onnx"
    call(PDC, "compile", model, "-o", artifact)
    for past, tokens in ((0, 150), (700, 1)):
        inputs = decoder_inputs(model, past, tokens)
        yield f"scores of {tokens} after {past}", running(artifact, inputs)


def main() -> int:
    decoder, *folders = map(Path, sys.argv[1:])
    agreements = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, trial in trials(decoder, folders, Path(scratch) / "model.pdc"):
            expected = trial(THREADS[0])
            different = [threads for threads in THREADS[1:] if trial(threads) != expected]
            if different:
                print(f"{name} differs on {different} threads", flush=True)
            agreements.append(not different)
    print(f"{sum(agreements)} of {len(agreements)} have the same bits on {THREADS} threads")
    return int(not all(agreements))


if __name__ == "__main__":
    sys.exit(main())
