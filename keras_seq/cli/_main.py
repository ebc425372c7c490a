"""Picks the command, and turns a user's mistake into one line."""

import contextlib
import importlib
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence

from keras_seq._core.files import without_secrets
from keras_seq.cli._flags import Parser
from keras_seq.cli._settings import COMMANDS


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `keras-seq` with these arguments, or with the program's, and returns its exit status."""
    parser = Parser(prog="keras-seq", description="Trains models in runs that resume when started again.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, kind in COMMANDS.items():
        commands.add_parser(name, help=kind.__doc__, description=kind.__doc__).add_flags(kind)
    names: list[str] = []
    try:
        flags = parser.parse_args(argv)
        names = commands.choices[flags.command].names
        settings = COMMANDS[flags.command](**vars(flags))
        if "keras" not in sys.modules:
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        with _ended_by_sigterm():
            command = importlib.import_module(f"keras_seq.cli._commands.{flags.command}")
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: _say("warning", message, names)
                command.run(settings)
    except (ValueError, OSError, RuntimeError, ModuleNotFoundError) as error:
        _say("error", error, names)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


@contextlib.contextmanager
def _ended_by_sigterm() -> Iterator[None]:
    """The system ignores a signal that process 1 of a container does not handle, and the run would go on to its end."""
    previous = signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread() or previous in (None, signal.SIG_IGN):
        yield
        return

    def end(number: int, frame: object) -> None:
        signal.signal(number, previous)
        signal.raise_signal(number)
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, end)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _say(kind: str, message: object, flags: list[str]) -> None:
    """Prints one line, in which an argument of the library that is also one of `flags` is spelled as the flag."""
    # Keras wraps an error from inside a layer in several paragraphs, with the cause in bold.
    bold = re.search(r"\x1b\[1m(.*?)\x1b\[0m", str(message), re.DOTALL)
    line = " ".join((bold[1] if bold else str(message)).split())
    line = re.sub(r"`(\w+)`", lambda word: f"--{word[1]}" if word[1] in flags else word[0], line)
    line = re.sub(r"na_values=\[([^]]*)]", _as_list_flag, line)
    line = re.sub(r"(?<=[ (])(\w+)=(?=\S)", lambda word: f"--{word[1]} " if word[1] in flags else word[0], line)
    print(f"keras-seq: {kind}: {without_secrets(line)}", file=sys.stderr)


def _as_list_flag(values: re.Match[str]) -> str:
    return f"--na_values {values[1].replace(', ', ' ') or 'with no value'}"
