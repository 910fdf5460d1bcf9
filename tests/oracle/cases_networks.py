"""Tiny networks with the structure, and the idioms, of Paddle's OCR, vision and text models."""

from typing import Any

import paddle
from exporting import floats, given, integers, jit
from paddle import nn
from paddle.nn import functional as F
from paddle.vision import ops


def block(inputs: int, outputs: int, stride: Any = 1, groups: int = 1) -> nn.Layer:
    conv = nn.Conv2D(inputs, outputs, 3, stride, 1, groups=groups, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(outputs), nn.Hardswish())


class Excitation(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.down, self.up = nn.Conv2D(width, 2, 1), nn.Conv2D(2, width, 1)

    def forward(self, x: Any) -> Any:
        gates = self.up(F.relu(self.down(F.adaptive_avg_pool2d(x, 1))))
        return x * F.hardsigmoid(gates, slope=0.2, offset=0.5)


class TextDetector(nn.Layer):
    """DBNet: a feature pyramid, and transposed convolutions back to the size of the image."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.deep = block(3, 8, 2), nn.Sequential(block(8, 8, 2, 8), Excitation(8))
        self.head = nn.Sequential(block(16, 4), nn.Conv2DTranspose(4, 1, 2, 2), nn.Sigmoid())

    def forward(self, image: Any) -> Any:
        fine = self.stem(image)
        coarse = F.upsample(self.deep(fine), scale_factor=2, mode="nearest", align_mode=1)
        return self.head(paddle.concat([coarse, fine + coarse], 1))


class Mixer(nn.Layer):
    """The block of SVTR and ViT, whose queries, keys and values come from one product."""

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.qkv, self.project = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)

    def forward(self, x: Any, bias: Any = 0.0) -> Any:
        qkv = self.qkv(self.norm(x)).reshape((0, -1, 3, 2, 4)).transpose((2, 0, 3, 1, 4))
        weights = F.softmax((qkv[0] * 0.5).matmul(qkv[1].transpose((0, 1, 3, 2))) + bias)
        mixed = weights.matmul(qkv[2]).transpose((0, 2, 1, 3)).reshape((0, -1, 8))
        return x + F.gelu(self.project(mixed))


class TextRecogniser(nn.Layer):
    """SVTR's mixing, then CRNN's recurrent layers, over an image of any width."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(block(3, 8, (2, 1)), nn.AvgPool2D((4, 2)))
        self.mixer, self.lstm = Mixer(), nn.LSTM(8, 4, 2, "bidirectional")

    def forward(self, image: Any) -> Any:
        features = self.stem(image)
        _, channels, height, width = features.shape
        mixed = self.mixer(features.flatten(2).transpose([0, 2, 1]))
        features = mixed.reshape([0, height, width, channels]).transpose([0, 3, 1, 2])
        return F.softmax(self.lstm(features.squeeze(2).transpose([0, 2, 1]))[0], 2)


class Rectifier(nn.Layer):
    """The thin-plate spline of RARE, which solves for its grid in f64."""

    def forward(self, image: Any) -> Any:
        points = paddle.linspace(-1, 1, 4, "float64").unsqueeze(1)
        kernel = paddle.norm(points.unsqueeze(0) - points.unsqueeze(1), axis=2) + paddle.eye(4)
        mixing = paddle.inverse(kernel).astype("float32")
        theta = (image.mean([2, 3])[:, :, None] * mixing[:3, :2]).transpose([0, 2, 1])
        return F.grid_sample(image, F.affine_grid(theta, paddle.shape(image)))


class VisionTransformer(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.patches, self.mixer = nn.Conv2D(3, 8, 4, 4), Mixer()
        self.token, self.places = (self.create_parameter([1, n, 8]) for n in (1, 4))

    def forward(self, image: Any) -> Any:
        patches = self.patches(image)
        places = self.places.reshape([1, 2, 2, 8]).transpose([0, 3, 1, 2])
        patches += F.interpolate(places, paddle.shape(patches)[2:], mode="bicubic")
        token = self.token.expand((paddle.shape(image)[0], -1, -1))
        return self.mixer(paddle.concat([token, patches.flatten(2).transpose([0, 2, 1])], 1))[:, 0]


class ShiftedWindows(nn.Layer):
    """Swin, which builds its mask by assigning to slices."""

    def __init__(self) -> None:
        super().__init__()
        self.mixer = Mixer()

    def windows(self, x: Any) -> Any:
        _, height, width, channels = x.shape
        x = x.reshape([-1, height // 2, 2, width // 2, 2, channels])
        return x.transpose([0, 1, 3, 2, 4, 5]).reshape([-1, 4, channels])

    def forward(self, x: Any) -> Any:
        x = F.pad(x, [0, x.shape[2] % 2, 0, x.shape[1] % 2], data_format="NHWC")
        zones = paddle.zeros([x.shape[0], x.shape[1], x.shape[2], 1])
        zones[:, -1:, :, :] = 1
        zones[:, :, -1:, :] += 2
        zones = self.windows(zones)
        mask = (zones != zones.transpose([0, 2, 1])).astype("float32") * -100
        return self.mixer(self.windows(paddle.roll(x, (-1, -1), (1, 2))), mask.unsqueeze(1))


class AnchorFreeDetector(nn.Layer):
    """PicoDet and PP-YOLOE: distances as distributions, around points made from the shape."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.head = block(3, 8, 2), nn.Conv2D(8, 3 + 4 * 3, 1)

    def forward(self, image: Any, scale: Any) -> Any:
        classes, sides = self.head(self.stem(image)).split([3, -1], 1)
        height, width = classes.shape[2:]
        y, x = paddle.meshgrid(paddle.arange(height) + 0.5, paddle.arange(width) + 0.5)
        points = paddle.stack([x, y], -1).astype("float32").reshape([-1, 2])
        sides = F.softmax(sides.reshape([-1, 4, 3, height * width]).transpose([0, 3, 1, 2]))
        before, after = (sides @ paddle.linspace(0, 2, 3)).split(2, -1)
        boxes = paddle.concat([points - before, points + after], -1) / scale.tile([1, 2])[:, None]
        scores = F.sigmoid(classes).flatten(2)
        return ops.matrix_nms(boxes, scores, 0.5, 0.3, 10, 6, background_label=-1)[:2]


class QueryDetector(nn.Layer):
    """RT-DETR: the best places become queries, which sample the features around their boxes."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.score, self.box = block(3, 8, 2), nn.Linear(8, 3), nn.Linear(8, 4)

    def forward(self, image: Any) -> Any:
        features = self.stem(image)
        memory = features.flatten(2).transpose([0, 2, 1])
        _, best = paddle.topk(self.score(memory).max(-1), 4, axis=1)
        images = paddle.arange(end=paddle.shape(best)[0]).unsqueeze(-1).tile([1, 4])
        queries = paddle.gather_nd(memory, paddle.stack([images, best], -1))
        boxes = F.sigmoid(self.box(queries))
        grid = boxes.reshape([0, 0, 2, 2]) * 2 - 1
        sampled = F.grid_sample(features, grid, align_corners=False).sum(-1).transpose([0, 2, 1])
        scores, index = paddle.topk(F.sigmoid(self.score(sampled)).flatten(1), 4)
        return scores, index % 3, paddle.take_along_axis(boxes, (index // 3).unsqueeze(-1), 1)


class Translator(nn.Layer):
    """Greedy decoding in a loop, with the caches of `paddle.nn.TransformerDecoder`."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.project = nn.Embedding(9, 8), nn.Linear(8, 9)
        self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(8, 2, 8), 1)

    def forward(self, source: Any) -> Any:
        memory = self.embed(source)
        cache, token = self.decoder.gen_cache(memory), source[:, :1]
        tokens = []
        for _ in range(paddle.shape(source)[1]):
            hidden, cache = self.decoder(self.embed(token), memory, cache=cache)
            token = self.project(hidden).argmax(-1)
            tokens.append(token)
        return paddle.concat(tokens, 1)


class Doubling(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context: Any, x: Any) -> Any:
        return x * 2

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return gradient * 2


def custom_layer(x: Any) -> Any:
    return Doubling.apply(x + 1) + x


IMAGES = floats(-1, 3, -8, -12)
jit("text_detector", TextDetector, IMAGES)
jit("text_recogniser", TextRecogniser, floats(-2, 3, 8, -10))
jit("rectifier", Rectifier, IMAGES)
jit("vision_transformer", VisionTransformer, IMAGES)
jit("shifted_windows", ShiftedWindows, floats(-1, -3, -5, 8))
jit("anchor_free_detector", AnchorFreeDetector, floats(1, 3, -8, -6), given([[2, 3]], "float32"))
jit("query_detector", QueryDetector, IMAGES)
jit("translator", Translator, integers(9, -2, -3))
jit("custom_layer", custom_layer, floats(-2, 3))
