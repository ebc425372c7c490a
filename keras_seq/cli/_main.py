"""Picks the command, and turns a user's mistake into one line."""

import re
import sys
import warnings
from collections.abc import Sequence

from keras_seq.cli._commands import ctr, demo, network, predict, regress, signals
from keras_seq.cli._flags import Parser

_COMMANDS = {"demo": demo, "signals": signals, "regress": regress, "ctr": ctr, "network": network, "predict": predict}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `keras-seq` with these arguments, or with the program's, and returns its exit status."""
    parser = Parser(prog="keras-seq", description="Trains models in runs that resume when started again.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        commands.add_parser(name, help=module.__doc__, description=module.__doc__).add_flags(module.Settings)
    names: list[str] = []
    try:
        flags = parser.parse_args(argv)
        names = commands.choices[flags.command].names
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _say("warning", message, names)
            command = _COMMANDS[flags.command]
            command.run(command.Settings(**vars(flags)))
    except (ValueError, OSError, RuntimeError) as error:
        _say("error", error, names)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _say(kind: str, message: object, flags: list[str]) -> None:
    """Prints one line, in which an argument of the library that is also one of `flags` is spelled as the flag."""
    # Keras wraps an error from inside a layer in several paragraphs, with the cause in bold.
    bold = re.search(r"\x1b\[1m(.*?)\x1b\[0m", str(message), re.DOTALL)
    line = " ".join((bold[1] if bold else str(message)).split())
    line = re.sub(r"`(\w+)`", lambda word: f"--{word[1]}" if word[1] in flags else word[0], line)
    print(f"keras-seq: {kind}: {line}", file=sys.stderr)
