"""A model's fields: their names, interactions given by name, and whether data suits them."""

from collections.abc import Iterable

import keras
import numpy as np
import pandas as pd

from keras_seq._backend import pipelines
from keras_seq._core import checks
from keras_seq._core.arrays import as_array
from keras_seq._core.fields import PADDING, Field, described, width_of
from keras_seq._core.types import ArrayLike, Data, Dataset, FieldName
from keras_seq.models._base.inputs import batches_of

_ROWS_TO_JUDGE_BY = 1000
_ENCODE_FIRST = "Raw columns go through `FieldEncoder.transform` first."


def numbered(interactions: Iterable[object], names: list[FieldName]) -> list[tuple[int, ...]]:
    """Sorted tuples of field numbers, each once, from tuples of names or from the kept rows of `interactions()`."""
    if isinstance(interactions, pd.DataFrame):
        interactions = interactions["fields"][interactions["kept"]]
    position = {name: i for i, name in enumerate(names)}
    found = set()
    for each in interactions:
        if not isinstance(each, list | tuple | np.ndarray) or len(each) not in (2, 3) or len(set(each)) < len(each):
            raise ValueError(f"Each of `interactions` must be a tuple of 2 or 3 different fields. Received: {each!r}")
        for name in each:
            if name not in position:
                hint = checks.suggestion(name, names)
                raise ValueError(f"`interactions` names the unknown field {name!r}.{hint} The fields are {names}.")
        found.add(tuple(sorted(position[name] for name in each)))
    return sorted(found)


def check_ids(x: Data, fields: dict[FieldName, Field]) -> None:
    """Catches data that has not been through the encoder that `fields` came from."""
    loader = pipelines.loader_of(x)
    if loader and loader.description.field_sizes:
        complaint = _complaint(described(loader.description.field_sizes), fields)
        if complaint and _has_its_loaders_ids(x):
            raise ValueError(complaint)
    elif loader:
        (batch,) = batches_of(x, 1)
        check_rows(keras.tree.flatten(batch)[0], fields)
    else:
        check_rows(x, fields)


def check_rows(x: Data, fields: dict[FieldName, Field]) -> None:
    """Raises if an array or a table holds what no encoder with these fields makes. Other data passes."""
    if tuple(getattr(x, "shape", ()))[1:] != (width_of(fields),) or not len(x):
        return
    if complaint := _order_complaint(list(getattr(x, "columns", ())), list(fields)):
        raise ValueError(complaint)
    sample = _as_numbers(x[:: 1 + len(x) // _ROWS_TO_JUDGE_BY])
    owners = [(name, field) for name, field in fields.items() for _ in range(field.width)]
    kinds = np.array([field.kind for _, field in owners])
    must_be_whole = (kinds == "category") | (kinds == "tokens")
    is_unfit = ~np.isfinite(sample) | (must_be_whole & (sample != np.floor(sample)))
    if is_unfit.any():
        column = int(is_unfit.any(axis=0).argmax())
        rule = "Ids must be whole numbers" if must_be_whole[column] else "Encoded values must be finite numbers"
        raise ValueError(f"{rule}, and those of the field {owners[column][0]!r} are not. {_ENCODE_FIRST}")
    lowest = np.where(kinds == "tokens", PADDING, 0)
    sizes = np.array([field.size for _, field in owners])
    shares = (((sample < lowest) | (sample >= sizes)) & (kinds != "vector")).mean(axis=0)
    # An id here and there outside its field counts as unseen. In a single row, that is a whole column.
    share = shares.max() if len(sample) > 1 else shares.mean()
    if share > 0.5:
        name, field = owners[int(shares.argmax())]
        raise ValueError(f"Most ids of the field {name!r} are outside 0 to {field.size - 1}. {_ENCODE_FIRST}")


def _as_numbers(rows: ArrayLike) -> np.ndarray:
    """float64, with NaN throughout a column that holds anything else."""
    array = as_array(rows)
    if array.dtype.kind in "biuf":
        return array.astype("float64")
    frame = pd.DataFrame(array).infer_objects()
    numbers = frame.select_dtypes(["number", "bool"])
    return numbers.reindex(columns=frame.columns).to_numpy("float64", na_value=np.nan)


def _complaint(stored: dict[FieldName, Field], fields: dict[FieldName, Field]) -> str:
    """Why a table's ids do not mean what the model's do. Empty if they do, or if there is no telling."""
    if complaint := _order_complaint(list(stored), list(fields)):
        return complaint
    advice = "Pass the training `encoder` to `encode_table`, and its `fields_` to the model."
    for (name, found), field in zip(stored.items(), fields.values(), strict=False):
        if found.digests and found.digests[-1] in field.digests:
            continue
        if field.digests and field.digests[-1] in found.digests:
            return f"The field {name!r} has grown since the model was made. Use `model.grown(encoder.fields_)`."
        if found.size != field.size:
            return (
                f"The field {name!r} has {found.size} ids in the table and {field.size} in the model, so they mean "
                f"other things. {advice}"
            )
        if (found.digests and field.digests) or found.kind != field.kind:
            return f"Another encoder made this table, so the ids of the field {name!r} mean other things. {advice}"
    return ""


def check_grown(old: dict[FieldName, Field], new: dict[FieldName, Field]) -> None:
    """Raises unless every id of `old` means the same in `new`, as far as they tell."""
    if len(old) != len(new) or (list(old) != list(new) and list(old) != list(range(len(old)))):
        raise ValueError(f"`fields` must be the model's fields, {list(old)}, in that order. Received: {list(new)}")
    for (name, before), after in zip(old.items(), new.values(), strict=True):
        is_other = before.digests and after.digests and before.digests[-1] not in after.digests
        if is_other or after.size < before.size or (after.kind, after.width) != (before.kind, before.width):
            raise ValueError(
                f"The field {name!r} is not the model's with more ids. Call `grow` on the training encoder, and pass "
                "its `fields_`. After `fit` or `partial_fit`, the ids mean other things."
            )


def _has_its_loaders_ids(dataset: Dataset) -> bool:
    """False if a `map` makes other ids of them, as far as the first batch shows."""
    (last,), (first,) = (batches_of(stage, 1) for stage in (dataset, pipelines.stages(dataset)[-1]))
    return np.array_equal(keras.tree.flatten(last)[0], keras.tree.flatten(first)[0])


def _order_complaint(names: list[FieldName], known: list[FieldName]) -> str:
    # Fields that are only numbered say nothing about the columns' order.
    if names != known and set(names) == set(known) and any(isinstance(name, str) for name in names):
        return f"The data's fields are in another order than the model's, {known}. Use the training `encoder`."
    return ""
