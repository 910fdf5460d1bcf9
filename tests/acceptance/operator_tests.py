"""The acceptance script `check.py`, for folders that hold ONNX's operator tests.

It allows a quantised model a large error, and knows one by the end of its name. That also fits
`test_add_int8`, which must be exact, and `test_equal_int8`, whose flags have no norm.
"""

import sys
from unittest import mock

import check
import numpy as np

loose_difference = check.difference


def difference(data: check.DataSet, got: np.ndarray, want: np.ndarray) -> str | None:
    is_tiny = data.model.parents[1].name in check.TINY
    with mock.patch.dict(check.QUANTIZED, clear=is_tiny):
        return loose_difference(data, got, want)


def main() -> int:
    check.difference = difference
    return check.main()


if __name__ == "__main__":
    sys.exit(main())
