"""The text formats of the UCR and UEA time-series archives."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_seq._core import checks
from keras_seq._core.files import existing_file
from keras_seq._core.types import PathLike

_MISSING = {"", "?", "na", "n/a", "#n/a", "null"}
# Padding to the longest signal may make the array this many times the size of the values read, or this many bytes.
_MAX_PADDING, _FREE_BYTES = 100, 1 << 30
_UNLABELLED = " For lines that hold values alone, set `labelled` to false."

Label = int | float | str
_Row = tuple[int, str, list[np.ndarray]]


def read_ucr(
    path: PathLike, classes: Sequence[Label] | None = None, *, labelled: bool = True
) -> tuple[np.ndarray, np.ndarray, list[Label]]:
    """Reads signals from UCR text or from a `.ts` file.

    UCR text has one signal a line, label first, separated by tabs, commas, semicolons or spaces.

    Args:
        path: A UTF-8 file. It is read as `.ts` if it starts with `@` lines.
        classes: The training file's `classes`, when reading a test file, so that `y` means the same in both.
        labelled: If False, the lines hold values alone, and every `y` is -1.

    Returns:
        `x`: float32 `(examples, time, channels)`, with NaN for missing values and after a shorter signal's end.
        `y`: int32 positions in `classes`.
        `classes`: The sorted labels: numbers if all are numbers, and otherwise strings.
    """
    path, labelled = existing_file(path), checks.choice("labelled", labelled, [True, False])
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: byte {error.start} is invalid. Save it as UTF-8.") from None
    lines = _without_comments(path, [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip(' \t,;"')])
    is_ts = bool(lines) and lines[0][1].lstrip().startswith("@")
    rows = list((_ts_rows if is_ts else _text_rows)(path, lines, labelled))
    if not rows:
        raise ValueError(f"{path} is empty: it holds no signals.")
    if not labelled:
        return _padded(path, rows), np.full(len(rows), -1, "int32"), [] if classes is None else list(classes)
    return _padded(path, rows), *_class_numbers(path, rows, classes)


def _without_comments(path: Path, lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Refuses a line such as `#N/A,1,2`, which may be a signal. Above a `.ts` file's `@data` none can be."""
    start = next((number for number, line in lines if line.lstrip()[:5].lower() == "@data"), 0)
    for number, line in lines:
        if number > start and re.match(r'[#%](?! ).*[\t,;: ]"?[-+]?\.?\d', line):
            raise ValueError(
                f"{path}, line {number}: {line[:20]!r} may be a comment or a signal. Mend its first cell, or put a "
                f"space after the {line[0]} to make it a comment."
            )
    return [(number, line) for number, line in lines if line[0] not in "#%"]


def _text_rows(path: Path, lines: list[tuple[int, str]], labelled: bool) -> Iterator[_Row]:
    first = lines[0][1].strip() if lines else ""
    separator = next((candidate for candidate in "\t;," if candidate in first), None)
    for number, line in lines:
        label, *cells = line.split(separator)
        if number == lines[0][0] and not label.strip(' "'):
            what = "label" if labelled else "value"
            raise ValueError(f"{path}, line {number}: expected a {what} first, found an empty cell. Remove any header.")
        values = _values(path, number, cells if labelled else [label, *cells])
        if number == lines[0][0] and len(values) > 3 and (np.diff(values) == 1).all() and values[0] in (0, 1):
            others = [_label(other.split(separator)[0]) for _, other in lines[1:]]
            if not labelled or (len(set(others)) < len(others) and _label(label) not in others):
                raise ValueError(f"{path}, line {number} looks like a header of column numbers. Remove it.")
        yield number, label, [values]


def _ts_rows(path: Path, lines: list[tuple[int, str]], labelled: bool) -> Iterator[_Row]:
    header: dict[str, list[str]] = {}
    for number, line in lines:
        if "@data" not in header:
            key, *words = line.split()
            if not key.startswith("@"):
                raise ValueError(f"{path}, line {number}: expected `@data` before the first signal.")
            header[key.lower()] = words
            setting = " ".join([key, *words[:1]]).lower()
            refused = ("@timestamps true", f"@classlabel {str(not labelled).lower()}", "@targetlabel true")
            if setting in refused or key.lower() == "@relation":
                raise ValueError(
                    f"{path}, line {number}: expected a .ts file {'with' if labelled else 'without'} class labels and "
                    f"without time stamps, found {line.strip()[:40]!r}.{_UNLABELLED * (setting == '@classlabel false')}"
                )
            continue
        if not labelled:
            yield number, "", [_values(path, number, channel.split(",")) for channel in line.split(":")]
            continue
        *channels, label = line.split(":")
        declared = header.get("@classlabel", [])[1:]
        if not channels or (declared and _label(label.lower()) not in [_label(word.lower()) for word in declared]):
            raise ValueError(
                f"{path}, line {number}: expected the line to end in a colon and a label {declared or ''}, "
                f"found {label.strip()[-30:]!r}."
            )
        yield number, label, [_values(path, number, channel.split(",")) for channel in channels]


def _values(path: Path, number: int, cells: list[str]) -> np.ndarray:
    try:
        values = np.array(cells, "float64")
    except ValueError:
        cells = [cell.strip().strip('"') for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        values = np.array([_value(path, number, column, cell) for column, cell in enumerate(cells, 1)], "float64")
    if np.isnan(values).all():
        raise ValueError(f"{path}, line {number}: expected a signal, found no values. Remove any title.")
    too_large = np.abs(values) > np.finfo("float32").max
    if too_large.any():
        column = int(np.argmax(too_large))
        raise ValueError(f"{path}, line {number}, value {column + 1}: {values[column]} does not fit float32.")
    return values.astype("float32")


def _value(path: Path, number: int, column: int, cell: str) -> float:
    try:
        return np.nan if cell.lower() in _MISSING else float(cell)
    except ValueError:
        hint = (
            "Use a decimal point and one separator."
            if re.search(r"\d[,;\s]", cell)
            else "Write numbers like -1234.5, with no header or title."
        )
        raise ValueError(
            f"{path}, line {number}, value {column}: expected a number, found {cell[:30]!r}. {hint}"
        ) from None


def _label(label: object) -> Label:
    """`1`, `1.0` and `1.0000000e+00` are one class."""
    text = str(label).strip().strip('"').strip()
    if re.fullmatch(r"[+-]?[0-9]{1,30}", text):
        return int(text)
    if re.fullmatch(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?", text):
        return int(float(text)) if float(text).is_integer() else float(text)
    return text


def _class_numbers(path: Path, rows: list[_Row], classes: Sequence[Label] | None) -> tuple[np.ndarray, list[Label]]:
    labels = [_label(label) for _, label, _ in rows]
    spellings: dict[str, Label] = {}
    for (number, _, _), label in zip(rows, labels, strict=True):
        if str(label).lower() in ("", "?", "nan"):
            raise ValueError(f"{path}, line {number}: the label is missing.{_UNLABELLED}")
        # "a" and "A" may be two letters.
        if spellings.setdefault(str(label).lower(), label) != label and len(str(label)) > 1:
            raise ValueError(
                f"{path}, line {number}: the label {label!r} differs only in case from "
                f"{spellings[str(label).lower()]!r}. Spell each class one way."
            )
    if classes is None:
        found = set(labels)
        classes = sorted(map(str, found)) if any(isinstance(label, str) for label in found) else sorted(found)
    positions = {_label(label): i for i, label in enumerate(classes)}
    if len(positions) != len(classes):
        raise ValueError(f"`classes` must not repeat a label. Received: classes={classes}")
    for (number, _, _), label in zip(rows, labels, strict=True):
        if label not in positions:
            raise ValueError(
                f"{path}, line {number}: the label {label!r} is not one of the classes {list(classes)}.{_UNLABELLED}"
            )
    return np.array([positions[label] for label in labels], "int32"), list(classes)


def _padded(path: Path, rows: list[_Row]) -> np.ndarray:
    channels = len(rows[0][2])
    for number, _, signal in rows:
        if len(signal) != channels:
            raise ValueError(
                f"{path}, line {number}: expected {channels} channels as on the first, found {len(signal)}."
            )
    lengths = [len(values) for _, _, signal in rows for values in signal]
    if len(lengths) * max(lengths) > max(_MAX_PADDING * sum(lengths), _FREE_BYTES // 4):
        number = rows[int(np.argmax(lengths)) // channels][0]
        raise ValueError(
            f"{path}, line {number} has {max(lengths)} values, and padding every signal to that length would make the "
            f"data over {_MAX_PADDING} times as large. Check the line, or split the file by length."
        )
    x = np.full((len(rows), max(lengths), channels), np.nan, "float32")
    for i, (_, _, signal) in enumerate(rows):
        for channel, values in enumerate(signal):
            x[i, : len(values), channel] = values
    return x
