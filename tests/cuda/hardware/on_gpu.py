"""Checks and times pdc's CUDA backend on a GPU, beside PyTorch.

It needs a built `pdc`, and Python with torch, torchvision, onnx and onnxscript. It needs no cargo
and no network: the models are built here, with random weights. Checks run side by side, and
measurements one at a time. A failure does not stop the rest.
"""

import argparse
import json
import os
import re
import site
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import kernel_checks
import numpy as np
import onnx

Arrays = dict[str, np.ndarray]
# A model's name, and its precision.
Variant = tuple[str, str]

STEPS = ("check", "sanitize", "time")
SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
# How far an output may be off, as a share of its largest element.
TOLERANCES = {"f32": 2e-4, "tf32": 1e-2, "f16": 1e-2, "bf16": 5e-2, "f64": 1e-12, "i32": 0}
# How many times as fast as eager PyTorch whole runs of these models should be.
GOALS = {"minilm": 1.5, "resnet50": 1.5}

# The models of `torch_models.py`, with their precisions.
SMALL = {
    "encoder": ["f32", "tf32"],
    "convolutions": ["f32", "tf32"],
    "dense": ["f32", "tf32"],
    "dense_f16": ["f16"],
    "dense_bf16": ["bf16"],
    "convolutions_f16": ["f16"],
}
TIMED = {"minilm": ["f32", "tf32"], "resnet50": ["f32", "tf32"], "chain": ["f32"]}


def variants(models: dict[str, list[str]]) -> list[Variant]:
    return [(name, precision) for name, precisions in models.items() for precision in precisions]


def in_torch(function: str, *arguments: Any) -> Any:
    """Calls a function of `torch_models.py`. Only workers pay for importing PyTorch."""
    return getattr(import_module("torch_models"), function)(*arguments)


def worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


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


class Trial:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch, self.pdc = args, scratch, args.pdc.resolve()
        self.backend = ["--backend", "cranelift" if args.rehearse else "cuda"]
        self.backend += ["--arch", args.arch] if args.arch else []
        self.device = "cpu" if args.rehearse else "cuda"
        self.failures: list[str] = []
        # Jobs start in order, so one that waits for an earlier job cannot block it.
        self.pool = ThreadPoolExecutor(args.jobs)
        self.artifacts: dict[Variant, Future[list[str | Path]]] = {}
        checked = variants(kernel_checks.PRECISIONS | ({} if args.quick else SMALL))
        self.checked = [it for it in checked if re.search(args.only, " in ".join(it))]

    def attempt(self, title: str, action: Callable[[], object]) -> None:
        try:
            action()
            line = f"ok      {title}"
        except Exception as error:  # noqa: BLE001  Every part must have its turn.
            self.failures.append(title)
            line = f"FAILED  {title}: {type(error).__name__}: {error}"
        print(f"{line}\n", end="", flush=True)

    def side_by_side(self, actions: dict[str, Callable[[], object]]) -> None:
        list(self.pool.map(self.attempt, actions, actions.values()))

    def folder(self, variant: Variant) -> Path:
        return self.scratch / "-".join(variant)

    def start_compiling(self, wanted: list[Variant]) -> None:
        # Those that need PyTorch take longest, so they go first.
        for variant in sorted(wanted, key=lambda it: it[0] in kernel_checks.PRECISIONS):
            if variant not in self.artifacts:
                self.artifacts[variant] = self.pool.submit(self.compile, variant)

    def compile(self, variant: Variant) -> list[str | Path]:
        """Returns the arguments that name a model's artifact and its inputs."""
        name, precision = variant
        folder = self.folder(variant)
        folder.mkdir()
        if name in kernel_checks.PRECISIONS:
            kernel_checks.export(name, precision, folder)
        else:
            with worker() as process:
                process.submit(in_torch, "export", name, folder).result()
        flags = ["--tf32"] if precision == "tf32" and not self.args.rehearse else []
        artifact = folder / "model.pdc"
        call(self.pdc, "compile", folder / "model.onnx", "-o", artifact, *self.backend, *flags)
        return [artifact, "--inputs", folder / "inputs.npz"]

    def run(self, folder: Path, *arguments: str | Path) -> Arrays:
        call(self.pdc, "run", *arguments, "--output", folder / "output.npz")
        return dict(np.load(folder / "output.npz"))

    def check_model(self, variant: Variant) -> None:
        folder, given = self.folder(variant), self.artifacts[variant].result()
        first, second = (self.run(folder, *given) for _ in range(2))
        compare(first, dict(np.load(folder / "expected.npz")), TOLERANCES[variant[1]])
        if not all(np.array_equal(first[name], second[name]) for name in first):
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
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        program, inputs = folder / "gradients.pdir", folder / "inputs.npz"
        call(self.pdc, "grad", model, "-o", program)
        for data_set in sorted(model.parent.glob("test_data_set_*")):
            np.savez(inputs, **read_tensors(data_set, "input"))
            found = self.run(folder, program, "--inputs", inputs, *self.backend)
            compare(found, read_tensors(data_set, "output"), 1e-3)

    def check(self) -> None:
        self.start_compiling(self.checked)
        actions: dict[str, Callable[[], object]] = {}
        for folder in self.args.cases:
            actions[f"the cases in {folder}"] = partial(self.check_cases, folder)
        for variant in self.checked:
            actions[" in ".join(variant)] = partial(self.check_model, variant)
        for folder in self.args.gradients:
            for model in sorted(folder.rglob("model.onnx")):
                actions[f"the gradients of {model.parent}"] = partial(self.check_gradients, model)
        self.side_by_side(actions)

    def run_sanitizer(self, tool: str, variant: Variant) -> None:
        """`pdc bench` runs several times, so that replays of a CUDA graph are covered too."""
        sanitizer = [self.args.sanitizer, "--tool", tool, "--error-exitcode", "99"]
        call(*sanitizer, self.pdc, "bench", *self.artifacts[variant].result(), "--seconds", "0")

    def sanitize(self) -> None:
        self.start_compiling(self.checked)
        self.side_by_side(
            {
                f"{tool} of {' in '.join(variant)}": partial(self.run_sanitizer, tool, variant)
                for tool in SANITIZERS
                for variant in self.checked
            }
        )

    def time_pdc(self, variant: Variant, row: dict[str, list[float]]) -> None:
        self.check_model(variant)
        flags = ["--seconds", str(self.args.seconds), "--profile", "--json"]
        report = json.loads(call(self.pdc, "bench", *self.artifacts[variant].result(), *flags))
        for kernel in report["profile"][:5]:
            print(f"        {kernel['share']:4.0%} {kernel['ms']:8.3f} ms  {kernel['kernel']}")
        row["pdc"] = [report["median_ms"], sum(kernel["ms"] for kernel in report["profile"])]

    def time_pytorch(
        self, process: ProcessPoolExecutor, variant: Variant, peer: str, row: dict[str, list[float]]
    ) -> None:
        arguments = (*variant, self.device, peer == "compiled", self.args.seconds)
        row[peer] = process.submit(in_torch, "measure", *arguments).result()

    def time(self) -> None:
        timed = variants({name: TIMED[name] for name in self.args.models})
        self.start_compiling(timed)
        processes = {variant: worker() for variant in timed}
        preparations = [
            process.submit(in_torch, "prepare", *variant, self.device, compiled)
            for variant, process in processes.items()
            for compiled in (False, True)
        ]
        for job in [*preparations, *self.artifacts.values()]:
            job.exception()  # Waits. What failed here fails again, and is reported, below.

        rows: dict[str, dict[str, list[float]]] = {}
        for variant, process in processes.items():
            title = " in ".join(variant)
            row = rows[title] = {}
            self.attempt(f"timing {title}", partial(self.time_pdc, variant, row))
            with process:
                for peer in ("eager", "compiled"):
                    action = partial(self.time_pytorch, process, variant, peer, row)
                    self.attempt(f"timing {title} in {peer} PyTorch", action)
            print(f"        {row}", flush=True)
            goal = GOALS.get(variant[0])
            if goal and {"pdc", "eager"} <= row.keys() and not self.args.rehearse:
                claim = f"{title} is {goal} times as fast as eager PyTorch"
                self.attempt(claim, partial(check_lead, row, goal))
        print_times(rows)


def check_lead(row: dict[str, list[float]], goal: float) -> None:
    if (ratio := row["eager"][0] / row["pdc"][0]) < goal:
        raise ValueError(f"the ratio is {ratio:.2f}")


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
    parser.add_argument(
        "--quick", action="store_true", help="only check single kernels, which needs no PyTorch"
    )
    parser.add_argument("--only", default="", help="a pattern for the checks, such as 'in f16'")
    parser.add_argument("--arch", help="compile for these GPUs; sm_80 checks the portable kernels")
    parser.add_argument("--jobs", type=int, default=min(16, os.cpu_count() or 1))
    parser.add_argument("--models", nargs="+", choices=TIMED, default=TIMED, help="those to time")
    parser.add_argument("--seconds", type=float, default=1, help="for each measurement")
    parser.add_argument("--sanitizer", default="compute-sanitizer")
    parser.add_argument("--rehearse", action="store_true", help="try this script out on the CPU")
    args = parser.parse_args()

    add_nvrtc_to_library_path()
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "3")
    print(call(args.pdc.resolve(), "--version").strip())
    if not args.quick:
        with worker() as process:
            print(process.submit(in_torch, "describe").result())
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(args, Path(scratch))
        for step in ["check"] if args.quick else args.steps:
            getattr(trial, step)()
    print(f"\n{len(trial.failures)} failed", *trial.failures, sep="\n  ")
    return int(bool(trial.failures))


if __name__ == "__main__":
    sys.exit(main())
