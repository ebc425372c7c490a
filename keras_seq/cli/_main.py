"""Picks the command, runs it, and turns a user's mistake into one line and an exit status."""

import contextlib
import importlib
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence

from keras_seq.cli._flags import Settings
from keras_seq.cli._messages import report
from keras_seq.cli._parser import Parser
from keras_seq.cli._settings import COMMANDS

_EXIT_MISTAKE = 2
# By convention, a process that a signal ends exits with this plus the signal's number.
_EXIT_SIGNAL = 128


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `keras-seq` with these arguments, or with the program's, and returns its exit status."""
    parser = Parser(prog="keras-seq", description="Trains models in runs that resume when started again.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, settings_class in COMMANDS.items():
        summary = settings_class.__doc__
        commands.add_parser(name, help=summary, description=summary).add_flags(settings_class)

    flag_names: list[str] = []
    try:
        arguments = parser.parse_args(argv)
        flag_names = commands.choices[arguments.command].flag_names
        settings = COMMANDS[arguments.command](**vars(arguments))
        _run_command(settings, flag_names)
    except (ValueError, OSError, RuntimeError, ModuleNotFoundError) as error:
        report("error", error, flag_names)
        return _EXIT_MISTAKE
    except KeyboardInterrupt:
        return _EXIT_SIGNAL + signal.SIGINT
    return 0


def _run_command(settings: Settings, flag_names: list[str]) -> None:
    if "keras" not in sys.modules:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # TensorFlow reads it on import.
    with _exit_on_sigterm():
        # Imported only now, so that a mistake in the flags does not wait for Keras.
        command = importlib.import_module(f"keras_seq.cli._commands.{settings.command}")
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: report("warning", message, flag_names)
            command.run(settings)


@contextlib.contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Makes SIGTERM end the command also as process 1 of a container, where the system ignores an unhandled signal."""
    previous_handler = signal.getsignal(signal.SIGTERM)
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or previous_handler in (None, signal.SIG_IGN):
        yield
        return

    def pass_on_and_exit(number: int, frame: object) -> None:
        signal.signal(number, previous_handler)
        signal.raise_signal(number)
        raise SystemExit(_EXIT_SIGNAL + number)

    signal.signal(signal.SIGTERM, pass_on_and_exit)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
