"""The acceptance script `check.py`, with each artifact run by the command in $RUNNER.

That is `emulated.rs` under an emulator, and it describes how tensors travel.
"""

import os
import sys
from pathlib import Path

import check
import numpy as np
import operator_tests

Tensors = dict[str, np.ndarray]
DTYPES = {"bool": np.dtype(bool)} | {
    f"{kind}{8 * size}": np.dtype(f"{kind}{size}")
    for kind, sizes in {"i": (1, 2, 4, 8), "u": (1, 2, 4, 8), "f": (2, 4, 8)}.items()
    for size in sizes
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}


def run_artifact(_pdc: str, artifact: Path, inputs: Tensors) -> Tensors:
    words = []
    for index, (name, array) in enumerate(inputs.items()):
        artifact.with_name(str(index)).write_bytes(array.tobytes())
        words += [name, NAMES[array.dtype], " ".join(map(str, array.shape))]
    words = check.call(*os.environ["RUNNER"].split(), artifact, *words).split("\0")
    outputs = {}
    for index in range(len(words) // 3):
        name, dtype, shape = words[3 * index : 3 * index + 3]
        elements = np.fromfile(artifact.with_name(str(index)), DTYPES[dtype])
        outputs[name] = elements.reshape([int(size) for size in shape.split()])
    return outputs


if __name__ == "__main__":
    check.run_artifact = run_artifact
    sys.exit(operator_tests.main())
