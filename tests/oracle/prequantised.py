"""Single quantised operators, in the forms that none of ONNX Runtime's quantisers writes."""

import itertools
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper
from quantisable import HEADER, Sample

RANDOM = np.random.default_rng(4)
F32 = np.float32
# The name of a tensor of small floats, which numpy cannot hand to either engine.
CODES = "codes"


def integers(dtype: Any, *shape: int, bound: int = 256) -> np.ndarray:
    limits = ml_dtypes.iinfo(dtype)
    return RANDOM.integers(max(limits.min, -bound), min(limits.max + 1, bound), shape).astype(dtype)


def normal(*shape: int, dtype: Any = F32) -> np.ndarray:
    return RANDOM.normal(size=shape).astype(dtype)


def scales(*shape: int, dtype: Any = F32) -> np.ndarray:
    return RANDOM.uniform(0.01, 0.03, shape).astype(dtype)


def node(operator: str, *inputs: Any, fed: int = 0, outputs: int = 1, **attributes: Any) -> Sample:
    """One node. Its inputs are constants but for the one that is `fed`, and `None` leaves one out."""
    domain, _, name = operator.rpartition(".")
    names = [f"x{at}" if value is not None else "" for at, value in enumerate(inputs)]
    results = [f"y{at}" for at in range(outputs)]
    model = onnx.parser.parse_model(HEADER + "single () => () {}")
    graph = model.graph
    graph.node.append(helper.make_node(name, names, results, domain=domain, **attributes))
    for at, value in enumerate(inputs):
        if value is not None and at != fed:
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), names[at]))
    kind = helper.np_dtype_to_tensor_dtype(inputs[fed].dtype)
    graph.input.append(helper.make_tensor_value_info(names[fed], kind, inputs[fed].shape))
    graph.output.extend(onnx.ValueInfoProto(name=result) for result in results)
    return Sample(model, {names[fed]: inputs[fed]})


def vendor(name: str, *inputs: Any, **attributes: Any) -> Sample:
    return node(f"com.microsoft.{name}", *inputs, **attributes)


def blockwise() -> Iterator[tuple[str, Sample]]:
    x, shape = normal(3, 72), {"K": 72, "N": 5, "block_size": 32}
    for bits, dtype in itertools.product((2, 4, 8), (F32, np.float16)):
        packed = integers(np.uint8, 5, 3, 4 * bits)
        zeros = integers(np.uint8, 5, -(-3 * bits // 8))
        rest = (scales(5, 3, dtype=dtype), zeros, None, normal(5, dtype=dtype))
        sample = vendor("MatMulNBits", x.astype(dtype), packed, *rest, bits=bits, **shape)
        yield f"n_bits_{bits}_{np.dtype(dtype).name}", sample
    packed, owners = integers(np.uint8, 5, 3, 16), RANDOM.integers(0, 3, 72, np.int32)
    yield "n_bits_float_zeros", vendor("MatMulNBits", x, packed, scales(15), normal(15), **shape)
    yield "n_bits_g_idx", vendor("MatMulNBits", x, packed, scales(15), None, owners, **shape)
    # ONNX Runtime's kernel for a CPU misreads the weights if `transB` is 0.
    for kind in (0, 1):
        weights = (integers(np.uint8, 18), scales(3))
        options = {"K": 7, "N": 5, "block_size": 16, "quant_type": kind}
        yield f"bnb4_{kind}", vendor("MatMulBnb4", normal(2, 7), *weights, **options)


def tables() -> Iterator[tuple[str, Sample]]:
    ids = np.array([[0, -1, 16], [4, 40, -41]], np.int32)
    gather = "GatherBlockQuantized"
    for dtype, axis, along in itertools.product((ml_dtypes.int4, ml_dtypes.uint4), (0, 1), (0, 1)):
        blocks = (2, 35) if along == 0 else (17, 3)
        inputs = (integers(dtype, 17, 35), ids, scales(*blocks), integers(dtype, *blocks))
        options = {"gather_axis": axis, "quantize_axis": along, "block_size": 16}
        yield (
            f"gather_{np.dtype(dtype).name}_{axis}_{along}",
            vendor(gather, *inputs, fed=1, **options),
        )
    for bits, has_zeros in itertools.product((2, 4, 8), (False, True)):
        zeros = integers(np.uint8, 17, -(-3 * bits // 8)) if has_zeros else None
        packed = (integers(np.uint8, 17, 6 * bits), ids, scales(17, 3), zeros)
        yield f"gather_{bits}_{has_zeros}", vendor(gather, *packed, fed=1, bits=bits, block_size=16)
    table = normal(17, 35, dtype=ml_dtypes.float8_e4m3fn)
    yield "gather_float8", vendor(gather, table, ids, scales(1, 1), fed=1, block_size=0)


def small_floats() -> Iterator[tuple[str, Sample]]:
    names = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
    x = normal(4, 300) * np.exp2(RANDOM.integers(-22, 14, (4, 300))).astype(F32)
    # Without saturation, ONNX Runtime departs from the standard just past the greatest number.
    for name in names:
        parameters = (scales(4), np.zeros(4, getattr(ml_dtypes, name)))
        sample = node("QuantizeLinear", x, *parameters, axis=0)
        graph = sample.model.graph
        graph.node[0].output[0] = CODES
        graph.node.append(helper.make_node("DequantizeLinear", [CODES, "x1", "x2"], ["y0"], axis=0))
        yield name, sample


def on_bytes(dtype: Any) -> Iterator[tuple[str, Sample]]:
    def tensor(*shape: int) -> tuple[np.ndarray, ...]:
        return integers(dtype, *shape), scales(), integers(dtype)

    def weights(*shape: int) -> np.ndarray:
        return integers(np.int8, *shape, bound=64)

    result = (F32(0.04), integers(dtype, bound=64))
    x = tensor(2, 5, 7, 6)
    yield "add", vendor("QLinearAdd", *x, *tensor(7, 1), *result)
    yield "mul", vendor("QLinearMul", *x, *tensor(6), *result)
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
    for last, counts in itertools.product((0, 1), (0, 1)):
        options = {"channels_last": last, "count_include_pad": counts}
        yield (
            f"pool_{last}_{counts}",
            vendor("QLinearAveragePool", *x, *result, **window, **options),
        )
    for opset in (12, 13):
        unit = (F32(1 / 256), dtype(np.iinfo(dtype).min))
        yield f"softmax_{opset}", vendor("QLinearSoftmax", *x, *unit, opset=opset, axis=2)
    columns: tuple[np.ndarray, ...] = (weights(9, 4), scales(4), np.zeros(4, np.int8))
    bias = integers(np.int32, 3, 1)
    yield "gemm", vendor("QGemm", *tensor(9, 3), *columns, bias, alpha=0.5, transA=1)
    left = tensor(2, 3, 9)
    batch = (weights(2, 9, 4), left[1], scales(2, 1, 4), left[2], None, normal(4))
    yield "to_float", vendor("MatMulIntegerToFloat", left[0], *batch)
    if dtype == np.uint8:
        hidden, scale, zero = tensor(2, 3, 8)
        inputs = (weights(8, 24), normal(24), scale, scales(24), None, zero, None)
        past = normal(2, 2, 2, 5, 4)
        options = {"num_heads": 2, "unidirectional": 1, "outputs": 2}
        yield "attention", vendor("QAttention", hidden, *inputs, past, **options)


def operators() -> Iterator[tuple[str, Sample]]:
    yield from itertools.chain(blockwise(), tables(), small_floats())
    for dtype in (np.uint8, np.int8):
        yield from ((f"{name}_{dtype.__name__}", sample) for name, sample in on_bytes(dtype))
