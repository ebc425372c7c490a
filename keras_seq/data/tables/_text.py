"""Reads delimited text. pyarrow does the parsing, and `csv` finds the line of a fault once there is one."""

import codecs
import collections
import contextlib
import csv
import functools
import gzip
import io
import itertools
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from keras_seq.data.field_encoder import _cells as cells

_SEPARATORS = (",", "\t", ";", "|")
_TAB_SUFFIXES = {".tsv", ".tab", ".txt"}
_MAX_ROW_BYTES = 1 << 20
_GZIP_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)
_HEAD_LINES = 50

_THOUSANDS = r"[-+]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]+)?"
_WITH_POINT = r"[-+]?[0-9]*\.[0-9]+"
_COMMA_NUMBER = rf"^\s*({_THOUSANDS}|[-+]?[0-9]*[.,]?[0-9]*([eE][-+]?[0-9]+)?|[^0-9]*)\s*$"


class TextTable:
    """One CSV or TSV file, plain or gzip. Every cell is read as text, so no type is guessed from the first rows."""

    def __init__(
        self, path: Path, names: list[str] | None, sep: str | None, skip_rows: int, decimal: str, encoding: str
    ) -> None:
        self.path, self.skip_rows, self.decimal, self.encoding = path, skip_rows, decimal, encoding
        with path.open("rb") as file:
            self.gzipped = file.read(2) == b"\x1f\x8b"
        with self._text() as file:
            text = file.read(_MAX_ROW_BYTES)
        self.head = list(itertools.islice(io.StringIO(text, newline=""), _HEAD_LINES))
        if not text.strip():
            raise ValueError(f"{path} is empty. Expected a table" + (" below `skip_rows`." if skip_rows else "."))
        if "\0" in self.head[0]:
            raise self._not_text()
        self.quoted = True
        self.sep = sep or self._separator(names)
        self.quoted = self.sep != "\t" or not self._has_literal_quotes()
        first = self._first_row(self.sep)
        self.has_header = names is None or [*map(cells.folded, names)] == [*map(cells.folded, first)]
        self.names = first if names is None else names
        if names is not None and len(first) == len(names) + 1 and not first[-1]:
            self.names = [*names, ""]  # Each row ends with a separator.
        if len(first) != len(self.names):
            raise ValueError(
                f"`names` has {len(self.names)} names, but the first row of {path} has {len(first)} cells when split "
                f"at {self.sep!r}.{self.advice([])}"
            )
        # pyarrow takes a quote after a space for part of the value.
        self.spaced_quotes = self.quoted and f'{self.sep} "' in text

    def batches(self, places: list[int]) -> Iterator[tuple[pa.RecordBatch, float]]:
        """Yields the columns at `places` for some rows at a time, with the share of the file read so far."""
        names = [str(i) for i in range(len(self.names))]
        skip, row = int(self.has_header), 0
        # Not closed here: pyarrow's threads may still be reading ahead when an error ends the loop.
        raw = pa.OSFile(str(self.path))
        try:
            for batch in pyarrow.csv.open_csv(
                pa.CompressedInputStream(raw, "gzip") if self.gzipped else raw,
                pyarrow.csv.ReadOptions(
                    column_names=names, skip_rows=self.skip_rows, block_size=_MAX_ROW_BYTES, encoding=self.encoding
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.sep,
                    quote_char=self.quoted and '"',
                    newlines_in_values=self.quoted,
                    invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, cells.TEXT)),
            ):
                batch, skip = batch.slice(min(skip, len(batch))), max(0, skip - len(batch))
                self._check_quotes(batch, row)
                columns = [self._tidy(batch.column(i), i, row) for i in places]
                row += len(batch)
                yield pa.record_batch(columns, [names[i] for i in places]), raw.tell() / self.path.stat().st_size
        except (pa.ArrowException, OSError, UnicodeError) as error:
            self._refuse_ragged()
            raise ValueError(
                f"{self.path} cannot be read as a table: {error}. A row may take up to {_MAX_ROW_BYTES} bytes."
            ) from error

    def place(self, row: int) -> str:
        """Where data row number `row`, counted from 0, starts."""
        with self._text() as file:
            rows = (line for line, found in self._rows(file, self.sep) if len(found) == len(self.names))
            line = next(itertools.islice(rows, row + self.has_header, None), None)
        return f"{self.path}, line {line}" if line else f"{self.path}, row {row + 1}"

    def advice(self, wanted: list[str]) -> str:
        """A sentence, led by a space, on why the first row does not hold the `wanted` names."""
        for sep in dict.fromkeys([self.sep, *_SEPARATORS]):
            rows = list(self._rows(self.head, sep, strict=False))
            for line, found in rows if wanted else []:
                if {*map(cells.folded, wanted)} <= {*map(cells.folded, found)}:
                    has_title = line != rows[0][0]
                    fixes = [f"skip_rows={line - 1}"] if has_title else []
                    fixes += [f"sep={sep!r}"] if sep != self.sep else []
                    cause = f"Line {line} is the header, with a title above" if has_title else "Wrong separator"
                    return f" {cause}: pass {', '.join(fixes)}." if fixes else ""
        width = len(self._first_row(self.sep))
        if (sep := max(_SEPARATORS, key=lambda sep: len(self._first_row(sep)))) and len(self._first_row(sep)) > width:
            return f" The separator seems to be {sep!r}, not {self.sep!r}: pass sep={sep!r}."
        if width == 1:
            return f" The first row has no separator {self.sep!r}: pass `sep`, or `skip_rows` if it is a title."
        return " If the file has no header, pass `names`." if wanted and self.has_header else ""

    def _separator(self, names: list[str] | None) -> str:
        """The extension's, unless that does not split the first row and exactly one other does."""
        suffix = Path(self.path.name.lower().removesuffix(".gz")).suffix
        usual = "\t" if suffix in _TAB_SUFFIXES else ","
        widths = {sep: len(self._first_row(sep)) for sep in _SEPARATORS}
        fitting = [sep for sep, n in widths.items() if n > 1 and (names is None or 0 <= n - len(names) <= 1)]
        return fitting[0] if len(fitting) == 1 else usual

    def _first_row(self, sep: str) -> list[str]:
        return next(([cell.strip() for cell in row] for _, row in self._rows(self.head, sep, strict=False)), [])

    def _rows(self, lines: Iterable[str], sep: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not a blank line, with the number of its first line. `strict` splits as pyarrow does."""
        reader = csv.reader(
            lines, delimiter=sep, quotechar='"' if self.quoted else None, skipinitialspace=not strict and sep != " "
        )
        line = self.skip_rows + 1
        try:
            for row in reader:
                if len(row) > 1 or (row and row[0].strip()):
                    yield line, row
                line = self.skip_rows + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"{self.path}, line {line}: a quote is not closed, or a cell is too long.") from error

    def _has_literal_quotes(self) -> bool:
        """TSV as registered has no quoting, while pandas and spreadsheets do quote it.

        A file is of the first kind if each line is a whole row, and one of them is not valid with quoting.
        """
        with (gzip.open if self.gzipped else open)(self.path, "rb") as raw, contextlib.suppress(*_GZIP_ERRORS):
            if not any(b'"' in block for block in iter(lambda: raw.read(_MAX_ROW_BYTES), b"")):
                return False
        tabs, is_invalid = None, False
        with self._text() as file:
            for line in filter(str.strip, file):
                tabs = line.count("\t") if tabs is None else tabs
                if line.count("\t") != tabs:
                    return False
                is_invalid = is_invalid or ('"' in line and not _is_valid([line], "\t"))
        return is_invalid

    @functools.cached_property
    def _is_valid(self) -> bool:
        with self._text() as file:
            return _is_valid(file, self.sep)

    def _refuse_ragged(self) -> None:
        with self._text() as file:
            for line, row in self._rows(file, self.sep):
                if len(row) != len(self.names):
                    quote = " A quote may be left open." if any("\n" in cell or '"' in cell for cell in row) else ""
                    raise ValueError(
                        f"{self.path}, line {line}: expected {len(self.names)} cells separated by {self.sep!r}, found "
                        f"{len(row)}: {self.sep.join(row)[:80]!r}.{quote}{self.advice([])}"
                    ) from None

    def _check_quotes(self, batch: pa.RecordBatch, first_row: int) -> None:
        """Refuses a cell in which a stray quote has swallowed the rest of its row and the start of another.

        Such a cell is right, however it looks, in a file whose every closing quote ends a cell.
        """
        last = batch.num_columns - 1
        for i, column in enumerate(batch.columns):
            data = cells.characters(column)[0].tobytes()
            if b"\n" not in data and b"\r" not in data:
                continue
            for row, cell in enumerate(column.to_pylist()):
                counts = [line.count(self.sep) for line in cell.splitlines() if line]
                if len(counts) > 1 and counts[0] == last - i and counts[1] in (i, last) and not self._is_valid:
                    raise ValueError(
                        f"{self.place(first_row + row)}: a quote in column {self.names[i]!r} is not closed, so the "
                        "cell would swallow the rows below. Close it, or remove it."
                    )

    def _tidy(self, column: pa.Array, place: int, first_row: int) -> pa.Array:
        if self.spaced_quotes:
            column = pc.replace_substring_regex(column, r'^ +"([^"]*)" *$', r"\1")
        if self.decimal == ",":
            column = self._without_thousands_marks(column, place, first_row)
            column = pc.replace_substring_regex(column, r"^\s*([-+]?[0-9]*),([0-9]+([eE][-+]?[0-9]+)?)\s*$", r"\1.\2")
        return column

    def _without_thousands_marks(self, column: pa.Array, place: int, first_row: int) -> pa.Array:
        """Beside a decimal comma, 1.063 is over a thousand. A column that also has addresses or dates is left alone."""
        marked = cells.matches(column, rf"^\s*{_THOUSANDS}\s*$")
        if not marked.any() or not cells.matches(column, _COMMA_NUMBER).all():
            return column
        if (pointed := cells.matches(column, rf"^\s*{_WITH_POINT}\s*$") & ~marked).any():
            row, other = int(pointed.argmax()), column[int(marked.argmax())].as_py()
            raise ValueError(
                f"{self.place(first_row + row)}: column {self.names[place]!r} has a decimal point in "
                f"{column[row].as_py()!r}, but with decimal=',' the point in {other!r} marks thousands. Use one "
                "decimal mark throughout."
            )
        return pc.if_else(marked, pc.replace_substring(column, ".", ""), column)

    @contextlib.contextmanager
    def _text(self) -> Iterator[IO[str]]:
        encoding = "utf-8-sig" if codecs.lookup(self.encoding).name == "utf-8" else self.encoding
        try:
            with (gzip.open if self.gzipped else open)(self.path, "rt", encoding=encoding, newline="") as file:
                collections.deque(itertools.islice(file, self.skip_rows), maxlen=0)
                yield file
        except UnicodeError as error:
            raise self._not_text() from error
        except _GZIP_ERRORS as error:
            raise ValueError(f"{self.path} is a damaged or unfinished gzip file: {error}") from error

    def _not_text(self) -> ValueError:
        return ValueError(
            f"{self.path} is not {self.encoding} text. Pass its `encoding`, such as 'cp1252' or 'utf-16'. Save a "
            "spreadsheet as CSV first, and unpack any archive other than gzip."
        )


def _is_valid(lines: Iterable[str], sep: str) -> bool:
    """Whether the quotes follow RFC 4180."""
    try:
        collections.deque(csv.reader(lines, delimiter=sep, strict=True), maxlen=0)
    except csv.Error:
        return False
    return True
