"""Runs and times one operator's case in each engine, in processes that can be cut off."""

import json
import multiprocessing
import os
import resource
import statistics
import subprocess
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
from measuring import Command, milliseconds
from onnx import numpy_helper

# It reads this as it loads, and then sends no usage data.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

TIME_LIMIT_SECONDS = 20
MEMORY_LIMIT_BYTES = 8 << 30
DATA_SET = "test_data_set_0"

Tensors = dict[str, np.ndarray]
Result = TypeVar("Result")


class Failure(Exception):
    """A case gave no result, or a wrong one."""


class Refusal(Failure):
    """An engine said that it does not run a case."""


def isolated(action: Callable[[], Result]) -> Result:
    """Acts in a child process, so that ONNX Runtime's spinning threads end before pdc is timed."""

    def child(sender: Connection) -> None:
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
        try:
            sender.send(action())
        except Failure as failure:
            sender.send(failure)
        except MemoryError:
            sender.send(Failure("ran out of memory"))

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=child, args=(sender,))
    process.start()
    sender.close()
    try:
        if not receiver.poll(TIME_LIMIT_SECONDS):
            raise Failure(f"ONNX Runtime was cut off after {TIME_LIMIT_SECONDS} s")
        result = receiver.recv()
    except EOFError:
        raise Failure("ONNX Runtime's process died") from None
    finally:
        process.kill()
        process.join()
    if isinstance(result, Failure):
        raise result
    return result


def one_line(message: object) -> str:
    return " ".join(str(message).split())[:300]


class Peer:
    """A session of ONNX Runtime with its inputs."""

    def __init__(self, model: bytes, inputs: Tensors, threads: int) -> None:
        onnxruntime.set_default_logger_severity(4)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.inputs = inputs
        try:
            self.session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
            results = self.session.run(None, inputs)
        except Exception as error:  # Its errors share no base class.
            raise Refusal(f"ONNX Runtime: {one_line(error)}") from error
        self.gives_maps = any(isinstance(result, list) for result in results)
        names = [output.name for output in self.session.get_outputs()]
        self.outputs = dict(zip(names, map(as_tensor, results), strict=True))

    def run(self) -> object:
        if not self.gives_maps:
            return self.session.run(None, self.inputs)
        # Making Python's dictionaries is no part of the operator.
        wrap = onnxruntime.OrtValue.ortvalue_from_numpy
        values = {name: wrap(array) for name, array in self.inputs.items()}
        return self.session.run_with_ort_values(None, values)


def as_tensor(result: Any) -> np.ndarray:
    """In place of ZipMap's sequence of maps, pdc gives the tensor of their values."""
    if isinstance(result, list):
        return np.array([list(row.values()) for row in result], np.float32)
    return result


def tensor_files(case: Path, side: str) -> list[Path]:
    count = len(list((case / DATA_SET).glob(f"{side}_*.pb")))
    return [case / DATA_SET / f"{side}_{i}.pb" for i in range(count)]


def read_tensors(case: Path, side: str) -> Tensors:
    tensors = map(onnx.load_tensor, tensor_files(case, side))
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}


def time_peer(case: Path, threads: int, seconds: float) -> float:
    """The median milliseconds of a run."""

    def measure() -> float:
        model = (case / "model.onnx").read_bytes()
        peer = Peer(model, read_tensors(case, "input"), threads)
        peer.run()
        times: list[float] = []
        spent = 0.0
        while len(times) < 3 or spent < seconds * 1e3:
            times.append(milliseconds(peer.run))
            spent += times[-1]
        return statistics.median(times)

    return isolated(measure)


class Artifact:
    """A case that pdc has compiled."""

    def __init__(self, pdc: str, case: Path, scratch: Path, threads: int) -> None:
        self.pdc = pdc
        self.path = scratch / "model.pdc"
        self.call(["compile", case / "model.onnx", "-o", self.path])
        self.flags = ["--threads", str(threads), "--memory-limit", str(MEMORY_LIMIT_BYTES)]
        inputs = onnx.load(case / "model.onnx").graph.input
        for value, file in zip(inputs, tensor_files(case, "input"), strict=True):
            self.flags += ["--input", f"{value.name}={file}"]

    def call(self, arguments: Command) -> str:
        command = [self.pdc, *arguments]
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, timeout=TIME_LIMIT_SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            raise Failure(f"pdc {arguments[0]} was cut off after {TIME_LIMIT_SECONDS} s") from None
        if done.returncode == 0:
            return done.stdout
        # An error after the model has compiled is not one of pdc's stated limits.
        if done.returncode == 1 and arguments[0] == "compile":
            raise Refusal(f"pdc refuses it: {one_line(done.stderr)}")
        raise Failure(f"pdc {arguments[0]} gave status {done.returncode}: {one_line(done.stderr)}")

    def outputs(self) -> Tensors:
        file = self.path.with_name("outputs.npz")
        self.call(["run", self.path, *self.flags, "--output", file])
        with np.load(file) as arrays:
            return dict(arrays)

    def time(self, seconds: float) -> float:
        """The median milliseconds of a run."""
        report = self.call(["bench", self.path, *self.flags, "--seconds", str(seconds), "--json"])
        return json.loads(report)["median_ms"]
