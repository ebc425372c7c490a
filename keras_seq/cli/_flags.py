"""Declares a command's flags as the fields of a dataclass. Each field's metadata are its options for argparse."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from keras_seq.cli import _flag_values as values

# The functions that declare fields return `Any`, as `dataclasses.field` does, so that a field can have any type.


def positional(help_text: str, **options: object) -> Any:
    """A field for an argument that has no flag in front of it."""
    return dataclasses.field(default=None, metadata={"help": help_text, **options})


def flag(
    parse: values.ValueParser, default: object, help_text: str, aliases: Sequence[str] = (), **options: object
) -> Any:
    """A field for a flag of the same name.

    Args:
        parse: Turns the flag's text into its value.
        default: The value without the flag.
        help_text: What `--help` says. The default is added to it, unless the flag has `nargs`.
        aliases: Other names of the flag.
        **options: More arguments of argparse's `add_argument`.
    """
    if default is not None and not options.get("nargs"):
        help_text += " (default: %(default)s)"
    metadata = {"type": parse, "default": default, "help": help_text, "aliases": aliases, **options}
    # A dataclass takes a list or a dict as a default only from a factory.
    return dataclasses.field(default_factory=lambda: default, metadata=metadata)


def switch(default: bool, help_text: str) -> Any:
    """A field for a flag that is true when given alone, and that also takes `true` or `false`."""
    help_text += f" (default: {str(default).lower()})"
    return flag(values.boolean, default, help_text, nargs="?", const=True, metavar="true|false")


def run_dir_flag(default: str | None) -> Any:
    return flag(str, default, "where the run is kept", aliases=["save_dir"])


def batch_size_flag(default: int) -> Any:
    return flag(values.positive_int, default, "examples in a step")


@dataclasses.dataclass(frozen=True)
class Settings:
    """The base of every command's settings. A subclass's docstring is the command's line in `--help`."""

    command: str


@dataclasses.dataclass(frozen=True)
class RunSettings(Settings):
    """The flags of every command that trains. Each gives `run_dir` a default of its own."""

    run_dir: str
    seed: int = flag(values.non_negative_int, 0, "seed of the weights and of the data's order")
    tensorboard: bool = switch(False, "write TensorBoard logs, to tensorboard/ in the run")


@dataclasses.dataclass(frozen=True)
class StepSettings(RunSettings):
    """The flags of the commands that train one model, step by step."""

    batch_size: int = batch_size_flag(32)
    save_every: int | None = flag(
        values.positive_int, None, "steps between checkpoints, besides each epoch's and one every ten minutes"
    )
