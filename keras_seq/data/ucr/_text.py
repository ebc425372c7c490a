"""UCR text: one signal a line, label first. With no header to go by, it looks for what is not a signal."""

import re
from pathlib import Path

import numpy as np

from keras_seq.data.ucr._cells import Lines, Row, check_has_values, label_of, values_of

_LONG_TABLE = " If it has a row for each time step, read it with pandas and use `windows_from_table`."
_STAMP = re.compile(r"\d+[-/.]\d+[-/.]\d+|\d+:\d\d")
_THOUSANDS = re.compile(r",\s*-?[1-9]\d{0,2}(?=,\d{3}(?!\d))")
# Class labels that rise from row to row are suspect in so many rows, and fractions in fewer.
_MANY_ROWS = 20
_SOME_ROWS = 5
# Some of the archive's sets are sorted by class, with two signals of each.
_MOSTLY_DISTINCT = 0.75


def text_rows(path: Path, lines: Lines, labelled: bool, knows_classes: bool) -> list[Row]:
    """With `knows_classes`, the caller checks each label against a list, which tells better what is no signal."""
    separator = next((candidate for candidate in "\t;," if candidate in lines[0][1].strip()), None)
    rows: list[Row] = []
    for number, line in lines:
        label, *cells = line.split(separator)
        if '"' in line and any(cell.count('"') % 2 for cell in cells):
            raise ValueError(f"{path}, line {number}: a quoted value holds the separator. Write numbers like -1234.5.")
        try:
            if not rows and not label.strip(' "'):
                what = "label" if labelled else "value"
                raise ValueError(
                    f"{path}, line {number}: expected a {what} first, found an empty cell. Remove any header."
                )
            values = values_of(path, number, cells if labelled else [label, *cells])
        except ValueError as error:
            raise ValueError(f"{error}{'' if rows else _LONG_TABLE}") from None
        rows.append(check_has_values(path, Row(number, label, [values])))
    _check_first_row(path, rows, labelled)
    if labelled and not knows_classes:
        _check_first_column(path, rows)
        _check_last_row(path, rows)
    if separator == ",":
        _check_commas(path, lines, rows)
    return rows


def _check_first_row(path: Path, rows: list[Row], labelled: bool) -> None:
    """A header of column numbers, times or wavelengths runs one way, and its first cell is no class."""
    number, label, (values,) = rows[0]
    others = rows[1:]
    if len(values) <= 3 or not _runs_one_way(values):
        return
    counts_columns = (np.diff(values) == 1).all() and values[0] in (0, 1)
    is_odd = bool(others) and not any(_runs_one_way(row.channels[0]) for row in others)
    labels = {label_of(row.label) for row in others}
    message = f"{path}, line {number} looks like a header of column numbers, times or wavelengths."
    if labelled:
        is_word_among_numbers = isinstance(label_of(label), str) and {type(each) for each in labels} <= {int, float}
        is_no_class = label_of(label) not in labels and (len(labels) < len(others) or is_word_among_numbers)
        if others and is_no_class and (counts_columns or is_odd or is_word_among_numbers):
            raise ValueError(f"{message} Remove it. If it is a signal, move it down.")
    elif counts_columns:
        raise ValueError(f"{message} Remove it.")
    elif is_odd and len(others) > 1:
        raise ValueError(f"{message} Remove it. If it is a signal, move it down.")


def _check_first_column(path: Path, rows: list[Row]) -> None:
    """Labels that hardly repeat may be the time stamps of a logger's table."""
    labels = [label_of(row.label) for row in rows]
    are_whole = all(isinstance(label, int) for label in labels)
    if len(rows) < (_MANY_ROWS if are_whole else _SOME_ROWS) or len(set(labels)) < _MOSTLY_DISTINCT * len(labels):
        return
    words = [label for label in labels if isinstance(label, str)]
    are_stamps = len(words) == len(labels) and all(map(_STAMP.match, words))
    if are_stamps or (not words and _runs_one_way(np.array(list(dict.fromkeys(labels)), "float64"))):
        raise ValueError(
            f"{path}: the first column, from {labels[0]!r} to {labels[-1]!r}, looks like time and not like labels."
            f"{_LONG_TABLE} If it does hold labels, list them in `classes`."
        )


def _check_last_row(path: Path, rows: list[Row]) -> None:
    """A spreadsheet may end in a row of totals or averages."""
    *others, (number, label, (values,)) = rows
    if len(others) < 2 or len(values) < 2 or not values.any():
        return
    if any(row.label == label or len(row.channels[0]) != len(values) for row in others):
        return
    total = np.sum([row.channels[0] for row in others], axis=0, dtype="float64")
    summaries = {"sum": total}
    if isinstance(label_of(label), str):
        summaries["mean"] = total / len(others)
    for name, summary in summaries.items():
        if np.allclose(values, summary, rtol=1e-4):
            raise ValueError(
                f"{path}, line {number} is the {name} of the lines above. Remove it, or if it is a signal, list its "
                "label in `classes`."
            )


def _check_commas(path: Path, lines: Lines, rows: list[Row]) -> None:
    """In `1,300.5` the comma may group thousands. That is likely if it makes signals of one length unequal."""
    lengths = [len(row.channels[0]) for row in rows]
    if len(set(lengths)) == 1:
        return
    mended = {length - len(_THOUSANDS.findall(line)) for length, (_, line) in zip(lengths, lines, strict=True)}
    if len(mended) == 1:
        raise ValueError(
            f"{path}, line {rows[int(np.argmax(lengths))].number} may have commas between thousands, which would split "
            "its values. Remove those, or separate the values with tabs."
        )


def _runs_one_way(values: np.ndarray) -> bool:
    return bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())
