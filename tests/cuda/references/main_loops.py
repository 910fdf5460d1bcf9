"""Compares the machine code of the main loops of pdc's products with that of reference kernels.

Each case is compiled with symbolic rows, and the reference with each tiling that pdc chooses. Both
loops must have the same tensor-core, copy and barrier instructions, and pdc's at most 15% more in
all. pdc's kernel must not spill. This needs NVRTC and `nvdisasm`, but no GPU.
"""

import argparse
import ctypes
import re
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from dumps import Case, Tiling, tilings

CASES = [
    "product 8x2048x8192",
    "product 128x2304x768",
    "product 8192x768x3072",
    "conv3x3 49x512x4608",
    "conv3x3 100352x64x576",
    "tf32 8192x3072x768",
]
MOST_GROWTH = 1.15

TENSOR_CORES = ("HGMMA", "HMMA")
# Those, and the instructions that copy, load fragments, wait and fence.
ESSENTIAL = (*TENSOR_CORES, "LDGSTS", "LDGDEPBAR", "DEPBAR", "LDSM", "BAR", "WARPGROUP", "FENCE")


def functions(cubin: bytes, nvdisasm: Path, scratch: Path) -> dict[str, str]:
    (scratch / "kernels.cubin").write_bytes(cubin)
    text = subprocess.check_output([nvdisasm, "-c", scratch / "kernels.cubin"], text=True)
    _, *parts = re.split(r"^\.text\.(\w+):$", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def opcodes(code: str) -> list[str]:
    return re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)", code)


def main_loop(code: str) -> Counter[str]:
    """The instructions of the shortest loop with tensor-core instructions, for one step."""
    labels = {it[1]: it.start() for it in re.finditer(r"^(\.L\w+):", code, re.MULTILINE)}
    jumps = re.finditer(r"BRA[^;]*`\((\.L\w+)\)", code)
    loops = [opcodes(code[labels[jump[1]] : jump.end()]) for jump in jumps]
    loop = min((it for it in loops if any(op.startswith(TENSOR_CORES) for op in it)), key=len)
    # A step has one barrier, and the compiler may have unrolled several steps.
    steps = sum(op.startswith("BAR") for op in loop)
    return Counter({op: round(count / steps) for op, count in Counter(loop).items()})


def essentials(loop: Counter[str]) -> Counter[str]:
    """A copy that never has to write zeros is the same work as one that may."""
    ops = (op.replace(".ZFILL", "") for op in loop.elements() if op.startswith(ESSENTIAL))
    return Counter(ops)


def cubins(artifact: bytes) -> Iterator[bytes]:
    for found in re.finditer(b"\x7fELF", artifact):
        start = found.start()
        tables = struct.unpack_from("<QQ", artifact, start + 32)
        sizes = struct.unpack_from("<4H", artifact, start + 54)
        length = max(tables[0] + sizes[0] * sizes[1], tables[1] + sizes[2] * sizes[3])
        yield artifact[start : start + length]


def reference(sweep: Any, case: Case, tiling: Tiling) -> bytes:
    down = tiling.height // 16
    is_wgmma = int(tiling.engine == "wgmma")
    settings = (tiling.height, tiling.width, down, tiling.warps // down, tiling.stages, is_wgmma)
    return sweep.product_cubin(settings, case.side, int(case.kind == "tf32"))


def faults(code: str, ours: Counter[str], theirs: Counter[str]) -> Iterator[str]:
    if essentials(ours) != essentials(theirs):
        yield "other essential instructions"
    if ours.total() > MOST_GROWTH * theirs.total():
        yield "too long"
    if any(op.startswith(("LDL", "STL")) for op in opcodes(code)):
        yield "it spills"


def compare(name: str, args: argparse.Namespace, sweep: Any, scratch: Path) -> Iterator[bool]:
    """Prints a row for each of a case's kernels, and yields whether it passes."""
    case, artifact = Case.parse(name), scratch / "case.pdc"
    case.call(args.pdc, scratch, True, "compile", "-o", artifact)
    compiled: dict[str, str] = {}
    for cubin in cubins(artifact.read_bytes()):
        compiled |= functions(cubin, args.nvdisasm, scratch)
    lowered = case.call(args.pdc, scratch, True, "dump", "--after", "lower")
    for kernel, tiling in tilings(lowered, case).items():
        model = functions(reference(sweep, case, tiling), args.nvdisasm, scratch)["kernel"]
        ours, theirs = main_loop(compiled[kernel]), main_loop(model)
        found = list(faults(compiled[kernel], ours, theirs))
        print(f"{name:24}{kernel:26}{ours.total():5}{theirs.total():11}  {', '.join(found)}")
        if found:
            print(
                f"  only in pdc: {dict(ours - theirs)}\n  only in the reference: {dict(theirs - ours)}"
            )
        yield not found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pdc", type=Path, help="the pdc command")
    parser.add_argument("references", help="the folder with product.cu and sweep.py")
    parser.add_argument("--nvdisasm", type=Path, default="nvdisasm")
    parser.add_argument("--nvrtc", default="libnvrtc.so.13", help="the library that pdc finds")
    args = parser.parse_args()

    sys.path.insert(0, args.references)
    sweep: Any = import_module("sweep")
    sweep.nvrtc = lambda: ctypes.CDLL(args.nvrtc)
    print(f"{'case':24}{'kernel':26}{'pdc':>5}{'reference':>11}")
    with tempfile.TemporaryDirectory() as scratch:
        passes = [list(compare(name, args, sweep, Path(scratch))) for name in CASES]
    return int(not all(each and all(each) for each in passes))


if __name__ == "__main__":
    sys.exit(main())
