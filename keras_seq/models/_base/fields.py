"""A model's fields: their names, interactions given by name, and whether data suits them."""

import warnings
from collections.abc import Iterable, Mapping

import keras
import numpy as np
import pandas as pd

from keras_seq._backend import pipelines
from keras_seq._core import checks
from keras_seq._core.types import Data, Dataset, FieldName
from keras_seq.models._base.inputs import batches_of

_ROWS_TO_JUDGE_BY = 1000


def named_sizes(field_sizes: object) -> dict[FieldName, int]:
    """A list's fields are named by their positions."""
    if not isinstance(field_sizes, Mapping | list | tuple | np.ndarray) or len(field_sizes) == 0:
        raise ValueError(f"`field_sizes` must be a non-empty dict or list of sizes. Received: {field_sizes!r}")
    items = field_sizes.items() if isinstance(field_sizes, Mapping) else enumerate(field_sizes)
    return {
        name.item() if isinstance(name, np.generic) else name: checks.integer(f"field_sizes[{name!r}]", size)
        for name, size in items
    }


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


def check_ids(x: Data, sizes: dict[FieldName, int]) -> None:
    """Catches data that has not been through the encoder that `sizes` came from."""
    loader = pipelines.loader_of(x)
    stored = loader.description.field_sizes if loader else None
    if stored and list(stored.items()) != list(sizes.items()) and _has_its_loaders_ids(x):
        _check_order(list(stored), sizes)
        for (name, found), size in zip(stored.items(), sizes.values(), strict=False):
            if found != size:
                raise ValueError(
                    f"The field {name!r} has {found} ids in the table and {size} in the model, so they mean other "
                    "things. Pass the training `encoder` to `encode_table`, and its `field_sizes_` to the model."
                )
    if not isinstance(x, np.ndarray | pd.DataFrame) or x.shape[1:] != (len(sizes),):
        return
    if isinstance(x, pd.DataFrame):
        _check_order(list(x.columns), sizes)
    advice = "Raw columns go through `FieldEncoder.transform` first."
    for (field, size), (_, column) in zip(sizes.items(), pd.DataFrame(x[:_ROWS_TO_JUDGE_BY]).items(), strict=True):
        # In NumPy, since pandas's operators would take longer than predicting a batch does.
        ids = column.to_numpy("float64", na_value=np.nan) if pd.api.types.is_numeric_dtype(column) else None
        if ids is None or not (np.isfinite(ids) & (ids == np.floor(ids))).all():
            raise ValueError(f"Ids must be whole numbers, and those of the field {field!r} are not. {advice}")
        if ((ids < 0) | (ids >= size)).sum() > len(ids) / 2:
            warnings.warn(
                f"Most ids of the field {field!r} are outside 0 to {size - 1}, and so count as 0. {advice}",
                stacklevel=4,
            )


def _has_its_loaders_ids(dataset: Dataset) -> bool:
    """False if a `map` makes other ids of them, as far as the first batch shows."""
    (last,), (first,) = (batches_of(stage, 1) for stage in (dataset, pipelines.stages(dataset)[-1]))
    return np.array_equal(keras.tree.flatten(last)[0], keras.tree.flatten(first)[0])


def _check_order(names: list[FieldName], sizes: dict[FieldName, int]) -> None:
    # Fields that are only numbered say nothing about the columns' order.
    if names != list(sizes) and set(names) == set(sizes) and any(isinstance(name, str) for name in names):
        raise ValueError(
            f"The data's fields are in another order than the model's, {list(sizes)}. Encode it with the training "
            "`encoder`."
        )
