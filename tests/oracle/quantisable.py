"""Small ONNX models that have, between them, each operator that ONNX Runtime's quantisers know."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
import onnx.parser

Feed = dict[str, np.ndarray]
HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'


@dataclass
class Sample:
    model: onnx.ModelProto
    feed: Feed


def build(text: str, feed: Feed, **shapes: tuple[int, ...]) -> Sample:
    """The graph in ONNX's text form, with random weights of these shapes."""
    model = onnx.parser.parse_model(HEADER + text)
    random = np.random.default_rng(1)
    for name, shape in shapes.items():
        depth = np.prod(shape[1:]) if len(shape) == 4 else shape[-1]
        weights = (random.normal(size=shape) / np.sqrt(depth)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    for position, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{position}"
    return Sample(model, feed)


def floats(*shape: int) -> np.ndarray:
    return np.random.default_rng(2).normal(size=shape).astype(np.float32)


def tokens(*shape: int) -> np.ndarray:
    return np.random.default_rng(3).integers(0, 50, shape, np.int32)


def classifier() -> Sample:
    text = """classifier (float[n, 3, 19, 21] x) => (float[n, 10] logits, float[n, 10] y)
    <float low = {0}, float high = {6}> {
        first = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, stem, stem_bias)
        positive = Relu(first)
        pooled = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(positive)
        spatial = Conv<group = 24, pads = [1, 1, 1, 1]>(pooled, depthwise)
        clipped = Clip(spatial, low, high)
        mixed = Conv<group = 2>(clipped, grouped, grouped_bias)
        residual = Add(mixed, pooled)
        summary = GlobalAveragePool(residual)
        flat = Flatten(summary)
        logits = Gemm<transB = 1>(flat, head, head_bias)
        y = Softmax(logits)
    }"""
    filters = {"stem": (24, 3, 3, 3), "depthwise": (24, 1, 3, 3), "grouped": (24, 12, 1, 1)}
    rest = {"stem_bias": (24,), "grouped_bias": (24,), "head": (10, 24), "head_bias": (10,)}
    return build(text, {"x": floats(5, 3, 19, 21)}, **filters, **rest)


def detector() -> Sample:
    text = """detector (float[1, 8, h, w] x) => (float[1, 5, ?, ?] y, float[1, 32, ?, ?] joined)
    <float[4] twice = {1, 1, 2, 2}, int64[8] border = {0, 0, 1, 1, 0, 0, 1, 1}> {
        padded = Pad(x, border)
        features = Conv(padded, wide)
        gate = Sigmoid(features)
        gated = Mul(features, gate)
        leaky = LeakyRelu<alpha = 0.1>(features)
        coarse = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(leaky)
        fine = Resize(coarse, , twice)
        joined = Concat<axis = 1>(gated, fine)
        left, right = Split<axis = 1, num_outputs = 2>(joined)
        sum = Add(left, right)
        swish = HardSwish(sum)
        y = ConvTranspose<strides = [2, 2]>(swish, up)
    }"""
    return build(text, {"x": floats(1, 8, 10, 12)}, wide=(16, 8, 3, 3), up=(16, 5, 2, 2))


def encoder() -> Sample:
    text = """encoder (int32[n, s] ids, bool[n, 1, s] mask) => (float[n, s, 64] y)
    <float hidden = {-4}> {
        embedded = Gather(table, ids)
        normal = LayerNormalization(embedded, gain, shift)
        queries = MatMul(normal, to_queries)
        keys = MatMul(normal, to_keys)
        across = Transpose<perm = [0, 2, 1]>(keys)
        scores = MatMul(queries, across)
        masked = Where(mask, scores, hidden)
        weights = Softmax(masked)
        mixed = MatMul(weights, normal)
        raised = MatMul(mixed, up)
        biased = Add(raised, up_bias)
        active = Gelu(biased)
        y = MatMul(active, down)
    }"""
    feed = {"ids": tokens(2, 9), "mask": tokens(2, 1, 9) > 9}
    attention = {"table": (50, 64), "to_queries": (64, 33), "to_keys": (64, 33)}
    rest = {"gain": (64,), "shift": (64,), "up": (64, 72), "up_bias": (72,), "down": (72, 64)}
    return build(text, feed, **attention, **rest)


def fused_encoder() -> Sample:
    text = """fused (int32[n, s] ids, int32[n, s] kinds, int32[n, s] mask) => (float[n, s, 32] y) {
        x, lengths = com.microsoft.EmbedLayerNormalization(
            ids, kinds, words, places, segments, gain, shift, mask)
        y = com.microsoft.Attention<num_heads = 4>(x, projection, bias, lengths)
    }"""
    mask = (np.arange(9) < [[9], [6]]).astype(np.int32)
    feed = {"ids": tokens(2, 9), "kinds": tokens(2, 9) % 2, "mask": mask}
    tables = {"words": (50, 32), "places": (16, 32), "segments": (2, 32)}
    rest = {"gain": (32,), "shift": (32,), "projection": (32, 96), "bias": (96,)}
    return build(text, feed, **tables, **rest)


def recurrent() -> Sample:
    text = """recurrent (float[t, 1, 12] x) => (float[t, 2, 1, 20] y, float[2, 1, 20] last) {
        y, last = LSTM<direction = "bidirectional", hidden_size = 20>(x, w, r, bias)
    }"""
    return build(text, {"x": floats(7, 1, 12)}, w=(2, 80, 12), r=(2, 80, 20), bias=(2, 160))


SAMPLES: list[Callable[[], Sample]] = [classifier, detector, encoder, fused_encoder, recurrent]
