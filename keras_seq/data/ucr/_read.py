"""Tells the archives' formats apart, and turns their rows into arrays."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_seq._core import checks, missing
from keras_seq._core.files import existing_file
from keras_seq._core.signals import MAX_PADDING, is_too_ragged
from keras_seq._core.types import PathLike
from keras_seq.data.ucr._arff import arff_rows
from keras_seq.data.ucr._cells import UNLABELLED, Contents, Label, Lines, Row, label_of
from keras_seq.data.ucr._text import text_rows
from keras_seq.data.ucr._ts import ts_rows


class Signals(NamedTuple):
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
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: byte {error.start} is invalid. Save it as UTF-8.") from None
    lines = _without_comments(path, [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip(' \t,;"')])
    header, lines = _header_and_data(path, lines)
    if not lines:
        raise ValueError(f"{path} is empty: it holds no signals.")
    if not header:
        contents = Contents(text_rows(path, lines, labelled, knows_classes=classes is not None))
    elif any(line.split()[0].lower() in ("@relation", "@attribute") for _, line in header):
        contents = arff_rows(path, header, lines, labelled)
    else:
        contents = ts_rows(path, header, lines, labelled)
    x = _padded(path, contents.rows)
    if not labelled:
        return Signals(x, np.full(len(x), -1, "int32"), [] if classes is None else list(classes))
    if not contents.has_targets:
        return Signals(x, *_class_numbers(path, contents, classes))
    if classes is not None:
        raise ValueError(f"{path} declares numeric targets, but classes were expected: {list(classes)[:20]}.")
    return Signals(x, _targets(path, contents.rows), None)


def _without_comments(path: Path, lines: Lines) -> Lines:
    """Refuses a line such as `#N/A,1,2`, which may be a signal. Above a `.ts` file's `@data` none can be."""
    start = next((number for number, line in lines if line.lstrip()[:5].lower() == "@data"), 0)
    for number, line in lines:
        if number > start and re.match(r'[#%](?! ).*[\t,;: ]"?[-+]?\.?\d', line):
            raise ValueError(
                f"{path}, line {number}: {line[:20]!r} may be a comment or a signal. Mend its first cell, or put a "
                f"space after the {line[0]} to make it a comment."
            )
    return [(number, line) for number, line in lines if line[0] not in "#%"]


def _header_and_data(path: Path, lines: Lines) -> tuple[Lines, Lines]:
    """The `@` lines up to `@data`, which UCR text has none of, and the rest."""
    for i, (number, line) in enumerate(lines):
        if not line.lstrip().startswith("@"):
            if i:
                raise ValueError(f"{path}, line {number}: expected `@data` before the first signal.")
            return [], lines
        if line.split()[0].lower() == "@data":
            return lines[: i + 1], lines[i + 1 :]
    return lines, []


def _targets(path: Path, rows: list[Row]) -> np.ndarray:
    targets = [label_of(row.label) for row in rows]
    for row, target in zip(rows, targets, strict=True):
        if isinstance(target, str):
            raise ValueError(f"{path}, line {row.number}: expected a number as the target, found {target[:30]!r}.")
    return np.array(targets, "float64")


def _class_numbers(path: Path, contents: Contents, classes: Sequence[Label] | None) -> tuple[np.ndarray, list[Label]]:
    rows = contents.rows
    labels = [_as_declared(label_of(row.label), contents.declared) for row in rows]
    spellings: dict[str, Label] = {}
    for (number, _, _), label in zip(rows, labels, strict=True):
        if str(label).lower() in missing.WORDS and (label == "" or label not in contents.declared):
            raise ValueError(f"{path}, line {number}: the label is missing.{UNLABELLED}")
        # "a" and "A" may be two letters.
        if spellings.setdefault(str(label).lower(), label) != label and len(str(label)) > 1:
            raise ValueError(
                f"{path}, line {number}: the label {label!r} differs only in case from "
                f"{spellings[str(label).lower()]!r}. Spell each class one way."
            )
    if classes is None:
        _check_lookalikes(path, set(labels) - set(contents.declared))
        found = {*labels, *contents.declared}
        classes = sorted(map(str, found)) if any(isinstance(label, str) for label in found) else sorted(found)
    positions = {label_of(label): i for i, label in enumerate(classes)}
    if len(positions) != len(classes):
        raise ValueError(f"`classes` must not repeat a label. Received: classes={classes}")
    for (number, _, _), label in zip(rows, labels, strict=True):
        if label not in positions:
            raise ValueError(
                f"{path}, line {number}: the label {label!r} is not one of the classes {list(classes)}.{UNLABELLED}"
            )
    return np.array([positions[label] for label in labels], "int32"), list(classes)


def _as_declared(label: Label, declared: tuple[Label, ...]) -> Label:
    """The header's spelling of a label that a row has in another letter case."""
    if label in declared:
        return label
    return next((each for each in declared if str(each).lower() == str(label).lower()), label)


def _check_lookalikes(path: Path, labels: set[Label]) -> None:
    seen: dict[str, str] = {}
    for label in sorted(map(str, labels)):
        other = seen.setdefault(unicodedata.normalize("NFKC", label).rstrip(".\0"), label)
        if other != label:
            raise ValueError(
                f"{path}: the labels {other!r} and {label!r} look alike. Spell each class one way, or list both in "
                "`classes` if they are two."
            )


def _padded(path: Path, rows: list[Row]) -> np.ndarray:
    channels = len(rows[0].channels)
    for number, _, signal in rows:
        if len(signal) != channels:
            raise ValueError(
                f"{path}, line {number}: expected {channels} channels as on the first, found {len(signal)}."
            )
    lengths = [len(values) for _, _, signal in rows for values in signal]
    if is_too_ragged(lengths):
        number = rows[int(np.argmax(lengths)) // channels].number
        raise ValueError(
            f"{path}, line {number} has {max(lengths)} values, and padding every signal to that length would make the "
            f"data over {MAX_PADDING} times as large. Check the line, or split the file by length."
        )
    x = np.full((len(rows), max(lengths), channels), np.nan, "float32")
    for i, (_, _, signal) in enumerate(rows):
        for channel, values in enumerate(signal):
            x[i, : len(values), channel] = values
    return x
