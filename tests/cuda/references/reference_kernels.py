"""Runs the reference kernels on the emulator, with only their single operations replaced.

Usage, under `tests/cuda/emulate`: reference_kernels.py FOLDER

They give right results on an H100, so they must here. Then bugs are planted in them, one at a time,
and each must give a wrong result or the report that names it.
"""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from driver import Array, Gpu, compile_for, headers

# What stands for each line of PTX in the kernels' own files.
INSTRUCTIONS = {
    r'"fence\.proxy\.async.*': "publish_tiles();",
    r'"wgmma\.fence.*': "wgmma_fence();",
    r'"wgmma\.commit_group.*': "wgmma_commit();",
    r'"wgmma\.wait_group\S* (\d).*': r"wgmma_wait<\1>();",
    r'"" : "\+f".*': ";",
    r'"st\.shared\.b32.*"r"\((.*)\), "r"\((.*)\) :.*': r"shared_at<u32>(\1) = \2;",
    r'"ld\.shared\.v4.*"r"\((.*)\) :.*': r"it = shared_at<uint4>(\1);",
    r'"ex2\.approx\.ftz.*': "x = exp2_quick(x);",
}

# `earlier` writes the first operand, and may still be running when `reference` starts.
KERNELS = """
extern "C" __global__ void __launch_bounds__(32, 1) earlier(const u32* from, u32* to, i64 words) {{
    for (i64 at = threadIdx.x; at < words; at += 32) store(to + at, load(from + at));
}}
extern "C" __global__ void __launch_bounds__({threads}, 1) reference({parameters}) {{
    const i64 arguments[] = {{{arguments}}};
    emulator::call(patterns::kernel, arguments);
}}
"""

random = np.random.default_rng(0)


@dataclass
class Problem:
    file: str
    settings: dict[str, int]
    grid: tuple[int, int]
    warps: int
    shared_bytes: int
    arguments: list[Array | int]
    result_position: int
    expected: Array


def noise(*shape: int) -> Array:
    return random.standard_normal(shape).astype(np.float16)


def product(tiling: tuple[int, ...], split: int = 1, side: int = 0, tf32: int = 0) -> Problem:
    """Its sizes fit no tile, and its depth goes round the stages more than once."""
    rows, columns, down, across, stages, _ = tiling
    m, n, k = 3 * 7 * 7, columns + 8, 576
    a, b = noise(m, k // 9 if side else k), noise(n, k)
    windows = a
    if side:
        padded = np.pad(a.reshape(-1, side, side, k // 9), [(0, 0), (1, 1), (1, 1), (0, 0)])
        taps = [padded[:, y : y + side, x : x + side] for y in range(3) for x in range(3)]
        windows = np.concatenate(taps, axis=-1).reshape(m, k)
    expected = windows.astype(float) @ b.astype(float).T
    if tf32:
        a, b = a.astype(np.float32), b.astype(np.float32)
    blocks = -(-m // rows) * -(-n // columns)
    partials: Array = np.full(blocks * split * rows * columns, np.nan, np.float32)
    arrays: list[Array] = [
        a,
        b,
        np.full((m, n), np.nan, np.float16),
        partials,
        np.zeros(blocks, np.uint32),
    ]
    names = ("BM", "BN", "WARPS_M", "WARPS_N", "STAGES", "WGMMA")
    settings = dict(zip(names, tiling, strict=True), SIDE=side, TF32=tf32)
    shared_bytes = stages * (rows + columns) * 128
    arguments: list[Array | int] = [*arrays, m, n, k << tf32]
    return Problem(
        "product.cu", settings, (blocks, split), down * across, shared_bytes, arguments, 2, expected
    )


def row() -> Problem:
    n, k, warps = 37, 2048, 4
    x, weights = noise(k), noise(n, k)
    arguments: list[Array | int] = [x, weights, np.full(n, np.nan, np.float16), n, k]
    expected = weights.astype(float) @ x.astype(float)
    return Problem(
        "row.cu",
        {"WARPS": warps, "LOADS": 4},
        (-(-n // warps), 1),
        warps,
        0,
        arguments,
        2,
        expected,
    )


def attention() -> Problem:
    heads, length, warps = 2, 150, 4
    q, k, v = (noise(heads, length, 64) for _ in range(3))
    bias = noise(length).astype(np.float32)
    weights = np.exp(q.astype(float) @ k.astype(float).swapaxes(1, 2) / 8 + bias)
    expected = weights / weights.sum(-1, keepdims=True) @ v.astype(float)
    arguments: list[Array | int] = [q, k, v, bias, np.full_like(q, np.nan), length]
    grid, shared_bytes = (-(-length // (16 * warps)), heads), 4 * 8192 + warps * 2048
    return Problem(
        "attention.cu", {"WARPS": warps}, grid, warps, shared_bytes, arguments, 4, expected
    )


MMA, WGMMA = (32, 64, 2, 2, 6, 0), (128, 128, 8, 1, 3, 1)
PROBLEMS: dict[str, Callable[[], Problem]] = {
    "mma": partial(product, MMA),
    "mma in tf32, split": partial(product, MMA, split=3, tf32=1),
    "wgmma": partial(product, WGMMA),
    "wgmma in tf32": partial(product, (128, 256, 8, 1, 4, 1), tf32=1),
    "wgmma convolution, split": partial(product, (64, 32, 4, 1, 8, 1), split=2, side=7),
    "row": row,
    "attention": attention,
}

# The problem, the text to replace and its replacement, and what the outcome must say.
BUGS = [
    ("mma", "await_copies<AHEAD - 1>", "await_copies<AHEAD>", "wrong"),
    ("attention", "await_copies<0>();", "", "wrong"),
    ("wgmma", "await_copies<AHEAD - 1>", "await_copies<AHEAD>", "not published"),
    ("wgmma", "wgmma_wait<1>", "wgmma_wait<2>", "tile is written while"),
    ("wgmma", "wgmma_wait<0>();", "", "wrong"),
    ("wgmma", "wgmma_wait<1>();", "wgmma_wait<1>(), sums[0] = 0;", "sums are written while"),
    ("wgmma", "wgmma_fence();", "", "no wgmma_fence"),
    ("wgmma", "publish_tiles();", "", "not published"),
    ("wgmma", "await_copies<AHEAD - 1>();\n#if WGMMA", "publish_tiles(), await_copies<0>();\n#if 0", "not published"),
    ("wgmma", "chunk ^ (row & 7)", "chunk ^ (row & 3)", "wrong"),
    ("wgmma", "64ull << 32", "32ull << 32", "wrong"),
    ("wgmma", "1ull << 62", "2ull << 62", "not one for the swizzle"),
    ("wgmma", "columns + d * 32", "columns + d * 64", "misaligned with the swizzle"),
    ("wgmma", "warp / 4 * 8192", "warp * 2048 % 8192", "rest of its warpgroup"),
    ("mma", "STAGE = (BM + BN) * 128", "STAGE = (BM + BN + 8) * 128", "out of bounds"),
    ("mma", "sums[SUMS] = {};", "sums[SUMS] = {}; shared_at<u32>(base) = 0;", "target is written"),
    ("mma", "await_previous();", "", "a load is too early"),
    ("mma", "release_next();", "store(arrivals, 0u);", "a store is too early"),
    ("row", "if (at == lane) await_previous();", "", "never awaits"),
]  # fmt: skip


def source(folder: Path, problem: Problem) -> str:
    layout, found, _ = (folder / "common.cuh").read_text().partition("INLINE u32 shared_base")
    assert found, "common.cuh has changed"
    kernel = (folder / problem.file).read_text()
    for instruction, replacement in INSTRUCTIONS.items():
        kernel = re.sub(r"asm(?: volatile)?\(" + instruction, replacement, kernel)
    kernel = re.sub(r'extern "C" __global__ \S+(?: \* 32\))?', "INLINE", kernel)
    settings = {**problem.settings, "GRID_ROWS": problem.grid[1]}
    names = [f"a{position}" for position in range(len(problem.arguments))]
    parameters = ", ".join(f"i64 {name}" for name in names)
    parts = [
        headers(),
        *(f"#define {name} {value}" for name, value in settings.items()),
        "namespace patterns {",
        layout,
        Path(__file__).with_suffix(".cuh").read_text(),
        kernel,
        "}",
        KERNELS.format(
            threads=32 * problem.warps, parameters=parameters, arguments=", ".join(names)
        ),
    ]
    return "\n".join(parts)


def run(folder: Path, name: str, old: str, new: str) -> bool:
    problem = PROBLEMS[name]()
    text = source(folder, problem)
    assert old in text, f"the kernel has no {old}"
    gpu = Gpu()
    module = gpu.load(compile_for(gpu.target, text.replace(old, new)))
    arguments = [it if isinstance(it, int) else gpu.pinned(it) for it in problem.arguments]
    first, result = arguments[0], arguments[problem.result_position]
    assert not isinstance(first, int) and not isinstance(result, int)
    arguments[0] = gpu.pinned(np.full_like(first, np.nan))
    gpu.launch(module, "earlier", [first, arguments[0], first.nbytes // 4], threads=32)
    blocks, threads = problem.grid[0] * problem.grid[1], 32 * problem.warps
    gpu.launch(
        module,
        "reference",
        arguments,
        threads=threads,
        blocks=blocks,
        shared_bytes=problem.shared_bytes,
        overlap=gpu.overlaps,
    )
    gpu.wait()
    return np.allclose(result, problem.expected, rtol=1e-3, atol=1e-3)


def has_outcome(
    folder: str, name: str, old: str, new: str, expected: str, architecture: str = "90"
) -> bool:
    """Each trial has a process of its own, since a report ends it."""
    command = [sys.executable, __file__, folder, name, old, new]
    variables = {**os.environ, "PDC_EMULATE_ARCH": architecture}
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=variables)
    outcome = (done.stdout + done.stderr).splitlines()[-1]
    passes = expected in outcome if outcome.startswith("CUDA emulation:") else expected == outcome
    bug = f", with {new!r} for {old!r}" if old else ""
    print("ok    " if passes else "FAILED", f"{name} on sm_{architecture}{bug}: {outcome}")
    return passes


def main() -> int:
    folder, *trial = sys.argv[1:]
    if trial:
        print("right" if run(Path(folder), *trial) else "wrong")
        return 0
    trials = [
        *((name, "", "", "right") for name in PROBLEMS),
        ("mma", "", "", "right", "80"),
        ("wgmma", "", "", "does not compile", "80"),
        *BUGS,
    ]
    passes = [has_outcome(folder, *it) for it in trials]
    return int(not all(passes))


if __name__ == "__main__":
    sys.exit(main())
