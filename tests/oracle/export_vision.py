"""Writes each architecture of `paddle.vision.models` with its results, for `pdc check FOLDER`."""

import argparse
import inspect
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from exporting import Feed, export_all, export_eager, floats
from paddle.vision import models

CALIBRATION_BATCH = 4
# A model whose outputs differ less between images would pass whatever it computed.
LEAST_CONTRAST = 0.01


def architectures() -> list[str]:
    return ["LeNet", *(name for name in models.__all__ if inspect.isfunction(vars(models)[name]))]


def images_for(name: str) -> Feed:
    side = {"LeNet": 28, "inception_v3": 299}.get(name, 224)
    return floats(-1, 1 if name == "LeNet" else 3, side, side)


def draw_images(feed: Feed, random: np.random.Generator, count: int) -> np.ndarray:
    """Each channel has a brightness and a contrast of its own, which survive pooling."""
    images = feed.draw(random, count)
    gain, offset = random.uniform([[[0.3]], [[-1]]], 1, (2, *images.shape[:2]))[..., None, None]
    return np.asarray(images * gain + offset, np.float32)


def calibrate(model: Any, images: np.ndarray, random: np.random.Generator) -> None:
    """Gives each batch norm the statistics of these images. Without that, activations vanish."""

    def measure(norm: Any, inputs: Any) -> None:
        x = inputs[0].numpy()
        norm._mean.set_value(x.mean((0, 2, 3)))
        # A channel that is nearly constant would otherwise amplify rounding errors.
        variance = x.var((0, 2, 3))
        norm._variance.set_value(variance + 0.1 * variance.mean())
        norm.weight.set_value(random.uniform(0.5, 1, x.shape[1]).astype(np.float32))
        norm.bias.set_value(random.uniform(0, 0.5, x.shape[1]).astype(np.float32))

    norms = [layer for layer in model.sublayers() if hasattr(layer, "_variance")]
    hooks = [norm.register_forward_pre_hook(measure) for norm in norms]
    model(paddle.to_tensor(images))
    for hook in hooks:
        hook.remove()


def export_model(name: str, folder: Path) -> None:
    paddle.seed(0)
    model, feed, random = vars(models)[name](), images_for(name), np.random.default_rng(0)
    model.eval()
    with paddle.no_grad():
        calibrate(model, draw_images(feed, random, CALIBRATION_BATCH), random)
        sets = [{"x0": draw_images(feed, random, count)} for count in (1, 2)]
        first, second = export_eager(model, [feed], sets, folder)[1][0]
    if not np.abs(first - second).max() > LEAST_CONTRAST * np.abs(first).max():
        raise ValueError("its outputs hardly depend on its inputs")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="without it, the names are listed")
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'resnet*'")
    args = parser.parse_args()
    if not args.folder:
        print("\n".join(architectures()))
        return 0
    exports = {name: partial(export_model, name) for name in architectures()}
    return export_all(exports, args.folder, args.patterns)


if __name__ == "__main__":
    sys.exit(main())
