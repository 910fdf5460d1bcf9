"""Races Paddle Inference with oneDNN, on folders that `tests/oracle/export_vision.py` wrote.

The engines take turns, each in a process of its own, and the best of their medians counts.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from measuring import Command, output_of, publish, table
from peers import PADDLE_PEERS

# The lead that `--check` asks for.
LEAD = 1.2


def race(folder: Path, scratch: Path, args: argparse.Namespace) -> list[list[float]]:
    """For each thread count, pdc's time and then each peer's."""
    image = onnx.load_tensor(folder / "test_data_set_0/input_0.pb")
    model, inputs, artifact = folder / "model.json", scratch / "in.npz", scratch / "model.pdc"
    np.savez(inputs, allow_pickle=False, **{image.name: onnx.numpy_helper.to_array(image)})
    output_of([args.pdc, "compile", model, "-o", artifact])
    commands: list[Command] = [[args.pdc, "bench", artifact, "--inputs", inputs, "--json"]]
    script = Path(__file__).with_name("peers.py")
    commands += [[sys.executable, script, peer, model, inputs] for peer in PADDLE_PEERS]

    def measure(command: Command, threads: int) -> float:
        budget = ["--threads", str(threads), "--seconds", str(args.seconds)]
        report = json.loads(output_of([*command, *budget]).splitlines()[-1])
        return report.get("median_ms") or report["ms"]

    rounds = [
        [[measure(command, threads) for command in commands] for threads in args.threads]
        for _ in range(args.rounds)
    ]
    return np.min(rounds, axis=0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--pdc", default="target/release/pdc")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--page", type=Path, help="put the table between its `paddle` markers")
    parser.add_argument("--check", action="store_true", help="fail if a lead is too small")
    args = parser.parse_args()

    rows, leads = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for folder in args.folders:
            for threads, times in zip(args.threads, race(folder, Path(scratch), args), strict=True):
                leads.append(min(times[1:]) / times[0])
                rows.append([folder.name, str(threads), *(f"{x:.2f}" for x in (*times, leads[-1]))])
    header = ["Model", "Threads", *(f"{name}, ms" for name in ("pdc", *PADDLE_PEERS)), "Lead"]
    publish(table(header, rows), args.page, "paddle")
    sys.exit(args.check and min(leads) < LEAD)


if __name__ == "__main__":
    main()
