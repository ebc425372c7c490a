"""Settles each feature's dtype, shape and pad value, and checks them against the records."""

import numbers
from collections.abc import Mapping

import numpy as np

from keras_seq._core import checks
from keras_seq._core.types import ArrayLike, Shape
from keras_seq.data.tfrecords import _manifest as manifest
from keras_seq.data.tfrecords._feature import Feature
from keras_seq.data.tfrecords._index import RecordIndex
from keras_seq.data.tfrecords._manifest import STORAGE, FeatureType
from keras_seq.data.tfrecords._requests import Requests
from keras_seq.data.tfrecords._shapes import check_shape, fills_shape
from keras_seq.data.tfrecords._stats import FeatureStats, Places

# A manifest may always declare a shape of so many values, however small the files are.
_SMALL_SHAPE_VALUES = 1 << 16


def resolve_features(index: RecordIndex, requests: Requests | None, pad_value: object) -> dict[str, Feature]:
    """The features to yield, by name. Each has the requested type, or else the manifest's, or else an inferred one."""
    known = index.feature_names
    if not known:
        raise ValueError(f"The records in {index.shards[0].path} have no features.")
    requests = requests or dict.fromkeys(known)
    for name in requests:
        require_feature("features", name, known)
    if isinstance(pad_value, Mapping):
        for name in pad_value:
            require_feature("pad_value", name, list(requests))
    return {name: _resolve(index, name, requested, pad_value) for name, requested in requests.items()}


def require_feature(argument: str, name: object, known: list[str]) -> None:
    """Raises unless the `name` that an argument gives is among the `known` features."""
    if name not in known:
        raise ValueError(f"`{argument}` names {name!r}, which is not among {known}.{checks.suggestion(name, known)}")


def check_label_is_present(label: Feature, num_records: int) -> None:
    """Raises unless every record has the label. A list of varying length may be empty."""
    absent = num_records - label.stats.records
    if absent and not label.has_varying_length:
        raise ValueError(
            f"Every record must have the label {label.name!r}, and {absent} of {num_records} lack it. Leave those out, "
            f"or say what stands for none with pad_value={{{label.name!r}: ...}}, and give that no weight in a `map`."
        )


def _resolve(index: RecordIndex, name: str, requested: FeatureType | None, pad_value: object) -> Feature:
    stats = index.survey.features.get(name, FeatureStats())
    declared = index.declared.get(name)
    dtype, shape = requested or declared or _infer_type(stats)
    feature = Feature(name, dtype, shape, stats)
    if declared and not requested:
        _check_files_could_hold(feature, index)
    _check_dtype(feature, declared.dtype if declared else None)

    pad = pad_value
    if isinstance(pad_value, Mapping):
        pad = pad_value.get(name)
    check_shape(feature, may_pad=pad is not None)
    feature.is_full = fills_shape(feature, index.size)
    feature.fill = _choose_fill(feature, pad, is_for_all=not isinstance(pad_value, Mapping))
    return feature


def _infer_type(stats: FeatureStats) -> FeatureType:
    shape: Shape = (_axis_size(stats.value_counts),)
    if shape == (1,):
        shape = ()
    if stats.is_sequence:
        shape = (_axis_size(stats.step_counts), *shape)
    return FeatureType(stats.parsed_dtype, shape)


def _axis_size(sizes: Places) -> int | None:
    """The one size that an axis has in all records, or None if it varies."""
    if len(sizes) > 1:
        return None
    return max(sizes, default=0)


def _check_files_could_hold(feature: Feature, index: RecordIndex) -> None:
    """Refuses a manifest whose shape would pad each record to more than all the data."""
    if feature.num_values > max(_SMALL_SHAPE_VALUES, index.lengths.sum(dtype="int64")):
        raise ValueError(
            f"{manifest.NAME} gives {feature.name!r} the shape {feature.shape}, which is more than these files hold."
        )


def _check_dtype(feature: Feature, declared_dtype: str | None) -> None:
    """Raises unless the stored values can be read as the feature's dtype without loss."""
    dtype = feature.dtype
    if declared_dtype is not None and dtype != declared_dtype:
        is_stored_as_bits = declared_dtype == "uint64" or STORAGE[declared_dtype] == "raw"
        if is_stored_as_bits:
            raise ValueError(
                f"Feature {feature.name!r} was written as {declared_dtype}, and cannot be read as {dtype}."
            )
    if not _can_read_as(feature.stats.stored_dtype, dtype, is_declared=dtype == declared_dtype):
        raise ValueError(f"Feature {feature.name!r} is {feature.stats.describe()}, and cannot be read as {dtype}.")

    # The upper half of uint64 is stored as negative numbers.
    if feature.stats.stored_dtype != "int64" or declared_dtype == "uint64":
        return
    low, high = _exact_integer_range(dtype)
    for value, place in feature.stats.extremes.items():
        if not low <= value <= high:
            raise ValueError(f"Feature {feature.name!r} has the value {value} in {place}, which does not fit {dtype}.")


def _can_read_as(stored_dtype: str | None, dtype: str, is_declared: bool) -> bool:
    if stored_dtype is None:
        return True
    if is_declared:
        written_as = "string" if STORAGE[dtype] == "raw" else STORAGE[dtype]
        return stored_dtype == written_as
    is_wide_float = dtype in ("float32", "float64")
    if stored_dtype == "int64":
        return is_wide_float or STORAGE[dtype] == "int64"
    if stored_dtype == "float32":
        return is_wide_float
    return True  # A string may be the raw bytes of any dtype.


def _exact_integer_range(dtype: str) -> tuple[int, int]:
    """The range within which `dtype` holds every integer."""
    if dtype == "bool":
        return 0, 1
    if dtype.startswith("float"):
        limit = 2 ** (np.finfo(dtype).nmant + 1)
        return -limit, limit
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _choose_fill(feature: Feature, pad: object, is_for_all: bool) -> ArrayLike:
    """What to pad a feature with. One value for all features applies only to those of its kind that need padding."""
    if pad is None:
        return _default_fill(feature.dtype)
    if not isinstance(pad, numbers.Number | np.bool_ | str | bytes):
        raise ValueError(f"`pad_value` must be a number, a string, or a dict of them by name. Received: {pad!r}")
    is_text = feature.dtype == "string"
    is_of_same_kind = isinstance(pad, str | bytes) == is_text
    if is_for_all and (feature.is_full or not is_of_same_kind):
        return _default_fill(feature.dtype)
    fill: ArrayLike = None
    if is_of_same_kind:
        fill = pad if is_text else _cast_if_it_fits(pad, feature.dtype)
    if fill is None:
        raise ValueError(
            f"`pad_value` must fit {feature.name!r}, which is {feature.dtype}. Received: {pad!r}. "
            "A dict gives each feature its own."
        )
    return fill


def _default_fill(dtype: str) -> ArrayLike:
    if dtype == "string":
        return b""
    if dtype == "bool":
        return np.array(False)
    if STORAGE[dtype] == "int64":
        return np.array(-1).astype(dtype)
    return np.array(np.nan).astype(dtype)


def _cast_if_it_fits(number: object, dtype: str) -> np.ndarray | None:
    """`number` in `dtype`, or None if an integer would change or a float would overflow."""
    value = np.array(number)
    allowed_kinds = "biufc" if "complex" in dtype else "biuf"
    if value.dtype.kind not in allowed_kinds:
        return None
    with np.errstate(all="ignore"):
        cast = value.astype(dtype)
    if STORAGE[dtype] == "int64":
        return cast if cast.item() == number else None
    has_overflowed = np.isinf(cast) != np.isinf(value)
    return None if has_overflowed else cast
