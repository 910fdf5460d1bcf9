"""Writes a tiny Paddle model for each use of an operator, to be run by `pdc check FOLDER`."""

import argparse
import importlib
import sys
from functools import partial
from pathlib import Path

from exporting import CASES, export, export_all


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'pir_conv*'")
    args = parser.parse_args()
    for family in sorted(Path(__file__).parent.glob("cases_*.py")):
        importlib.import_module(family.stem)
    exports = {
        f"{form}_{case.name}": partial(export, case, form) for case in CASES for form in case.forms
    }
    if len(exports) < sum(len(case.forms) for case in CASES):
        sys.exit("two cases have one name")
    return export_all(exports, args.folder, args.patterns)


if __name__ == "__main__":
    sys.exit(main())
