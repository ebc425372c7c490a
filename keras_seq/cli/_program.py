"""Tells whether this process is the `keras-seq` command."""

import sys
from pathlib import Path


def is_the_command() -> bool:
    if sys.argv[:1] == ["-m"]:  # While Python imports the package that -m names, its name is only in `orig_argv`.
        return sys.orig_argv[-len(sys.argv) :][:1] == ["keras_seq"]
    return any(Path(program).name in ("keras-seq", "keras-seq.exe") for program in sys.argv[:1])
