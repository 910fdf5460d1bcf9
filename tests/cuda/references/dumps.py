"""Has pdc compile the product of a case of the reference measurements, such as `tf32 128x64x768`."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

# The side of the images in the convolutions, by their channels.
SIDES = {64: 56, 128: 28, 256: 14, 512: 7}


@dataclass(frozen=True)
class Case:
    kind: str
    rows: int
    columns: int
    depth: int

    @staticmethod
    def parse(name: str) -> "Case":
        kind, sizes = name.split()
        return Case(kind, *map(int, sizes.split("x")))

    @property
    def side(self) -> int:
        """The side of a convolution's images, or 0."""
        return SIDES[self.depth // 9] if "conv3x3" in self.kind else 0

    @property
    def dtype(self) -> str:
        return "f32" if "f32" in self.kind else "f16"

    def program(self, is_symbolic: bool) -> str:
        count = "n" if is_symbolic else self.rows // max(self.side**2, 1)
        if self.side:
            left = f"{count}, {self.side}, {self.side}, {self.depth // 9}"
            right, order = f"{self.columns}, 3, 3, {self.depth // 9}", "[1, 2, 3, 0]"
            product = "conv %x, %right, low=[1, 1], high=[1, 1]"
        else:
            left, right, order = f"{count}, {self.depth}", f"{self.columns}, {self.depth}", "[1, 0]"
            product = "matmul %x, %right"
        return f"""pdir 1
            %x = input "x" : {self.dtype}[{left}]
            %w = input "w" : {self.dtype}[{right}]
            %right = transpose %w, {order}
            %y = {product}
            output "y", %y
        """

    def call(self, pdc: Path, scratch: Path, is_symbolic: bool, *arguments: str | Path) -> str:
        """Runs one of pdc's commands on the case, for an H100."""
        model = scratch / "case.pdir"
        model.write_text(self.program(is_symbolic))
        flags = ["--backend", "cuda", "--arch", "sm_90", *["--tf32"] * (self.kind == "tf32")]
        return subprocess.check_output([pdc, *arguments, model, *flags], text=True)


@dataclass(frozen=True)
class Tiling:
    engine: str
    height: int
    width: int
    stages: int
    warps: int


def tilings(lowered: str, case: Case) -> dict[str, Tiling]:
    """The tiled kernels in a dump of the kernel IR, by name."""
    line_length = 32 if case.dtype == "f32" else 64
    found = {}
    pattern = r"kernel (\w+?_([a-z]+)_(\d+)x(\d+)_\d+) on (\d+) threads.*?(\d+) shared at 0"
    for name, engine, *numbers in re.findall(pattern, lowered, re.DOTALL):
        height, width, threads, left_tiles = map(int, numbers)
        stages = left_tiles // (height * line_length)
        found[name] = Tiling(engine, height, width, stages, threads // 32)
    return found
