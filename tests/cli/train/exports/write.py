"""Writes the PyTorch exports in this folder, with the outputs that training must end with.

`write.py PDC` also has that pdc, which must be release 0.1.0, write its checkpoints and results.
"""

import copy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

HERE = Path(__file__).parent
OPTIMISED: dict[str, Any] = {"dynamic_shapes": ({0: torch.export.Dim("batch")},)}
PLAIN = {**OPTIMISED, "optimize": False}
TORCHSCRIPT: dict[str, Any] = {"dynamo": False, "dynamic_axes": {"x": {0: "batch"}}}
IN_TRAINING = {**TORCHSCRIPT, "training": torch.onnx.TrainingMode.TRAINING}
FLAGS = "--loss cross-entropy --optimizer momentum --lr 0.1 --batch 4 --no-shuffle"


class Tagger(nn.Module):
    """Equal norms and layers, a layer used twice, tied weights, tables and a temperature."""

    frequencies: Tensor
    mask: Tensor

    def __init__(self, temperature: float = 2.0, has_twins: bool = False) -> None:
        super().__init__()
        self.has_twins = has_twins
        self.words = nn.Embedding(5, 4)
        self.first = nn.LayerNorm(4)
        self.second = nn.LayerNorm(4)
        self.query = nn.Linear(4, 4)
        self.key = copy.deepcopy(self.query)
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.words.weight
        # It equals the literal exponent below.
        self.temperature = nn.Parameter(torch.tensor(temperature))
        self.register_buffer("frequencies", torch.tensor([1.0, 0.5, 0.25, 0.125]))
        self.register_buffer("mask", torch.full((3, 3), -1e9).triu(1))

    def forward(self, x: Tensor) -> Tensor:
        angles = torch.ones_like(x).cumsum(1).float()[..., None] * self.frequencies
        x = self.first(self.words(x)) * angles.cos()
        queries = self.query(self.query(x))
        scores = queries @ self.key(x if self.has_twins else x.tanh()).transpose(1, 2) + self.mask
        x = self.second(x + (scores.softmax(-1) @ x).pow(2.0) * 0.25)
        logits: Tensor = self.head(x) / self.temperature
        return logits.softmax(-1)


class FrozenNorm(nn.Module):
    weight: Tensor
    bias: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ["weight", "bias", "mean", "variance"]:
            self.register_buffer(name, torch.rand(3) + 0.5)

    def forward(self, x: Tensor) -> Tensor:
        scale = self.weight.reshape(1, -1, 1) * (self.variance.reshape(1, -1, 1) + 1e-5).rsqrt()
        return x * scale + (self.bias.reshape(1, -1, 1) - self.mean.reshape(1, -1, 1) * scale)


class Stopped(nn.Module):
    """A row of padding and a detached value, which have no gradient."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(5, 5, padding_idx=1)

    def forward(self, x: Tensor) -> Tensor:
        rows: Tensor = self.words(x)
        return (rows + rows.detach().tanh()).softmax(-1)


def convolutional(*middle: nn.Module) -> nn.Module:
    head = [nn.Tanh(), nn.Flatten(), nn.Linear(9, 5), nn.Softmax(-1)]
    return nn.Sequential(nn.Conv1d(2, 3, 2), *middle, *head)


def export(name: str, model: nn.Module, x: Tensor, options: dict[str, Any]) -> None:
    path = HERE / f"{name}.onnx"
    torch.onnx.export(copy.deepcopy(model), (x[:4],), path, input_names=["x"], **options)
    proto = onnx.load(path)
    path.with_suffix(".onnx.data").unlink(missing_ok=True)
    # The rest is long, and has the paths of this machine.
    for node in proto.graph.node:
        kept = [entry for entry in node.metadata_props if entry.key.endswith("fx_node")]
        del node.metadata_props[:]
        node.metadata_props.extend(kept)
    onnx.save(proto, path)


def write_data(name: str, model: nn.Module, x: Tensor, label: Tensor) -> None:
    """Writes the data, and what the model infers after two epochs of `FLAGS`."""
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for batch, truth in 2 * list(zip(x.split(4), label.split(4), strict=True)):
        optimiser.zero_grad()
        logarithms = model(batch).log().movedim(-1, 1)
        torch.autograd.backward(nn.functional.nll_loss(logarithms, truth))
        optimiser.step()
    expected = model.eval()(x).detach().numpy()
    np.savez(HERE / f"{name}.npz", x=x.numpy(), label=label.numpy(), expected=expected)


def write_released(pdc: str, model: str, data: str) -> None:
    """Writes the checkpoint after one epoch, and what the model gives after three."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", np.load(HERE / f"{data}.npz")["x"])
        train = f"train {HERE / model}.onnx --data {HERE / data}.npz {FLAGS}"
        for command in [
            f"{train} --epochs 3 --checkpoints . -o trained.pdc",
            f"run trained.pdc --input x=x.npy --output {HERE / model}.released.npz",
        ]:
            subprocess.run([pdc, *command.split()], check=True, cwd=folder)
        shutil.copy(f"{folder}/step-000000003.safetensors", HERE / f"{model}.released.safetensors")


def main() -> None:
    torch.manual_seed(0)
    ids = torch.randint(5, (10, 3))
    tagger = Tagger().eval()
    export("tagger.optimised", tagger, ids, OPTIMISED)
    export("tagger.plain", tagger, ids, PLAIN)
    export("tagger.torchscript", tagger, ids, TORCHSCRIPT)
    export("tagger.inputs", tagger, ids, {**PLAIN, "keep_initializers_as_inputs": True})
    export("tagger.folded", Tagger(temperature=1.0).eval(), ids, OPTIMISED)
    export("tagger.twins", Tagger(has_twins=True).eval(), ids, OPTIMISED)
    write_data("tagger", tagger, ids, torch.randint(5, (10, 3)))

    x = torch.randn(10, 2, 4)
    label = torch.randint(5, (10,))
    frozen = convolutional(FrozenNorm()).eval()
    export("frozen.optimised", frozen, x, OPTIMISED)
    export("frozen.torchscript", frozen, x, TORCHSCRIPT)
    export("frozen.unfolded", frozen, x, {**TORCHSCRIPT, "do_constant_folding": False})
    write_data("frozen", frozen, x, label)

    norm = convolutional(nn.BatchNorm1d(3))
    export("norm.torchscript", norm, x, IN_TRAINING)
    # Tracing has run the exported copy once, which has moved its statistics.
    norm(x[:4])
    write_data("norm", norm, x, label)
    export("dropout.torchscript", convolutional(nn.BatchNorm1d(3), nn.Dropout()), x, IN_TRAINING)
    export("dropout.optimised", convolutional(nn.Dropout(), nn.Dropout1d()), x, OPTIMISED)

    moving = convolutional(nn.BatchNorm1d(3), nn.Tanh(), nn.BatchNorm1d(3))
    export("moving.plain", moving, x, PLAIN)
    export("moving.optimised", moving, x, OPTIMISED)
    write_data("moving", moving, x, label)
    unbiased = convolutional(nn.BatchNorm1d(3)).eval()
    unbiased.get_submodule("0").register_parameter("bias", None)
    export("unbiased.optimised", unbiased, x, OPTIMISED)

    stopped = Stopped().eval()
    export("stopped.plain", stopped, ids, PLAIN)
    write_data("stopped", stopped, ids, torch.randint(5, (10, 3)))

    norms = [nn.BatchNorm1d(3, affine=it) for it in [True, False, True]]
    merged = convolutional(*[layer for norm in norms for layer in [nn.Tanh(), norm]])
    export("merged.optimised", merged, x, OPTIMISED)
    write_data("merged", merged, x, label)

    for pdc in sys.argv[1:]:
        write_released(pdc, "tagger.optimised", "tagger")
        write_released(pdc, "tagger.torchscript", "tagger")
        write_released(pdc, "dropout.torchscript", "norm")


if __name__ == "__main__":
    main()
