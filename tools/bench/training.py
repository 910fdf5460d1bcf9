"""Measures pdc's training steps beside eager PyTorch's, with its fused optimisers.

Every measurement is a process of its own, the engines take turns, and the best round counts.
PyTorch runs convolutions in both memory formats, and its better figure counts.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from measuring import Command, milliseconds, output_of, publish, run_for_peak, status_bytes, table

# Under `--check`: the least lead in time, and the most of PyTorch's memory on ResNet-18.
LEADS = {"Cranelift": 1.5, "LLVM": 1.5}
MEMORY_LIMIT = 0.7
# The most that recomputation may take, as a share of the plain step's.
RECOMPUTED_ARENA_LIMIT = 0.7
RECOMPUTED_TIME_LIMIT = 1.4

TITLES = {
    "lenet": "LeNet, batch 64, Adam",
    "resnet18": "ResNet-18, 16x128x128, momentum",
    "minilm": "MiniLM, 8x64, Adam",
}


def images(*shape: int) -> dict[str, Any]:
    random = np.random.default_rng(0)
    return {"x": random.random(shape, np.float32), "label": random.integers(10, size=shape[0])}


def batch_of(name: str) -> dict[str, Any]:
    if name != "minilm":
        return images(64, 1, 28, 28) if name == "lenet" else images(16, 3, 128, 128)
    random = np.random.default_rng(0)
    ids = random.integers(30_000, size=(8, 64))
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
        "label": random.random((8, 64, 384), np.float32),
    }


def serve_as_peer(name: str, channels_last: bool, args: argparse.Namespace) -> None:
    """Prints PyTorch's time, and how far it grew from when it had been imported."""
    import torch
    from torch import nn
    from torchvision.models import resnet18
    from transformers import BertConfig, BertModel

    torch.set_num_threads(args.threads)
    batch = {key: torch.from_numpy(array) for key, array in batch_of(name).items()}
    label = batch.pop("label")
    idle = status_bytes("VmRSS")

    model: Any
    if name == "minilm":
        sizes: dict[str, Any] = {"hidden_size": 384, "intermediate_size": 1536}
        config = BertConfig(num_hidden_layers=6, num_attention_heads=12, **sizes)
        model = BertModel(config, add_pooling_layer=False).eval()  # The ONNX file has no dropout.
    elif name == "lenet":
        first, second = nn.Conv2d(1, 20, 5), nn.Conv2d(20, 50, 5)
        pool = (nn.ReLU(inplace=True), nn.MaxPool2d(2))
        model = nn.Sequential(first, *pool, second, *pool, nn.Flatten(), nn.Linear(800, 10))
    else:
        model = resnet18()
    if channels_last:
        model = model.to(memory_format=torch.channels_last)
        batch["x"] = batch["x"].to(memory_format=torch.channels_last)
    optimiser = (
        torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9, fused=True)
        if name == "resnet18"
        else torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    )

    def step() -> None:
        optimiser.zero_grad()
        if name == "minilm":
            nn.functional.mse_loss(model(**batch).last_hidden_state, label).backward()
        else:
            nn.functional.cross_entropy(model(batch["x"]), label).backward()
        optimiser.step()

    for _ in range(2):
        step()
    times: list[float] = []
    while len(times) < 3 or sum(times) < args.seconds * 1e3:
        times.append(milliseconds(step))
    print(json.dumps({"ms": statistics.median(times), "bytes": status_bytes("VmHWM") - idle}))


def compiled(name: str, batch: dict[str, Any], scratch: Path, pdc: str) -> Command:
    """The arguments that run a step on a batch."""
    artifact, inputs = scratch / f"{name}-{Path(pdc).name}.pdc", scratch / f"{name}.npz"
    output_of([pdc, "compile", scratch / f"{name}.pdir", "-o", artifact])
    np.savez(inputs, **batch)
    return [artifact, "--inputs", inputs]


def budget(args: argparse.Namespace) -> Command:
    return ["--threads", str(args.threads), "--seconds", str(args.seconds)]


def bench(step: Command, args: argparse.Namespace) -> dict[str, float]:
    """pdc's time, and the peak of its whole process."""
    report, peak = run_for_peak([args.pdc, "bench", *step, *budget(args), "--json"])
    return {"ms": json.loads(report)["median_ms"], "bytes": peak}


def best(rounds: list[dict[str, float]]) -> dict[str, float]:
    return {key: min(figures[key] for figures in rounds) for key in rounds[0]}


def race(scratch: Path, args: argparse.Namespace) -> bool:
    compilers = {"Cranelift": args.pdc} | ({"LLVM": args.pdc_llvm} if args.pdc_llvm else {})
    rows, within_limits = [], True
    for name, title in TITLES.items():
        steps = {
            key: compiled(name, batch_of(name), scratch, pdc) for key, pdc in compilers.items()
        }
        peer: Command = [sys.executable, __file__, args.minilm, "--as", name, *budget(args)]
        formats: list[Command] = [[]] if name == "minilm" else [[], ["--channels-last"]]
        own_rounds, peer_rounds = [], []
        for _ in range(args.rounds):
            own_rounds.append({backend: bench(step, args) for backend, step in steps.items()})
            peer_rounds += [json.loads(output_of([*peer, *flags])) for flags in formats]
        theirs = best(peer_rounds)
        row, most = [title, f"{theirs['ms']:.3g}"], 0.0
        for backend in compilers:
            own = best([figures[backend] for figures in own_rounds])
            lead, most = theirs["ms"] / own["ms"], max(most, own["bytes"])
            row.append(f"{own['ms']:.3g} ({lead:.2f})")
            within_limits &= lead >= LEADS[backend]
        share = most / theirs["bytes"]
        rows.append([*row, f"{theirs['bytes'] / 1e6:.0f}", f"{most / 1e6:.0f} ({share:.2f})"])
        within_limits &= name != "resnet18" or share <= MEMORY_LIMIT
    times = ["PyTorch, ms", *(f"{backend}, ms (lead)" for backend in compilers)]
    publish(table(["Step", *times, "PyTorch, MB", "pdc, MB (share)"], rows), args.page, "training")
    return within_limits


def recompute(scratch: Path, args: argparse.Namespace) -> bool:
    batch = images(64, 3, 128, 128)
    steps = [compiled(name, batch, scratch, args.pdc) for name in ("resnet18", "recomputing")]
    rounds = [[bench(step, args)["ms"] for step in steps] for _ in range(args.rounds)]
    times = [min(column) for column in zip(*rounds, strict=True)]
    reports = [json.loads(output_of([args.pdc, "inspect", *step, "--json"])) for step in steps]
    arenas = [report["arena_bytes"] / 1e6 for report in reports]
    ratios = table(
        ["ResNet-18, 64x128x128", "Plain", "Recomputing", "Ratio"],
        [
            [title, f"{plain:.0f}", f"{again:.0f}", f"{again / plain:.2f}"]
            for title, (plain, again) in (("Step, ms", times), ("Arena, MB", arenas))
        ],
    )
    publish(ratios, args.page, "recomputation")
    is_small = arenas[1] <= RECOMPUTED_ARENA_LIMIT * arenas[0]
    return bool(is_small and times[1] <= RECOMPUTED_TIME_LIMIT * times[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minilm", type=Path, help="the ONNX file of all-MiniLM-L6-v2")
    parser.add_argument("--pdc", default="target/release/pdc")
    parser.add_argument("--pdc-llvm", help="a build with LLVM")
    parser.add_argument("--page", type=Path, help="the Markdown file to bring up to date")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--check", action="store_true", help="fail if a figure is past its limit")
    parser.add_argument("--as", dest="peer", choices=TITLES, help=argparse.SUPPRESS)
    parser.add_argument("--channels-last", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    if args.peer:
        serve_as_peer(args.peer, args.channels_last, args)
        return 0

    with tempfile.TemporaryDirectory() as scratch:
        output_of(["cargo", "bench", "--bench", "steps", "--", scratch, args.minilm.resolve()])
        verdicts = [race(Path(scratch), args), recompute(Path(scratch), args)]
    return int(args.check and not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
