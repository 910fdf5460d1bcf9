"""Measures what it gains to skip padding, in an LSTM and in an encoder, beside the peers.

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
from onnx import helper, numpy_helper
from peers import PEERS

Inputs = dict[str, np.ndarray]

BATCH, WIDTH, SHORTEST, LONGEST = 32, 256, 5, 100
LENGTHS = {
    "5 to 100": np.random.default_rng(0).permutation(np.linspace(SHORTEST, LONGEST, BATCH).round()),
    "one of 100, the rest 5": np.array([LONGEST] + [SHORTEST] * (BATCH - 1)),
    "all 100": np.full(BATCH, LONGEST),
}
MASK, GROUP = "attention_mask", 4

# The leads that `--check` asks for.
LSTM_LEAD, ENCODER_LEAD = 1.3, 1.2


class Race:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch, self.files = args, scratch, 0

    def saved(self, inputs: Inputs) -> Path:
        self.files += 1
        path = self.scratch / f"{self.files}.npz"
        np.savez(path, allow_pickle=False, **inputs)
        return path

    def pdc(self, model: Path, inputs: Inputs, *flags: str) -> Command:
        given = self.saved(inputs)
        output_of([self.args.pdc, "compile", model, "-o", given.with_suffix(".pdc"), *flags])
        return [self.args.pdc, "bench", given.with_suffix(".pdc"), "--inputs", given, "--json"]

    def peer(self, name: str, model: Path, batches: list[Inputs]) -> Command:
        script = Path(__file__).with_name("peers.py")
        return [sys.executable, script, name, model, *map(self.saved, batches)]

    def times(self, commands: dict[str, Command]) -> dict[str, float]:
        budget = ["--threads", str(self.args.threads), "--seconds", str(self.args.seconds)]
        best = dict.fromkeys(commands, float("inf"))
        for _ in range(self.args.rounds):
            for name, command in commands.items():
                report = json.loads(output_of([*command, *budget]))
                best[name] = min(best[name], report.get("median_ms") or report["ms"])
        return best


def lstm_model(path: Path) -> None:
    rng = np.random.default_rng(1)
    shapes = {"w": (1, 4 * WIDTH, WIDTH), "r": (1, 4 * WIDTH, WIDTH), "b": (1, 8 * WIDTH)}
    weights = [
        numpy_helper.from_array(rng.normal(0, WIDTH**-0.5, shape).astype(np.float32), name)
        for name, shape in shapes.items()
    ]
    node = helper.make_node("LSTM", ["x", *shapes, "lengths"], ["y", "h", "c"], hidden_size=WIDTH)
    inputs = [
        helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["time", "batch", WIDTH]),
        helper.make_tensor_value_info("lengths", onnx.TensorProto.INT32, ["batch"]),
    ]
    outputs = [helper.make_tensor_value_info(it, onnx.TensorProto.FLOAT, None) for it in "yhc"]
    graph = helper.make_graph([node], "lstm", inputs, outputs, weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )


def race_lstm(race: Race) -> float:
    model, rows, leads = race.scratch / "lstm.onnx", [], []
    lstm_model(model)
    x = np.random.default_rng(2).normal(size=(LONGEST, BATCH, WIDTH)).astype(np.float32)
    for label, lengths in LENGTHS.items():
        inputs: Inputs = {"x": x, "lengths": lengths.astype(np.int32)}
        peer = race.peer("ONNX Runtime", model, [inputs])
        ours, theirs = race.times({"pdc": race.pdc(model, inputs), "peer": peer}).values()
        leads.append(theirs / ours)
        rows.append(
            [label, f"{lengths.sum():.0f}", f"{ours:.2f}", f"{theirs:.2f}", f"{leads[-1]:.2f}"]
        )
    header = ["LSTM lengths", "Tokens", "pdc, ms", "ONNX Runtime, ms", "Lead"]
    publish(table(header, rows), race.args.page, "lstm")
    return leads[0]


def sorted_groups(inputs: Inputs) -> list[Inputs]:
    """Sentences of like length together, each group padded only to its own longest."""
    lengths = inputs[MASK].sum(axis=1)
    groups = np.split(np.argsort(lengths), range(GROUP, len(lengths), GROUP))
    return [{name: x[rows, : lengths[rows].max()] for name, x in inputs.items()} for rows in groups]


def race_encoder(race: Race, data_set: Path) -> float:
    tensors = [onnx.load_tensor(path) for path in data_set.glob("input_*.pb")]
    inputs = {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}
    model = data_set.with_name("model.onnx")
    commands = {"pdc, --unpad": race.pdc(model, inputs, "--unpad", MASK)}
    for name in PEERS:
        commands[f"{name}, padded"] = race.peer(name, model, [inputs])
        commands[f"{name}, sorted groups of {GROUP}"] = race.peer(
            name, model, sorted_groups(inputs)
        )
    times = race.times(commands)
    ours, *theirs = times.values()
    rows = [[name, f"{ms:.1f}", f"{ms / ours:.2f}"] for name, ms in times.items()]
    publish(table(["Encoder", "ms", "pdc's lead"], rows), race.args.page, "encoder")
    return min(theirs) / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data_set", type=Path, nargs="?", help="an encoder's batch, padded on the right"
    )
    parser.add_argument("--pdc", default="target/release/pdc")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--page", type=Path, help="the Markdown file to bring up to date")
    parser.add_argument("--check", action="store_true", help="fail if a lead is too small")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        race = Race(args, Path(scratch))
        is_behind = race_lstm(race) < LSTM_LEAD
        if args.data_set:
            is_behind |= race_encoder(race, args.data_set) < ENCODER_LEAD
    sys.exit(args.check and is_behind)


if __name__ == "__main__":
    main()
