"""Streams raw tables of any size into one HDF5 file of ids."""

import codecs
import itertools
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
from tqdm import tqdm

from keras_seq._core import checks
from keras_seq._core.files import find_files, written_aside
from keras_seq._core.types import PathLike, Paths
from keras_seq.data.field_encoder import FieldEncoder
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._encoder import adopt, settings_of, vocabulary_of
from keras_seq.data.field_encoder._tally import NotANumber
from keras_seq.data.field_encoder._vocabulary import Vocabulary, unseen_counts
from keras_seq.data.tables import _format
from keras_seq.data.tables._parquet import ParquetTable, is_parquet
from keras_seq.data.tables._rows import Chunk, Labels, Rows, Table, find
from keras_seq.data.tables._spool import Spool
from keras_seq.data.tables._text import TextTable


def encode_table(
    paths: Paths,
    output: PathLike,
    label: str | None,
    encoder: FieldEncoder | None = None,
    positive: object = None,
    names: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    sep: str | None = None,
    *,
    skip_rows: int = 0,
    decimal: str = ".",
    encoding: str = "utf-8",
    verbose: bool = True,
) -> FieldEncoder:
    """Encodes CSV or TSV files (also gzip) or Parquet files, row for row, into a table for `hdf5_dataset`.

    The files are read once, and memory grows only with the vocabulary. Fitting takes temporary space beside `output`,
    which appears when it is complete: an error or an interruption leaves what was there before.

    Args:
        paths: A file, a folder, a glob or a list of them. Columns are matched by name.
        output: The HDF5 file to write or replace.
        label: The name of the label column, or None to write no labels.
        encoder: A fitted `FieldEncoder` is used as it is, and other columns than its own are ignored. An unfitted one,
            or a default one if None, is fitted on every column but `label` and `drop`.
        positive: The label that counts as 1. One other value may occur, and counts as 0. If None, labels must be 0
            and 1, or false and true.
        names: The column names of files that have no header.
        drop: Names of columns to leave out.
        sep: The separator. If None, a tab for `.tsv`, `.tab` and `.txt` and otherwise a comma, unless the first row
            splits only at another of comma, tab, `;` and `|`.
        skip_rows: Lines to skip at the top of each text file, such as a title.
        decimal: `"."`, or `","` for text files with a decimal comma.
        encoding: The encoding of text files.
        verbose: Whether to show a progress bar.

    Returns:
        The fitted encoder. Pass it as `encoder` for validation files.

    Example:

    >>> import tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> log = Path(folder.name, "log.csv")
    >>> _ = log.write_text("site,bought\\n" + "news,no\\nshop,yes\\n" * 5)
    >>> encode_table(log, log.with_suffix(".h5"), "bought", positive="yes", verbose=False).field_sizes_
    {'site': 4}
    >>> folder.cleanup()
    """
    encoder = FieldEncoder() if encoder is None else encoder
    if not isinstance(encoder, FieldEncoder):
        raise TypeError(
            f"`encoder` must be a FieldEncoder; `FieldEncoder.load` reads a saved one. Received: {encoder!r}"
        )
    if label is None and positive is not None:
        raise ValueError(f"`positive` needs a `label`. Received: label=None, positive={positive!r}")
    names, drop = None if names is None else _names("names", names), _names("drop", drop)
    _check_text_options(sep, skip_rows, decimal, encoding)
    # Spark and Hadoop leave this marker beside their output.
    files = [path for path in find_files(paths) if path.name != "_SUCCESS"]
    output = _checked_output(output, files)
    tables = [
        ParquetTable(path, names) if is_parquet(path) else TextTable(path, names, sep, skip_rows, decimal, encoding)
        for path in files
    ]
    labels = None if label is None else Labels(str(label), positive)

    if encoder.__sklearn_is_fitted__():
        fields = list(encoder.field_sizes_)
        if clash := [name for name in [*drop, *([labels.name] if labels else [])] if name in fields]:
            raise ValueError(
                f"The encoder was fitted with the column {clash[0]!r}, so it cannot be `label` or in `drop`."
            )
        sources = [Rows(table, fields, labels, []) for table in tables]
        chunks = _with_bar(itertools.chain(*sources), tables, "Encoding", verbose)
        _write(chunks, output, vocabulary_of(encoder), labels, reused=True)
        return encoder

    fields = _feature_names(tables, labels, drop, has_header=names is None)
    sources = [Rows(table, fields, labels, [] if "" in drop else _unnamed(table)) for table in tables]
    vocabulary = Vocabulary.empty(settings_of(encoder), fields, str(files[0]))
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=output.parent) as scratch:
        spool = Spool(scratch)
        for chunk in _with_bar(itertools.chain(*sources), tables, "Fitting", verbose):
            with chunk.located():
                vocabulary.add(chunk.columns)
            spool.add(chunk)
        _settle(vocabulary, fields, spool)
        _write(_with_bar(spool, tables, "Encoding", verbose), output, vocabulary, labels, reused=False)
    adopt(encoder, vocabulary)
    return encoder


def _names(argument: str, value: Iterable[object]) -> list[str]:
    if isinstance(value, str):
        return [value]
    if not np.iterable(value):
        raise ValueError(f"`{argument}` must be a list of column names. Received: {argument}={value!r}")
    return [str(name) for name in value]


def _check_text_options(sep: object, skip_rows: int, decimal: str, encoding: str) -> None:
    if sep is not None and not (isinstance(sep, str) and len(sep) == 1 and sep.isascii() and sep not in '"\r\n\0'):
        raise ValueError(f"`sep` must be one ASCII character, such as ';' or '\\t'. Received: sep={sep!r}")
    checks.integer("skip_rows", skip_rows, 0)
    checks.choice("decimal", decimal, [".", ","])
    try:
        codecs.lookup(encoding)
    except (LookupError, TypeError):
        raise ValueError(f"`encoding` must name a text encoding. Received: encoding={encoding!r}") from None


def _checked_output(output: PathLike, files: list[Path]) -> Path:
    output = Path(output).expanduser()
    if not files:
        raise ValueError("`paths` must name at least one table, but holds only a _SUCCESS marker.")
    if output.is_dir():
        raise IsADirectoryError(f"`output` must be a file, but {output} is a folder.")
    if output.exists() and any(output.samefile(path) for path in files):
        raise ValueError(f"`output` must not be one of the files in `paths`. Received: output={output}")
    return output


def _feature_names(tables: list[Table], labels: Labels | None, drop: list[str], has_header: bool) -> list[str]:
    """The columns of the first file that are to be fields, once no other file proves to have more."""
    fields: list[str] = []
    for table in tables:
        left_out = find(table, [*([labels.name] if labels else []), *filter(None, drop)])
        names = [name for i, name in enumerate(table.names) if name and i not in left_out]
        if not names:
            raise ValueError(f"{table.path} has no column to encode besides `label` and `drop`.")
        # A label's name vouches for the header. Without one, a row of data could pass for it.
        if has_header and not left_out and isinstance(table, TextTable):
            numbers = ~np.isnan(cells.as_numbers("", pa.array(names))[0])
            if numbers.any():
                raise ValueError(
                    f"{table.path} seems to have no header: its first row holds the number {names[numbers.argmax()]}. "
                    "Pass `names`."
                )
        fields = fields or names
        if len(names) > len(fields):
            find(tables[0], names)
    return fields


def _unnamed(table: Table) -> list[int]:
    return [i for i, name in enumerate(table.names) if not name]


def _settle(vocabulary: Vocabulary, names: list[str], spool: Spool) -> None:
    """Ends the fit, with the two things that `partial_fit` cannot do: count a column again, and say where a cell is."""
    vocabulary.recount(chunk.columns for chunk in spool)
    try:
        vocabulary.fields()
    except NotANumber as error:
        advice = " For a decimal comma, pass decimal=','." if "," in error.value else ""
        for chunk in spool:
            values, rows = chunk.columns[names.index(error.column)]
            if (i := cells.as_text(error.column, values).index(error.value).as_py()) >= 0:
                place = chunk.table.place(int(chunk.rows[(rows == i).argmax()]))
                raise ValueError(f"{place}: {error}{advice}") from None
        raise


def _write(chunks: Iterable[Chunk], output: Path, vocabulary: Vocabulary, labels: Labels | None, reused: bool) -> None:
    sizes = {field.name: field.size for field in vocabulary.fields()}
    positives, unseen = 0, np.zeros((2, len(sizes)), np.int64)
    with written_aside(output) as partial, h5py.File(partial, "w") as file:
        _format.create(file, sizes, labelled=labels is not None)
        for chunk in chunks:
            with chunk.located():
                ids = vocabulary.encode(chunk.columns, near_misses=reused)
            _format.append(file, ids, chunk.labels)
            positives += 0 if chunk.labels is None else int(chunk.labels.sum())
            if reused:
                unseen += unseen_counts(ids)
        _format.finish(file)
    if labels and labels.given is not None and not positives:
        warnings.warn(f"No row of {output} has the label positive={labels.given!r}.", stacklevel=3)
    vocabulary.warn_if_all_unseen(unseen, output)


def _with_bar(chunks: Iterable[Chunk], tables: list[Table], title: str, verbose: bool) -> Iterator[Chunk]:
    """Passes the chunks on, showing how many of the files' bytes they stand for. Refuses to pass on none."""
    sizes = {table: table.path.stat().st_size for table in tables}
    starts = dict(zip(tables, itertools.accumulate(sizes.values(), initial=0), strict=False))
    rows = 0
    with tqdm(desc=title, total=sum(sizes.values()), unit="B", unit_scale=True, disable=not verbose) as bar:
        for chunk in chunks:
            yield chunk
            rows += len(chunk.rows)
            bar.set_postfix_str(f"{rows:,} rows", refresh=False)
            bar.update(starts[chunk.table] + int(sizes[chunk.table] * chunk.progress) - bar.n)
        bar.update(sum(sizes.values()) - bar.n)
    if not rows:
        raise ValueError(f"{tables[0].path} has no rows of data.")
