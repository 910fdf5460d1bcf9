"""Shows how the time and memory of `pdc compile` grow from 5,000 ONNX nodes to 50,000."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from measuring import run_for_peak
from onnx import helper

SMALL, LARGE = 5_000, 50_000
GROWTH_LIMIT = 15
WIDTH = 16


class Graph:
    """Nodes from one input, `x`, of shape [batch, WIDTH]."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, axis: int | None = None) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, axis=axis))
        return name

    def weight(self, *shape: int) -> str:
        values = self.random.standard_normal(shape, dtype=np.float32)
        self.weights.append(onnx.numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def save(self, result: str, path: Path) -> None:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", WIDTH])
        y = helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "scaling", [x], [y], self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)


def residual_blocks(graph: Graph, nodes: int) -> str:
    x = "x"
    while len(graph.nodes) < nodes:
        product = graph.add("MatMul", x, graph.weight(WIDTH, WIDTH))
        hidden = graph.add("Relu", graph.add("Add", product, graph.weight(WIDTH)))
        x = graph.add("Softmax", graph.add("Add", x, hidden))
    return x


def elementwise_chain(graph: Graph, nodes: int) -> str:
    """No two stretches are alike, so no kernel serves twice."""
    x = "x"
    while len(graph.nodes) < nodes:
        x = graph.add(str(graph.random.choice(["Add", "Mul", "Sub", "Max"])), x, graph.weight())
    return x


def wide_fan(graph: Graph, nodes: int) -> str:
    """Every branch is live at once."""
    branches = [graph.add("MatMul", "x", graph.weight(WIDTH, WIDTH)) for _ in range(nodes - 1)]
    return graph.add("Concat", *branches, axis=0)


SHAPES: list[Callable[[Graph, int], str]] = [residual_blocks, elementwise_chain, wide_fan]


def compile_cost(pdc: str, model: Path) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    start = time.perf_counter()
    _, peak = run_for_peak([pdc, "compile", model, "-o", model.with_suffix(".pdc")])
    return time.perf_counter() - start, peak / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pdc", default="target/release/pdc")
    args = parser.parse_args()
    growths = []
    for shape in SHAPES:
        costs = []
        for nodes in (SMALL, LARGE):
            with tempfile.TemporaryDirectory() as scratch:
                graph, model = Graph(), Path(scratch) / "model.onnx"
                graph.save(shape(graph, nodes), model)
                costs.append(min(compile_cost(args.pdc, model) for _ in range(2)))
        (seconds, memory), (large_seconds, large_memory) = costs
        growths += [large_seconds / seconds, large_memory / memory]
        print(
            f"{shape.__name__:18} {seconds:.2f} s to {large_seconds:.2f} s ({growths[-2]:.1f} times),"
            f" {memory:.0f} MB to {large_memory:.0f} MB ({growths[-1]:.1f} times)",
            flush=True,
        )
    return int(max(growths) > GROWTH_LIMIT)


if __name__ == "__main__":
    sys.exit(main())
