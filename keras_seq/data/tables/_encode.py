"""Streams raw tables of any size into one HDF5 file of ids."""

import itertools
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
from tqdm import tqdm

from keras_seq._core.files import local_path, written_aside
from keras_seq._core.types import PathLike, Paths
from keras_seq.data.field_encoder import FieldEncoder
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._encoder import adopt, settings_of, vocabulary_of
from keras_seq.data.field_encoder._tally import NotANumber
from keras_seq.data.field_encoder._vocabulary import Vocabulary
from keras_seq.data.tables import _format
from keras_seq.data.tables._files import Table, column_names, open_tables
from keras_seq.data.tables._parquet import ParquetTable
from keras_seq.data.tables._rows import Amounts, Chunk, Labels, Rows, Targets, find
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
    weight: str | None = None,
    soft_labels: bool = False,
    verbose: bool = True,
) -> FieldEncoder:
    """Encodes CSV or TSV files (also gzip) or Parquet files, row for row, into a table for `hdf5_dataset`.

    The files are read once, and memory grows only with the vocabulary. Fitting takes temporary space beside `output`,
    which appears when it is complete: an error or an interruption leaves what was there before.

    Args:
        paths: A file, a folder, a glob or a list of them. Columns are matched by name. The keys of a partitioned
            Parquet folder are columns too.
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
        weight: The name of a column that says how much each row counts.
        soft_labels: Whether the labels are rates, from 0 to 1.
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
    targets, drop = _targets(label, positive, weight, soft_labels), column_names("drop", drop)
    tables = open_tables(paths, names, sep, skip_rows, decimal, encoding)
    output = _checked_output(output, [table.path for table in tables])
    left_out = [*(target.name for target in targets.values()), *drop]

    if encoder.__sklearn_is_fitted__():
        fields = vocabulary_of(encoder).columns()
        if clash := [name for name in left_out if name in fields]:
            raise ValueError(
                f"The encoder was fitted with the column {clash[0]!r}, so it cannot be `label`, `weight` or in `drop`."
            )
        sources = [Rows(table, fields, targets, []) for table in tables]
        chunks = _with_bar(itertools.chain(*sources), tables, "Encoding", verbose)
        _write(chunks, output, vocabulary_of(encoder), targets, reused=True)
        return encoder

    fields = _feature_names(tables, left_out, has_header=names is None)
    sources = [Rows(table, fields, targets, [] if "" in drop else _unnamed(table)) for table in tables]
    vocabulary = Vocabulary.empty(settings_of(encoder), fields, str(tables[0].path))
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=output.parent) as scratch:
        spool = Spool(scratch)
        for chunk in _with_bar(itertools.chain(*sources), tables, "Fitting", verbose):
            with chunk.located():
                vocabulary.add(chunk.columns)
            spool.add(chunk)
        _settle(vocabulary, fields, spool)
        _write(_with_bar(spool, tables, "Encoding", verbose), output, vocabulary, targets, reused=False)
    adopt(encoder, vocabulary)
    return encoder


def _targets(label: str | None, positive: object, weight: str | None, soft_labels: bool) -> Targets:
    if label is None:
        for name, value in {"positive": positive, "weight": weight, "soft_labels": soft_labels or None}.items():
            if value is not None:
                raise ValueError(f"`{name}` needs a `label`. Received: label=None, {name}={value!r}")
        return {}
    if soft_labels and positive is not None:
        raise ValueError(f"Labels that are rates have no `positive`. Received: soft_labels=True, positive={positive!r}")
    targets: Targets = {"labels": Amounts("label", str(label), 1) if soft_labels else Labels(str(label), positive)}
    return targets if weight is None else targets | {"weights": Amounts("weight", str(weight))}


def _checked_output(output: PathLike, files: list[Path]) -> Path:
    output = local_path("output", output)
    if output.is_dir():
        raise IsADirectoryError(f"`output` must be a file, but {output} is a folder.")
    if output.exists() and any(output.samefile(path) for path in files):
        raise ValueError(f"`output` must not be one of the files in `paths`. Received: output={output}")
    return output


def _feature_names(tables: list[Table], unwanted: list[str], has_header: bool) -> list[str]:
    """The columns of the first file that are to be fields, once no other file proves to have more."""
    fields: list[str] = []
    # A folder that all the files lie in tells nothing about a row, and may not be a partition at all.
    partitions = [set(table.partition.items()) if isinstance(table, ParquetTable) else set() for table in tables]
    constant = {key for key, _ in set.intersection(*partitions)}
    for table in tables:
        left_out = find(table, list(filter(None, unwanted)))
        names = [name for i, name in enumerate(table.names) if name and i not in left_out and name not in constant]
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


def _write(chunks: Iterable[Chunk], output: Path, vocabulary: Vocabulary, targets: Targets, reused: bool) -> None:
    fields = {field.name: field.describe() for field in vocabulary.fields()}
    has_positives, unseen = False, np.zeros((2, len(fields)), np.int64)
    with written_aside(output) as partial, h5py.File(partial, "w") as file:
        _format.create(file, fields, {name: target.dtype for name, target in targets.items()})
        for chunk in chunks:
            with chunk.located():
                ids = vocabulary.encode(chunk.columns, near_misses=reused)
            _format.append(file, {"ids": ids, **chunk.targets})
            has_positives |= bool(np.any(chunk.targets.get("labels")))
            if reused:
                unseen += vocabulary.unseen_counts(ids)
        _format.finish(file)
    if isinstance(labels := targets.get("labels"), Labels) and labels.given is not None and not has_positives:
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
