"""Checks and times pdc's CUDA backend on a GPU, beside PyTorch.

It needs a built `pdc`, and Python with torch, torchvision, onnx and onnxscript. It needs no cargo
and no network: the models are built here, with random weights. A failure does not stop the rest.
"""

import argparse
import json
import os
import re
import site
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

Arrays = dict[str, np.ndarray]

STEPS = ("check", "sanitize", "time")
SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
# How far an output may be off, as a share of its largest element.
TOLERANCES = {"f32": 2e-4, "tf32": 1e-2, "f16": 1e-2, "bf16": 5e-2}
# How many times as fast as eager PyTorch whole runs of these models should be.
GOALS = {"minilm": 1.5, "resnet50": 1.5}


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


def precisions(name: str) -> list[str]:
    if name.endswith("f16"):
        return [name.rsplit("_", 1)[1]]
    return ["f32"] if name == "chain" else ["f32", "tf32"]


@dataclass
class Model:
    module: nn.Module
    inputs: list[Tensor]
    expected: Arrays
    onnx_file: Path
    inputs_file: Path


@cache
def export(name: str, scratch: Path) -> Model:
    """The expected output is that of PyTorch on the CPU."""
    torch.manual_seed(0)
    module, inputs = (SMALL | TIMED)[name]()
    with torch.no_grad():
        expected = {"output": module.eval()(*inputs).numpy()}
    model = Model(module, inputs, expected, scratch / f"{name}.onnx", scratch / f"{name}.npz")
    arrays: dict[str, Any] = {f"input{i}": tensor.numpy() for i, tensor in enumerate(inputs)}
    np.savez(model.inputs_file, **arrays)
    names = {"input_names": list(arrays), "output_names": list(expected)}
    torch.onnx.export(module, tuple(inputs), model.onnx_file, dynamo=True, verbose=False, **names)
    return model


def read_tensors(data_set: Path, kind: str) -> dict[str, Any]:
    tensors = map(onnx.load_tensor, data_set.glob(f"{kind}_*.pb"))
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


def compare(found: Arrays, expected: Arrays, tolerance: float) -> None:
    for name, want in expected.items():
        if found[name].shape != want.shape:
            raise ValueError(f"{name} has the shape {found[name].shape}, not {want.shape}")
        error, largest = (np.abs(it).max(initial=0) for it in (found[name] - want, want))
        if not error <= 1e-7 + tolerance * largest:
            raise ValueError(f"{name} is off by {error:.3g}, and its largest is {largest:.3g}")


def call(*command: str | Path, statuses: tuple[int, ...] = (0,)) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=500, check=False)
    if done.returncode not in statuses:
        raise RuntimeError(f"status {done.returncode}\n{done.stdout[:2000]}{done.stderr[:2000]}")
    return done.stdout


def median_ms(run: Callable[[], object], seconds: float) -> float:
    for _ in range(5):
        run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


class Trial:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch, self.pdc = args, scratch, args.pdc.resolve()
        self.backend = ["--backend", "cranelift" if args.rehearse else "cuda"]
        self.device = "cpu" if args.rehearse else "cuda"
        self.failures: list[str] = []

    @contextmanager
    def attempt(self, title: str) -> Iterator[None]:
        try:
            yield
            print(f"ok      {title}", flush=True)
        except Exception as error:  # noqa: BLE001  Every part must have its turn.
            self.failures.append(title)
            print(f"FAILED  {title}: {type(error).__name__}: {error}", flush=True)

    def compiled(self, name: str, precision: str) -> list[str | Path]:
        """The arguments that name a model's artifact and its inputs."""
        model, artifact = export(name, self.scratch), self.scratch / f"{name}-{precision}.pdc"
        if not artifact.exists():
            flags = ["--tf32"] if precision == "tf32" and not self.args.rehearse else []
            call(self.pdc, "compile", model.onnx_file, "-o", artifact, *self.backend, *flags)
        return [artifact, "--inputs", model.inputs_file]

    def run(self, *arguments: str | Path) -> Arrays:
        call(self.pdc, "run", *arguments, "--output", self.scratch / "output.npz")
        return dict(np.load(self.scratch / "output.npz"))

    def check_model(self, name: str, precision: str) -> None:
        first, second = (self.run(*self.compiled(name, precision)) for _ in range(2))
        compare(first, export(name, self.scratch).expected, TOLERANCES[precision])
        if not np.array_equal(first["output"], second["output"]):
            raise ValueError("two runs give different bits")

    def check_cases(self, folder: Path) -> None:
        """Whatever passes on the CPU must pass on the GPU."""
        flags: tuple[list[str], ...] = ([], self.backend)
        cpu, gpu = (call(self.pdc, "check", folder, *it, statuses=(0, 1)) for it in flags)
        print(f"        {gpu.splitlines()[-1]}")
        failed_anyway = set(cpu.splitlines())
        reports = re.findall(r"^(?:wrong|error): .*(?:\n .*)*", gpu, re.MULTILINE)
        if news := [report for report in reports if report.splitlines()[0] not in failed_anyway]:
            raise ValueError("\n".join([f"{len(news)} fail only on the GPU", *news[:20]]))

    def check_gradients(self, model: Path) -> None:
        program, inputs = self.scratch / "gradients.pdir", self.scratch / "gradients.npz"
        call(self.pdc, "grad", model, "-o", program)
        for data_set in sorted(model.parent.glob("test_data_set_*")):
            np.savez(inputs, **read_tensors(data_set, "input"))
            found = self.run(program, "--inputs", inputs, *self.backend)
            compare(found, read_tensors(data_set, "output"), 1e-3)

    def check(self) -> None:
        for name in SMALL:
            for precision in precisions(name):
                with self.attempt(f"{name} in {precision}"):
                    self.check_model(name, precision)
        for folder in self.args.gradients:
            for model in sorted(folder.rglob("model.onnx")):
                with self.attempt(f"the gradients of {model.parent.name}"):
                    self.check_gradients(model)
        for folder in self.args.cases:
            with self.attempt(f"the cases in {folder}"):
                self.check_cases(folder)

    def sanitize(self) -> None:
        """`pdc bench` runs several times, so that replays of a CUDA graph are covered too."""
        for tool in SANITIZERS:
            sanitizer = [self.args.sanitizer, "--tool", tool, "--error-exitcode", "99"]
            for name in SMALL:
                for precision in precisions(name):
                    with self.attempt(f"{tool} of {name} in {precision}"):
                        given = self.compiled(name, precision)
                        call(*sanitizer, self.pdc, "bench", *given, "--seconds", "0")

    def time_pdc(self, name: str, precision: str) -> list[float]:
        self.check_model(name, precision)
        flags = ["--seconds", str(self.args.seconds), "--profile", "--json"]
        report = json.loads(call(self.pdc, "bench", *self.compiled(name, precision), *flags))
        for kernel in report["profile"][:5]:
            print(f"        {kernel['share']:4.0%} {kernel['ms']:8.3f} ms  {kernel['kernel']}")
        return [report["median_ms"], sum(kernel["ms"] for kernel in report["profile"])]

    def time_pytorch(self, name: str, precision: str, compiled: bool) -> list[float]:
        torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        torch.backends.cudnn.allow_tf32 = precision == "tf32"
        torch.backends.cudnn.benchmark = True
        model = export(name, self.scratch)
        module = model.module.to(self.device)
        if compiled:
            torch.compiler.reset()
            module = torch.compile(module, mode="reduce-overhead")
        resident = [tensor.to(self.device) for tensor in model.inputs]
        for tensor in resident:
            # Otherwise a CUDA graph would first copy it.
            torch._dynamo.mark_static_address(tensor, guard=False)

        def on_device() -> Tensor:
            output = module(*resident)
            getattr(torch, self.device).synchronize()
            return output

        def whole() -> Tensor:
            for target, source in zip(resident, model.inputs, strict=True):
                target.copy_(source)
            return module(*resident).cpu()

        with torch.no_grad():
            return [median_ms(run, self.args.seconds) for run in (whole, on_device)]

    def time(self) -> None:
        rows: dict[str, dict[str, list[float]]] = {}
        for name in self.args.models:
            for precision in precisions(name):
                title = f"{name} in {precision}"
                row = rows[title] = {}
                with self.attempt(f"timing {title}"):
                    row["pdc"] = self.time_pdc(name, precision)
                for peer in ("eager", "compiled"):
                    with self.attempt(f"timing {title} in {peer} PyTorch"):
                        row[peer] = self.time_pytorch(name, precision, peer == "compiled")
                print(f"        {row}", flush=True)
                if name in GOALS and {"pdc", "eager"} <= row.keys() and not self.args.rehearse:
                    with self.attempt(f"{title} is {GOALS[name]} times as fast as eager PyTorch"):
                        if (ratio := row["eager"][0] / row["pdc"][0]) < GOALS[name]:
                            raise ValueError(f"the ratio is {ratio:.2f}")
        print_times(rows)


def print_times(rows: dict[str, dict[str, list[float]]]) -> None:
    captions = (
        "Whole runs, from host memory to host memory",
        "On the device: the sum of pdc's kernels, and PyTorch with no transfers",
    )
    for which, caption in enumerate(captions):
        print(f"\n{caption}\n\n| Model | pdc, ms | Eager, ms | Compiled, ms |\n|---|--:|--:|--:|")
        for title, row in rows.items():
            times = (row.get(engine) for engine in ("pdc", "eager", "compiled"))
            print(f"| {title} | {' | '.join(f'{it[which]:.3f}' if it else '-' for it in times)} |")


def add_nvrtc_to_library_path() -> None:
    """PyTorch's wheels for CUDA bring NVRTC with them."""
    pattern = "nvidia/*/lib/libnvrtc.so.*"
    found = {str(it.parent) for root in site.getsitepackages() for it in Path(root).glob(pattern)}
    folders = [os.environ.get("LD_LIBRARY_PATH"), *sorted(found)]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pdc", type=Path, help="the pdc command")
    parser.add_argument("--cases", nargs="*", type=Path, default=[], help="ONNX test data")
    parser.add_argument(
        "--gradients", nargs="*", type=Path, default=[], help="test data for `pdc grad`'s results"
    )
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--models", nargs="+", choices=TIMED, default=TIMED, help="those to time")
    parser.add_argument("--seconds", type=float, default=1, help="for each measurement")
    parser.add_argument("--sanitizer", default="compute-sanitizer")
    parser.add_argument("--rehearse", action="store_true", help="try this script out on the CPU")
    args = parser.parse_args()

    add_nvrtc_to_library_path()
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(f"{call(args.pdc.resolve(), '--version').strip()}, PyTorch {torch.__version__}, {gpu}")
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(args, Path(scratch))
        for step in args.steps:
            getattr(trial, step)()
    print(f"\n{len(trial.failures)} failed", *trial.failures, sep="\n  ")
    return int(bool(trial.failures))


if __name__ == "__main__":
    sys.exit(main())
