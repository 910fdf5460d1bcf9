"""Picks each operator's seeds by a fixed rule, and grows them as ONNX Runtime allows."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx
from measuring import milliseconds
from onnx import numpy_helper
from operator_engines import DATA_SET, Failure, Peer, Refusal, isolated
from operator_scaling import Axes, Case, Role, formal_names, grow, roles
from operator_seeds import Seed

TESTS_PER_OPERATOR = 3
# A case grows until its largest tensor has this many elements, or ONNX Runtime takes this long.
ELEMENTS = 1 << 20
SLOWEST_MS = 10
# Doubling would be no test: it turns a real signal's last axis into a complex one's.
TRIAL_FACTOR = 3

# Which axes of which inputs grow, where a test's equal sizes are a coincidence, or where its
# channels or steps are 1. Of the operator's other inputs, each axis that is over 1 grows.
CONVOLUTION = {"x": slice(1, None), "w": slice(2)}
RECURRENCE = {"x": slice(None)}
GROWING = {
    "AffineGrid": {"theta": slice(1)},
    "CausalConvWithState": {"weight": slice(1), "past_state": slice(2)},
    "Col2Im": {"input": slice(2)},
    "Conv": CONVOLUTION,
    "ConvInteger": CONVOLUTION,
    "ConvTranspose": CONVOLUTION,
    "DeformConv": CONVOLUTION | {"offset": slice(2, None), "mask": slice(2, None)},
    "GRU": RECURRENCE,
    "GatherND": {"indices": slice(-1)},
    "GridSample": {"x": slice(1, None), "grid": slice(1, -1)},
    "LSTM": RECURRENCE,
    "QLinearConv": CONVOLUTION,
    "RNN": RECURRENCE,
}


def tiled_axes(seed: Seed) -> dict[tuple[str, int], int]:
    """The size of each axis that could grow."""
    tiled = [name for name, role in roles(seed).items() if role not in (Role.SIZE, Role.SETTING)]
    return {(name, i): size for name in tiled for i, size in enumerate(seed.inputs[name].shape)}


def attempt(seed: Seed, axes: Axes, factor: int, threads: int = 1) -> tuple[Case, Peer]:
    for name, array in seed.inputs.items():
        if array.size * factor ** sum(owner == name for owner, _ in axes) > 16 * ELEMENTS:
            raise Refusal(f"{name} has too many axes to grow")
    case = grow(seed, axes, factor)
    return case, Peer(case.model.SerializeToString(), case.inputs, threads)


def is_accepted(seed: Seed, axes: Axes) -> bool:
    try:
        attempt(seed, axes, TRIAL_FACTOR)
    except Refusal:
        return False
    return True


def growing_axes(seed: Seed) -> Axes:
    sizes = tiled_axes(seed)
    if seed.model.graph.node[0].domain == "ai.onnx.ml":
        # Attributes fix the features.
        return frozenset((name, 0) for name, role in roles(seed).items() if role == Role.DATA)
    axes = frozenset(axis for axis, size in sizes.items() if size > 1)
    if rule := GROWING.get(seed.operator):
        for name, formal in formal_names(seed).items():
            if part := rule.get(formal.lower()):
                every = [(name, i) for i in range(seed.inputs[name].ndim)]
                axes = axes.difference(every).union(every[part])
        return axes

    classes = defaultdict(set)
    for axis in axes:
        classes[sizes[axis]].add(axis)
    trials = []
    if not is_accepted(seed, axes):
        axes = frozenset()
        trials = [classes[size] for size in sorted(classes, reverse=True)]
    # An image of one channel gets more. Any other 1 is a batch, or is there to be broadcast.
    images = [name for name, array in seed.inputs.items() if array.ndim >= 4]
    if channels := {(name, 1) for name in images if sizes.get((name, 1)) == 1}:
        is_first = (next(iter(seed.inputs)), 1) in channels
        trials += [channels] if is_first else []
    for trial in trials:
        if is_accepted(seed, axes | trial):
            axes |= trial
    return axes


def at_usable_opset(seed: Seed) -> Seed:
    """The seed at its own opset, or else at the latest earlier one that ONNX Runtime runs."""
    node = seed.model.graph.node[0]
    model = onnx.ModelProto()
    model.CopyFrom(seed.model)
    seed = replace(seed, model=model)
    opset = next(opset for opset in model.opset_import if opset.domain == node.domain)
    refusals: list[Refusal] = []
    while onnx.defs.has(node.op_type, opset.version, node.domain) or not refusals:
        try:
            attempt(seed, frozenset(), 1)
        except Refusal as refusal:
            refusals.append(refusal)
            opset.version -= 1
        else:
            return seed
    raise refusals[0]


def is_runnable(seed: Seed) -> bool:
    try:
        at_usable_opset(seed)
    except Refusal:
        return False
    return True


def largest(case: Case, peer: Peer) -> int:
    return max(case.elements, *(array.size for array in peer.outputs.values()))


def scale(seed: Seed, elements: float, threads: int) -> tuple[Case, Peer]:
    """Searches for the factor, taking the size to be a power of it."""
    seed = at_usable_opset(seed)
    axes = growing_axes(seed)
    sizes = {1: largest(*attempt(seed, frozenset(), 1))}
    factor = 2
    while True:
        case, peer = attempt(seed, axes, factor, threads)
        size = largest(case, peer)
        last = list(sizes)[-1]
        if size == sizes[last] and not axes:
            raise Refusal("nothing in it can grow")
        degree = max(math.log(size / sizes[last], factor / last), 1)
        sizes[factor] = size
        room = min(elements / size, SLOWEST_MS / min(milliseconds(peer.run) for _ in range(2)))
        wanted = round(factor * min(room ** (1 / degree), 4))
        if 0.7 < room < 1.4 or wanted in sizes or wanted == 0:
            return case, peer
        factor = wanted
        # Its threads would spin through the next attempt.
        del peer


def write_case(seed: Seed, folder: Path, elements: float, threads: int) -> None:
    """Writes a case in the layout of ONNX's tests, with ONNX Runtime's outputs."""
    case, peer = scale(seed, elements, threads)
    (folder / DATA_SET).mkdir(parents=True, exist_ok=True)
    for side, tensors in (("input", case.inputs), ("output", peer.outputs)):
        for i, (name, array) in enumerate(tensors.items()):
            tensor = numpy_helper.from_array(array, name)
            onnx.save_tensor(tensor, folder / DATA_SET / f"{side}_{i}.pb")
    # The model marks the case as whole, so it comes last and at once.
    draft = folder / "model.draft"
    draft.write_bytes(case.model.SerializeToString())
    draft.rename(folder / "model.onnx")


def cases(
    operator: str, tests: list[Seed], own: list[Seed], root: Path, threads: int
) -> Iterator[tuple[Seed, Path]]:
    """The first test that scales in each third of an operator's tests, and its own seeds."""
    tests = [seed for seed in tests if seed.operator == operator]
    count = TESTS_PER_OPERATOR
    bounds = [math.ceil(len(tests) * i / count) for i in range(count + 1)]
    parts = [tests[bounds[i] : bounds[i + 1]] for i in range(count)]
    reasons = []
    is_covered = False
    for part in (*parts, *([seed] for seed in own if seed.operator == operator)):
        for seed in part:
            folder = root / seed.name
            try:
                if not (folder / "model.onnx").exists():
                    isolated(partial(write_case, seed, folder, ELEMENTS, threads))
            except Refusal as refusal:
                reasons.append(f"{seed.name} does not scale: {refusal}")
            except Failure as failure:
                print(f"{seed.name} does not scale: {failure}", file=sys.stderr)
            else:
                is_covered = True
                yield seed, folder
                break
    if reasons and not is_covered:
        print(reasons[-1], file=sys.stderr)
