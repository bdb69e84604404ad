"""The `tamis` command of a wheel. It lies outside the package, so that starting it imports no NumPy."""

import os
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "tamis/bin/tamis"
    if not program.exists():
        sys.exit("tamis: this package was built without the command")
    os.execv(program, ["tamis", *sys.argv[1:]])
