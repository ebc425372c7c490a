"""How a text file's lines split into cells. All the splitting is pyarrow's."""

import dataclasses
import io
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from keras_seq.data.field_encoder import _cells as cells

MAX_ROW_BYTES = 1 << 20

#: Is given a row of the wrong width, and returns "skip" or "error".
RaggedRowHandler = Callable[[pyarrow.csv.InvalidRow], str]

_BLANKS = re.compile(r"[ \t]+")
_SPACED_QUOTES = r'^ +"([^"]*)" *$'


class Record(NamedTuple):
    """One row as the file has it, which may take several lines."""

    #: The number of its first line, from 1.
    line: int
    text: str
    width: int


@dataclasses.dataclass(frozen=True)
class Dialect:
    """A separator and its rules.

    Attributes:
        is_aligned: Whether any run of spaces and tabs is one separator.
        is_quoted: Whether quotes enclose cells, or are ordinary characters.
    """

    sep: str
    is_aligned: bool = False
    is_quoted: bool = True

    def parse_options(self, on_ragged_row: RaggedRowHandler) -> pyarrow.csv.ParseOptions:
        return pyarrow.csv.ParseOptions(
            delimiter=self.sep,
            quote_char='"' if self.is_quoted else False,
            newlines_in_values=self.is_quoted,
            invalid_row_handler=on_ragged_row,
        )

    def prepared(self, line: str) -> str:
        """A line as the parser is to see it: with runs of blanks as one space if aligned, which pyarrow cannot do."""
        if not self.is_aligned:
            return line
        return _BLANKS.sub(" ", line.strip(" \t\r\n")) + "\n"

    def is_blank_line(self, line: str) -> bool:
        """Whether a line is no row. A line of tabs is a row of empty cells if tabs separate them."""
        return not line.strip() and self.sep not in self.prepared(line)

    def parse(self, text: str, width: int, on_ragged_row: RaggedRowHandler) -> pa.Table:
        """The rows of prepared `text` that have `width` cells, as text."""
        names = [str(place) for place in range(width)]
        data = text.encode() or b"\n"
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            self.parse_options(on_ragged_row),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, cells.TEXT)),
        )

    def records(self, lines: list[str], first_line: int) -> list[Record]:
        """The rows in `lines`, whatever their widths."""
        lines = [self.prepared(line) for line in lines]
        records = []
        place = 0
        for row in self._rows_of_any_width(lines):
            if self.is_blank_line(row.text):
                continue
            while self.is_blank_line(lines[place]):
                place += 1
            records.append(Record(first_line + place, row.text, row.actual_columns))
            place += len(lines_of(row.text))
        return records

    def _rows_of_any_width(self, lines: list[str]) -> list[pyarrow.csv.InvalidRow]:
        """The parser reports each row that has not the expected width, so it is told to expect one that none has."""
        rows: list[pyarrow.csv.InvalidRow] = []

        def collect(row: pyarrow.csv.InvalidRow) -> str:
            rows.append(row)
            return "skip"

        most_separators = max(line.count(self.sep) for line in lines)
        impossible_width = 2 * most_separators + 101  # With room to spare, since a row may take several lines.
        self.parse("".join(lines), impossible_width, collect)
        return rows

    def cells_of(self, record: Record) -> list[str]:
        return [column[0].as_py() for column in self.columns_of([record], record.width)]

    def columns_of(self, records: Iterable[Record], width: int) -> list[pa.Array]:
        """The trimmed cells of the records that have this width, column by column."""
        text = "\n".join(record.text for record in records)
        table = self.parse(text + "\n", width, lambda row: "skip")
        return [pc.utf8_trim_whitespace(without_spaced_quotes(column.combine_chunks())) for column in table.columns]

    def has_valid_quotes(self, row: str) -> bool:
        """Whether each quote that opens a cell is closed at the end of a cell, as RFC 4180 demands."""
        sep = re.escape(self.sep)
        quoted = r'"(?:[^"]|"")*+"[ ]*?'
        unquoted = rf'[^"{sep}\r\n][^{sep}\r\n]*+'
        cell = f"(?:{quoted}|{unquoted}|)"
        return re.fullmatch(rf"{cell}(?:{sep}{cell})*[\r\n]*", row) is not None


def lines_of(text: str) -> list[str]:
    """Splits text into lines where the parser does. `str.splitlines` also splits at form feeds and the like."""
    return io.StringIO(text, newline="").readlines()


def without_spaced_quotes(column: pa.Array) -> pa.Array:
    """Unquotes cells that have spaces before their quote, which pyarrow takes for part of the value."""
    return pc.replace_substring_regex(column, _SPACED_QUOTES, r"\1")
