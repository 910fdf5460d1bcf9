"""Has a released pdc write the files that every later release must open.

    python tests/released/write_files.py PDC tests/released/VERSION

Run it once for each release, with NVRTC in LD_LIBRARY_PATH. It needs torch, onnxscript and g++.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

EMULATE = Path(__file__).resolve().parents[2] / "tests/cuda/emulate"
RANDOM = np.random.default_rng(0)

# Each run's model, and the flags that `tests/released/checkpoints.rs` repeats.
RUNS = {
    "adam": "tagger.onnx --data tags.npz --loss cross-entropy --batch 4 --lr 0.05",
    "momentum": "tagger.pdir --data tags.npz --loss cross-entropy --batch 4 --lr 0.05"
    " --optimizer momentum --weight-decay 0.01 --average --average-min 2",
    "sharded": "tagger.onnx --data tags.npz --loss cross-entropy --batch 4 --lr 0.05"
    " --replicas 2 --shard table.weight",
}


class Tagger(torch.nn.Module):
    """It has a buffer, a scalar parameter and an embedding table, and ends in a softmax."""

    def __init__(self) -> None:
        super().__init__()
        self.table = torch.nn.Embedding(24, 4)
        self.head = torch.nn.Linear(4, 3)
        self.temperature = torch.nn.Parameter(torch.tensor(1.5))
        self.register_buffer("offsets", torch.linspace(-1, 1, 4))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return (self.head(self.table(ids) + self.offsets) * self.temperature).softmax(-1)


def constant(name: str, dtype: str, shape: list[int]) -> str:
    count = int(np.prod(shape))
    if dtype == "f32":
        elements = RANDOM.normal(0, 0.2, count).round(3)
    else:
        elements = RANDOM.integers(-128, 128, count)
    return f'%{name} = constant {elements.tolist()} : {dtype}{shape} @ initializer "{name}"'


def tiles() -> str:
    """A product of floats, one of bytes, a depthwise convolution, a state and a default."""
    return f"""pdir 1
%x = input "x" : f32[n, 6, 64]
%bytes = input "bytes" : u8[n, 8]
%gain = input "gain", default=[0.5] : f32[1]
%total = state "total", initial=[1] : f32[1]
{constant("taps", "f32", [3, 1, 64])}
{constant("matrix", "f32", [64, 72])}
{constant("codes", "i8", [8, 4])}
%smooth = conv %x, %taps, groups=64
%y = matmul %smooth, %matrix
%wide_bytes = cast %bytes : i16[n, 8]
%wide_codes = cast %codes : i16[8, 4]
%sums = matmul %wide_bytes, %wide_codes
%next = add %total, %gain
update %total, %next
output "y", %y
output "sums", %sums
output "next", %next
"""


def image() -> str:
    """A convolution that Winograd's method takes."""
    return f"""pdir 1
%x = input "x" : f32[1, n, m, 16]
{constant("filter", "f32", [3, 3, 16, 15])}
%sums = conv %x, %filter, low=[1, 1], high=[1, 1]
%y = tanh %sums
output "y", %y
"""


def pdc(arguments: str, *runner: Path) -> None:
    subprocess.run([*runner, PDC, *arguments.split()], cwd=FOLDER, check=True)


def write_models(scratch: Path) -> None:
    for name, text in {"tiles": tiles(), "image": image()}.items():
        (scratch / "source.pdir").write_text(text)
        pdc(f"dump {scratch}/source.pdir -o {name}.pdir")
    x = RANDOM.normal(size=(2, 6, 64)).astype(np.float32)
    np.savez(FOLDER / "tiles.in.npz", x=x, bytes=RANDOM.integers(0, 256, (2, 8), np.uint8))
    np.savez(FOLDER / "image.in.npz", x=RANDOM.normal(size=(1, 7, 6, 16)).astype(np.float32))
    pdc("dump image.pdir --after outline -o lowered.pdir")
    pdc("run image.pdir --inputs image.in.npz --output image.out.npz")

    for name, flags in {"f32": "", "f16": "--weights f16", "int8": "--weights int8"}.items():
        pdc(f"compile tiles.pdir -o {name}.x86_64.pdc --cpu all {flags}")
        pdc(f"run {name}.x86_64.pdc --inputs tiles.in.npz --output {name}.out.npz")
    pdc("compile tiles.pdir -o f32.aarch64.pdc --cpu all --target aarch64-unknown-linux-gnu")
    pdc("compile tiles.pdir -o f32.cuda.pdc --backend cuda --arch sm_80")
    pdc("compile tiles.pdir -o f32.emulated.pdc --backend cuda --arch sm_80", EMULATE)


def write_checkpoints(scratch: Path) -> None:
    torch.manual_seed(0)
    ids = torch.from_numpy(RANDOM.integers(0, 24, 12))
    np.savez(FOLDER / "tags.npz", ids=ids.numpy(), label=ids.numpy() % 3)
    exported = torch.onnx.export(
        Tagger().eval(), (ids,), dynamo=True, optimize=False, dynamic_shapes=({0: "batch"},)
    )
    for node in exported.model.graph:
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)
    exported.model.graph.metadata_props.pop("pkg.torch.export.ExportedProgram", None)
    exported.save(FOLDER / "tagger.onnx")
    pdc("dump tagger.onnx -o tagger.pdir")

    for name, run in RUNS.items():
        pdc(f"train {run} --epochs 1 --checkpoints {scratch}/{name} -o {scratch}/first.pdir")
        for file in (scratch / name).glob("step-*"):
            shutil.copy(file, FOLDER / f"{name}.{file.name}")
        pdc(f"train {run} --epochs 3 -o {name}.trained.pdir")


if __name__ == "__main__":
    PDC, FOLDER = (Path(argument).resolve() for argument in sys.argv[1:])
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        write_models(Path(folder))
        write_checkpoints(Path(folder))
