"""The whole models that `on_gpu.py` checks and times, and PyTorch's side of each measurement."""

import statistics
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.merge = nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        q, k, v = (p(x).unflatten(2, (self.heads, -1)).transpose(1, 2) for p in self.projections)
        mixed = functional.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)
        x = self.norms[0](x + self.merge(mixed))
        return self.norms[1](x + self.down(functional.gelu(self.up(x))))


class Encoder(nn.Module):
    """BERT. The defaults are the sizes of all-MiniLM-L6-v2."""

    def __init__(self, layers: int = 6, width: int = 384, heads: int = 12) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(30522, width), nn.Embedding(512, width)
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(EncoderLayer(width, heads) for _ in range(layers))

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        x = self.norm(self.words(ids) + self.positions.weight[: ids.shape[1]])
        bias = (1 - mask[:, None, None, :].to(x.dtype)) * -1e4
        for layer in self.layers:
            x = layer(x, bias)
        return x


class Chain(nn.Module):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.tanh(x * y + 0.5) * torch.sigmoid(y) + torch.relu(x - y)


class Narrowed(nn.Module):
    """Computes in a 16-bit type. Its inputs and output stay f32, which NumPy can hold."""

    def __init__(self, module: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.module, self.dtype = module.to(dtype), dtype

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x.to(self.dtype)).float()


def sentences(batch: int, length: int) -> list[Tensor]:
    mask = torch.arange(length).expand(batch, length) < length - 3
    return [torch.randint(30522, (batch, length)), mask.long()]


def dense() -> nn.Module:
    return nn.Sequential(nn.Linear(200, 136), nn.ReLU(), nn.Linear(136, 77))


def convolutions() -> nn.Module:
    full, depthwise = nn.Conv2d(16, 40, 3, padding=1), nn.Conv2d(40, 40, 3, 2, groups=40)
    return nn.Sequential(full, nn.ReLU(), depthwise, nn.MaxPool2d(2), nn.Conv2d(40, 9, 1))


Recipe = Callable[[], tuple[nn.Module, list[Tensor]]]

# These have sizes that leave partial tiles, and are small enough for compute-sanitizer.
SMALL: dict[str, Recipe] = {
    "encoder": lambda: (Encoder(1, 64, 2), sentences(2, 37)),
    "convolutions": lambda: (convolutions(), [torch.randn(2, 16, 19, 23)]),
    "dense": lambda: (dense(), [torch.randn(150, 200)]),
    "dense_f16": lambda: (Narrowed(dense(), torch.float16), [torch.randn(150, 200)]),
    "dense_bf16": lambda: (Narrowed(dense(), torch.bfloat16), [torch.randn(150, 200)]),
    "convolutions_f16": lambda: (
        Narrowed(convolutions(), torch.float16),
        [torch.randn(2, 16, 19, 23)],
    ),
}
TIMED: dict[str, Recipe] = {
    "minilm": lambda: (Encoder(), sentences(1, 128)),
    "resnet50": lambda: (torchvision.models.resnet50(), [torch.randn(1, 3, 224, 224)]),
    "chain": lambda: (Chain(), [torch.randn(4096, 4096), torch.randn(4096, 4096)]),
}


def build(name: str) -> tuple[nn.Module, list[Tensor]]:
    torch.manual_seed(0)
    torch.set_num_threads(2)
    module, inputs = (SMALL | TIMED)[name]()
    return module.eval(), inputs


def export(name: str, folder: Path) -> None:
    """Writes a model, its inputs, and the output that PyTorch gives on the CPU."""
    module, inputs = build(name)
    arrays: dict[str, Any] = {f"input{i}": tensor.numpy() for i, tensor in enumerate(inputs)}
    np.savez(folder / "inputs.npz", **arrays)
    with torch.no_grad():
        np.savez(folder / "expected.npz", output=module(*inputs).numpy())
    names = {"input_names": list(arrays), "output_names": ["output"]}
    model = folder / "model.onnx"
    torch.onnx.export(module, tuple(inputs), model, dynamo=True, verbose=False, **names)


@cache
def runs(name: str, precision: str, device: str, compiled: bool) -> list[Callable[[], Tensor]]:
    """A whole run, and one with no transfers. Both have been warmed up."""
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.benchmark = True
    module, inputs = build(name)
    module = module.to(device)
    if compiled:
        module = torch.compile(module, mode="reduce-overhead")
    resident = [tensor.to(device) for tensor in inputs]
    for tensor in resident:
        # Otherwise a CUDA graph would first copy it.
        torch._dynamo.mark_static_address(tensor, guard=False)

    def on_device() -> Tensor:
        output = module(*resident)
        getattr(torch, device).synchronize()
        return output

    def whole() -> Tensor:
        for target, source in zip(resident, inputs, strict=True):
            target.copy_(source)
        return module(*resident).cpu()

    for _ in range(5):
        whole()
    return [whole, on_device]


def median_ms(run: Callable[[], object], seconds: float) -> float:
    for _ in range(5):
        run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def prepare(name: str, precision: str, device: str, compiled: bool) -> None:
    """Does the slow part of `measure` ahead, in the same process."""
    runs(name, precision, device, compiled)


def measure(name: str, precision: str, device: str, compiled: bool, seconds: float) -> list[float]:
    return [median_ms(run, seconds) for run in runs(name, precision, device, compiled)]


def describe() -> str:
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"PyTorch {torch.__version__}, {gpu}"
