"""Checks the single operations of the generated headers against NumPy.

It runs on a GPU, or under `tests/cuda/emulate`. Passing on both shows that the emulator's twins are right.
With targets such as sm_90a, it only compiles the kernels.
"""

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from driver import Array, Gpu, compile_for, headers

THREADS = 128
random = np.random.default_rng(0)


@dataclass
class Case:
    """A statement, in which `a`, `b` and so on point at the arrays. The last of them is the result."""

    statement: str
    arrays: list[Array]
    is_right: Callable[[Array], object]
    blocks: int = 1
    shared_bytes: int = 0
    launches: int = 1

    def kernel(self, name: str) -> str:
        parameters = ", ".join(
            f"void* {letter}" for letter, _ in zip("abcd", self.arrays, strict=False)
        )
        return f'extern "C" __global__ void __launch_bounds__({THREADS}, 1) {name}({parameters}) {{ {self.statement}; }}\n'


def equals(expected: Array) -> Callable[[Array], bool]:
    return lambda found: np.array_equal(found, expected, equal_nan=True)


def encode(values: Array, dtype: str) -> Array:
    """The bits of values that the type holds exactly. Those that tf32 must ignore are set."""
    bits = values.astype(np.float32).view(np.uint32)
    return {
        "f16": values.astype(np.float16),
        "bf16": (bits >> 16).astype(np.uint16),
        "f32": bits | 0x1FFF,
    }[dtype]


def swizzled(matrix: Array) -> Array:
    """A matrix as panels of rows of 128 bytes, in which chunk `c` of row `r` is at `c ^ r % 8`."""
    panels = (
        np.ascontiguousarray(matrix).view(np.uint8).reshape(len(matrix), -1, 8, 16).swapaxes(0, 1)
    )
    rows, chunks = np.ogrid[: len(matrix), :8]
    return np.ravel(panels[:, rows, chunks ^ rows % 8])


def product(
    function: str, dtype: str, transposed: tuple[bool, bool], width: int, columns: slice
) -> Case:
    a, b = (random.integers(-8, 9, (count, 32 if dtype == "f32" else 64)) for count in (64, width))
    operands = (
        encode(it.T if flag else it, dtype) for it, flag in zip((a, b), transposed, strict=True)
    )
    image = np.concatenate([swizzled(it) for it in operands])
    expected = (a @ b[columns].T).astype(np.float32)
    statement = f"{function}((u8*)a, (f32*)b)"
    return Case(
        statement, [image, np.zeros_like(expected)], equals(expected), shared_bytes=image.nbytes
    )


def products(target: str) -> Iterator[Case]:
    for dtype in ("f16", "bf16", "f32"):
        orders = ["PLAIN"] if dtype == "f32" else ["PLAIN", "TRANSPOSED"]
        for b in orders:
            is_transposed = b == "TRANSPOSED"
            yield product(
                f"try_mma<{dtype}, {int(is_transposed)}>",
                dtype,
                (False, is_transposed),
                64,
                slice(64),
            )
            widths = (16, 32, 64, 96, 128, 192, 256) if dtype == "f16" else (64,)
            for a in [*orders, "REGISTERS"] if target == "sm_90a" else []:
                for columns in widths[:3:2] if a == "TRANSPOSED" else widths:
                    first = 128 if columns == 96 else 256 - columns
                    function, flags = (
                        f"try_wgmma<{dtype}, {a}, {b}, {columns}>",
                        (a == "TRANSPOSED", is_transposed),
                    )
                    yield product(function, dtype, flags, 256, slice(first, first + columns))


def transfers() -> Iterator[Case]:
    for size in (4, 8, 16):
        data = random.integers(1, 255, (THREADS, size), np.uint8)
        expected = data * (np.arange(THREADS) % 3 > 0)[:, None]
        yield Case(
            f"try_copy<{size}>((u8*)a, (u8*)b)", [data, data], equals(expected), shared_bytes=4096
        )
    parts = random.integers(-99, 99, (5, THREADS), np.int32)
    arrays: list[Array] = [
        parts,
        np.zeros_like(parts),
        np.zeros(1, np.int32),
        np.zeros(THREADS, np.int32),
    ]
    yield Case(
        "try_arrival((i32*)a, (i32*)b, (u32*)c, (i32*)d)",
        arrays,
        equals(3 * parts.sum(0)),
        len(parts),
        launches=3,
    )


def lanewise(
    expression: str,
    types: tuple[str, str],
    x: Array,
    like: Array,
    is_right: Callable[[Array], object],
) -> Case:
    """An expression of the vector `x`, which has 4 lanes."""
    statement = f"try_lanewise<{types[0]}, 4>(({types[0]}*)a, ({types[1]}*)b, [](Vec<{types[0]}, 4> x) {{ return {expression}; }})"
    return Case(statement, [x, np.zeros_like(like)], is_right, blocks=x.size // (4 * THREADS))


def conversions() -> Iterator[Case]:
    halves: Array = np.arange(1 << 16, dtype=np.uint16)
    for dtype, wide in (
        ("f16", halves.view(np.float16).astype(np.float32)),
        ("bf16", (halves.astype(np.uint32) << 16).view(np.float32)),
    ):
        yield lanewise("cast<f32>(x)", (dtype, "f32"), halves, wide, equals(wide))
        # The middle between each value and the next rounds to the one that is even.
        finite = np.flatnonzero(np.isfinite(wide[:-1] * 0 + wide[1:]))[: 120 * 4 * THREADS]
        middles = (wide[finite] / 2 + wide[finite + 1] / 2).astype(np.float32)
        even = (finite + finite % 2).astype(np.uint16)
        yield lanewise(f"cast<{dtype}>(x)", ("f32", dtype), middles, even, equals(even))
    x: Array = np.resize(np.array([-np.inf, -1, 1e-45, 2, np.inf, np.nan], np.float32), 4 * THREADS)
    yield lanewise(
        "choose(threadIdx.x % 2 == 0, x, f16{0})",
        ("f16", "f16"),
        halves,
        halves,
        equals(halves * (halves & 4 == 0)),
    )
    for name, function in (("minimum", np.minimum), ("maximum", np.maximum)):
        yield lanewise(
            f"{name}(x, 0.0f) + {name}(0.0f, x)", ("f32", "f32"), x, x, equals(2 * function(x, 0))
        )


def functions() -> Iterator[Case]:
    """Over all binades of both signs, and closely where the functions bend."""
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 3.4e38, -3.4e38, 1e-45]
    anywhere = random.integers(0, 1 << 32, (1 << 15) - len(special), np.uint32).view(np.float32)
    spread = [np.linspace(-end, end, 1 << 16) for end in (1, 5, 110)]
    x = np.concatenate([special, anywhere, *spread], dtype=np.float32)
    wide = x.astype(np.float64)
    for name, exact, ulps in (
        ("erf_quick", np.vectorize(math.erf)(wide), 3),
        ("sigmoidf", 1 / (1 + np.exp(-wide)), 4),
        ("exp2_quick", np.exp2(wide) * (wide >= -126), 3),
    ):
        yield lanewise(f"{name}(x)", ("f32", "f32"), x, x, partial(is_near, name, exact, ulps))


def is_near(name: str, exact: Array, ulps: int, found: Array) -> bool:
    rounded = exact.astype(np.float32)
    is_special = ~np.isfinite(rounded) | (exact == 0) | (abs(exact) == 1)
    error: float = np.max(
        abs(found - exact) / np.spacing(abs(rounded)), where=~is_special, initial=0
    )
    print(f"{name} is within {error:.2f} ulp")
    return error <= ulps and equals(rounded[is_special])(found[is_special])


def cases(target: str) -> list[Case]:
    return [*products(target), *transfers(), *conversions(), *functions()]


def source(all_cases: list[Case]) -> str:
    kernels = (case.kernel(f"case_{number}") for number, case in enumerate(all_cases))
    return headers() + Path(__file__).with_name("kernels.cu").read_text() + "".join(kernels)


def main() -> int:
    np.seterr(all="ignore")
    if targets := sys.argv[1:]:
        for target in targets:
            compile_for(target, source(cases(target)))
        return 0
    gpu = Gpu()
    all_cases = cases(gpu.target)
    module = gpu.load(compile_for(gpu.target, source(all_cases)))
    wrong = 0
    for number, case in enumerate(all_cases):
        arrays = [gpu.pinned(it) for it in case.arrays]
        for turn in range(case.launches):
            gpu.launch(
                module,
                f"case_{number}",
                arrays,
                threads=THREADS,
                blocks=case.blocks,
                shared_bytes=case.shared_bytes,
                overlap=turn > 0 and gpu.overlaps,
            )
        gpu.wait()
        if not case.is_right(arrays[-1]):
            print("wrong:", case.statement)
            wrong += 1
    print(f"{len(all_cases) - wrong} of {len(all_cases)} operations are right on {gpu.target}")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
