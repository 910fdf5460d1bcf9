"""Prints one table of speeds beside ONNX Runtime, for every operator that both engines run.

The cases are ONNX's own operator tests, scaled up. An operator's row shows its worst case, and the
ratio is ONNX Runtime's time over pdc's. A wrong result fails, as does an operator with no row.
"""

import argparse
import os
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from measuring import table
from operator_cases import cases, is_runnable, write_case
from operator_classical_seeds import classical_seeds
from operator_engines import (
    Artifact,
    Failure,
    Refusal,
    isolated,
    onnxruntime,
    read_tensors,
    time_peer,
)
from operator_own_seeds import standard_seeds
from operator_seeds import Seed, read_tests

OPERATORS_PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
DOMAINS = ("", "ai.onnx.ml")
RANDOM = re.compile("Bernoulli|Multinomial|Random|training_dropout")
# These round floats to integers, so the last bit of a float can move a result by one.
QUANTISING = re.compile("QLinear|QuantizeLinear")
# Leaving a cache can alone make each element cost about twice as much.
STEEP = 3


@dataclass(frozen=True)
class Timing:
    operator: str
    name: str
    shapes: str
    # How many elements its largest input or output has.
    elements: int
    peer_ms: float
    pdc_ms: float

    @property
    def ratio(self) -> float:
        return self.peer_ms / self.pdc_ms


def pdc_operators() -> set[str]:
    """Those in the documentation's tables, which are generated from the importer."""
    sections = OPERATORS_PAGE.read_text().split("\n### ")
    wanted = [text for text in sections if text.startswith(("The standard domain", "`ai.onnx.ml`"))]
    return {name for text in wanted for name in re.findall(r"^\| (\w+) \| \d", text, re.MULTILINE)}


def peer_operators(seeds: list[Seed]) -> set[str]:
    """Those for which ONNX Runtime has a kernel, or knows a function."""
    state = onnxruntime.capi.onnxruntime_pybind11_state
    kernels = {k.op_name for k in state.get_all_opkernel_def() if k.domain in DOMAINS}
    known = {s.name for s in state.get_all_operator_schema() if s.domain in DOMAINS}
    schemas = onnx.defs.get_all_schemas()
    functions = {s.name for s in schemas if s.has_function or s.has_context_dependent_function}

    def runs(function: str) -> bool:
        """It may lack something in the body. With no seed to show that, the operator counts."""
        tried = [seed for seed in seeds if seed.operator == function]
        return not tried or any(isolated(partial(is_runnable, seed)) for seed in tried)

    # It turns each Constant into a weight as it loads.
    return kernels | set(filter(runs, known & functions - kernels)) | {"Constant"}


def difference(seed: Seed, got: np.ndarray, want: np.ndarray) -> str | None:
    """A float may be off by 0.1% of its value, and by a small share of its tensor's largest."""
    if got.shape != want.shape or got.dtype != want.dtype:
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if RANDOM.match(seed.operator) or RANDOM.match(seed.name) or np.array_equal(got, want):
        return None
    if want.dtype.kind == "f":
        share = 2e-3 if want.dtype == np.float16 else 2e-4
        largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
        close = np.isclose(got, want, rtol=1e-3, atol=share * largest, equal_nan=True)
    elif QUANTISING.search(seed.operator):
        close = np.abs(got.astype(np.int64) - want) <= 1
    else:
        close = got == want
    if close.all():
        return None
    at = tuple(np.argwhere(~close)[0].tolist())
    return f"at {list(at)} is {got[at]}, not {want[at]} ({(~close).sum()} of {want.size} differ)"


def race(seed: Seed, case: Path, scratch: Path, args: argparse.Namespace) -> Timing:
    artifact = Artifact(args.pdc, case, scratch, args.threads)
    inputs = read_tensors(case, "input")
    wanted = read_tensors(case, "output")
    outputs = artifact.outputs()
    for name, want in wanted.items():
        problem = difference(seed, outputs[name], want) if name in outputs else "is missing"
        if problem:
            raise Failure(f"pdc's {name} {problem}")

    peer_times = []
    pdc_times = []
    for _ in range(args.rounds):
        peer_times.append(time_peer(case, args.threads, args.seconds))
        pdc_times.append(artifact.time(args.seconds))
        # Further rounds keep a disturbance from failing a case, which a clear lead does not need.
        if min(peer_times) / min(pdc_times) > 1.2 * max(args.worst, 1):
            break
    shown = [array for array in inputs.values() if array.ndim] or list(wanted.values())
    shapes = " ".join(f"{array.dtype}{list(array.shape)}" for array in shown[:3])
    elements = max(array.size for array in (*inputs.values(), *wanted.values()))
    return Timing(seed.operator, case.name, shapes, elements, min(peer_times), min(pdc_times))


def race_a_tenth(seed: Seed, large: Timing, scratch: Path, args: argparse.Namespace) -> Timing:
    case = scratch / "tenth"
    shutil.rmtree(case, ignore_errors=True)
    isolated(partial(write_case, seed, case, large.elements / 10, args.threads))
    return race(seed, case, scratch, args)


def speeds(timings: list[Timing]) -> str:
    rows = [
        [t.operator, t.name, t.shapes, f"{t.peer_ms:.3f}", f"{t.pdc_ms:.3f}", f"{t.ratio:.2f}"]
        for t in timings
    ]
    return table(["Operator", "Worst case", "Shapes", "ONNX Runtime, ms", "pdc, ms", "Ratio"], rows)


def steep_rows(pairs: list[tuple[Timing, Timing]]) -> Iterator[list[str]]:
    for small, large in pairs:
        data = large.elements / small.elements
        peer = large.peer_ms / small.peer_ms
        pdc = large.pdc_ms / small.pdc_ms
        # Beside a peer whose time is mostly overhead, even linear growth would look steep.
        if pdc > STEEP * data or pdc > max(STEEP * peer, data):
            growths = [f"{growth:.1f}" for growth in (data, peer, pdc)]
            yield [large.operator, large.name, *growths, f"{large.ratio:.2f}"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", type=Path, help="the folder of ONNX's operator tests")
    parser.add_argument("--pdc", default="target/release/pdc")
    parser.add_argument("--only", nargs="+", metavar="OPERATOR")
    parser.add_argument("--worst", type=float, default=0, help="fail if a ratio is below this")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep and reuse cases there")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.03, help="for each engine in a round")
    parser.add_argument(
        "--rounds", type=int, default=3, help="the most for a case; the best counts"
    )
    parser.add_argument(
        "--growth",
        action="store_true",
        help="also time each case at a tenth of its size, and list those whose time grows steeply",
    )
    args = parser.parse_args()
    if not any(args.tests.glob("test_*/model.onnx")):
        parser.error(f"{args.tests} holds none of ONNX's operator tests")
    if not shutil.which(args.pdc):
        parser.error(f"{args.pdc} is not a program")
    if min(args.threads, args.rounds, args.seconds) <= 0:
        parser.error("--threads, --rounds and --seconds must be positive")
    return args


def measure(
    operators: list[str],
    tests: list[Seed],
    own: list[Seed],
    scratch: Path,
    args: argparse.Namespace,
) -> tuple[list[Timing], list[tuple[Timing, Timing]], list[str]]:
    """Each case's timing, the pairs of timings for `--growth`, and what failed."""
    root = args.keep or scratch / "cases"
    timings = []
    pairs = []
    failures = []
    for operator in operators:
        for seed, case in cases(operator, tests, own, root, args.threads):
            try:
                timing = race(seed, case, scratch, args)
                timings.append(timing)
                note = f"onnxruntime {timing.peer_ms:.4f} ms  pdc {timing.pdc_ms:.4f} ms"
                if args.growth:
                    pairs.append((race_a_tenth(seed, timing, scratch, args), timing))
            except Refusal as refusal:
                note = str(refusal)
            except Failure as failure:
                note = str(failure)
                failures.append(f"{seed.name}: {failure}")
            print(f"{seed.name}/0  {note}", file=sys.stderr)
            if not args.keep:
                shutil.rmtree(case)
    return timings, pairs, failures


def main() -> int:
    args = parse_arguments()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    tests = read_tests(args.tests)
    own = [*standard_seeds(), *classical_seeds()]
    runnable = peer_operators([*tests, *own])
    operators = sorted(set(args.only or pdc_operators() & runnable))
    if unknown := [operator for operator in operators if operator not in runnable]:
        sys.exit(f"ONNX Runtime does not run {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        timings, pairs, failures = measure(operators, tests, own, Path(scratch), args)

    # Each operator's later, worse cases replace its earlier ones.
    rows = {timing.operator: timing for timing in sorted(timings, key=lambda t: -t.ratio)}
    worst = sorted(rows.values(), key=lambda timing: timing.ratio)
    if args.growth:
        header = ["Operator", "Case", "Growth of data", "Of ONNX Runtime", "Of pdc", "Ratio"]
        print(table(header, list(steep_rows(pairs))))
    else:
        print(speeds([rows[operator] for operator in sorted(rows)]))
    failures += [f"{operator} has no row" for operator in operators if operator not in rows]
    if slow := [timing.operator for timing in worst if timing.ratio < args.worst]:
        failures.append(f"below {args.worst:g}: {', '.join(slow)}")
    for failure in failures:
        print(f"Failed: {failure}")
    if worst:
        median = statistics.median(timing.ratio for timing in worst)
        print(f"{len(rows)} operators in {len(timings)} cases; the median row is {median:.2f}.")
        print(f"The ten worst:\n\n{speeds(worst[:10])}")
    return int(bool(failures) or not rows)


if __name__ == "__main__":
    sys.exit(main())
