"""Shows how a model is cut for many threads, and what it costs to have more threads than CPUs.

Usage: threads.py MODEL [--threads N] [--page FILE] [--check]

The inputs are those that `pdc bench` makes up.
"""

import argparse
import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from measuring import Command, output_of, publish, table

PDC = "target/release/pdc"
ROUNDS = 3
# The most that a crowded run may take, as a multiple of its fair time.
MOST_SLOWDOWN = 2.0
# Kernels with a smaller share of the time have no row.
LEAST_SHARE = 0.01


def bench(artifact: Path, threads: int, seconds: float) -> Command:
    return [PDC, "bench", artifact, "--json", f"--threads={threads}", f"--seconds={seconds}"]


def traced_calls(artifact: Path, threads: int) -> list[dict[str, Any]]:
    """Each call of a run, with the least times that each of its tasks took in any traced run.

    With fewer CPUs than threads a task may be interrupted, but rarely in every run.
    """
    path = artifact.with_name("trace.json")
    calls: dict[int, dict[str, Any]] = {}
    for _ in range(ROUNDS):
        output_of([*bench(artifact, threads, 0), "--trace", path])
        position = -1
        for event in json.loads(path.read_text())["traceEvents"]:
            if event["name"] == "run":
                position = -1
            elif "tasks" in event.get("args", {}):
                position += 1
                calls.setdefault(position, {"kernel": event["name"], "times": {}, **event["args"]})
            elif event["ph"] == "X":
                times = calls[position]["times"]
                times[event["name"]] = min(event["dur"], times.get(event["name"], event["dur"]))
    return list(calls.values())


def cuts(artifact: Path, threads: int) -> str:
    calls = traced_calls(artifact, threads)
    total = sum(sum(call["times"].values()) for call in calls)
    rows = []
    for kernel in dict.fromkeys(call["kernel"] for call in calls):
        own = [call for call in calls if call["kernel"] == kernel]
        work = sum(sum(call["times"].values()) for call in own)
        longest = max(max(call["times"].values()) for call in own)
        read = max(call.get("bytes_per_thread", 0) for call in own)
        figures = [len(own), max(call["tasks"] for call in own), round(longest)]
        figures += [round(work / len(own) / threads), round(read / 1e3) or "-"]
        if work >= LEAST_SHARE * total:
            rows.append([kernel, *map(str, figures)])
    header = ["Kernel", "Calls", "Tasks", "Longest task, µs", "Even share, µs", "kB a thread reads"]
    return table(header, rows)


def slowest_ms(command: Command, copies: int) -> float:
    with ThreadPoolExecutor(copies) as pool:
        reports = pool.map(output_of, [command] * copies)
        return max(json.loads(report)["median_ms"] for report in reports)


def slowdowns(artifact: Path) -> dict[str, float]:
    cpus = len(os.sched_getaffinity(0))
    crowds = {
        "alone": (cpus, 1),
        "16 threads": (16, 1),
        "1000 threads": (1000, 1),
        "two processes": (cpus, 2),
    }
    times: dict[str, list[float]] = {name: [] for name in crowds}
    for _ in range(ROUNDS):
        for name, (threads, copies) in crowds.items():
            times[name].append(slowest_ms(bench(artifact, threads, 0.5), copies) / copies)
    alone = min(times.pop("alone"))
    return {name: min(found) / alone for name, found in times.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=16)
    parser.add_argument("--page", type=Path, help="a page whose table to replace")
    parser.add_argument("--check", action="store_true", help="fail if a crowd is too slow")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        artifact = Path(scratch) / "model.pdc"
        output_of([PDC, "compile", args.model, "-o", artifact])
        publish(cuts(artifact, args.threads), args.page, "cuts")
        found = slowdowns(artifact)
    for name, slowdown in found.items():
        print(f"with {name}, a run takes {slowdown:.2f} times its fair time")
    return int(args.check and max(found.values()) > MOST_SLOWDOWN)


if __name__ == "__main__":
    sys.exit(main())
