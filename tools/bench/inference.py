"""Measures pdc beside ONNX Runtime and OpenVINO on models in the ONNX test-data layout.

Every measurement is a process of its own, the engines take turns, and the best round counts.
It prints two Markdown tables: time per run, and the costs around a run.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from measuring import Command, milliseconds, output_of, print_table

Tensors = dict[str, np.ndarray]
Run = Callable[[Tensors], object]

# The most that pdc may take, as a share of what ONNX Runtime does, under `--check`.
COMPILE_LIMIT = 5.0
COLD_START_LIMIT = 1 / 8
ARENA_LIMIT = 1.1


def load_onnxruntime(threads: int) -> Callable[[Path], Run]:
    import onnxruntime

    def load(model: Path) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model, options)
        return lambda inputs: session.run(None, inputs)

    return load


def load_openvino(threads: int) -> Callable[[Path], Run]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Sends no usage data.
    import openvino

    def load(model: Path) -> Run:
        config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        request = openvino.Core().compile_model(model, "CPU", config).create_infer_request()
        return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)

    return load


PEERS = {"ONNX Runtime": load_onnxruntime, "OpenVINO": load_openvino}


def serve_as_peer(args: argparse.Namespace) -> None:
    """Prints a peer's times. Starting Python and importing the peer do not count."""
    model, inputs = args.cases[0], dict(np.load(args.cases[1]))
    load = PEERS[args.peer](args.threads)
    loaded: list[Run] = []
    load_ms = milliseconds(lambda: loaded.append(load(model)))
    first_ms, _ = (milliseconds(lambda: loaded[0](inputs)) for _ in range(2))
    times: list[float] = []
    while len(times) < 3 or sum(times) < args.seconds * 1e3:
        times.append(milliseconds(lambda: loaded[0](inputs)))
    print(json.dumps({"load": load_ms, "first": first_ms, "median_ms": statistics.median(times)}))


def measure(data_set: Path, scratch: Path, args: argparse.Namespace) -> dict[str, float]:
    """The best of each figure over the rounds. A peer that cannot run the model has none."""
    model, artifact, inputs = data_set.parent / "model.onnx", scratch / "m.pdc", scratch / "in.npz"
    tensors = map(onnx.load_tensor, data_set.glob("input_*.pb"))
    arrays: dict[str, Any] = {t.name: onnx.numpy_helper.to_array(t) for t in tensors}
    np.savez(inputs, **arrays)
    given: Command = [artifact, "--inputs", inputs]
    threads: Command = ["--threads", str(args.threads)]
    budget: Command = [*threads, "--seconds", str(args.seconds)]

    best: dict[str, float] = {}

    def record(name: str, value: float) -> None:
        best[name] = min(value, best.get(name, value))

    for _ in range(args.rounds):
        artifact.unlink(missing_ok=True)
        record(
            "compile", milliseconds(lambda: output_of([args.pdc, "compile", model, "-o", artifact]))
        )
        record("cold", milliseconds(lambda: output_of([args.pdc, "run", *given, *threads])))
        bench = json.loads(output_of([args.pdc, "bench", *given, *budget, "--json"]))
        record("pdc", bench["median_ms"])
        for peer in PEERS:
            try:
                command = [sys.executable, __file__, model, inputs, "--as", peer, *budget]
                times = json.loads(output_of(command))
            except subprocess.CalledProcessError:
                continue
            record(peer, times["median_ms"])
            record(f"{peer} load", times["load"])
            record(f"{peer} cold", times["load"] + times["first"])
    memory = json.loads(output_of([args.pdc, "inspect", *given, "--json"]))
    return best | {key: memory[key] for key in ("arena_bytes", "peak_live_bytes")}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path, help="folders to search for data sets")
    parser.add_argument("--pdc", default="target/release/pdc")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--check", action="store_true", help="fail if a cost is above its limit")
    parser.add_argument("--as", dest="peer", choices=PEERS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    if args.peer:
        serve_as_peer(args)
        return 0

    speeds, costs = [], []
    cold_starts, within_limits = [], True
    for data_set in sorted(found for case in args.cases for found in case.rglob("test_data_set_*")):
        name = f"{data_set.parent.name} {data_set.name.removeprefix('test_data_set_')}"
        with tempfile.TemporaryDirectory() as scratch:
            best = measure(data_set, Path(scratch), args)
        lead = min(best[peer] for peer in PEERS if peer in best) / best["pdc"]
        times = [f"{best[engine]:.3g}" if engine in best else "-" for engine in ("pdc", *PEERS)]
        speeds.append([name, *times, f"{lead:.2f}"])

        compiling = best["compile"] / best["ONNX Runtime load"]
        cold = best["cold"] / best["ONNX Runtime cold"]
        arena = best["arena_bytes"] / max(best["peak_live_bytes"], 1)
        with_ratios = [
            f"{best['compile']:.0f} ({compiling:.2f})",
            f"{best['cold']:.1f} ({cold:.3f})",
        ]
        costs.append([name, *with_ratios, f"{best['arena_bytes'] / 1e6:.2f} ({arena:.2f})"])
        within_limits &= compiling <= COMPILE_LIMIT and arena <= ARENA_LIMIT
        cold_starts.append((best["pdc"], cold))

    print_table(["Model and input", "pdc, ms", *(f"{peer}, ms" for peer in PEERS), "Ratio"], speeds)
    print_table(["Model and input", "Compile, ms", "Cold start, ms", "Arena, MB"], costs)
    # In a long run the start is lost, so it is judged on the shortest.
    within_limits &= min(cold_starts)[1] <= COLD_START_LIMIT
    return int(args.check and not within_limits)


if __name__ == "__main__":
    sys.exit(main())
