"""Small models of the standard operators for which ONNX has no test that can be scaled up."""

from collections.abc import Iterator

import numpy as np
from onnx import helper, parser
from operator_seeds import Seed

UNARY = "(float[4, 6] x) => (float y)"
BINARY = "(float[4, 6] x, float[4, 6] z) => (float y)"
FIRST = "first = Constant<value_int = 0>()"
PAIR = "pair = SequenceConstruct(x, z)"
JOIN = "y = ConcatFromSequence<axis = 0>(result)"

# Each is a signature and then nodes, in ONNX's text form. Sequences and optionals are made from
# tensors and turned back into them, since pdc has them only inside a graph.
GRAPHS = {
    "ConcatFromSequence": [BINARY, PAIR, "y = ConcatFromSequence<axis = 1, new_axis = 1>(pair)"],
    "Constant": [UNARY, "c = Constant<value_float = 2.0>()", "y = Mul(x, c)"],
    "DeformConv": [
        "(float[1, 2, 4, 4] x, float[2, 2, 3, 3] w, float[1, 18, 4, 4] offset) => (float y)",
        "y = DeformConv<pads = [1, 1, 1, 1]>(x, w, offset)",
    ],
    "GlobalLpPool": ["(float[1, 3, 5, 5] x) => (float y)", "y = GlobalLpPool(x)"],
    "If": [
        "(float[4, 6] x, bool c) => (float y)",
        "y = If<then_branch = t () => (float[n, m] a) { a = Abs(x) },",
        "       else_branch = e () => (float[n, m] b) { b = Neg(x) }>(c)",
    ],
    "Loop": [
        "(int64 trips, float[6] x) => (float y)",
        "y = Loop<body = b (int64 i, bool c, float[n] sum) => (bool d, float[n] next) {",
        '  d = Identity(c)  next = Add(sum, x) }>(trips, "", x)',
    ],
    "MaxRoiPool": [
        "(float[1, 2, 8, 8] x, float[3, 5] rois) => (float y)",
        "y = MaxRoiPool<pooled_shape = [7, 7]>(x, rois)",
    ],
    "Multinomial": ["(float[4, 6] x) => (int32 y)", "y = Multinomial<sample_size = 8>(x)"],
    "Optional": [UNARY, "o = Optional(x)", "y = OptionalGetElement(o)"],
    "OptionalHasElement": [
        "(float[4, 6] x) => (bool y)",
        "o = Optional(x)",
        "y = OptionalHasElement(o)",
    ],
    "RandomNormal": ["() => (float y)", "y = RandomNormal<shape = [4, 6]>()"],
    "RandomNormalLike": [UNARY, "y = RandomNormalLike(x)"],
    "RandomUniform": ["() => (float y)", "y = RandomUniform<shape = [4, 6]>()"],
    "RandomUniformLike": [UNARY, "y = RandomUniformLike(x)"],
    "SequenceAt": [BINARY, PAIR, FIRST, "y = SequenceAt(pair, first)"],
    "SequenceConstruct": [BINARY, "result = SequenceConstruct(x, z)", JOIN],
    "SequenceEmpty": [UNARY, "none = SequenceEmpty()", "result = SequenceInsert(none, x)", JOIN],
    "SequenceErase": [BINARY, PAIR, FIRST, "result = SequenceErase(pair, first)", JOIN],
    "SequenceInsert": [BINARY, PAIR, FIRST, "result = SequenceInsert(pair, z, first)", JOIN],
    "SequenceLength": [
        "(float[4, 6] x) => (int64 y)",
        "rows = SplitToSequence(x)",
        "y = SequenceLength(rows)",
    ],
    "SequenceMap": [
        BINARY,
        PAIR,
        "result = SequenceMap<body = b (float[n, m] a) => (float[n, m] b) { b = Neg(a) }>(pair)",
        JOIN,
    ],
    "SimplifiedLayerNormalization": [
        "(float[4, 6] x, float[6] scale) => (float y)",
        "y = SimplifiedLayerNormalization(x, scale)",
    ],
    "SplitToSequence": [
        "(float[4, 6] x, int64 split) => (float y)",
        "result = SplitToSequence<axis = 1>(x, split)",
        JOIN,
    ],
    "SwiGLU": [BINARY, "y = SwiGLU(x, z)"],
}
OPSETS = {"SwiGLU": 28}
USUAL_OPSET = 22
# Inputs for which random values would mean nothing.
VALUES = {"rois": [[0, 0, 0, 7, 7], [0, 1, 2, 5, 7], [0, 3, 1, 6, 4]]}


def standard_seeds() -> Iterator[Seed]:
    for operator, (signature, *nodes) in GRAPHS.items():
        header = f'<ir_version: 10, opset_import: ["": {OPSETS.get(operator, USUAL_OPSET)}]>'
        body = "\n".join(nodes)
        model = parser.parse_model(f"{header} seed {signature} {{ {body} }}")
        random = np.random.default_rng(0)
        inputs = {}
        for value in model.graph.input:
            tensor = value.type.tensor_type
            shape = [dim.dim_value for dim in tensor.shape.dim]
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            values = random.normal(size=shape) if dtype.kind == "f" else np.full(shape, 2)
            inputs[value.name] = np.array(VALUES.get(value.name, values), dtype)
        yield Seed(operator, f"seed_{operator.lower()}", model, inputs)
