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
class TextLayout:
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


class _DialectScore(NamedTuple):
    """How well a separator suits a file. The greater is the better."""

    #: Whether it makes more than one column.
    splits: bool
    #: Whether it makes as many columns as the user gave `names`, if any.
    fits_names: bool
    #: The number of rows that have the commonest width.
    even_rows: int


def find_dialect(lines: list[str], options: ReadOptions) -> Dialect:
    """The separator that splits the most rows into the same number of cells."""
    aligned = Dialect(" ", is_aligned=True)
    if options.sep == " ":
        return max([aligned, Dialect(" ")], key=lambda dialect: _score(dialect, lines, options))
    if options.sep is not None:
        return Dialect(options.sep)

    text = "".join(lines)
    candidates = [Dialect(sep) for sep in SEPARATORS if sep in text]
    if " " in text and _has_numbers_between_spaces(lines):
        candidates.append(aligned)
    scores = {dialect: _score(dialect, lines, options) for dialect in candidates}
    splitting = [dialect for dialect in candidates if scores[dialect].splits]
    if not splitting:
        return Dialect(_separator_for_one_column(lines))
    return max(splitting, key=lambda dialect: scores[dialect])


def _separator_for_one_column(lines: list[str]) -> str:
    """The separator that ends the first row, if any, and else one that would split no cell."""
    first = next(line for line in lines if line.strip())
    for sep in SEPARATORS:
        if first.rstrip("\r\n").endswith(sep):
            return sep
    text = "".join(lines)
    for sep in ",;\t":
        if sep not in text:
            return sep
    return ","


def _has_numbers_between_spaces(lines: list[str]) -> bool:
    """Whether spaces may be the separator. They also lie between words, and around other separators."""
    rows = [line.split() for line in lines if line.strip()]
    words = rows[len(rows) // 2]
    has_other_separator = any(word[0] in DEBRIS or word[-1] in DEBRIS for word in words[:-1])
    return len(rows[0]) > 1 and not has_other_separator and any(map(is_number, words))


def _score(dialect: Dialect, lines: list[str], options: ReadOptions) -> _DialectScore:
    records = dialect.records(lines, 1)
    if not records:
        return _DialectScore(splits=False, fits_names=False, even_rows=0)
    width = usual_width(records)
    usual = [record for record in records if record.width == width]
    filled = _have_content(dialect.columns_of(usual, width))
    fits_names = options.names is None or _fits_names(len(options.names), filled)
    splits = sum(filled) > 1
    if records[0].width == 1:  # That is a title, or else the name of the only column, whose cells have separators.
        below_title = list(itertools.dropwhile(lambda record: record.width != width, records))
        is_decimal = dialect.sep == options.decimal
        splits = splits and len(usual) >= _MOSTLY * len(below_title) and not is_decimal
    return _DialectScore(splits, fits_names, len(usual))


def _have_content(columns: list[pa.Array]) -> list[bool]:
    """Whether each column has a cell that is more than blanks and separators."""
    return [any(cell.strip(DEBRIS) for cell in column.to_pylist()) for column in columns]


def _fits_names(count: int, filled: list[bool]) -> bool:
    """Whether `count` names cover all the columns that have content, and name none that does not exist."""
    return count <= len(filled) and not any(filled[count:])


def usual_width(records: list[Record]) -> int:
    """The commonest number of cells. A tie goes to the later rows, since titles and headers come first."""
    return collections.Counter(record.width for record in reversed(records)).most_common(1)[0][0]


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with either decimal mark."""
    return re.match(_NUMBER, cell) is not None


def find_layout(dialect: Dialect, records: list[Record], options: ReadOptions) -> TextLayout:
    """The layout of a table that starts with these records. Its `names` may not fit its rows, if nothing makes them."""
    records = _below_title(dialect, records, options)
    first = [_as_name(cell) for cell in dialect.cells_of(records[0])]
    names = options.names
    has_header = names is None or _comparable(names) == _comparable(first)
    data = records
    if has_header:
        data = _below_units(dialect, records[1:], options)
    if names is None:
        names = first
    if not data:
        return TextLayout(dialect, names, has_header, data, end_mark="")
    end_mark = _end_mark(dialect, data)
    if end_mark and has_header:
        names = [*names[:-1], names[-1].removesuffix(end_mark).strip()]
    names = _names_fitted_to_rows(names, dialect, data, has_header)
    return TextLayout(dialect, names, has_header, data, end_mark)


def _as_name(cell: str) -> str:
    if not cell.strip(DEBRIS):
        return ""
    return cell


def _comparable(names: list[str]) -> list[str]:
    """The names in a form in which those that the user gave can be compared with a header."""
    return [cells.folded(name.rstrip(DEBRIS)) for name in names if name]


def _below_title(dialect: Dialect, records: list[Record], options: ReadOptions) -> list[Record]:
    """Passes over lines of one cell above a header of several. A spreadsheet fills such lines up with separators."""
    width = usual_width(records)
    for place, record in enumerate(records):
        row = [_as_name(cell) for cell in dialect.cells_of(record)]
        is_comment = row[0].startswith("#") and record.width not in (width, width + 1)
        has_one_cell = not any(row[1:])
        if is_comment or has_one_cell:
            continue
        if _is_header(row, options) and record.width >= width - 1:
            return records[place:]
        break
    return records


def _is_header(row: list[str], options: ReadOptions) -> bool:
    if options.names is not None:
        return _comparable(options.names) == _comparable(row)
    return not any(map(is_number, row))


def _below_units(dialect: Dialect, records: list[Record], options: ReadOptions) -> list[Record]:
    """Passes over any rows of units at the start of the records under a header."""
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
    na_words = [word.lower() for word in options.na_values or ()]
    no_unit = {*missing.WORDS_AMONG_NUMBERS, "inf", "-inf", *na_words}
    has_unit = False
    for cell, column in zip(row, dialect.columns_of(below, usual_width(below)), strict=False):
        if cell.lower() in no_unit:
            continue
        if cell in column.to_pylist():
            return False
        has_unit |= _holds_numbers(column)
    return has_unit


def _holds_numbers(column: pa.Array) -> bool:
    present = column.filter(~cells.is_among(column, missing.WORDS_AMONG_NUMBERS))
    return bool(len(present) and cells.matches(present, _NUMBER).mean() >= _MOSTLY)


def _end_mark(dialect: Dialect, data: list[Record]) -> str:
    """The character, other than the separator, that ends every row, or "" if there is none."""
    rows = data[:-1] or data  # The file's last row often lacks it.
    for mark in _END_MARKS:
        if mark != dialect.sep and all(record.text.rstrip().endswith(mark) for record in rows):
            return mark
    return ""


def _names_fitted_to_rows(names: list[str], dialect: Dialect, data: list[Record], has_header: bool) -> list[str]:
    """Mends a header that is wider or narrower than the rows in one of the usual ways."""
    width = usual_width(data)
    if len(names) == width + 1 and names[0] == "#":  # As `numpy.savetxt` writes it.
        return names[1:]
    if len(names) >= width:
        has_too_many_names = any(names[width:])
        return names if has_too_many_names else names[:width]
    columns = dialect.columns_of(data, width)
    if _fits_names(len(names), _have_content(columns)):  # Each row ends with a separator.
        return names + [""] * (width - len(names))
    lacks_one_name = len(names) > 1 and len(names) == width - 1
    if has_header and lacks_one_name and _are_row_names(columns[0], data):
        return ["", *names]
    return names


def _are_row_names(column: pa.Array, data: list[Record]) -> bool:
    """Whether a first column holds R's row names, which have no header: distinct, and quoted or counting up."""
    if len(column.unique()) < len(column):
        return False
    if all(record.text.startswith('"') for record in data):
        return True
    numbers, _ = cells.as_numbers("", column)
    return bool((np.diff(numbers) == 1).all() and numbers[0] in (0, 1))
