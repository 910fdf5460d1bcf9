"""Compiles CUDA C and launches its kernels, on a GPU or under `tests/cuda/emulate`."""

import ctypes
import os
import site
from collections.abc import Sequence
from contextlib import suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
HEADERS = Path(
    os.environ.get("PDC_HEADERS", Path(__file__).parent / "../../../codegen/src/emit/cuda")
)


def headers() -> str:
    """What the printer puts before the kernels."""
    return "".join(
        (HEADERS / f"{name}.cuh").read_text() for name in ("prelude", "tensor_cores", "wgmma")
    )


@cache
def library(name: str) -> ctypes.CDLL:
    for suffix in ("", ".1", ".13", ".12"):
        with suppress(OSError):
            return ctypes.CDLL(f"lib{name}.so{suffix}")
    # PyTorch's wheels bring NVRTC, with a library of its own that must be loaded first.
    folders = map(Path, site.getsitepackages())
    files = sorted(
        file for folder in folders for file in folder.glob(f"nvidia/*/lib/lib{name}*.so.*")
    )
    if not files:
        raise OSError(f"lib{name}.so is not in LD_LIBRARY_PATH")
    return [ctypes.CDLL(str(file)) for file in files if ".alt." not in file.name][-1]


def call(function: str, *arguments: Any) -> None:
    if status := getattr(library("nvrtc" if function.startswith("nvrtc") else "cuda"), function)(
        *arguments
    ):
        raise RuntimeError(f"{function} gave {status}")


def compile_for(target: str, source: str) -> bytes:
    program = c_void_p()
    call("nvrtcCreateProgram", byref(program), source.encode(), b"kernels.cu", 0, None, None)

    def output(kind: str) -> bytes:
        call(f"nvrtcGet{kind}Size", program, byref(size := c_size_t()))
        call(f"nvrtcGet{kind}", program, buffer := ctypes.create_string_buffer(size.value))
        return buffer.raw

    options = [f"--gpu-architecture={target}".encode(), b"--std=c++17", b"--fmad=false"]
    if library("nvrtc").nvrtcCompileProgram(
        program, len(options), (c_char_p * len(options))(*options)
    ):
        raise RuntimeError(output("ProgramLog").decode())
    return output("CUBIN")


class Config(ctypes.Structure):
    _fields_ = (
        ("sizes", c_uint * 7),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("count", c_uint),
    )


class Gpu:
    """GPU 0, with one stream."""

    def __init__(self) -> None:
        call("cuInit", 0)
        call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), 0)
        call("cuCtxPushCurrent_v2", context)
        self.stream = c_void_p()
        call("cuStreamCreate", byref(self.stream), 1)
        compute_capability = {75: c_int(), 76: c_int()}
        for attribute, digit in compute_capability.items():
            call("cuDeviceGetAttribute", byref(digit), attribute, 0)
        name = "".join(str(digit.value) for digit in compute_capability.values())
        self.overlaps = int(name) >= 90
        self.target = "sm_90a" if name == "90" else f"sm_{name}"

    def load(self, image: bytes) -> c_void_p:
        call("cuModuleLoadData", byref(module := c_void_p()), image)
        return module

    def pinned(self, values: Array) -> Array:
        """A copy in memory that both kernels and the host can use. It is never freed."""
        call("cuMemHostAlloc", byref(start := c_void_p()), c_size_t(values.nbytes), 0)
        memory = (ctypes.c_char * values.nbytes).from_address(start.value or 0)
        copy = np.frombuffer(memory, values.dtype).reshape(values.shape)
        copy[...] = values
        return copy

    def launch(
        self,
        module: c_void_p,
        name: str,
        arguments: Sequence[Array | int],
        *,
        threads: int,
        blocks: int = 1,
        shared_bytes: int = 0,
        overlap: bool = False,
    ) -> None:
        """Arrays must be pinned."""
        most_shared_bytes, stream_serialisation = 8, 6
        call("cuModuleGetFunction", byref(kernel := c_void_p()), module, name.encode())
        call("cuFuncSetAttribute", kernel, most_shared_bytes, shared_bytes)
        values = [ctypes.c_int64(it if isinstance(it, int) else it.ctypes.data) for it in arguments]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        attribute = (c_int * 18)(stream_serialisation, 0, 1)
        sizes = (c_uint * 7)(blocks, 1, 1, threads, 1, 1, shared_bytes)
        config = Config(sizes, self.stream, ctypes.addressof(attribute), int(overlap))
        call("cuLaunchKernelEx", byref(config), kernel, pointers, None)

    def wait(self) -> None:
        call("cuStreamSynchronize", self.stream)
