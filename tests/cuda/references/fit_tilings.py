"""Fits the cost model of a GPU's products to measurements, and checks it.

The model is that of `codegen/src/schedule/gpu/tiling/cost.rs`. This prints its fitted constants.
It fails unless all of these hold:

- With each case left out of the fit in turn, the kernel that the model picks for that case is
  within 7% of the best on average, and 25% at worst.
- The constants in the Rust source are the fitted ones.
- With `--pdc`, that command picks for each case what the model here picks from the same tilings.
"""

import argparse
import csv
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from dumps import Case, tilings

SOURCE = Path(__file__).parents[3] / "codegen/src/schedule/gpu/tiling"
MEAN_LOSS, WORST_LOSS = 0.07, 0.25

Constants = dict[str, float]
# One kernel on one case, and many of them as an array for each field.
Run = dict[str, Any]
Runs = dict[str, np.ndarray]

# Where each fit starts, in microseconds.
GUESSES: Constants = {
    **dict.fromkeys(["LATENCY", "PROLOGUE", "JOIN", "PART"], 1),
    **dict.fromkeys(["WGMMA_AREA", "MMA_AREA", "STORE", "MEGABYTE"], 0.3),
    **dict.fromkeys(["WGMMA_STEP", "MMA_STEP", "WINDOWS"], 0.1),
    "COPY": 0.01,
    "LINE": 0.001,
}
# The constants in the source. Those that have no guess are not fitted.
WRITTEN: Constants = {
    name: float(value)
    for name, value in re.findall(r"const (\w+): f64 = ([\d.]+);", (SOURCE / "cost.rs").read_text())
}
# How the reference's `mma` kernels lay their warps out, where that is not 2 by 2.
REFERENCE_WARPS = {(16, 32): (1, 2), (16, 64): (1, 4), (128, 64): (4, 2), (128, 256): (2, 4)}


def run_of(case: Case, engine: str, numbers: list[int], split: int, work: int) -> Run:
    names = ["height", "width", "down", "across", "stages", "resident"]
    sizes = {"rows": case.rows, "columns": case.columns, "depth": case.depth}
    element = 4 if case.dtype == "f32" else 2
    return {
        **dict(zip(names, numbers, strict=True)),
        **sizes,
        "engine": engine,
        "split": split,
        "work": work,
        "taps": 9 if case.side else 1,
        "element": element,
        "output": element,
    }


def read(path: Path) -> Iterator[Run]:
    """The reference's tiled kernels, which all store bare sums as f16."""
    for row in csv.DictReader(path.read_text().splitlines()):
        if "split=" not in row["kernel"]:
            continue
        engine = row["kernel"].split()[0]
        height, width, stages, split = map(int, re.findall(r"\d+", row["kernel"]))
        mma_warps = REFERENCE_WARPS.get((height, width), (2, 2))
        warps = (height // 16, 1) if engine == "wgmma" else mma_warps
        run = run_of(Case.parse(row["case"]), engine, [height, width, *warps, stages, 1], split, 0)
        yield run | {"output": 2, "case": row["case"], "time": float(row["us_overlapped"])}


def stacked(runs: list[Run]) -> Runs:
    return {field: np.array([run[field] for run in runs]) for field in runs[0]}


def norm(*limits: np.ndarray) -> np.ndarray:
    return np.sqrt(sum(limit * limit for limit in limits))


def estimate(c: Constants, r: Runs) -> np.ndarray:
    rows, columns, height, width = r["rows"], r["columns"], r["height"], r["width"]
    is_wgmma, is_mma = r["engine"] == "wgmma", r["engine"] == "mma"
    area, lines, warps = height * width / 128**2, height + width, r["down"] * r["across"]
    line_bytes = r["depth"] * r["element"]

    by_registers = np.maximum(2**16 // (height * width + 56 * 32 * warps), r["resident"])
    resident = np.minimum(by_registers, 228 * 1024 // (r["stages"] * lines * 128 + 1024))
    own_blocks = np.ceil(np.ceil(rows / height) * np.ceil(columns / width) * r["split"] / 132)
    waves = np.ceil(own_blocks / resident)
    together = own_blocks / waves
    steps = np.ceil(line_bytes / 128 / r["split"])

    fma = c["FMA_AREA"] * area + c["FMA_LINE"] * (height * r["across"] + width * r["down"])
    engines = [is_wgmma, is_mma]
    waits = np.select(engines, [c["WGMMA_STEP"], c["MMA_STEP"]], c["FMA_STEP"])
    products = np.select(engines, [c["WGMMA_AREA"] * area, c["MMA_AREA"] * area], fma)
    latency = c["LATENCY"] / (r["stages"] - 1 - is_wgmma)
    instructions = waits + c["WINDOWS"] * (r["taps"] > 1) + c["COPY"] * lines / (4 * warps)
    step = norm(latency, instructions, together * (products + c["LINE"] * lines))
    epilogue = area * (c["STORE"] * r["output"] + c["OPERATION"] * r["work"])
    busy = waves * (c["PROLOGUE"] + steps * step) + own_blocks * epilogue

    traffic = (rows / r["taps"] + columns) * line_bytes + rows * columns * r["output"]
    memory = c["MEGABYTE"] * traffic / 1e6
    join = (r["split"] > 1) * (c["JOIN"] + c["PART"] * area * (r["split"] + own_blocks))
    return np.sqrt(norm(busy**2, memory**2)) + join


def cases(runs: Runs) -> dict[str, np.ndarray]:
    """Which runs are of each case."""
    return {case: runs["case"] == case for case in dict.fromkeys(runs["case"].tolist())}


def weights(runs: Runs) -> np.ndarray:
    """Each case counts alike, and within it the fast kernels count most."""
    found = 1 / runs["time"]
    for is_own in cases(runs).values():
        found[is_own] /= np.linalg.norm(found[is_own])
    return found


def fit(runs: Runs, weight: np.ndarray) -> Constants:
    """Least squares of the errors' logarithms, by damped Gauss-Newton steps."""
    start = np.log(list(GUESSES.values()))

    def constants(logs: np.ndarray) -> Constants:
        return WRITTEN | dict(zip(GUESSES, np.exp(logs).tolist(), strict=True))

    def errors(logs: np.ndarray) -> np.ndarray:
        # The second part holds a constant that the measurements say nothing about.
        misses = np.log(estimate(constants(logs), runs) / runs["time"])
        return np.concatenate([weight * misses, 0.01 * (logs - start)])

    logs, identity = start, np.eye(len(start))
    for _ in range(25):
        now = errors(logs)
        slopes = np.array([(errors(logs + 1e-5 * unit) - now) / 1e-5 for unit in identity])
        step = np.linalg.solve(slopes @ slopes.T + 1e-3 * identity, slopes @ now)
        logs = logs - step.clip(-0.3, 0.3)
    return constants(logs)


def loss(constants: Constants, runs: Runs, is_own: np.ndarray) -> float:
    """How much slower the kernel that the model picks for a case is than the best."""
    times = runs["time"][is_own]
    return times[estimate(constants, runs)[is_own].argmin()] / times.min() - 1


def check_losses(runs: Runs) -> bool:
    weight = weights(runs)
    losses = [loss(fit(runs, weight * ~is_own), runs, is_own) for is_own in cases(runs).values()]
    mean, worst = np.mean(losses), max(losses)
    print(f"{len(losses)} cases, each left out, lose {mean:.1%} on average, {worst:.1%} at worst")
    return bool(mean <= MEAN_LOSS and worst <= WORST_LOSS)


def candidates(case: Case) -> Iterator[Run]:
    """What pdc may choose on an H100, for a bare product of known sizes."""
    listed = re.findall(r"SPLITS.* = \[(.*)\]", (SOURCE / "mod.rs").read_text())[0]
    for engine, text in re.findall(r"tiling\((\w+), (\[.*)\),", (SOURCE / "table.rs").read_text()):
        numbers = list(map(int, re.findall(r"\d+", text)))
        blocks = -(-case.rows // numbers[0]) * -(-case.columns // numbers[1])
        steps = case.depth // (32 if case.dtype == "f32" else 64)
        if engine == "Wgmma" or (engine == "Mma" and numbers[0] < 64):
            for split in map(int, listed.split(",")):
                if split == 1 or split <= min(512 // blocks, steps // 3):
                    yield run_of(case, engine.lower(), numbers, split, work=3)


def check_choice(constants: Constants, name: str, pdc: Path, scratch: Path) -> bool:
    case = Case.parse(name)
    options = list(candidates(case))
    best = options[estimate(constants, stacked(options)).argmin()]
    blocks = -(-case.rows // best["height"]) * -(-case.columns // best["width"])
    expected = [best[it] for it in ("engine", "height", "width", "stages")]
    expected.append(blocks * best["split"])

    lowered, plan = (
        case.call(pdc, scratch, False, "dump", "--after", it) for it in ("lower", "plan")
    )
    [tiling] = tilings(lowered, case).values()
    [tasks] = re.findall(r"launch (?:matmul|conv).* in (\d+) tasks", plan)
    found = [tiling.engine, tiling.height, tiling.width, tiling.stages, int(tasks)]
    if found != expected:
        print(f"for {name}, pdc picks {found}, and this model {expected}")
    return found == expected


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path, help="the times of the reference kernels, as CSV")
    parser.add_argument("--pdc", type=Path, help="the pdc command")
    args = parser.parse_args()

    runs = stacked(list(read(args.reference)))
    checks = [check_losses(runs)]
    fitted = fit(runs, weights(runs))
    for name in GUESSES:
        value = fitted[name]
        checks.append(abs(WRITTEN[name] / value - 1) < 0.01)
        note = "" if checks[-1] else f" // The source has {WRITTEN[name]}."
        print(f"const {name}: f64 = {value:.3g};{note}")
    if args.pdc:
        with tempfile.TemporaryDirectory() as scratch:
            checks += [check_choice(WRITTEN, name, args.pdc, Path(scratch)) for name in cases(runs)]
    return int(not all(checks))


if __name__ == "__main__":
    sys.exit(main())
