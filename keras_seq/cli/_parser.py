"""Reads a command line into the flags that a `Settings` class declares."""

import argparse
import dataclasses
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

from keras_seq._core import checks
from keras_seq.cli._flags import Settings


class Parser(argparse.ArgumentParser):
    """Takes dashes or underscores in a flag, and raises `ValueError` at a mistake instead of exiting."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would become ambiguous when a flag is added.
        super().__init__(**options, allow_abbrev=False)
        self.flag_names: list[str] = []

    def add_flags(self, settings: type[Settings]) -> None:
        """Adds the fields that `positional`, `flag` and `switch` declare."""
        for field in dataclasses.fields(settings):
            options = dict(field.metadata)
            is_flag = "aliases" in options
            if is_flag:
                names = [field.name, *options.pop("aliases")]
                self.flag_names += names
                self.add_argument(*(f"--{name}" for name in names), **options)
            elif options:
                self.add_argument(field.name, **options)

    def parse_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        if args is None:
            args = sys.argv[1:]
        return super().parse_args([_with_underscores(word) for word in args], namespace)

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        """Refuses unknown arguments in a command's own parser, which can suggest its flags and its help."""
        flags, unknown = super().parse_known_args(args, namespace)
        if unknown:
            first_name, _, _ = unknown[0].partition("=")
            hint = checks.suggestion(first_name, [f"--{name}" for name in self.flag_names])
            raise ValueError(f"unrecognized arguments: {' '.join(unknown)}.{hint} See `{self.prog} --help`.")
        return flags, unknown

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See `{self.prog} --help`.")


def _with_underscores(word: str) -> str:
    """Turns `--run-dir=my-run` into `--run_dir=my-run`."""
    if not word.startswith("--"):
        return word
    name, equals, value = word.removeprefix("--").partition("=")
    return f"--{name.replace('-', '_')}{equals}{value}"
