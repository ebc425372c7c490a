"""How flags are declared and read."""

import argparse
import codecs
import dataclasses
import functools
import json
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from keras_seq._core import checks


class Parser(argparse.ArgumentParser):
    """Takes dashes or underscores in a flag, and raises `ValueError` at a mistake."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would become ambiguous when a flag is added.
        super().__init__(**options, allow_abbrev=False)
        self.names: list[str] = []

    def add_flags(self, settings: "type[Settings]") -> None:
        """Adds the fields that `positional`, `flag` and `switch` declare."""
        for field in filter(lambda field: field.metadata, dataclasses.fields(settings)):
            options = dict(field.metadata)
            if "aliases" not in options:
                self.add_argument(field.name, **options)
                continue
            names = [field.name, *options.pop("aliases").split()]
            self.names += names
            self.add_argument(*(f"--{name}" for name in names), **options)

    def parse_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        words = []
        for word in sys.argv[1:] if args is None else args:
            name, equals, value = word.partition("=")
            words.append(f"--{name[2:].replace('-', '_')}{equals}{value}" if word.startswith("--") else word)
        return super().parse_args(words, namespace)

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        """Refuses what is left over here, where the command's own flags and help can be named."""
        flags, unknown = super().parse_known_args(args, namespace)
        if unknown:
            near = checks.suggestion(unknown[0].partition("=")[0], [f"--{name}" for name in self.names])
            raise ValueError(f"unrecognized arguments: {' '.join(unknown)}.{near} See `{self.prog} --help`.")
        return flags, unknown

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See `{self.prog} --help`.")


def _kind(rule: str, read: Callable[[str], object]) -> Callable[[str], object]:
    def checked(text: str) -> object:
        try:
            return read(text)
        except (ValueError, LookupError, RecursionError):
            raise argparse.ArgumentTypeError(f"expected {rule}, found {text[:80]!r}") from None

    return checked


_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

count = _kind("a whole number, 1 or more", lambda text: checks.integer("", int(text)))
whole = _kind("a whole number, 0 or more", lambda text: checks.integer("", int(text), 0))
positive = _kind("a number above 0", lambda text: checks.number("", float(text), ends="()"))
amount = _kind("a number, 0 or more", lambda text: checks.number("", float(text)))
share = _kind("a number from 0 to below 1", lambda text: checks.number("", float(text), 0, 1))
chance = _kind("a number above 0 and up to 1", lambda text: checks.number("", float(text), 0, 1, "(]"))
truth = _kind("true or false", lambda text: _TRUTH[text.lower()])
nest = _kind("JSON", json.loads)
separator = _kind("a character, or tab", lambda text: "\t" if text in ("\\t", "tab") else text)
scale = _kind("a number above 0, or dynamic", lambda text: text if text == "dynamic" else positive(text))
delay = _kind("a whole number, 0 or more, or auto", lambda text: text if text == "auto" else whole(text))
encoding = _kind("a text encoding, such as cp1252", lambda text: codecs.lookup(text) and text)


def positional(text: str, **options: object) -> Any:
    return dataclasses.field(default=None, metadata={"help": text, **options})


def flag(kind: Callable[[str], object], default: object, text: str, aliases: str = "", **options: object) -> Any:
    """A field of a command's settings. `aliases` are other names for its flag, with spaces between them."""
    if default is not None and not options.get("nargs"):
        text += " (default: %(default)s)"
    metadata = {"type": kind, "default": default, "help": text, "aliases": aliases, **options}
    return dataclasses.field(default_factory=lambda: default, metadata=metadata)


def switch(default: bool, text: str) -> Any:
    """A flag that is true when given alone, and that also takes `true` or `false`."""
    text += f" (default: {str(default).lower()})"
    return flag(truth, default, text, nargs="?", const=True, metavar="true|false")


run_dir = functools.partial(flag, str, text="where the run is kept", aliases="save_dir")
batch_size = functools.partial(flag, count, text="examples in a step")


@dataclasses.dataclass(frozen=True)
class Settings:
    command: str


@dataclasses.dataclass(frozen=True)
class RunSettings(Settings):
    """What every command that trains has. Each gives `run_dir` a default of its own."""

    run_dir: str
    seed: int = flag(whole, 0, "seed of the weights and of the data's order")
    tensorboard: bool = switch(False, "write TensorBoard logs, to tensorboard/ in the run")


@dataclasses.dataclass(frozen=True)
class StepSettings(RunSettings):
    """What the commands that train one model, step by step, have."""

    batch_size: int = flag(count, 32, "examples in a step")
    save_every: int | None = flag(
        count, None, "steps between checkpoints, besides each epoch's and one every ten minutes"
    )
