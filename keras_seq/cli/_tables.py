"""Tables of channels over time, read as `encode_table` reads its files, and cut for the estimators."""

import functools
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_seq import data
from keras_seq._core.files import shown_name
from keras_seq.cli._table_settings import Fit
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.tables._files import Table
from keras_seq.data.tables._rows import Chunk, Rows, find

#: Columns that say where each row came from. No file's can have these names.
FILE, ROW = "\0file", "\0row"
_STRETCH = "\0stretch"
_FEW_VALUES = 20


class Glance(NamedTuple):
    """What the first rows of a table show."""

    features: list[str]
    has_text: bool
    label_values: int
    label_is_quantity: bool


def glance(table: Table, flags: Fit) -> Glance:
    labels = flags.label or []
    taken = find(table, [*labels, *flags.drop, *filter(None, [flags.time, flags.by])])
    features = [name for place, name in enumerate(table.names) if name and place not in taken]
    if not features:
        raise ValueError(f"{table.path} has no column left to predict from. Its columns are {table.names}.")
    chunk = next(iter(Rows(table, [labels[0], *features], {}, [])), None)
    if chunk is None:
        raise ValueError(f"{table.path} has a header, but no rows.")
    (label, _), *columns = chunk.columns
    has_text = any(
        cells.is_list(values.type) or cells.as_numbers(name, values)[1][rows].mean() > 0.5
        for name, (values, rows) in zip(features, columns, strict=True)
    )
    numbers, other = cells.as_numbers(labels[0], label)
    words = {cells.folded(word) for word in cells.as_text(labels[0], label).filter(other).to_pylist()}
    known = np.unique(numbers[~np.isnan(numbers)])
    is_quantity = len(known) > len(words) and (len(known) > _FEW_VALUES or bool((known % 1).any()))
    return Glance(features, has_text, len(known) + len(words), is_quantity or len(labels) > 1)


def recordings(tables: list[Table], flags: Fit, numeric: list[str], label: str | None) -> list[pd.DataFrame]:
    """The unbroken stretches of each file, with `FILE`, `ROW`, `--time`, `--by`, and any `label` of classes."""
    text = [name for name in (flags.time, flags.by, label) if name]
    parts = []
    for table in tables:
        # A row that has only its label is a frame, for `predict` as it was for training.
        present = set(map(cells.folded, table.names))
        unused = [name for name in flags.label or () if name not in numeric + text and cells.folded(name) in present]
        chunks = Rows(table, numeric + text + unused, {}, [])
        parts += [_frame(chunk, numeric, text + unused).drop(columns=unused) for chunk in chunks]
    if not sum(map(len, parts)):
        raise ValueError(f"{tables[0].path} has a header, but no rows.")
    frame = pd.concat(parts)
    if flags.by:
        frame[flags.by] = frame[flags.by].where(frame[flags.by] != "")  # Refused next, with its row.
    if label:
        frame[label] = _classes(frame[label])
    return data.recordings_from_table(frame, by=[FILE, *filter(None, [flags.by])], time=flags.time)


def _frame(chunk: Chunk, numeric: list[str], text: list[str]) -> pd.DataFrame:
    columns, is_blank = {}, np.ones(len(chunk.rows), bool)
    for name, (values, rows) in zip(numeric + text, chunk.columns, strict=True):
        if name in text:
            columns[name] = cells.as_text(name, values).to_numpy(zero_copy_only=False)[rows]
        else:
            numbers, other = cells.as_numbers(name, values)
            with chunk.located():
                cells.refuse(other, values, rows, functools.partial(_no_number, name))
            columns[name] = numbers[rows]
        is_blank &= not cells.is_numeric(values) and cells.is_empty(cells.as_text(name, values))[rows]
    # Spreadsheets save an empty row as bare separators.
    return pd.DataFrame({**columns, FILE: shown_name(chunk.table.path), ROW: chunk.rows + 1}, chunk.rows + 1)[~is_blank]


def _no_number(name: str, value: object) -> str:
    return (
        f"the column {name!r} must hold plain numbers, like -1234.5, found {value!r}. For a decimal comma, pass "
        "--decimal ','. If it is no channel, name it in --drop, --time or --by"
    )


def _classes(words: pd.Series) -> pd.Categorical:
    """Whole numbers if all are, and else the words. NA and the like are no label, though "none" may be among words."""
    labels = pd.Categorical(words.where(~words.str.lower().isin(["", "nan", "na", "n/a", "#n/a", "null", "?"])))
    values, other = cells.as_numbers("label", pa.array(labels.categories, cells.TEXT))
    if not other.any():
        labels = labels.remove_categories(labels.categories[np.isnan(values)])
    known = labels.categories.to_series()
    if twins := known[known.str.lower().duplicated(keep=False) & (known.str.len() > 1)].tolist():
        raise ValueError(f"The labels {twins[:4]} differ only in case. Spell each class one way.")
    numbers = pd.to_numeric(known, errors="coerce")
    return (
        labels.rename_categories(numbers.astype(int).tolist())
        if (numbers % 1 == 0).all() and numbers.is_unique
        else labels
    )


def signals(
    stretches: list[pd.DataFrame], flags: Fit, columns: list[str], label: str | None
) -> tuple[list[np.ndarray] | np.ndarray, np.ndarray | None, np.ndarray]:
    """Each stretch, or its windows: the values, the commonest of any `label`, and the number of the stretch."""
    if flags.window:
        frame = pd.concat(stretches, keys=range(len(stretches)), names=[_STRETCH, None])
        return data.windows_from_table(
            frame, flags.window, label=label, by=_STRETCH, stride=flags.stride, columns=columns
        )
    owners = [i for i, each in enumerate(stretches) if label is None or each[label].notna().any()]
    y = None if label is None else np.array([stretches[i][label].mode()[0] for i in owners])
    return [stretches[i][columns].to_numpy("float32") for i in owners], y, np.array(owners)


def starts(stretches: list[pd.DataFrame], flags: Fit) -> pd.DataFrame:
    """The first row of each of the unlabelled `signals`."""
    if not flags.window:
        return pd.concat(each[:1] for each in stretches)
    return pd.concat(each[: max(0, len(each) - flags.window + 1) : flags.stride or flags.window] for each in stretches)


def places(rows: pd.DataFrame, flags: Fit) -> pd.DataFrame:
    """The columns that tie a prediction to its row."""
    rows = rows[[FILE, ROW, *filter(None, [flags.by, flags.time])]].astype({ROW: "Int64"})
    return rows.rename(columns={FILE: "file", ROW: "row"}).reset_index(drop=True)
