"""How flags are declared and read."""

import argparse
import json
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from keras_seq import _checks


class Parser(argparse.ArgumentParser):
    """Takes dashes or underscores in a flag, and raises `ValueError` at a mistake."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would become ambiguous when a flag is added.
        super().__init__(**options, allow_abbrev=False)
        self.names: list[str] = []

    def flag(self, names: str, kind: Callable[[str], Any], default: Any, text: str, **options: Any) -> None:
        """`names` are a flag's name and its aliases, with spaces between them."""
        self.names += names.split()
        if default is not None and not options.get("nargs"):
            text += " (default: %(default)s)"
        self.add_argument(*(f"--{name}" for name in names.split()), type=kind, default=default, help=text, **options)

    def switch(self, name: str, default: bool, text: str) -> None:
        """A flag that is true when given alone, and that also takes `true` or `false`."""
        text += f" (default: {str(default).lower()})"
        self.flag(name, truth, default, text, nargs="?", const=True, metavar="true|false")

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        words = []
        for word in sys.argv[1:] if args is None else args:
            name, equals, value = word.partition("=")
            words.append(f"--{name[2:].replace('-', '_')}{equals}{value}" if word.startswith("--") else word)
        return super().parse_args(words, namespace)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Refuses what is left over here, where the command's own flags and help can be named."""
        flags, unknown = super().parse_known_args(args, namespace)
        if unknown:
            near = _checks.suggestion(unknown[0].partition("=")[0], [f"--{name}" for name in self.names])
            raise ValueError(f"unrecognized arguments: {' '.join(unknown)}.{near} See `{self.prog} --help`.")
        return flags, unknown

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See `{self.prog} --help`.")


def _kind(rule: str, read: Callable[[str], Any]) -> Callable[[str], Any]:
    def checked(text: str) -> Any:
        try:
            return read(text)
        except (ValueError, KeyError, RecursionError):
            raise argparse.ArgumentTypeError(f"expected {rule}, found {text[:80]!r}") from None

    return checked


_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

count = _kind("a whole number, 1 or more", lambda text: _checks.integer("", int(text)))
whole = _kind("a whole number, 0 or more", lambda text: _checks.integer("", int(text), 0))
positive = _kind("a number above 0", lambda text: _checks.number("", float(text), ends="()"))
amount = _kind("a number, 0 or more", lambda text: _checks.number("", float(text)))
share = _kind("a number from 0 to below 1", lambda text: _checks.number("", float(text), 0, 1))
chance = _kind("a number above 0 and up to 1", lambda text: _checks.number("", float(text), 0, 1, "(]"))
truth = _kind("true or false", lambda text: _TRUTH[text.lower()])
nest = _kind("JSON", json.loads)
scale = _kind("a number above 0, or dynamic", lambda text: text if text == "dynamic" else positive(text))


def add_run_flags(parser: Parser, directory: str | None, batch_size: int) -> None:
    """What every command that trains has."""
    parser.flag("run_dir save_dir model_dir", str, directory, "where the run is kept")
    parser.flag("batch_size", count, batch_size, "examples in a step")
    parser.flag("save_every", count, None, "steps between checkpoints, besides each epoch's and one every ten minutes")
    parser.flag("seed", whole, 0, "seed of the weights and of the data's order")
