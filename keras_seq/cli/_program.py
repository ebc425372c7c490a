"""Tells whether this process is the `keras-seq` command."""

import sys
from pathlib import Path


def is_the_command() -> bool:
    """Whether the process was started as `keras-seq`, or as `python -m keras_seq`."""
    if not sys.argv:
        return False
    program = sys.argv[0]
    if program == "-m":
        # While Python imports the package that -m names, its name is only in `orig_argv`, before the arguments.
        package_and_arguments = sys.orig_argv[-len(sys.argv) :]
        return package_and_arguments[:1] == ["keras_seq"]
    return Path(program).name in ("keras-seq", "keras-seq.exe")
