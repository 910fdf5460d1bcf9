"""Small graphs that reach each kind of product and attention kernel, for `on_gpu.py`.

A graph applies the same layers to inputs of several symbolic sizes, so one run takes each tiling
that was compiled for them. The expected outputs come from ONNX's reference evaluator.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

# NumPy's files cannot hold bf16, so those graphs convert from and to f32 at their ends.
STORED = {"f16": np.float16, "f64": np.float64, "i32": np.int32}


class Free(int):
    """A size that stays symbolic in the graph."""


class Graph:
    def __init__(self, precision: str, is_reference: bool) -> None:
        """The reference has the same rounded data, and computes in f64."""
        self.stored = np.dtype(STORED.get(precision, np.float32))
        self.dtype = np.dtype(np.float64) if is_reference else self.stored
        self.is_bf16 = precision == "bf16" and not is_reference
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.constants: list[TensorProto] = []
        self.arrays: dict[str, Any] = {}

    def op(self, kind: str, *operands: str, **attributes: Any) -> str:
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, operands, [name], **attributes))
        return name

    def noise(self, shape: tuple[int, ...], scale: float) -> np.ndarray:
        scale = 9 if self.stored.kind == "i" else scale
        return (self.random.standard_normal(shape) * scale).astype(self.stored).astype(self.dtype)

    def narrowed(self, name: str) -> str:
        return self.op("Cast", name, to=TensorProto.BFLOAT16) if self.is_bf16 else name

    def declared(self, name: str, shape: list[int | str] | None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(self.dtype), shape
        )

    def input(self, *shape: int) -> str:
        name = f"input{len(self.inputs)}"
        sizes: list[int | str] = [f"n{it}" if isinstance(it, Free) else it for it in shape]
        self.inputs.append(self.declared(name, sizes))
        self.arrays[name] = self.noise(shape, 1)
        return self.narrowed(name)

    def constant(self, array: np.ndarray) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def weight(self, *shape: int, depth: int = 1) -> str:
        return self.narrowed(self.constant(self.noise(shape, depth**-0.5)))

    def output(self, value: str) -> None:
        value = self.op("Cast", value, to=TensorProto.FLOAT) if self.is_bf16 else value
        name = f"output{len(self.outputs)}"
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(self.declared(name, None))

    def model(self) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, "check", self.inputs, self.outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)


def linear(g: Graph, depth: int, columns: int) -> Callable[[str], str]:
    weight, bias = g.weight(depth, columns, depth=depth), g.weight(columns)
    return lambda x: g.op("Add", g.op("MatMul", x, weight), bias)


def layers(g: Graph) -> None:
    """Every tiling, from one row to several waves of blocks, with a residual sum."""
    up, down = linear(g, 192, 448), linear(g, 448, 192)
    for rows in (1, 3, 13, 130, 1031, 8200):
        x = g.input(Free(rows), 192)
        g.output(g.op("Add", down(g.op("Relu", up(x))), x))


def splits(g: Graph) -> None:
    """Few results and a long sum, which blocks share."""
    layer = linear(g, 4680, 136)
    for rows in (1, 2, 4, 9, 70, 300):
        g.output(layer(g.input(Free(rows), 4680)))


def odd_sizes(g: Graph) -> None:
    """Rows that no vector divides, and empty ones."""
    layer = linear(g, 203, 77)
    for rows in (0, 1, 5, 150, 3001):
        g.output(layer(g.input(Free(rows), 203)))


def known_sizes(g: Graph) -> None:
    for rows, depth, columns in (
        (1, 2304, 1001),
        (3, 520, 264),
        (128, 1536, 384),
        (2100, 64, 1024),
    ):
        g.output(linear(g, depth, columns)(g.input(rows, depth)))


def free_sizes(g: Graph) -> None:
    for rows, depth, columns in ((2, 1, 3), (65, 2051, 33), (700, 136, 900)):
        left, right = g.input(Free(rows), Free(depth)), g.input(Free(depth), Free(columns))
        g.output(g.op("MatMul", left, right))


def transposed(g: Graph) -> None:
    """A batch of products, with each operand in each order, as gradients have them."""
    for flip_left in (False, True):
        for flip_right in (False, True):
            operands = [
                g.op("Transpose", g.input(3, columns, rows), perm=[0, 2, 1])
                if flip
                else g.input(3, rows, columns)
                for flip, rows, columns in ((flip_left, 200, 328), (flip_right, 328, 136))
            ]
            g.output(g.op("MatMul", *operands))


def convolution(g: Graph, inputs: int, outputs: int, side: int, **how: Any) -> Callable[[str], str]:
    inputs //= how.get("group", 1)
    weight = g.weight(outputs, inputs, side, side, depth=inputs * side * side)
    bias = g.weight(outputs)
    return lambda x: g.op("Relu", g.op("Conv", x, weight, bias, pads=[side // 2] * 4, **how))


def network(g: Graph) -> None:
    """A first layer with 3 channels, then windows of whole tiles and of partial ones."""
    stack = [
        convolution(g, 3, 64, 7, strides=[2, 2]),
        convolution(g, 64, 40, 3, strides=[2, 2]),
        convolution(g, 40, 24, 3),
    ]
    for images in (1, 19):
        x = g.input(Free(images), 3, 61, 70)
        for layer in stack:
            x = layer(x)
        g.output(x)


def attention(features: int) -> Callable[[Graph], None]:
    def build(g: Graph) -> None:
        scale = g.narrowed(g.constant(np.array(features**-0.5, g.stored).astype(g.dtype)))
        for queries, keys in ((1, 700), (37, 38), (300, 333)):
            q, k, v = (g.input(2, 3, Free(it), features) for it in (queries, keys, keys))
            scores = g.op("MatMul", q, g.op("Transpose", k, perm=[0, 1, 3, 2]))
            biased = g.op("Add", g.op("Mul", scores, scale), g.input(2, 1, 1, Free(keys)))
            g.output(g.op("MatMul", g.op("Softmax", biased, axis=-1), v))

    return build


FLOATS = ["f32", "tf32", "f16", "bf16"]
CHECKS: dict[str, tuple[Callable[[Graph], None], list[str]]] = {
    "layers": (layers, FLOATS),
    "network": (network, ["f32", "tf32", "f16"]),
    "splits": (splits, ["f32", "f16"]),
    "odd sizes": (odd_sizes, ["f32", "f16", "f64", "i32"]),
    "known sizes": (known_sizes, ["f16"]),
    "free sizes": (free_sizes, ["f32", "f16"]),
    "transposed": (transposed, ["f32", "tf32", "f16"]),
    "heads of 32": (attention(32), ["f32", "f16"]),
    "heads of 64": (attention(64), ["tf32", "f16", "bf16"]),
    "heads of 80": (attention(80), ["f16"]),
    "heads of 128": (attention(128), ["f16"]),
    "heads of 256": (attention(256), ["f32", "f16"]),
}
PRECISIONS = {name: precisions for name, (_, precisions) in CHECKS.items()}


def export(name: str, precision: str, folder: Path) -> None:
    """Writes a graph, its inputs, and the outputs that it should give."""
    graph, reference = Graph(precision, False), Graph(precision, True)
    build, _ = CHECKS[name]
    build(graph)
    build(reference)
    onnx.save(graph.model(), folder / "model.onnx")
    np.savez(folder / "inputs.npz", **graph.arrays)
    outputs: Any = ReferenceEvaluator(reference.model()).run(None, reference.arrays)
    np.savez(folder / "expected.npz", **{f"output{i}": it for i, it in enumerate(outputs)})
