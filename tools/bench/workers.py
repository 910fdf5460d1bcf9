"""Measures `pdc train` under `mpirun`, with a pdc that has the feature `mpi`.

scaling: ResNet-18 on two ranks beside one, and whether its gradients leave early
costs:   fits a step's time to its exchanges and bytes
table:   what each rank holds and sends of a sharded table, which needs no quiet machine
"""

import argparse
import json
import math
import shlex
import statistics
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from measuring import Command, output_of, publish, table
from onnx import TensorProto, helper, numpy_helper

# Under `--check`: the least gain from a second rank, and how far bytes may be from their formula.
LEAST_GAIN = 1.7
BYTES_TOLERANCE = 0.05

SAMPLES_A_RANK = 16
MPIRUN = "mpirun --allow-run-as-root --oversubscribe"
OVER_TCP = f"{MPIRUN} --mca btl tcp,self --mca btl_tcp_if_include lo"

Event = dict[str, Any]


@dataclass
class Run:
    """What a job's trace shows."""

    events: list[Event]

    def named(self, prefix: str, node: str = "") -> list[Event]:
        chosen = (event for event in self.events if event["name"].startswith(prefix))
        return [it for it in chosen if node in "".join(it.get("args", {}).get("nodes", []))]

    def step_ms(self) -> float:
        return float(statistics.median(event["dur"] for event in self.named("step ")) / 1e3)


@dataclass
class Job:
    """A model in a folder, and one batch of data that each step takes again."""

    pdc: Path
    folder: Path
    steps: int
    flags: str = "--loss cross-entropy --optimizer momentum --lr 1e-5"

    def run(self, launcher: Command, batch: dict[str, Any], name: str = "run") -> Run:
        data, trace, out = (self.folder / f"{name}.{kind}" for kind in ("npz", "json", "pdir"))
        np.savez(data, **batch)
        sizes = f"--batch {len(batch['label'])} --epochs {self.steps} --threads 1 --no-shuffle"
        files: Command = [self.folder / "model.onnx", "--data", data, "--trace", trace, "-o", out]
        output_of([*launcher, self.pdc, "train", *files, *f"{self.flags} {sizes}".split()])
        return Run(json.loads(trace.read_text())["traceEvents"])

    def bytes_sent(self, launcher: Command, batch: dict[str, Any]) -> tuple[Run, list[int]]:
        """Also gives what each rank has sent in all, by Open MPI's own count."""
        with tempfile.TemporaryDirectory() as counts:
            settings = {"enable": "1", "enable_output": "3", "filename": f"{counts}/rank"}
            monitor = (["--mca", f"pml_monitoring_{key}", it] for key, it in settings.items())
            run = self.run([*launcher, *chain(*monitor)], batch)
            files = (path.read_text().splitlines() for path in sorted(Path(counts).iterdir()))
            return run, [
                sum(int(it.split()[3]) for it in file if it[:2] == "E\t") for file in files
            ]


def ranks(count: int, mpirun: str = MPIRUN) -> Command:
    return [*shlex.split(mpirun), "-n", str(count)]


def save_model(path: Path, nodes: list[Any], x: Any, weights: dict[str, Any]) -> None:
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "model", [x], [y], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, path, save_as_external_data=True)


def resnet18(args: argparse.Namespace, steps: int) -> Job:
    """torchvision's, with batch statistics."""
    import torch
    from torchvision.models import resnet18

    folder = Path(tempfile.mkdtemp(dir=args.scratch))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            resnet18(),
            (torch.zeros(2, 3, 32, 32),),
            folder / "model.onnx",
            input_names=["x"],
            dynamic_axes={"x": {0: "batch", 2: "side", 3: "side"}},
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
            dynamo=False,
        )
    return Job(args.pdc, folder, steps)


def at_side(job: Job, side: int) -> Job:
    return Job(job.pdc, job.folder, job.steps, f"{job.flags} --dim side={side}")


def examples(count: int, *shape: int) -> dict[str, Any]:
    random = np.random.default_rng(0)
    x = random.random((count, *shape), np.float32)
    return {"x": x, "label": random.integers(10, size=count)}


def images(workers: int, side: int) -> dict[str, Any]:
    return examples(workers * SAMPLES_A_RANK, 3, side, side)


def head_start_ms(run: Run) -> float:
    """The gradient of the first filter ends the backward pass, and then the last bucket leaves."""
    buckets = [event["ts"] for event in run.named("all-reduce", "bucket")]
    kernels = [event["ts"] for event in run.named("", '"/conv1/Conv"')]
    return float(max(start for start in kernels if start < max(buckets)) - min(buckets)) / 1e3


def scaling(args: argparse.Namespace) -> bool:
    model, rows, is_met = resnet18(args, args.steps), [], True
    for side in args.sides:
        job = at_side(model, side)
        one = job.run(ranks(1), images(1, side)).step_ms()
        pair = job.run(ranks(2), images(2, side))
        with ThreadPoolExecutor() as pool:
            strangers = [pool.submit(job.run, [], images(1, side), name) for name in "ab"]
        apart = max(it.result().step_ms() for it in strangers)

        lead = head_start_ms(pair)
        rates = [1e3 * SAMPLES_A_RANK / ms for ms in (one, pair.step_ms() / 2, apart / 2)]
        gains = [f"{rate:.1f} ({rate / rates[0]:.2f})" for rate in rates[1:]]
        rows.append([f"{side}x{side}", f"{rates[0]:.1f}", *gains, f"{lead:.0f}"])
        is_met &= rates[1] >= LEAST_GAIN * rates[0] and lead > 0
    header = ["Samples a second", "One rank", "Two ranks", "Two separate jobs", "Head start, ms"]
    publish(table(header, rows), args.page, "scaling")
    return is_met


def layers(args: argparse.Namespace, depth: int, width: int, steps: int) -> Job:
    """Square layers, each with a bucket of its own."""
    folder = Path(tempfile.mkdtemp(dir=args.scratch))
    names = ["x", *(f"hidden{at}" for at in range(1, depth)), "y"]
    nodes = [
        helper.make_node("MatMul", [names[at], f"w{at}"], [names[at + 1]]) for at in range(depth)
    ]
    weights: dict[str, Any] = {f"w{at}": np.eye(width, dtype=np.float32) for at in range(depth)}
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", width])
    save_model(folder / "model.onnx", nodes, x, weights)
    return Job(args.pdc, folder, steps, f"{Job.flags} --bucket {4 * width * width}")


def terms(workers: int, exchanges: int, gradient_bytes: float) -> Any:
    """The rounds of messages in a step, and the bytes that each worker sends."""
    rounds = 2 * math.ceil(math.log2(workers)) * exchanges
    return np.array([rounds, 2 * (workers - 1) / workers * gradient_bytes])


def check_bytes(args: argparse.Namespace) -> bool:
    """Bytes do not depend on timing, so more ranks than cores can count them."""
    depth, width = 4, 256
    job, counts = layers(args, depth, width, 4), (2, 3, 4, 8, 16)
    sent = (job.bytes_sent(ranks(it, args.mpirun), examples(it, width))[1] for it in counts)
    found = [statistics.mean(it) / job.steps for it in sent]
    expected = [terms(count, 0, 4 * depth * width**2)[1] for count in counts]
    rows = [
        [title, *(f"{it / 1e6:.3f}" for it in figures)]
        for title, figures in (("By the formula, MB", expected), ("Counted, MB", found))
    ]
    header = ["Sent by a rank in a step, of ranks:", *map(str, counts)]
    publish(table(header, rows), args.page, "bytes")
    return bool(np.allclose(found, expected, rtol=BYTES_TOLERANCE))


def costs(args: argparse.Namespace) -> bool:
    titles, sizes, times = [], [], []
    for depth, width in ((8, 32), (48, 32), (8, 256), (32, 256), (4, 1024), (8, 1024)):
        job = layers(args, depth, width, 8 * args.steps)
        one = job.run(ranks(1, args.mpirun), examples(1, width))
        pair, sent = job.bytes_sent(ranks(2, args.mpirun), examples(2, width))
        titles.append(f"{depth} layers of {width}")
        sizes.append(terms(2, len(pair.named("all-reduce")), statistics.mean(sent) / job.steps))
        times.append((one.step_ms(), pair.step_ms()))
    # Each model's error counts as a share of its step.
    alone, together = np.array(times).T
    prices = np.linalg.lstsq(sizes / together[:, None], 1 - alone / together)[0]

    side = args.sides[-1]
    job = at_side(resnet18(args, args.steps), side)
    compute = job.run(ranks(1, args.mpirun), images(1, side)).step_ms()
    pair, sent = job.bytes_sent(ranks(2, args.mpirun), images(2, side))
    exchanges, gradients = len(pair.named("all-reduce")), statistics.mean(sent) / job.steps
    titles.append(f"ResNet-18 at {side}x{side}, not fitted")
    sizes.append(terms(2, exchanges, gradients))
    times.append((compute, pair.step_ms()))
    fit = [
        [title, f"{size[0]:.0f}", f"{size[1] / 1e6:.2f}"]
        + [f"{ms:.1f}" for ms in (one_ms, pair_ms, one_ms + size @ prices)]
        for title, size, (one_ms, pair_ms) in zip(titles, sizes, times, strict=True)
    ]

    header = ["Model", "Rounds", "Sent, MB", "One rank, ms", "Two, ms", "Two by the fit, ms"]
    parts = [
        f"α is {prices[0] * 1e3:.1f} µs a round, and β is {prices[1] * 1e6:.2f} ns a byte.\n",
        table(header, fit),
    ]
    publish("\n".join(parts), args.page, "costs")
    return check_bytes(args) and bool((prices > 0).all())


def sharded(args: argparse.Namespace, rows: int, width: int, steps: int) -> Job:
    folder = Path(tempfile.mkdtemp(dir=args.scratch))
    x = helper.make_tensor_value_info("x", TensorProto.INT64, ["batch"])
    weights: dict[str, Any] = {"table": np.ones((rows, width), np.float32)}
    save_model(
        folder / "model.onnx", [helper.make_node("Gather", ["table", "x"], ["y"])], x, weights
    )
    flags = "--loss cross-entropy --optimizer adam --lazy --shard table"
    return Job(args.pdc, folder, steps, flags)


def lookups(rows: int, distinct: int) -> dict[str, Any]:
    """Each of two workers looks up 4,096 ids, among so many rows that the other has."""
    ids: Any = np.arange(4096) % distinct
    return {"x": np.concatenate([rows - 1 - ids, ids]), "label": np.zeros(2 * len(ids), np.int64)}


def shards(args: argparse.Namespace) -> bool:
    rows, width = 1 << 19, 64
    job, counts, peaks = sharded(args, rows, width, 2), (1, 2, 3, 4), []
    for count in counts:
        report = job.folder / f"peaks-{count}"
        job.run([*ranks(count), "time", "-f", "%M", "-ao", report], lookups(rows, 4096))
        peaks.append([int(kib) * 1024 / 1e6 for kib in report.read_text().split()])
    largest, least = ([choose(it) for it in peaks] for choose in (max, min))
    lines = (("The largest, MB", largest), ("The least, MB", least))
    figures = [[title, *(f"{it:.0f}" for it in megabytes)] for title, megabytes in lines]
    memory = table(["Peak memory of a rank, of ranks:", *map(str, counts)], figures)

    traffic, is_near = [], True
    for rows, distinct in ((1 << 13, 64), (1 << 13, 4096), (1 << 17, 64), (1 << 17, 4096)):
        # The difference between two runs leaves out the gathering of the table at their end.
        jobs = [sharded(args, rows, width, steps) for steps in (2, 4)]
        short, long = (job.bytes_sent(ranks(2), lookups(rows, distinct))[1][0] for job in jobs)
        found, expected = (long - short) / 2, distinct * (8 + 2 * 4 * width)
        traffic.append([f"{it:,.0f}" for it in (rows, distinct, found, expected)])
        is_near &= math.isclose(found, expected, rel_tol=BYTES_TOLERANCE)
    header = ["Rows in the table", "Rows touched", "Bytes sent in a step", "By the formula"]
    publish("\n".join([memory, table(header, traffic)]), args.page, "table")
    return is_near and all(more > less for more, less in pairwise(largest))


def main() -> int:
    benchmarks = {"scaling": scaling, "costs": costs, "table": shards}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--pdc", type=Path, default="target/pdc-mpi")
    parser.add_argument("--page", type=Path, help="the Markdown file to bring up to date")
    parser.add_argument("--sides", type=int, nargs="+", default=[224, 128], help="of the images")
    parser.add_argument("--steps", type=int, default=7, help="of ResNet-18, in each run")
    parser.add_argument("--mpirun", default=OVER_TCP, help="the launcher whose costs to fit")
    parser.add_argument("--check", action="store_true", help="fail if a figure is past its limit")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as args.scratch:
        is_met = benchmarks[args.benchmark](args)
    return int(args.check and not is_met)


if __name__ == "__main__":
    sys.exit(main())
