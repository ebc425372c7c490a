"""Tells the archives' formats apart, and turns their signals into arrays."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_seq._core import checks
from keras_seq._core.files import existing_file
from keras_seq._core.signals import MAX_PADDING, is_too_ragged
from keras_seq._core.types import PathLike
from keras_seq.data.ucr._arff import read_arff
from keras_seq.data.ucr._cells import Contents, Label, Lines, SignalLine
from keras_seq.data.ucr._labels import class_numbers, numeric_targets
from keras_seq.data.ucr._text import read_text
from keras_seq.data.ucr._ts import read_ts

# A spreadsheet writes an empty row as nothing but these.
_FILLER = ' \t,;"'
# A comment sign with no space after it, and later a separator and a number.
_COMMENT_OR_SIGNAL = re.compile(r'[#%](?! ).*[\t,;: ]"?[-+]?\.?\d')


class Signals(NamedTuple):
    """What `read_ucr` returns."""

    x: np.ndarray
    y: np.ndarray
    classes: list[Label] | None


def read_ucr(path: PathLike, classes: Sequence[Label] | None = None, *, labelled: bool = True) -> Signals:
    """Reads signals from UCR text, a `.ts` file or an ARFF file, and checks them against any header.

    UCR text has one signal a line, label first, separated by tabs, commas, semicolons or spaces. Time stamps in a `.ts`
    file must be evenly spaced, and those left out become NaN.

    Args:
        path: A UTF-8 file. Its content gives the format.
        classes: The training file's `classes`, when reading a test file, so that `y` means the same in both.
        labelled: If False, the lines hold values alone, and every `y` is -1.

    Returns:
        A named tuple of three.
        `x`: float32 `(examples, time, channels)`, with NaN for missing values and after a shorter signal's end.
        `y`: int32 positions in `classes`, or float64 targets if the header declares a numeric target.
        `classes`: The sorted labels, with any others that the header declares: numbers if all are numbers, and
        otherwise strings. None for targets.
    """
    path = existing_file(path)
    checks.choice("labelled", labelled, [True, False])
    contents = _read_contents(path, labelled, knows_classes=classes is not None)
    x = _padded(path, contents.signals)
    if not labelled:
        y = np.full(len(x), -1, "int32")
        return Signals(x, y, [] if classes is None else list(classes))
    if contents.has_targets:
        if classes is not None:
            raise ValueError(f"{path} declares numeric targets, but classes were expected: {list(classes)[:20]}.")
        return Signals(x, numeric_targets(path, contents.signals), None)
    y, classes = class_numbers(path, contents, classes)
    return Signals(x, y, classes)


def _read_contents(path: Path, labelled: bool, knows_classes: bool) -> Contents:
    """Parses the file in the format that its header shows."""
    lines = _without_comments(path, _read_lines(path))
    header, lines = _header_and_data(path, lines)
    if not lines:
        raise ValueError(f"{path} is empty: it holds no signals.")
    if not header:
        return read_text(path, lines, labelled, knows_classes)
    if any(_keyword(line) in ("@relation", "@attribute") for _, line in header):
        return read_arff(path, header, lines, labelled)
    return read_ts(path, header, lines, labelled)


def _read_lines(path: Path) -> Lines:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: byte {error.start} is invalid. Save it as UTF-8.") from None
    return [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip(_FILLER)]


def _keyword(line: str) -> str:
    return line.split()[0].lower()


def _without_comments(path: Path, lines: Lines) -> Lines:
    """Drops the comments, but refuses a line such as `#N/A,1,2` among the signals, since it may be one."""
    header_end = next((number for number, line in lines if line.lstrip()[:5].lower() == "@data"), 0)
    for number, line in lines:
        if number > header_end and _COMMENT_OR_SIGNAL.match(line):
            raise ValueError(
                f"{path}, line {number}: {line[:20]!r} may be a comment or a signal. Mend its first cell, or put a "
                f"space after the {line[0]} to make it a comment."
            )
    return [(number, line) for number, line in lines if line[0] not in "#%"]


def _header_and_data(path: Path, lines: Lines) -> tuple[Lines, Lines]:
    """Splits the lines after `@data`. UCR text has no header."""
    for i, (number, line) in enumerate(lines):
        if not line.lstrip().startswith("@"):
            if i > 0:
                raise ValueError(f"{path}, line {number}: expected `@data` before the first signal.")
            return [], lines
        if _keyword(line) == "@data":
            return lines[: i + 1], lines[i + 1 :]
    return lines, []


def _padded(path: Path, signals: list[SignalLine]) -> np.ndarray:
    """`(signals, time, channels)`, with NaN after the end of a shorter signal."""
    num_channels = len(signals[0].channels)
    for signal in signals:
        if len(signal.channels) != num_channels:
            raise ValueError(
                f"{path}, line {signal.number}: expected {num_channels} channels as on the first, found "
                f"{len(signal.channels)}."
            )
    lengths = [len(values) for signal in signals for values in signal.channels]
    if is_too_ragged(lengths):
        longest = signals[int(np.argmax(lengths)) // num_channels]
        raise ValueError(
            f"{path}, line {longest.number} has {max(lengths)} values, and padding every signal to that length would "
            f"make the data over {MAX_PADDING} times as large. Check the line, or split the file by length."
        )
    x = np.full((len(signals), max(lengths), num_channels), np.nan, "float32")
    for i, signal in enumerate(signals):
        for channel, values in enumerate(signal.channels):
            x[i, : len(values), channel] = values
    return x
