"""UCR text: one signal a line, label first. It has no header, so this looks for signs that a line is no signal."""

import re
from pathlib import Path

import numpy as np

from keras_seq.data.ucr._cells import Contents, Lines, SignalLine, check_has_values, parse_label, parse_values

_LONG_TABLE_HINT = " If it has a row for each time step, read it with pandas and use `windows_from_table`."
_TIME_STAMP = re.compile(r"\d+[-/.]\d+[-/.]\d+|\d+:\d\d")
_THOUSANDS = re.compile(r",\s*-?[1-9]\d{0,2}(?=,\d{3}(?!\d))")
# Labels that rise from line to line are suspect from so many lines on. Whole numbers may well be classes.
_MIN_LINES_OF_INTEGERS = 20
_MIN_LINES_OF_OTHER_LABELS = 5
# Some of the archive's sets are sorted by class, with two signals of each.
_MIN_DISTINCT_SHARE = 0.75
# Fewer values often rise or fall by chance.
_MIN_HEADER_VALUES = 4


def read_text(path: Path, lines: Lines, labelled: bool, knows_classes: bool) -> Contents:
    """Reads the signals.

    With `knows_classes`, the caller checks each label against a list. That finds time stamps and totals more surely
    than the guesses here, which are then left out.
    """
    separator = _find_separator(lines[0][1])
    signals: list[SignalLine] = []
    for number, line in lines:
        signals.append(_parse_line(path, number, line, separator, labelled, is_first=not signals))
    _check_first_line_is_no_header(path, signals, labelled)
    if labelled and not knows_classes:
        _check_labels_are_no_times(path, signals)
        _check_last_line_is_no_summary(path, signals)
    if separator == ",":
        _check_commas_group_no_thousands(path, lines, signals)
    return Contents(signals)


def _find_separator(line: str) -> str | None:
    """None stands for white space, as in `str.split`."""
    for separator in "\t;,":
        if separator in line.strip():
            return separator
    return None


def _parse_line(
    path: Path, number: int, line: str, separator: str | None, labelled: bool, is_first: bool
) -> SignalLine:
    first_cell, *cells = line.split(separator)
    has_open_quote = '"' in line and any(cell.count('"') % 2 for cell in cells)
    if has_open_quote:
        raise ValueError(f"{path}, line {number}: a quoted value holds the separator. Write numbers like -1234.5.")
    if is_first and not first_cell.strip(' "'):
        expected = "label" if labelled else "value"
        raise ValueError(
            f"{path}, line {number}: expected a {expected} first, found an empty cell. Remove any header."
            f"{_LONG_TABLE_HINT}"
        )
    if not labelled:
        cells = [first_cell, *cells]
    try:
        values = parse_values(path, number, cells)
    except ValueError as error:
        hint = _LONG_TABLE_HINT if is_first else ""
        raise ValueError(f"{error}{hint}") from None
    signal = SignalLine(number, first_cell, [values])
    check_has_values(path, signal)
    return signal


def _check_first_line_is_no_header(path: Path, signals: list[SignalLine], labelled: bool) -> None:
    """A header of column numbers, times or wavelengths only rises or only falls, and its first cell is no class."""
    first, *others = signals
    (values,) = first.channels
    if len(values) < _MIN_HEADER_VALUES or not _is_monotonic(values):
        return
    message = f"{path}, line {first.number} looks like a header of column numbers, times or wavelengths. Remove it."
    counts_columns = values[0] in (0, 1) and bool((np.diff(values) == 1).all())
    if counts_columns and not labelled:
        raise ValueError(message)

    is_only_monotonic_line = not any(_is_monotonic(signal.channels[0]) for signal in others)
    if labelled:
        is_header = _label_suggests_header(first, others, values_stand_out=counts_columns or is_only_monotonic_line)
    else:
        is_header = is_only_monotonic_line and len(others) > 1
    if is_header:
        raise ValueError(f"{message} If it is a signal, move it down.")


def _label_suggests_header(first: SignalLine, others: list[SignalLine], values_stand_out: bool) -> bool:
    """Whether the first label is a word among numbers, or is the only one of its class on a line that stands out."""
    label = parse_label(first.label)
    other_labels = {parse_label(signal.label) for signal in others}
    if not others or label in other_labels:
        return False
    others_are_numbers = not any(isinstance(other, str) for other in other_labels)
    if isinstance(label, str) and others_are_numbers:
        return True
    other_labels_repeat = len(other_labels) < len(others)
    return other_labels_repeat and values_stand_out


def _check_labels_are_no_times(path: Path, signals: list[SignalLine]) -> None:
    """Labels that hardly repeat may be the time stamps of a logger's table."""
    labels = [parse_label(signal.label) for signal in signals]
    are_integers = all(isinstance(label, int) for label in labels)
    min_lines = _MIN_LINES_OF_INTEGERS if are_integers else _MIN_LINES_OF_OTHER_LABELS
    distinct = list(dict.fromkeys(labels))
    if len(labels) < min_lines or len(distinct) < _MIN_DISTINCT_SHARE * len(labels):
        return
    if any(isinstance(label, str) for label in labels):
        are_times = all(isinstance(label, str) and _TIME_STAMP.match(label) for label in labels)
    else:
        are_times = _is_monotonic(np.array(distinct, "float64"))
    if are_times:
        raise ValueError(
            f"{path}: the first column, from {labels[0]!r} to {labels[-1]!r}, looks like time and not like labels."
            f"{_LONG_TABLE_HINT} If it does hold labels, list them in `classes`."
        )


def _check_last_line_is_no_summary(path: Path, signals: list[SignalLine]) -> None:
    """A spreadsheet may end in a row of totals or averages."""
    *others, last = signals
    (values,) = last.channels
    if len(others) < 2 or len(values) < 2 or not values.any():
        return
    has_own_label = all(signal.label != last.label for signal in others)
    have_one_length = all(len(signal.channels[0]) == len(values) for signal in others)
    if not has_own_label or not have_one_length:
        return
    total = np.sum([signal.channels[0] for signal in others], axis=0, dtype="float64")
    summaries = {"sum": total}
    if isinstance(parse_label(last.label), str):
        summaries["mean"] = total / len(others)
    for name, summary in summaries.items():
        if np.allclose(values, summary, rtol=1e-4):
            raise ValueError(
                f"{path}, line {last.number} is the {name} of the lines above. Remove it, or if it is a signal, list "
                "its label in `classes`."
            )


def _check_commas_group_no_thousands(path: Path, lines: Lines, signals: list[SignalLine]) -> None:
    """In `1,300.5` the comma may group thousands. That is likely if the signals would then all have one length."""
    lengths = [len(signal.channels[0]) for signal in signals]
    if len(set(lengths)) == 1:
        return
    suspect_commas = [len(_THOUSANDS.findall(line)) for _, line in lines]
    lengths_without_them = np.subtract(lengths, suspect_commas)
    if len(set(lengths_without_them)) == 1:
        longest = signals[int(np.argmax(lengths))]
        raise ValueError(
            f"{path}, line {longest.number} may have commas between thousands, which would split its values. Remove "
            "those, or separate the values with tabs."
        )


def _is_monotonic(values: np.ndarray) -> bool:
    rises = (values[1:] > values[:-1]).all()
    falls = (values[1:] < values[:-1]).all()
    return bool(rises or falls)
