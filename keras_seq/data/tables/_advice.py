"""Works out every argument that a text file needs, so that one error can name them all."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from keras_seq._core import missing
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.tables import _layout
from keras_seq.data.tables._decimal_comma import first_decimal_comma, with_decimal_points
from keras_seq.data.tables._dialect import Dialect, Record
from keras_seq.data.tables._layout import TextLayout
from keras_seq.data.tables._options import ReadOptions

_HEADER_SEARCH_ROWS = 60


def advice(lines: list[str], dialect: Dialect, options: ReadOptions, wanted: Sequence[str]) -> str:
    """Sentences to append to an error, each with a space in front, that name the arguments to pass.

    Args:
        lines: The file's first lines below `skip_rows`.
        dialect, options: How it was read.
        wanted: Names of columns that it should have.
    """
    sentences = []
    better = _better_dialect(lines, dialect, options)
    if better is not None:
        sentences.append(f"The separator seems to be {better.sep!r}: pass sep={better.sep!r}.")
        dialect = better

    records = dialect.records(lines, first_line=options.skip_rows + 1)
    layout = _layout.find_layout(dialect, records, options)
    title_records = _count_title_records(layout, records, wanted)
    if title_records:
        line = records[title_records].line
        sentences.append(f"The table seems to start at line {line}, below a title: pass skip_rows={line - 1}.")
        layout = _layout.find_layout(dialect, records[title_records:], options)

    width = _layout.usual_width(records)
    if options.names is None:
        sentences += _advice_on_header(layout, width, wanted)
    columns = layout.dialect.columns_of(layout.data, width)
    if options.decimal == ".":
        sentences += _advice_on_decimal_mark(columns)
    if options.na_values is None:
        sentences += _advice_on_missing_codes(columns)
    return "".join(f" {sentence}" for sentence in sentences)


def lacks_header(layout: TextLayout) -> bool:
    """Whether the names include numbers, other than a count such as pandas gives to columns."""
    numbers = [name for name in layout.names if _layout.is_number(name)]
    if not numbers:
        return False
    count_from_zero = [str(place) for place in range(len(numbers))]
    count_from_one = [str(place + 1) for place in range(len(numbers))]
    is_count = len(numbers) > 1 and numbers in (count_from_zero, count_from_one)
    return not is_count


def _better_dialect(lines: list[str], dialect: Dialect, options: ReadOptions) -> Dialect | None:
    """The likeliest dialect, if it has another separator and splits the rows into more cells."""
    top = lines[: 2 * _HEADER_SEARCH_ROWS]
    likeliest = _layout.find_dialect(top, dataclasses.replace(options, sep=None))
    if likeliest.sep != dialect.sep and _width(likeliest, top) > _width(dialect, top):
        return likeliest
    return None


def _width(dialect: Dialect, lines: list[str]) -> int:
    return _layout.usual_width(dialect.records(lines, 1))


def _has_names(row: list[str], wanted: Sequence[str]) -> bool:
    return set(map(cells.folded, wanted)) <= set(map(cells.folded, row))


def _count_title_records(layout: TextLayout, records: list[Record], wanted: Sequence[str]) -> int:
    """The number of records above the table, or 0 if `layout` has found it."""
    top = records[:_HEADER_SEARCH_ROWS]
    if wanted and not _has_names(layout.names, wanted):
        for place, record in enumerate(top):
            if _has_names(layout.dialect.cells_of(record), wanted):
                return place
    width = _layout.usual_width(records)
    if layout.has_header and len(layout.names) == width:
        return 0
    start = next((place for place, record in enumerate(top) if record.width == width), 0)
    # One line of nearly the right width is a faulty header rather than a title.
    is_header = start == 1 and 2 * top[0].width > width
    return 0 if is_header else start


def _advice_on_header(layout: TextLayout, width: int, wanted: Sequence[str]) -> list[str]:
    if lacks_header(layout):
        return [f"The file seems to have no header: pass `names`, one for each of its {width} columns."]
    has_any_wanted = any(_has_names(layout.names, [name]) for name in wanted)
    if wanted and not has_any_wanted:
        return ["If the file has no header, pass `names`."]
    return []


def _advice_on_decimal_mark(columns: list[pa.Array]) -> list[str]:
    for column in columns:
        row = first_decimal_comma(column)
        if row is not None:
            return [f"If the comma in {column[row].as_py()!r} is a decimal mark, pass decimal=','."]
    return []


def _advice_on_missing_codes(columns: list[pa.Array]) -> list[str]:
    suspects = [missing.suspected_code(_numbers_if_numeric(column)) for column in columns]
    codes = ", ".join(f"{code:.15g}" for code in dict.fromkeys(suspects) if code is not None)
    if not codes:
        return []
    return [
        f"The file often holds {codes}, far from all other values: pass na_values=[{codes}] if that stands "
        "for a missing value, and otherwise na_values=[]."
    ]


def _numbers_if_numeric(column: pa.Array) -> np.ndarray:
    """A column's numbers, with either decimal mark. A column that has any other text gives none."""
    if first_decimal_comma(column) is not None:
        column = with_decimal_points("", column)
    numbers, is_other = cells.as_numbers("", column)
    if is_other.any():
        return np.empty(0)
    return numbers
