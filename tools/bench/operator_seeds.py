"""The small models that the table of operators scales up: ONNX's own tests of each operator."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from operator_engines import Tensors, read_tensors

# The types that NumPy's files, and so both engines' inputs and outputs, can hold.
ELEMENT_TYPES = {helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "?bhilBHILefd"}


@dataclass(frozen=True)
class Seed:
    operator: str
    name: str
    model: onnx.ModelProto
    inputs: Tensors


def read_test(folder: Path) -> Seed | None:
    """A test, if it is one node that takes and gives plain tensors, and its data is not empty."""
    model = onnx.load(folder / "model.onnx")
    graph = model.graph
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    if len(graph.node) != 1 or not graph.input or not types <= ELEMENT_TYPES:
        return None
    inputs = read_tensors(folder, "input")
    if inputs[graph.input[0].name].size == 0:
        return None
    return Seed(graph.node[0].op_type, folder.name.removeprefix("test_"), model, inputs)


def read_tests(root: Path) -> list[Seed]:
    """The tests that can be seeds, in name order."""
    folders = sorted(model.parent for model in root.glob("test_*/model.onnx"))
    # An expanded test is another one again, with its function's body in place of its node.
    seeds = (read_test(folder) for folder in folders if "_expanded" not in folder.name)
    return [seed for seed in seeds if seed]
