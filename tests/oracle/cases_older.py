"""ProgramDesc operators that Paddle 3's Python functions no longer write."""

from typing import Any

import numpy as np
import paddle
from exporting import Feed, flags, floats, fractions, given, integers, legacy, op

ROWS, CUBE, IMAGE = floats(-3, 6), floats(-3, 4, 5), floats(-2, 4, -7, 8)


def single(
    kind: str, inputs: dict[str, Feed], outputs: str = "Out", tag: str = "", **attributes: Any
) -> None:
    def build(*values: Any) -> Any:
        return op(kind, dict(zip(inputs, values, strict=True)), outputs, **attributes)

    legacy(f"op_{kind}{tag}", build, *inputs.values())


def each(
    name: str, kinds: str, inputs: list[Feed], outputs: str = "Out", **attributes: Any
) -> None:
    def build(*values: Any) -> Any:
        return [
            op(it, dict(zip("XY", values, strict=False)), outputs, **attributes)
            for it in kinds.split()
        ]

    legacy(f"op_{name}", build, *inputs)


each(
    "unary",
    "exp log sqrt rsqrt square reciprocal sin cos erf floor ceil round sign",
    [fractions(-3, 6)],
)
single("mish", {"X": ROWS}, tag="_threshold", threshold=0.5)
each(
    "defaults", "gelu softplus brelu stanh hard_sigmoid leaky_relu elu mish softshrink pow", [ROWS]
)
each("finite", "isnan_v2 isinf_v2 isfinite_v2", [ROWS], "Out:bool")
ELEMENTWISE = " ".join(
    f"elementwise_{it}" for it in ["add", "sub", "mul", "div", "max", "min", "mod"]
)
each("middle_axis", ELEMENTWISE, [CUBE, floats(4)], axis=1)
each("left_smaller", ELEMENTWISE, [floats(-3, 4), CUBE], axis=0)
each("floor_division", "elementwise_floordiv", [integers(9, 8, low=-9), integers(5, 8, low=1)])
each("logic", "logical_and logical_or logical_xor", [flags(-8), flags(-8)])
REDUCTIONS = "reduce_sum reduce_mean reduce_max reduce_min reduce_prod frobenius_norm"
each("reduce", REDUCTIONS, [CUBE], dim=[0, -1], keep_dim=True)
each("reduce_all", REDUCTIONS, [CUBE], dim=[1], reduce_all=True)
each("reduce_default", "reduce_sum reduce_max mean squared_l2_norm l1_norm", [CUBE])
each("reduce_flags", "reduce_all reduce_any", [flags(-3, 2)], dim=[1])
each("arg", "arg_max arg_min", [CUBE], "Out:int64", axis=1, dtype=3)
each("cumulative", "cumsum", [CUBE], axis=1, exclusive=True, reverse=True)

X, XY = {"X": CUBE}, {"X": ROWS, "Y": ROWS}
single("matmul", XY, transpose_Y=True, alpha=0.5)
single("mul", {"X": CUBE, "Y": floats(20, 2, 2)})
single("mul", {"X": CUBE, "Y": floats(5, 3)}, tag="_columns", x_num_col_dims=2)
single("fc", {"Input": CUBE, "W": floats(20, 3), "Bias": floats(3)}, activation_type="relu")
single("lookup_table", {"W": floats(5, 3), "Ids": integers(5, -4, 1)}, padding_idx=1)
single("reshape", X, shape=[0, -1])
single("reshape2", X | {"Shape": given([-1, 10], "int32")}, "Out XShape?", shape=[-1, 10])
single("flatten2", X, "Out XShape?", axis=2)
single("transpose", X, axis=[1, 0, 2])
single("expand", X, expand_times=[1, 2, 3])
single("expand_as_v2", {"X": floats(4, 1)}, target_shape=[2, 4, 3])
single("roll", X, shifts=[1, -7], axis=[0, 2])
single("flip", X, axis=[0, -1])
single("where", {"Condition": flags(-3, 6)} | XY)
single("reverse", X, axis=[0, 2])
single("tril_triu", X, diagonal=1, lower=False)
single("shape", {"Input": CUBE}, "Out:int32")
single("where_index", {"Condition": flags(-3, 4)}, "Out:int64")
single("top_k", X, "Out Indices:int64", k=2)
single("crop", {"X": floats(4, 5), "Y": floats(2, 3)}, offsets=[1, 2])
single("crop", {"X": floats(4, 5), "Offsets": given([2, 1], "int32")}, tag="_data", shape=[2, 2])
single("index_select", X | {"Index": integers(4, 3)}, dim=1)
single("p_norm", X, porder=3.0, axis=1)
single("logsumexp", X, axis=[1], reduce_all=False)
single("clip_by_norm", X, max_norm=2.0)
single("increment", {"X": integers(5, 1)}, step=2.0)
single(
    "fill_constant_batch_size_like",
    {"Input": CUBE},
    shape=[2, -1],
    value=3.0,
    dtype=5,
    output_dim_idx=1,
)
single("norm", X, "Out Norm?", axis=1, epsilon=0.1)
single("lrn", {"X": IMAGE}, "Out MidOut?", n=3, k=2.0, alpha=0.3, beta=0.6)
single("affine_channel", {"X": IMAGE, "Scale": floats(4), "Bias": floats(4)}, data_layout="NCHW")
single("shuffle_channel", {"X": IMAGE}, group=2)
single("prelu", X | {"Alpha": floats(1, 4, 5)}, mode="element")
single("hard_swish", X)
single("add_position_encoding", {"X": floats(-2, -3, 6)}, alpha=0.5, beta=2.0)
single("pool2d", {"X": IMAGE}, pooling_type="max", ksize=[1, 1], global_pooling=True)
single("pool2d", {"X": IMAGE}, tag="_adaptive", pooling_type="avg", ksize=[3, 3], adaptive=True)
for corners in (False, True):
    for kind in ("nearest", "bilinear"):
        settings: dict[str, Any] = {
            "interp_method": kind,
            "align_corners": corners,
            "tag": f"_{corners}",
        }
        single(f"{kind}_interp", {"X": IMAGE}, scale=1.5, **settings)
        single(f"{kind}_interp_v2", {"X": IMAGE}, out_h=10, out_w=5, **settings)
single("gather_tree", {"Ids": integers(9, 4, 2, 3), "Parents": integers(3, 4, 2, 3)})
legacy(
    "op_multiplex",
    lambda x, y, i: op("multiplex", {"X": [x, y], "Ids": i}),
    ROWS,
    ROWS,
    integers(2, -3, 1, dtype="int32"),
)

LABELLED = {"X": fractions(-3, 6), "Label": integers(6, -3, 1)}
single("cross_entropy", LABELLED, "Y", ignore_index=3)
single(
    "cross_entropy",
    {"X": fractions(-3, 6), "Label": fractions(-3, 6)},
    "Y",
    "_soft",
    soft_label=True,
)
single("cross_entropy2", LABELLED, "Y XShape? MatchX?")
single("softmax_with_cross_entropy", {"Logits": ROWS, "Label": LABELLED["Label"]}, "Softmax Loss")
single(
    "sigmoid_cross_entropy_with_logits",
    {"X": ROWS, "Label": given([[0, 1, 1, 2, 0, 2]] * 3, "float32")} | {"X": floats(3, 6)},
    ignore_index=2,
    normalize=True,
)
single("huber_loss", XY, "Out Residual", delta=0.7)
single("hinge_loss", {"Logits": floats(-3, 1), "Labels": fractions(-3, 1)}, "Loss")
single("bce_loss", {"X": fractions(-3, 6), "Label": fractions(-3, 6)})
single("kldiv_loss", {"X": ROWS, "Target": ROWS}, "Loss", reduction="sum")
for origin in (False, True):
    single(
        "gru_unit",
        {"Input": ROWS, "HiddenPrev": floats(-3, 2), "Weight": floats(2, 6), "Bias": floats(1, 6)},
        "Hidden Gate ResetHiddenPrev",
        f"_{origin}",
        origin_mode=origin,
    )
legacy(
    "op_accuracy",
    lambda x, label: op(
        "accuracy",
        dict(zip(["Out", "Indices"], paddle.topk(x, 3), strict=True)) | {"Label": label},
        "Accuracy Correct:int32 Total:int32",
    ),
    ROWS,
    LABELLED["Label"],
)
for axis, scales in ((-1, 1), (1, 6)):

    def fake_quantize(x: Any, scale: Any, axis: int = axis) -> Any:
        rest = {"Scale": scale, "ZeroPoint": paddle.zeros_like(scale)}
        steps = op("quantize_linear", {"X": x} | rest, "Y", quant_axis=axis)
        return op("dequantize_linear", {"X": steps} | rest, "Y", quant_axis=axis)

    legacy(f"op_quantize_{scales}", fake_quantize, ROWS, floats(scales, low=1, high=2))


def constant(values: Any) -> Any:
    return paddle.assign(np.asarray(values, np.float32))


def whole_numbers(*shape: int) -> Any:
    return constant(np.random.default_rng(0).integers(-127, 128, shape))


def quantized_layers(image: Any) -> Any:
    """A convolution in the newer form, and then a product in the oldest."""

    def linear(kind: str, x: Any, scales: list[float], axis: int) -> Any:
        rest = {"Scale": constant(scales), "ZeroPoint": constant([0] * len(scales))}
        return op(kind, {"X": x} | rest, "Y", quant_axis=axis)

    image = linear("dequantize_linear", linear("quantize_linear", image, [1.9], -1), [1.9], -1)
    weights = linear("dequantize_linear", whole_numbers(3, 4, 3, 3), [0.1, 0.2, 0.3], 0)
    features = op("conv2d", {"Input": image, "Filter": weights}, "Output")
    inputs = {"X": features, "InScale": constant([4])}
    rounded = op("fake_quantize_range_abs_max", inputs, "Out OutScale?", is_test=True)
    sums = op(
        "mul", {"X": paddle.utils.flatten(rounded)[0], "Y": whole_numbers(6, 5)}, x_num_col_dims=3
    )
    return op("fake_dequantize_max_abs", {"X": sums, "Scale": constant([4])}, max_range=127.0**2)


legacy("quantized_layers", quantized_layers, IMAGE)
SCALE = floats(1, low=1, high=2)
single("fake_quantize_abs_max", X, "Out OutScale")
single(
    "fake_quantize_moving_average_abs_max", X | {"InScale": SCALE}, "Out OutScale?", is_test=True
)
single("fake_quantize_range_abs_max", X | {"InScale": SCALE}, "Out OutScale?", is_test=True)
single("fake_quantize_dequantize_abs_max", X, "Out OutScale?")
single(
    "fake_quantize_dequantize_moving_average_abs_max",
    X | {"InScale": SCALE},
    "Out OutScale?",
    is_test=True,
)
single("fake_channel_wise_quantize_dequantize_abs_max", X, "Out OutScale?", quant_axis=1)
single("fake_dequantize_max_abs", X | {"Scale": SCALE}, max_range=127.0)
single("fake_channel_wise_dequantize_max_abs", X | {"Scales": floats(4)}, quant_axis=1)
legacy(
    "op_dequantize_result",
    lambda x, *scales: op(
        "fake_channel_wise_dequantize_max_abs", {"X": x, "Scales": list(scales)}, quant_bits=[8, 7]
    ),
    *(CUBE, floats(4), SCALE),
)
