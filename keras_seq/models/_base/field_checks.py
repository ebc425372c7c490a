"""Checks that a click model's data comes from the same encoder as its fields."""

import keras
import numpy as np
import pandas as pd

from keras_seq._backend import pipelines
from keras_seq._core.arrays import as_array
from keras_seq._core.fields import PADDING, Field, described, width_of
from keras_seq._core.types import ArrayLike, Data, Dataset, FieldName
from keras_seq.models._base.inputs import batches_of

Fields = dict[FieldName, Field]
#: For each column of an encoded row, the name of its field and the field.
_ColumnFields = list[tuple[FieldName, Field]]

_SAMPLE_ROWS = 1000
# An id here and there outside its field counts as an unseen value. More than this share of them is a mistake.
_MAX_SHARE_OUTSIDE = 0.5
_ENCODE_FIRST = "Raw columns go through `FieldEncoder.transform` first."
_USE_ONE_ENCODER = "Pass the training `encoder` to `encode_table`, and its `fields_` to the model."


def check_data(x: Data, fields: Fields) -> None:
    """Raises if an array, a table or one of our loaders has not been through the encoder that `fields` came from."""
    loader = pipelines.loader_of(x)
    if not loader:
        check_rows(x, fields)
    elif loader.description.field_sizes:
        table_fields = described(loader.description.field_sizes)
        mismatch = _order_mismatch(list(table_fields), list(fields)) or _encoder_mismatch(table_fields, fields)
        if mismatch and _yields_ids_unchanged(x):
            raise ValueError(mismatch)
    else:
        check_rows(_first_inputs(x), fields)


def check_rows(x: Data, fields: Fields) -> None:
    """Raises if an array or a table holds values that no encoder with these fields makes. Other data passes."""
    shape = tuple(getattr(x, "shape", ()))
    has_shape_of_rows = shape[1:] == (width_of(fields),)
    if not has_shape_of_rows or len(x) == 0:
        return

    column_names = list(getattr(x, "columns", ()))
    mismatch = _order_mismatch(column_names, list(fields))
    if mismatch:
        raise ValueError(mismatch)

    stride = 1 + len(x) // _SAMPLE_ROWS
    sample = _as_numbers(x[::stride])
    column_fields = [(name, field) for name, field in fields.items() for _ in range(field.width)]
    _check_values_are_encoded(sample, column_fields)
    _check_ids_are_in_range(sample, column_fields)


def check_grown(old: Fields, new: Fields) -> None:
    """Raises unless every id of `old` means the same in `new`, as far as their sizes and digests show."""
    old_are_unnamed = list(old) == list(range(len(old)))
    names_match = old_are_unnamed or list(old) == list(new)
    if len(old) != len(new) or not names_match:
        raise ValueError(f"`fields` must be the model's fields, {list(old)}, in that order. Received: {list(new)}")

    for (name, before), after in zip(old.items(), new.values(), strict=True):
        both_have_digests = before.digests and after.digests
        is_from_other_encoder = both_have_digests and not _extends(after, before)
        has_other_columns = after.kind != before.kind or after.width != before.width
        if is_from_other_encoder or has_other_columns or after.size < before.size:
            raise ValueError(
                f"The field {name!r} is not the model's with more ids. Call `grow` on the training encoder, and pass "
                "its `fields_`. After `fit` or `partial_fit`, the ids mean other things."
            )


def _check_values_are_encoded(sample: np.ndarray, column_fields: _ColumnFields) -> None:
    """Raises unless all values are finite, and all ids are whole numbers."""
    holds_ids = np.array([field.kind in ("category", "tokens") for _, field in column_fields])
    has_fraction = sample != np.floor(sample)
    is_invalid = ~np.isfinite(sample) | (holds_ids & has_fraction)
    if not is_invalid.any():
        return
    column = int(is_invalid.any(axis=0).argmax())
    name, _ = column_fields[column]
    rule = "Ids must be whole numbers" if holds_ids[column] else "Encoded values must be finite numbers"
    raise ValueError(f"{rule}, and those of the field {name!r} are not. {_ENCODE_FIRST}")


def _check_ids_are_in_range(sample: np.ndarray, column_fields: _ColumnFields) -> None:
    kinds = np.array([field.kind for _, field in column_fields])
    sizes = np.array([field.size for _, field in column_fields])
    lowest_ids = np.where(kinds == "tokens", PADDING, 0)
    is_outside = ((sample < lowest_ids) | (sample >= sizes)) & (kinds != "vector")
    share_by_column = is_outside.mean(axis=0)
    # In a single row, one unseen id is already a whole column, so the row is judged as a whole.
    share_outside = share_by_column.max() if len(sample) > 1 else share_by_column.mean()
    if share_outside > _MAX_SHARE_OUTSIDE:
        name, field = column_fields[int(share_by_column.argmax())]
        raise ValueError(f"Most ids of the field {name!r} are outside 0 to {field.size - 1}. {_ENCODE_FIRST}")


def _as_numbers(rows: ArrayLike) -> np.ndarray:
    """The rows as float64. A column that holds anything but numbers becomes NaN throughout."""
    array = as_array(rows)
    if array.dtype.kind in "biuf":
        return array.astype("float64")
    frame = pd.DataFrame(array).infer_objects()
    numbers = frame.select_dtypes(["number", "bool"])
    return numbers.reindex(columns=frame.columns).to_numpy("float64", na_value=np.nan)


def _order_mismatch(data_names: list[FieldName], model_names: list[FieldName]) -> str | None:
    """An error message if the data has the model's fields in another order."""
    is_reordered = data_names != model_names and set(data_names) == set(model_names)
    # Fields that are only numbered say nothing about the columns' order.
    if is_reordered and any(isinstance(name, str) for name in data_names):
        return f"The data's fields are in another order than the model's, {model_names}. Use the training `encoder`."
    return None


def _encoder_mismatch(table_fields: Fields, model_fields: Fields) -> str | None:
    """An error message if the ids of an encoded table are known to mean other things than the model's."""
    for (name, in_table), in_model in zip(table_fields.items(), model_fields.values(), strict=False):
        if _extends(in_model, in_table):
            continue
        if _extends(in_table, in_model):
            return f"The field {name!r} has grown since the model was made. Use `model.grown(encoder.fields_)`."
        if in_table.size != in_model.size:
            return (
                f"The field {name!r} has {in_table.size} ids in the table and {in_model.size} in the model, so they "
                f"mean other things. {_USE_ONE_ENCODER}"
            )
        both_have_digests = in_table.digests and in_model.digests
        if both_have_digests or in_table.kind != in_model.kind:
            return (
                f"Another encoder made this table, so the ids of the field {name!r} mean other things. "
                f"{_USE_ONE_ENCODER}"
            )
    return None


def _extends(later: Field, earlier: Field) -> bool:
    """Whether the digests show that `later` is `earlier`, or has grown from it."""
    return bool(earlier.digests) and earlier.digests[-1] in later.digests


def _yields_ids_unchanged(dataset: Dataset) -> bool:
    """Whether the first batch has the ids that the loader read. A `map` may have made other ids of them."""
    loader_stage = pipelines.stages(dataset)[-1]
    return np.array_equal(_first_inputs(dataset), _first_inputs(loader_stage))


def _first_inputs(dataset: Dataset) -> np.ndarray:
    """The inputs of the first batch."""
    (batch,) = batches_of(dataset, 1)
    return keras.tree.flatten(batch)[0]
