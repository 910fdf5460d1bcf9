"""Compares pdc with ONNX Runtime on seeded cases of its two attentions for decoders."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper

WIDTH = 32
Random = np.random.Generator


@dataclass
class Case:
    operator: str
    # By their positions.
    inputs: dict[int, np.ndarray]
    attributes: dict[str, Any]
    outputs: int = 3
    # For the outputs of which some elements are unspecified, the others.
    specified: dict[int, np.ndarray] = field(default_factory=dict)


def floats(random: Random, *shape: int) -> np.ndarray:
    return random.normal(size=shape).astype(np.float32)


def between(random: Random, least: int, most: int) -> int:
    return int(random.integers(least, most + 1))


def grouped(random: Random) -> Case:
    """A first prompt, a step, a later prompt or a padded chunk, with a draw of the other options."""
    kind = str(random.choice(["first", "step", "later", "chunk"]))
    batch = 1 if kind == "later" else between(random, 1, 3)
    length = 1 if kind == "step" else between(random, 2, 7)
    groups = between(random, 1, 2)
    heads = groups * between(random, 1, 3)
    evicts = random.random() < 0.3
    is_padded = kind == "chunk" or (kind == "first" and not evicts)
    counts = random.integers(1 if is_padded else length, length + 1, batch)
    past = random.integers(1, 12, batch) * (kind != "first")
    ends = past + counts
    total = int(past.max()) + length
    case = Case("GroupQueryAttention", {}, {"num_heads": heads, "kv_num_heads": groups})
    inputs = case.inputs
    attributes = case.attributes

    parts = [floats(random, batch, length, count * WIDTH) for count in (heads, groups, groups)]
    inputs |= {0: np.concatenate(parts, 2)} if random.random() < 0.3 else dict(enumerate(parts))
    inputs |= {5: (ends - 1).astype(np.int32), 6: np.array(total, np.int32)}
    case.specified[0] = (np.arange(length) < counts[:, None])[..., None]
    if kind == "chunk":
        inputs[16] = counts.astype(np.int32)

    window = between(random, 1, 5)
    capacity = int(past.max()) + between(random, 0, 1) * (length + 2)
    if evicts:
        capacity = window + between(random, 0, 3)
        attributes |= {"sliding_window_cache": 1, "local_window_size": window}
        step = capacity - window + 1
        held = ends - step * np.ceil(np.maximum(ends - capacity, 0) / step)
        case.specified[1] = case.specified[2] = (np.arange(capacity) < held[:, None])[
            :, None, :, None
        ]
    elif random.random() < 0.4:
        attributes["local_window_size"] = window
    elif kind != "chunk" and random.random() < 0.3:
        attributes["causal"] = 0
    add_caches(random, case, (batch, groups, capacity))

    if random.random() < 0.5:
        attributes |= {"do_rotary": 1, "rotary_interleaved": between(random, 0, 1)}
        angles = floats(random, 32, WIDTH // 2)
        inputs |= {7: np.cos(angles), 8: np.sin(angles)}
        if random.random() < 0.4:
            inputs[9] = random.integers(0, 20, (batch, length))
    if random.random() < 0.3:
        inputs[10] = floats(random, *random.choice([[1, heads], [batch, 1]]), length, total)
    if random.random() < 0.3:
        inputs[11] = floats(random, heads)
    for name, value in (("smooth_softmax", 1), ("softcap", 1.5), ("scale", 0.4)):
        if random.random() < 0.3:
            attributes[name] = value
    if not evicts and random.random() < 0.3:
        attributes["qk_output"] = between(random, 1, 2)
        case.outputs = 4
        case.specified[3] = case.specified[0][:, None]
    return case


def add_caches(random: Random, case: Case, shape: tuple[int, int, int]) -> None:
    bits = int(random.choice([0, 0, 4, 8]))
    per_channel = random.random() < 0.5
    for side, name in enumerate(("k_quant_type", "v_quant_type")):
        if not bits:
            case.inputs[3 + side] = floats(random, *shape, WIDTH)
            continue
        codes = random.integers(0, 256, (*shape, WIDTH * bits // 8), np.uint8)
        case.inputs[3 + side] = codes.view(np.int8) if bits == 8 else codes
        scales = random.uniform(3, 5, (1, shape[1], 1, WIDTH) if per_channel else 1) / 2**bits
        case.inputs[12 + side] = scales.astype(np.float32)
        case.attributes[name] = "PER_CHANNEL" if per_channel else "PER_TENSOR"
        case.attributes["kv_cache_bit_width"] = bits


def multi_head(random: Random) -> Case:
    """With no cache, a growing one, or a shared buffer that beams may read from each other."""
    kind = str(random.choice(["none", "growing", "shared", "beams"]))
    batch = 2 * between(random, 1, 2)
    length = 1 if kind == "beams" else between(random, 1, 5)
    heads = between(random, 1, 3)
    past = 0 if kind == "none" else between(random, 1, 4)
    total = past + length
    inputs = {position: floats(random, batch, length, heads * WIDTH) for position in range(3)}
    attributes: dict[str, Any] = {"num_heads": heads, "unidirectional": between(random, 0, 1)}
    if kind != "none":
        capacity = past if kind == "growing" else total + 2
        inputs |= {at: floats(random, batch, heads, capacity, WIDTH) for at in (6, 7)}
    if kind in ("shared", "beams"):
        inputs[8] = np.array([past], np.int32)
    if kind == "beams":
        inputs[9] = random.integers(0, 2, (batch // 2, 2, total + 2), np.int32)
    masks = [
        np.maximum(random.integers(0, 2, (batch, total), np.int32), np.arange(total) == 0),
        random.integers(1, total + 1, batch, np.int32),
    ]
    if random.random() < 0.7:
        inputs[4] = masks[0 if kind == "beams" else between(random, 0, 1)]
    if random.random() < 0.3:
        inputs[3] = floats(random, 3 * heads * WIDTH)
    if random.random() < 0.3:
        inputs[5] = floats(random, 1, heads, length, total)
    return Case("MultiHeadAttention", inputs, attributes, 3 + (random.random() < 0.3))


def model(case: Case, is_symbolic: bool) -> onnx.ModelProto:
    def declared(position: int, value: np.ndarray) -> onnx.ValueInfoProto:
        sizes = [f"x{position}_{axis}" for axis in range(value.ndim)]
        shape = [*sizes[:-1], *value.shape[-1:]] if is_symbolic else value.shape
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_value_info(f"x{position}", kind, shape)

    cache = helper.np_dtype_to_tensor_dtype(case.inputs.get(3, case.inputs[0]).dtype)
    kinds = [onnx.TensorProto.FLOAT, cache, cache, onnx.TensorProto.FLOAT][: case.outputs]
    outputs = [helper.make_tensor_value_info(f"y{at}", it, None) for at, it in enumerate(kinds)]
    reads = [f"x{at}" if at in case.inputs else "" for at in range(max(case.inputs) + 1)]
    writes = [output.name for output in outputs]
    node = helper.make_node(case.operator, reads, writes, domain="com.microsoft", **case.attributes)
    graph = helper.make_graph(
        [node], "case", [declared(*it) for it in case.inputs.items()], outputs
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def fault(pdc: str, case: Case, is_symbolic: bool, folder: Path) -> str | None:
    path = folder / "model.onnx"
    onnx.save(model(case, is_symbolic), path)
    feed: dict[str, Any] = {f"x{position}": value for position, value in case.inputs.items()}
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    outputs = ort.InferenceSession(path, options).run(None, feed)

    np.savez(folder / "in.npz", **feed)
    files = ["--inputs", str(folder / "in.npz"), "--output", str(folder / "out.npz")]
    done = subprocess.run([pdc, "run", path, *files], capture_output=True, text=True, check=False)
    if done.returncode:
        return " ".join(done.stderr.split())
    with np.load(folder / "out.npz") as results:
        for position, expected in enumerate(outputs):
            found = results[f"y{position}"]
            if (found.shape, found.dtype) != (expected.shape, expected.dtype):
                return f"output {position} is {found.dtype}{found.shape}"
            is_wrong = ~np.isclose(found, expected, 1e-4, 1e-4) & case.specified.get(position, True)
            if is_wrong.any():
                return f"{is_wrong.sum()} of {found.size} elements of output {position} differ"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pdc", default="target/release/pdc")
    parser.add_argument("--seeds", type=int, default=600, help="how many cases")
    args = parser.parse_args()

    makers: list[Callable[[Random], Case]] = [grouped, grouped, multi_head]
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(args.seeds):
            case = makers[seed % len(makers)](np.random.default_rng(seed))
            if cause := fault(args.pdc, case, seed % 2 == 1, Path(folder)):
                failures += 1
                print(f"seed {seed}: {case.operator} {sorted(case.inputs)} {case.attributes}")
                print(f"  {cause}", flush=True)
    print(f"{args.seeds - failures} of {args.seeds} agree")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
