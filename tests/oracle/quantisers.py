"""Runs ONNX Runtime's quantisers in each of their modes, and compares pdc with it on the results.

Each result is checked twice. With every node given ONNX Runtime's own inputs, codes must agree but
for a rare step at a tie. As a whole model, where one such step leads to others, pdc must be about
as near to ONNX Runtime as that is to the float model.
"""

import argparse
import fnmatch
import itertools
import logging
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
import prequantised
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType, matmul_nbits_quantizer
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from quantisable import SAMPLES, Feed, Sample

Quantiser = Callable[[Sample, Path], None]
Level = ort.GraphOptimizationLevel
# How far a whole model may be from ONNX Runtime's result, in multiples of the error of quantising.
DRIFT = 1.5
# How far one node's floats may be, as a share of their norm: as a rule, where it rounds to bytes
# inside as the model says, and where each engine chooses how to.
NOISE = {"plain": 1e-3, "dynamic": 5e-3, "free": 3e-2}
# The share of a node's codes that may be one step off, and the operators that have more. ONNX
# Runtime's softmax is only that exact, and the mean of an even number of codes is often a tie.
TIES = 0.02
MORE_TIES = {"QLinearSoftmax": 1, "QLinearAveragePool": 0.25, "AveragePool": 0.25}
# On AVX2, ONNX Runtime's sums saturate unless 8-bit weights keep to 7 bits.
SAFE: dict[str, Any] = {"reduce_range": True}


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feed: Feed) -> None:
        self.feeds = iter([feed])

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def static(sample: Sample, path: Path, **options: Any) -> None:
    onnx.save(sample.model, path)
    options.setdefault("extra_options", {"ForceQuantizeNoInputCheck": True})
    quantization.quantize_static(path, path, Calibration(sample.feed), **options)


def dynamic(sample: Sample, path: Path, **options: Any) -> None:
    onnx.save(sample.model, path)
    options["extra_options"] |= {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(path, path, **options)


def copied(model: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(model.SerializeToString())


def blockwise(sample: Sample, path: Path, config: Any) -> None:
    quantiser = matmul_nbits_quantizer.MatMulNBitsQuantizer(
        copied(sample.model), bits=config.bits, algo_config=config
    )
    quantiser.process()
    onnx.save(quantiser.model.model, path)


def bitsandbytes(sample: Sample, path: Path, kind: int, block: int) -> None:
    quantiser = MatMulBnb4Quantizer(copied(sample.model), kind, block)
    quantiser.process()
    onnx.save(quantiser.model.model, path)


def static_modes() -> Iterator[tuple[str, Quantiser]]:
    u8, i8 = QuantType.QUInt8, QuantType.QInt8
    pairs = {"u8u8": (u8, u8), "u8i8": (u8, i8), "i8i8": (i8, i8)}
    only_qdq = {
        "u16i8": (QuantType.QUInt16, i8),
        "i16i16": (QuantType.QInt16, QuantType.QInt16),
        "u8i4": (u8, QuantType.QInt4),
        "u16u4": (QuantType.QUInt16, QuantType.QUInt4),
    }
    for form, types in ((QuantFormat.QOperator, pairs), (QuantFormat.QDQ, pairs | only_qdq)):
        for (name, (inputs, weights)), channels in itertools.product(types.items(), (False, True)):
            options = {"activation_type": inputs, "weight_type": weights, "per_channel": channels}
            safe = SAFE if weights in (u8, i8) else {}
            mode = partial(static, quant_format=form, **options, **safe)
            yield f"{form.name}_{name}{'_channels' * channels}".lower(), mode
    for option in ("UseQDQContribOps", "AddQDQPairToWeight", "DedicatedQDQPair"):
        yield f"qdq_{option.lower()}", partial(static, extra_options={option: True}, **SAFE)


def dynamic_modes() -> Iterator[tuple[str, Quantiser]]:
    for weights, channels in itertools.product((QuantType.QInt8, QuantType.QUInt8), (False, True)):
        extra = {"MatMulConstBOnly": channels, "EnableSubgraph": True}
        options = {"weight_type": weights, "per_channel": channels, "extra_options": extra}
        name = f"dynamic_{weights.name}{'_channels' * channels}".lower()
        yield name, partial(dynamic, **options, **SAFE)


def weight_modes() -> Iterator[tuple[str, Quantiser]]:
    default = matmul_nbits_quantizer.DefaultWeightOnlyQuantConfig
    with_tables = {"op_types_to_quantize": ("MatMul", "Gather")}
    for bits, is_symmetric, level in itertools.product((2, 4, 8), (False, True), (0, 4)):
        tables = with_tables if bits == 4 else {}
        config = default(32, is_symmetric, level, bits=bits, **tables)
        name = f"blocks_{bits}{'_symmetric' * is_symmetric}_level{level}"
        yield name, partial(blockwise, config=config)
    for is_symmetric in (False, True):
        config = default(16, is_symmetric, quant_format=QuantFormat.QDQ)
        yield f"blocks_qdq{'_symmetric' * is_symmetric}", partial(blockwise, config=config)
    yield (
        "blocks_hqq",
        partial(blockwise, config=matmul_nbits_quantizer.HQQWeightOnlyQuantConfig(32)),
    )
    for name, kind, block in (("fp4", 0, 64), ("nf4", 1, 16)):
        yield f"blocks_{name}", partial(bitsandbytes, kind=kind, block=block)


def run_peer(path: Path, feed: Feed, level: Any, saved: Path | None = None) -> Feed:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(saved or "")
    # Its layout for float convolutions is for one machine, and is no part of quantising.
    session = ort.InferenceSession(path, options, disabled_optimizers=["NchwcTransformer"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def distance(found: np.ndarray, expected: np.ndarray) -> float:
    if found.shape != expected.shape:
        return np.inf
    return float(np.linalg.norm(found - expected)) / max(float(np.linalg.norm(expected)), 1e-30)


class Fault(Exception):
    pass


def run_pdc(pdc: str, path: Path, feed: Feed) -> Feed:
    given, taken = path.with_name("in.npz"), path.with_name("out.npz")
    np.savez(given, allow_pickle=False, **feed)
    taken.unlink(missing_ok=True)
    command = [pdc, "run", str(path), "--inputs", str(given), "--output", str(taken)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Fault(" ".join(done.stderr.split()))
    return dict(np.load(taken))


def check_whole(pdc: str, path: Path, feed: Feed, exact: Feed) -> None:
    found = run_pdc(pdc, path, feed)
    for name, expected in run_peer(path, feed, Level.ORT_DISABLE_ALL).items():
        error, loss = distance(found[name], expected), distance(expected, exact[name])
        if not error <= DRIFT * loss + 1e-4:
            raise Fault(
                f"{name} is off by {error:.4f} of its norm, where quantising loses {loss:.4f}"
            )


def compare(node: onnx.NodeProto, found: np.ndarray, expected: np.ndarray) -> None:
    if found.shape != expected.shape or found.dtype != expected.dtype:
        raise Fault(f"{node.op_type} gives {found.dtype}{found.shape}")
    if expected.dtype.kind != "f":
        steps = np.abs(found.astype(np.int64) - expected)
        share = MORE_TIES.get(node.op_type, TIES)
        if steps.max() > 1 or steps.sum() > max(1, share * steps.size):
            raise Fault(
                f"{node.op_type}: {np.count_nonzero(steps)} off by up to {steps.max()} steps"
            )
        return
    is_free = any(it.name == "accuracy_level" and it.i == 4 for it in node.attribute)
    noise = NOISE["free" if is_free else "dynamic" if "Dynamic" in node.op_type else "plain"]
    is_finite = np.isfinite(expected)
    agree = np.array_equal(found[~is_finite], expected[~is_finite], equal_nan=True)
    error = distance(found[is_finite].astype(float), expected[is_finite].astype(float))
    if not (agree and error <= noise):
        raise Fault(f"{node.op_type} is off by {error:.4f} of its norm")


def is_tie(node: onnx.NodeProto, tensors: Feed) -> np.ndarray:
    """Where a QLinearAdd's exact sum is halfway between two codes.

    That is not rare: if one scale is twice another, every other sum is a tie.
    """
    inputs: list[np.ndarray] = [
        tensors[name.removesuffix(".given")].astype(float) for name in node.input[:7]
    ]
    a, a_scale, a_zero, b, b_scale, b_zero, scale = inputs
    steps = ((a - a_zero) * a_scale + (b - b_zero) * b_scale) / scale
    return np.asarray(np.abs(steps % 1 - 0.5) < 1e-4)


def check_nodes(pdc: str, path: Path, feed: Feed) -> None:
    """Cuts the graph at each tensor that a node computes, but for the floats next to codes."""
    model, cut = onnx.load(path), path.with_name("cut.onnx")
    graph = model.graph
    rounded = {node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    makers = {name: node for node in graph.node for name in node.output if name}
    outputs = {output.name for output in graph.output}
    stored = {tensor.name for tensor in graph.initializer}
    inner = [
        name
        for name, node in makers.items()
        if name not in rounded | outputs
        and node.op_type != "DequantizeLinear"
        and name != prequantised.CODES
        if not stored.issuperset(node.input)
    ]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    onnx.save(model, cut)
    expected = run_peer(cut, feed, Level.ORT_DISABLE_ALL)

    # Shapes stay inside, since ranks depend on them.
    given = {name: expected[name] for name in inner if expected[name].ndim > 1}
    for node in graph.node:
        node.input[:] = [f"{name}.given" if name in given else name for name in node.input]
    for name, value in given.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(f"{name}.given", kind, value.shape))
    onnx.save(model, cut)
    found = run_pdc(pdc, cut, feed | {f"{name}.given": value for name, value in given.items()})
    tensors = {it.name: onnx.numpy_helper.to_array(it) for it in graph.initializer} | expected
    for name, value in expected.items():
        node = makers[name]
        if node.op_type == "QLinearAdd" and tensors.keys() >= {
            it.removesuffix(".given") for it in node.input
        }:
            is_neighbour = np.abs(found[name].astype(np.int64) - value) == 1
            found[name] = np.where(is_neighbour & is_tie(node, tensors), value, found[name])
        if node.op_type == "QuantizeLinear":
            node = makers.get(node.input[0], node)
        compare(node, found[name], value)


def from_case(folder: Path) -> Sample:
    model = onnx.load(folder / "model.onnx")
    tensors = map(onnx.load_tensor, sorted(min(folder.glob("test_data_set_*")).glob("input_*.pb")))
    return Sample(model, {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors})


def operators(path: Path) -> set[str]:
    return {f"{node.domain}.{node.op_type}".lstrip(".") for node in onnx.load(path).graph.node}


class Tally:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.verdicts: Counter[str] = Counter()
        self.operators: set[str] = set()

    def is_wanted(self, name: str) -> bool:
        return any(fnmatch.fnmatch(name, pattern) for pattern in self.args.patterns)

    def check(self, name: str, sample: Sample, quantise: Quantiser | None) -> None:
        """Checks the quantised model, and the one that ONNX Runtime saves after optimising it."""
        plain, saved = self.folder / "plain.onnx", self.folder / "saved.onnx"
        onnx.save(sample.model, plain)
        try:
            exact = run_peer(plain, sample.feed, Level.ORT_DISABLE_ALL)
            if quantise:
                quantise(sample, plain)
                run_peer(plain, sample.feed, Level.ORT_DISABLE_ALL)
                run_peer(plain, sample.feed, Level.ORT_ENABLE_ALL, saved)
        except Exception as error:  # noqa: BLE001, since its errors share no base class.
            self.note("beyond ONNX Runtime", name, error)
            return
        for path in (plain, saved) if quantise else (plain,):
            self.operators |= operators(path)
            try:
                check_nodes(self.args.pdc, path, sample.feed)
                if quantise:
                    check_whole(self.args.pdc, path, sample.feed, exact)
                self.verdicts["passed"] += 1
            except Fault as fault:
                self.note("failed", f"{name} ({path.stem})", fault)
                if keep := self.args.keep:
                    (keep / f"{name}_{path.name}").write_bytes(path.read_bytes())
                    np.savez(keep / f"{name}.npz", allow_pickle=False, **sample.feed)

    def note(self, verdict: str, name: str, cause: Exception) -> None:
        self.verdicts[verdict] += 1
        print(f"{verdict}: {name}: {' '.join(str(cause).split())[:200]}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'encoder_qdq*'")
    parser.add_argument("--pdc", default="target/release/pdc")
    parser.add_argument("--cases", nargs="*", type=Path, help="test folders, for models of theirs")
    parser.add_argument("--keep", type=Path, help="a folder for the models that fail")
    parser.add_argument("--at-least", type=int, default=1, help="passes needed")
    args = parser.parse_args()
    logging.disable(logging.CRITICAL)
    ort.set_default_logger_severity(4)

    samples = {case.name: from_case(case) for case in args.cases or []}
    samples = samples or {make.__name__: make() for make in SAMPLES}
    modes = [*static_modes(), *dynamic_modes(), *weight_modes()]
    with tempfile.TemporaryDirectory() as folder:
        tally = Tally(args, Path(folder))
        for name, sample in () if args.cases else prequantised.operators():
            if tally.is_wanted(f"single_{name}"):
                tally.check(f"single_{name}", sample, None)
        for (model, sample), (mode, quantise) in itertools.product(samples.items(), modes):
            has_products = any(node.op_type == "MatMul" for node in sample.model.graph.node)
            if tally.is_wanted(f"{model}_{mode}") and (has_products or "blocks" not in mode):
                tally.check(f"{model}_{mode}", sample, quantise)
    print("operators:", *sorted(tally.operators))
    print(", ".join(f"{count} {verdict}" for verdict, count in tally.verdicts.most_common()))
    return int(tally.verdicts["failed"] > 0 or tally.verdicts["passed"] < args.at_least)


if __name__ == "__main__":
    sys.exit(main())
