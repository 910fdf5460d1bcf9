"""Measures pdc beside ONNX Runtime and OpenVINO on models in the ONNX test-data layout.

Every measurement is a process of its own, the engines take turns, and the best round counts.
It prints Markdown tables, and with `--page` also puts them in a page, with a chart beside it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import chart
import numpy as np
import onnx
from measuring import Command, milliseconds, output_of, publish, run_for_peak, table
from peers import PEERS

HERE = Path(__file__).parent
REFERENCE = "ONNX Runtime"

# The most that pdc may take, as a share of what ONNX Runtime does, under `--check`.
COMPILE_LIMITS = {"Cranelift": 5.0, "LLVM": 60.0}
COLD_START_LIMIT = 1 / 8
MEMORY_LIMITS = {"minilm 1x128": 0.6, "resnet50 1": 1.0}
# The same as a share of the bytes that are live at once.
ARENA_LIMIT = 1.1

# For each engine, its figures by name.
Figures = dict[str, dict[str, float]]


def machine_limits(scratch: Path, threads: int) -> dict[str, float]:
    native = ["-O", "-Ctarget-cpu=native", "-Ctarget-feature=-prefer-256-bit"]
    output_of(["rustc", "--edition=2024", *native, HERE / "limits.rs", "-o", scratch / "limits"])
    return dict(json.loads(output_of([scratch / "limits", str(threads)])))


def weight_bytes(model: Path) -> int:
    """The bytes of the weights that every run reads whole, which leaves out lookup tables."""
    graph = onnx.load(model).graph
    read = {name for node in graph.node if node.op_type != "Gather" for name in node.input}
    return sum(onnx.numpy_helper.to_array(t).nbytes for t in graph.initializer if t.name in read)


def flops(model: Path, inputs: Path, pdc: str) -> float:
    """The operations of a run that convolves directly."""
    flags = ["--disable-pass", "winograd", "--profile", "--seconds", "0.01", "--json"]
    kernels = json.loads(output_of([pdc, "bench", model, "--inputs", inputs, *flags]))["profile"]
    return float(sum(kernel["gflops"] * kernel["ms"] for kernel in kernels) * 1e6)


def measure(data_set: Path, scratch: Path, args: argparse.Namespace) -> Figures:
    """The best of each figure over the rounds. A peer that cannot run the model has none."""
    model, inputs = data_set.parent / "model.onnx", scratch / "in.npz"
    tensors = map(onnx.load_tensor, data_set.glob("input_*.pb"))
    arrays: dict[str, Any] = {t.name: onnx.numpy_helper.to_array(t) for t in tensors}
    np.savez(inputs, **arrays)
    threads: Command = ["--threads", str(args.threads)]
    budget: Command = [*threads, "--seconds", str(args.seconds)]
    best: Figures = defaultdict(dict)

    def record(engine: str, **figures: float) -> None:
        for name, value in figures.items():
            best[engine][name] = min(value, best[engine].get(name, value))

    def measure_backend(backend: str, compiler: str) -> None:
        artifact = scratch / f"{backend}.pdc"
        artifact.unlink(missing_ok=True)
        compiling: Command = [compiler, "compile", model, "-o", artifact]
        record(backend, load=milliseconds(lambda: output_of(compiling)))
        # The default build runs both artifacts, as a runtime without LLVM would.
        given: Command = [artifact, "--inputs", inputs]
        running: Command = [args.pdc, "run", *given, *threads]
        record(backend, cold=milliseconds(lambda: output_of(running)))
        report, peak = run_for_peak([args.pdc, "bench", *given, *budget, "--json"])
        memory = json.loads(output_of([args.pdc, "inspect", *given, "--json"]))
        arena = memory["arena_bytes"] / max(memory["peak_live_bytes"], 1)
        record(backend, ms=json.loads(report)["median_ms"], bytes=peak, arena=arena)

    for _ in range(args.rounds):
        for backend, compiler in args.compilers.items():
            measure_backend(backend, compiler)
        for peer in PEERS:
            command = [sys.executable, HERE / "peers.py", peer, model, inputs, *budget]
            try:
                record(peer, **json.loads(output_of(command)))
            except subprocess.CalledProcessError:
                print(f"{peer} cannot run {data_set}", file=sys.stderr)
    record("work", flops=flops(model, inputs, args.pdc), bytes=weight_bytes(model))
    return dict(best)


def leads(figures: Figures) -> dict[str, float]:
    fastest = min(figures[peer]["ms"] for peer in PEERS if peer in figures)
    return {name: fastest / figures[name]["ms"] for name in COMPILE_LIMITS if name in figures}


def share(figures: Figures, engine: str, figure: str) -> float:
    return figures[engine][figure] / figures[REFERENCE][figure]


def report(results: dict[str, Figures], backends: list[str], limits: dict[str, float]) -> str:
    engines = [*backends, *PEERS]
    speeds, starts, sizes = [], [], []
    for name, figures in results.items():
        floor = max(figures["work"][kind] / limits[f"{kind}_per_ms"] for kind in ("flops", "bytes"))

        def cells(figure: str, unit: float, figures: Figures = figures) -> list[str]:
            found = (figures.get(engine, {}).get(figure) for engine in engines)
            return ["-" if x is None else f"{float(f'{x / unit:.3g}'):g}" for x in found]

        reached = floor / min(figures[backend]["ms"] for backend in backends)
        ratios = [f"{lead:.2f}" for lead in leads(figures).values()]
        speeds.append([name, *cells("ms", 1), *ratios, f"{reached:.0%}"])
        starts.append([name, *cells("cold", 1), *cells("load", 1)[: len(backends)]])
        sizes.append([name, *cells("bytes", 1e6), f"{figures[backends[0]]['arena']:.2f}"])
    gflops, bandwidth = limits["flops_per_ms"] / 1e6, limits["bytes_per_ms"] / 1e6
    return "\n".join(
        [
            f"Limits: {gflops:.0f} GFLOP/s, and {bandwidth:.0f} GB/s from memory.\n",
            table(["Run, ms", *engines, *(f"Lead, {b}" for b in backends), "Of limit"], speeds),
            table(["Cold start, ms", *engines, *(f"Compile, {b}" for b in backends)], starts),
            table(["Peak memory, MB", *engines, "Arena / live"], sizes),
        ]
    )


def is_within_limits(results: dict[str, Figures], backend: str) -> bool:
    # In a long run the start is lost, so it is judged on the shortest.
    shortest = min(results, key=lambda name: results[name][backend]["ms"])
    checks = [(shortest, "cold", COLD_START_LIMIT)]
    checks += [(name, "load", COMPILE_LIMITS[backend]) for name in results]
    checks += [(name, "bytes", most) for name, most in MEMORY_LIMITS.items() if name in results]
    verdicts = [figures[backend]["arena"] <= ARENA_LIMIT for figures in results.values()]
    for name, figure, most in checks:
        found = share(results[name], backend, figure)
        print(f"{backend}, {name}, {figure}: {found:.3f} of {REFERENCE}'s; at most {most:g}")
        verdicts.append(found <= most)
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path, help="folders to search for data sets")
    parser.add_argument("--pdc", default="target/release/pdc", help="the default build")
    parser.add_argument("--pdc-llvm", help="a build with LLVM")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--page", type=Path, help="the Markdown file to bring up to date")
    parser.add_argument("--check", action="store_true", help="fail if a cost is above its limit")
    args = parser.parse_args()
    args.compilers = {"Cranelift": args.pdc} | ({"LLVM": args.pdc_llvm} if args.pdc_llvm else {})
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])

    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        limits = machine_limits(Path(scratch), args.threads)
        for found in sorted(path for case in args.cases for path in case.rglob("test_data_set_*")):
            name = f"{found.parent.name} {found.name.removeprefix('test_data_set_')}"
            results[name] = measure(found, Path(scratch), args)
    publish(report(results, list(args.compilers), limits), args.page, "inference")
    if args.page:
        bars = {name: leads(figures) for name, figures in results.items()}
        chart.draw(bars, args.page.with_suffix(".svg"))
    verdicts = [is_within_limits(results, backend) for backend in args.compilers if args.check]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
