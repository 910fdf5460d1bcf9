"""The layers and losses of `paddle.nn`."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import paddle
from exporting import both, floats, fractions, given, integers, pir, weight
from paddle import nn
from paddle.nn import functional as F


def layer(kind: Any, *settings: Any, **named: Any) -> Callable[..., Any]:
    """The layer is made when the case is built, so that its parameters join that program."""

    def apply(*inputs: Any) -> Any:
        made = kind(*settings, **named)
        made.eval()
        return made(*inputs)

    return apply


def each(*functions: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs: [function(*inputs) for function in functions]


LINE, IMAGE, VOLUME = floats(-2, 4, -9), floats(-2, 4, -7, -8), floats(-1, 4, 4, -5, 6)
NHWC = floats(-2, -7, -8, 4)
ROWS, WIDE = floats(-3, 6), floats(-4, 6, low=-8, high=8)

both("relu", each(F.relu, F.relu6, F.hardswish, F.hardsigmoid, F.swish, F.mish, F.selu), WIDE)
both("leaky", each(layer(nn.LeakyReLU, 0.2), layer(nn.ELU, 0.7), layer(nn.CELU, 1.5)), WIDE)
both("shrink", each(F.hardshrink, F.softshrink, F.tanhshrink, F.hardtanh, F.softsign), WIDE)
both("threshold", each(layer(nn.ThresholdedReLU, 0.5), F.log_sigmoid, F.silu), WIDE)
pir("threshold_value", layer(nn.ThresholdedReLU, 0.5, 3.0), WIDE)
pir("smooth", each(F.gelu, layer(nn.GELU, True), layer(nn.Softplus, 2, 3), F.glu, F.tanh), WIDE)
both("softmax", each(F.softmax, layer(nn.Softmax, 1), layer(nn.LogSoftmax, 2)), IMAGE)
both("prelu", each(layer(nn.PReLU), layer(nn.PReLU, 4), layer(nn.Maxout, 2)), IMAGE)
both("prelu_last", each(layer(nn.PReLU, 4, data_format="NHWC"), layer(nn.Maxout, 2, 3)), NHWC)
pir("rrelu", layer(nn.RReLU), ROWS)
both("dropout", each(layer(nn.Dropout), layer(nn.Dropout, 0.3, mode="downscale_in_infer")), ROWS)
both("linear", each(layer(nn.Linear, 6, 5), layer(nn.Linear, 6, 2, bias_attr=False)), ROWS)
both("bilinear", layer(nn.Bilinear, 6, 4, 3), ROWS, floats(-3, 4))
both("embedding", layer(nn.Embedding, 5, 3, padding_idx=2), integers(5, -3, -4))
pir("embedding_scaled", layer(nn.Embedding, 5, 3, scale_grad_by_freq=True), integers(5, -3))
both("one_hot", lambda x: F.label_smooth(F.one_hot(x, 5)), integers(5, -3, 2))

for name, padding in {"one": 1, "same": "SAME", "valid": "VALID", "uneven": [0, 1, 2, 1]}.items():
    both(f"conv_{name}", layer(nn.Conv2D, 4, 6, (3, 2), (2, 1), padding, groups=2), IMAGE)
    both(f"conv_last_{name}", layer(nn.Conv2D, 4, 3, 3, 1, padding, 2, data_format="NHWC"), NHWC)
    both(f"deconv_{name}", layer(nn.Conv2DTranspose, 4, 6, 3, 2, padding, groups=2), IMAGE)
    for ceil in (False, True) if name != "valid" else (False,):
        pools = [partial(F.max_pool2d, ceil_mode=ceil)]
        pools += [partial(F.avg_pool2d, ceil_mode=ceil, exclusive=it) for it in (False, True)]
        pools = [partial(it, kernel_size=(3, 4), stride=2, padding=padding) for it in pools]
        both(f"pool_{name}_{ceil}", each(*pools), IMAGE)
both("conv_depthwise", layer(nn.Conv2D, 4, 8, 3, 2, 1, groups=4), IMAGE)
both("conv_reflect", layer(nn.Conv2D, 4, 2, 3, 1, 1, padding_mode="reflect"), IMAGE)
both("conv1d", each(layer(nn.Conv1D, 4, 3, 3, 2, 1), layer(nn.Conv1DTranspose, 4, 3, 3, 2)), LINE)
both("conv3d", each(layer(nn.Conv3D, 4, 2, 2, 2, 1), layer(nn.Conv3DTranspose, 4, 2, 2)), VOLUME)
both("deconv_depthwise", layer(nn.Conv2DTranspose, 4, 4, 4, 2, 1, groups=4), IMAGE)
both("deconv_extra", layer(nn.Conv2DTranspose, 4, 2, 3, 2, 1, 1, 2, data_format="NHWC"), NHWC)
both(
    "deconv_sized",
    lambda x: nn.Conv2DTranspose(2, 2, 3, 2, 1)(x, output_size=[8, 7]),
    floats(1, 2, 4, 4),
)

both("pool_last", layer(nn.MaxPool2D, 2, data_format="NHWC"), NHWC)
both("pool_in_padding", layer(nn.MaxPool2D, 2, 2, 1, ceil_mode=True), IMAGE)
both("pool_divisor", layer(nn.AvgPool2D, 2, divisor_override=3), IMAGE)
both("pool1d", each(layer(nn.MaxPool1D, 3, 2, 1), layer(nn.AvgPool1D, 2)), LINE)
both("pool3d", each(layer(nn.MaxPool3D, 2), layer(nn.AvgPool3D, 3, 2, 1)), VOLUME)
both("pool_mask", layer(nn.MaxPool2D, 3, 2, 1, return_mask=True, ceil_mode=True), IMAGE)
pir("pool3d_mask", layer(nn.MaxPool3D, 2, return_mask=True), VOLUME)
pir("pool_norm", layer(nn.LPPool2D, 2, 2), IMAGE)
pir(
    "unpool", lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2), floats(2, 3, 4, 6)
)
for name, x in {
    "dynamic": IMAGE,
    "fixed": floats(-2, 3, 7, 8),
    "small": floats(1, 2, 1, 2),
}.items():
    both(f"adaptive_{name}", each(*(layer(nn.AdaptiveAvgPool2D, it) for it in (1, (3, 4)))), x)
    both(f"adaptive_max_{name}", layer(nn.AdaptiveMaxPool2D, (3, 4), return_mask=True), x)
both("adaptive1d", each(layer(nn.AdaptiveAvgPool1D, 4), layer(nn.AdaptiveMaxPool1D, 1)), LINE)
both("adaptive3d", layer(nn.AdaptiveAvgPool3D, (2, 3, 1)), VOLUME)

both("batch_norm", each(layer(nn.BatchNorm2D, 4), layer(nn.BatchNorm, 4, act="relu")), IMAGE)
both("batch_norm_last", layer(nn.BatchNorm2D, 4, data_format="NHWC"), NHWC)
both("batch_norm_rows", layer(nn.BatchNorm1D, 6), ROWS)
pir("batch_norm_bare", layer(nn.BatchNorm2D, 4, weight_attr=False, bias_attr=False), IMAGE)
both("layer_norm", each(layer(nn.LayerNorm, 6), layer(nn.LayerNorm, [3, 6])), floats(-2, 3, 6))
both("layer_norm_bare", layer(nn.LayerNorm, 6, weight_attr=False, bias_attr=False), ROWS)
both("group_norm", each(layer(nn.GroupNorm, 2, 4), layer(nn.InstanceNorm2D, 4)), IMAGE)
both("group_norm_last", layer(nn.GroupNorm, 2, 4, data_format="NHWC"), NHWC)
pir("local_response", layer(nn.LocalResponseNorm, 3, 0.5), floats(2, 4, 3, 3))
pir("normalize", each(F.normalize, partial(F.normalize, p=1, axis=0)), ROWS)
pir("spectral_norm", layer(nn.SpectralNorm, [3, 4, 2], 1, 2), floats(3, 4, 2))
pir("distances", each(F.cosine_similarity, F.pairwise_distance), ROWS, ROWS)

for mode in ("constant", "reflect", "replicate", "circular"):
    both(f"pad_{mode}", layer(nn.Pad2D, [1, 2, 0, 3], mode, 1.5), IMAGE)
both("pad_last", layer(nn.Pad2D, [1, 2, 0, 3], data_format="NHWC"), NHWC)
both("pad_all", lambda x: F.pad(x, [1, 0, 2, 3], value=2.0), ROWS)
pir("pad_by_sizes", lambda x: F.pad(x, paddle.shape(x).astype("int32")), IMAGE)

for mode, corners, align in product(("nearest", "bilinear", "bicubic"), (False, True), (0, 1)):
    if (mode != "nearest" or not corners) and (mode == "bilinear" or align == 0):
        resize = partial(F.interpolate, mode=mode, align_corners=corners, align_mode=align)
        sized = [partial(resize, size=size) for size in ([11, 5], [1, 8])]
        scaled = [partial(resize, scale_factor=scale) for scale in (2, [0.6, 1.5])]
        both(f"resize_{mode}_{corners}_{align}", each(*sized, *scaled), IMAGE)
for mode in ("bilinear", "bicubic"):
    resize = partial(F.interpolate, mode=mode, antialias=True)
    sized = [partial(resize, size=size) for size in ([11, 3], [1, 8])]
    pir(f"antialias_{mode}", each(*sized, partial(resize, scale_factor=[0.6, 1.5])), IMAGE)
both("resize_last", layer(nn.Upsample, None, 2, "bilinear", data_format="NHWC"), NHWC)
both("resize_line", layer(nn.Upsample, [5], None, "linear", data_format="NCW"), LINE)
both("resize_volume", layer(nn.Upsample, None, 1.5, "trilinear", data_format="NCDHW"), VOLUME)
both("resize_area", layer(nn.Upsample, [3, 3], None, "area"), IMAGE)
both("resize_like", lambda x, y: F.interpolate(x, paddle.shape(y), mode="bilinear"), IMAGE, ROWS)
both("resize_by_list", lambda x: F.interpolate(x, [paddle.shape(x)[3], 5]), IMAGE)
both("resize_by_data", lambda x, s: F.interpolate(x, None, s), IMAGE, given([2, 1.5], "float32"))
for mode, outside in product(("bilinear", "nearest"), ("zeros", "border", "reflection")):
    samplers = [
        partial(F.grid_sample, mode=mode, padding_mode=outside, align_corners=corners)
        for corners in (False, True)
    ]
    pir(f"grid_{mode}_{outside}", each(*samplers), IMAGE, floats(-2, 3, 5, 2))
pir("affine_grid", lambda theta: F.affine_grid(theta, [2, 1, 3, 4], False), floats(2, 2, 3))

both("shuffles", each(layer(nn.PixelShuffle, 2), layer(nn.ChannelShuffle, 2)), IMAGE)
both(
    "shuffles_last",
    each(layer(nn.PixelShuffle, 2, "NHWC"), layer(nn.ChannelShuffle, 2, "NHWC")),
    NHWC,
)
both(
    "unshuffle",
    each(*(layer(nn.PixelUnshuffle, 2, it) for it in ("NCHW", "NHWC"))),
    floats(-1, 4, 6, 2),
)
both("unfold", layer(nn.Unfold, [2, 3], 1, [1, 0, 2, 1], 2), IMAGE)
both("fold", layer(nn.Fold, [4, 5], [2, 2]), floats(2, 12, 12))
both("temporal_shift", lambda x: F.temporal_shift(x, 2), floats(4, 8, 2, 3))
both(
    "sequence_mask",
    lambda x: [F.sequence_mask(x), F.sequence_mask(x, 7, "float32")],
    integers(5, -4),
)

STEPS = floats(-3, -4, 6)
for kind in (nn.SimpleRNN, nn.LSTM, nn.GRU):
    name = kind.__name__.lower()
    pir(name, layer(kind, 6, 5, 2, "bidirect"), STEPS)
    pir(f"{name}_time_major", layer(kind, 6, 5, time_major=True), STEPS)
    pir(
        f"{name}_lengths",
        lambda x, lengths, kind=kind: layer(kind, 6, 5, 2, "bidirect")(x, None, lengths),
        floats(3, 4, 6),
        given([4, 1, 3], "int32"),
    )
pir("relu_rnn", layer(nn.SimpleRNN, 6, 5, activation="relu"), STEPS)
pir("lstm_projected", layer(nn.LSTM, 6, 5, proj_size=3), STEPS)
pir(
    "cells",
    each(layer(nn.SimpleRNNCell, 6, 4), layer(nn.LSTMCell, 6, 4), layer(nn.GRUCell, 6, 4)),
    ROWS,
)
both("encoder", layer(nn.TransformerEncoderLayer, 6, 2, 8, activation="gelu"), STEPS)
both(
    "transformer",
    layer(nn.Transformer, 6, 2, 1, 1, 8, normalize_before=True),
    STEPS,
    floats(-3, -2, 6),
)
pir(
    "causal_decoder",
    lambda x, y: layer(nn.TransformerDecoderLayer, 6, 2, 8)(
        x, y, paddle.tril(paddle.ones([4, 4])) > 0
    ),
    floats(-3, 4, 6),
    STEPS,
)
HEADS = floats(-2, 5, 2, 4)
pir("attention", partial(F.scaled_dot_product_attention, is_causal=True), HEADS, HEADS, HEADS)

LABELS = integers(6, -3)
pir("cross_entropy", each(F.cross_entropy, partial(F.cross_entropy, ignore_index=3)), ROWS, LABELS)
pir("cross_entropy_weighted", lambda x, y: F.cross_entropy(x, y, weight(6) + 2), ROWS, LABELS)
pir("cross_entropy_soft", partial(F.cross_entropy, soft_label=True), ROWS, fractions(-3, 6))
pir("cross_entropy_plain", partial(F.cross_entropy, use_softmax=False), fractions(-3, 6), LABELS)
pir(
    "cross_entropy_axis",
    partial(F.cross_entropy, axis=1, reduction="none"),
    LINE,
    integers(4, -2, 1, -9),
)
both("nll", each(F.nll_loss, partial(F.nll_loss, ignore_index=3, reduction="none")), ROWS, LABELS)
pir("regression", each(F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.soft_margin_loss), ROWS, ROWS)
CHANCES = fractions(-3, 6)
pir("binary", each(F.binary_cross_entropy, F.log_loss), fractions(-3, 1), fractions(-3, 1))
pir(
    "binary_logits",
    lambda x, y: F.binary_cross_entropy_with_logits(x, y, pos_weight=weight(6) + 2),
    ROWS,
    CHANCES,
)
pir(
    "divergence",
    each(*(partial(F.kl_div, reduction=it) for it in ("mean", "batchmean"))),
    ROWS,
    CHANCES,
)
pir("margins", each(F.margin_ranking_loss, F.triplet_margin_loss), ROWS, ROWS, ROWS)
