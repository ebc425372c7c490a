"""Finds the separator, the header and the first row of data among a text file's first lines."""

import collections
import dataclasses
import itertools
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from keras_seq._core import missing
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.tables._dialect import Dialect, Record
from keras_seq.data.tables._options import ReadOptions

#: Of two that split the rows equally well, the earlier is taken: commas also occur inside the cells of the first two.
SEPARATORS = ("\t", ";", ",", "|")
#: What a spreadsheet leaves in unused cells when it saves a file that had another separator.
DEBRIS = " \t,;|"

_NUMBER = r"^[-+]?([0-9][0-9.,]*|[.,][0-9]+)([eE][-+]?[0-9]+)?[;,|]?$"
# A unit starts with a digit only as in 1/s or 10^3.
_DATA_CELL = re.compile(r"[-+]?[.,]?[0-9](?![0-9]*(/[^0-9]|\^))")
_END_MARKS = (";", ",", "|")
_MAX_UNIT_ROWS = 3
_MOSTLY = 0.9


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where a text file's table is.

    Attributes:
        names: One for each cell of a row of data, with "" for a nameless column.
        has_header: Whether the names are in the file.
        data: The first rows of data.
        end_mark: A character that ends each row and is no part of its last cell.
    """

    dialect: Dialect
    names: list[str]
    has_header: bool
    data: list[Record]
    end_mark: str


class _Fit(NamedTuple):
    """How well a separator suits a file. The greater is the better."""

    splits: bool
    fits_names: bool
    even_rows: int


def find_dialect(lines: list[str], options: ReadOptions) -> Dialect:
    """The separator that splits the most rows into the same number of cells."""
    spaces = [Dialect(" ", is_aligned=True), Dialect(" ")]
    if options.sep == " ":
        return max(spaces, key=lambda dialect: _fit_of(dialect, lines, options))
    if options.sep is not None:
        return Dialect(options.sep)
    text = "".join(lines)
    candidates = [Dialect(sep) for sep in SEPARATORS if sep in text]
    if " " in text and _has_numbers_between_spaces(lines):
        candidates.append(spaces[0])
    fits = {dialect: _fit_of(dialect, lines, options) for dialect in candidates}
    splitting = [dialect for dialect in candidates if fits[dialect].splits]
    if splitting:
        return max(splitting, key=fits.__getitem__)
    # There is one column, whose rows may end in a separator.
    first = next(line for line in lines if line.strip())
    ending = [sep for sep in SEPARATORS if first.rstrip("\r\n").endswith(sep)]
    absent = [sep for sep in ",;\t" if sep not in text]
    return Dialect([*ending, *absent, ","][0])


def _has_numbers_between_spaces(lines: list[str]) -> bool:
    """Spaces also lie between words, and around other separators."""
    rows = [line.split() for line in lines if line.strip()]
    words = rows[len(rows) // 2]
    has_other_separator = any(word[0] in DEBRIS or word[-1] in DEBRIS for word in words[:-1])
    return len(rows[0]) > 1 and not has_other_separator and any(map(is_number, words))


def _fit_of(dialect: Dialect, lines: list[str], options: ReadOptions) -> _Fit:
    records = dialect.records(lines, 1)
    if not records:
        return _Fit(False, False, 0)
    width = usual_width(records)
    usual = [record for record in records if record.width == width]
    filled = _filled(dialect.columns_of(usual, width))
    fits_names = options.names is None or _fits_names(len(options.names), filled)
    splits = sum(filled) > 1
    if records[0].width == 1:  # That is a title, or else the name of the only column, whose cells have separators.
        below_title = list(itertools.dropwhile(lambda record: record.width != width, records))
        is_decimal = dialect.sep == options.decimal
        splits = splits and len(usual) >= _MOSTLY * len(below_title) and not is_decimal
    return _Fit(splits, fits_names, len(usual))


def _filled(columns: list[pa.Array]) -> list[bool]:
    return [any(cell.strip(DEBRIS) for cell in column.to_pylist()) for column in columns]


def _fits_names(count: int, filled: list[bool]) -> bool:
    return count <= len(filled) and not any(filled[count:])


def usual_width(records: list[Record]) -> int:
    """The commonest number of cells. Of two that are as common, the later: what is odd comes first."""
    return collections.Counter(record.width for record in reversed(records)).most_common(1)[0][0]


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    return re.match(_NUMBER, cell) is not None


def find_layout(dialect: Dialect, records: list[Record], options: ReadOptions) -> Layout:
    """The layout of a table that starts with these records. Its `names` may not fit its rows, if nothing makes them."""
    records = _below_title(dialect, records, options)
    first = [_as_name(cell) for cell in dialect.cells_of(records[0])]
    names = options.names
    has_header = names is None or _plain(names) == _plain(first)
    data = records
    if has_header:
        data = _below_units(dialect, records[1:], options)
    if names is None:
        names = first
    if not data:
        return Layout(dialect, names, has_header, data, "")
    end_mark = _end_mark(dialect, data)
    if end_mark and has_header:
        names = [*names[:-1], names[-1].removesuffix(end_mark).strip()]
    return Layout(dialect, _one_name_a_cell(names, dialect, data, has_header), has_header, data, end_mark)


def _as_name(cell: str) -> str:
    if not cell.strip(DEBRIS):
        return ""
    return cell


def _plain(names: list[str]) -> list[str]:
    return [cells.folded(name.rstrip(DEBRIS)) for name in names if name]


def _below_title(dialect: Dialect, records: list[Record], options: ReadOptions) -> list[Record]:
    """Passes over lines of one cell above a header of several. A spreadsheet fills such lines up with separators."""
    for place, record in enumerate(records):
        row = [_as_name(cell) for cell in dialect.cells_of(record)]
        is_comment = row[0].startswith("#") and record.width not in (usual_width(records), usual_width(records) + 1)
        if is_comment or not any(row[1:]):
            continue
        is_header = not any(map(is_number, row))
        if options.names is not None:
            is_header = _plain(options.names) == _plain(row)
        if is_header and record.width >= usual_width(records) - 1:
            return records[place:]
        break
    return records


def _below_units(dialect: Dialect, records: list[Record], options: ReadOptions) -> list[Record]:
    for count in range(_MAX_UNIT_ROWS, 0, -1):
        above = records[:count]
        below = records[count:]
        if below and all(_is_units(dialect, record, below, options) for record in above):
            return below
    return records


def _is_units(dialect: Dialect, record: Record, below: list[Record], options: ReadOptions) -> bool:
    """Whether a row has words above numbers, and nothing that a row of data has."""
    row = dialect.cells_of(record)
    if any(map(_DATA_CELL.match, row)):
        return False
    no_unit = {*missing.WORDS_AMONG_NUMBERS, "inf", "-inf", *(word.lower() for word in options.na_values or ())}
    has_unit = False
    for cell, column in zip(row, dialect.columns_of(below, usual_width(below)), strict=False):
        if cell.lower() in no_unit:
            continue
        if cell in column.to_pylist():
            return False
        has_unit |= holds_numbers(column)
    return has_unit


def holds_numbers(column: pa.Array) -> bool:
    present = column.filter(~cells.is_among(column, missing.WORDS_AMONG_NUMBERS))
    return bool(len(present) and cells.matches(present, _NUMBER).mean() >= _MOSTLY)


def _end_mark(dialect: Dialect, data: list[Record]) -> str:
    """The file's last row often lacks it."""
    rows = data[:-1] or data
    for mark in _END_MARKS:
        if mark != dialect.sep and all(record.text.rstrip().endswith(mark) for record in rows):
            return mark
    return ""


def _one_name_a_cell(names: list[str], dialect: Dialect, data: list[Record], has_header: bool) -> list[str]:
    """Mends a header that is wider or narrower than the rows in one of the usual ways."""
    width = usual_width(data)
    if len(names) == width + 1 and names[0] == "#":  # As `numpy.savetxt` writes it.
        return names[1:]
    if len(names) >= width:
        return names if any(names[width:]) else names[:width]
    columns = dialect.columns_of(data, width)
    if _fits_names(len(names), _filled(columns)):  # Each row ends with a separator.
        return names + [""] * (width - len(names))
    if has_header and len(names) == width - 1 > 1 and _are_row_names(columns[0], data):
        return ["", *names]
    return names


def _are_row_names(column: pa.Array, data: list[Record]) -> bool:
    """R writes them in a first column that has no name: quoted, or else as the rows' numbers."""
    if len(column.unique()) < len(column):
        return False
    if all(record.text.startswith('"') for record in data):
        return True
    numbers, _ = cells.as_numbers("", column)
    return bool((np.diff(numbers) == 1).all() and numbers[0] in (0, 1))
