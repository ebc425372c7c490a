"""Settles each feature's dtype and shape, checks them against the records, and decodes batches."""

import dataclasses
import math
import numbers
from collections.abc import Iterable, Mapping

import numpy as np

from keras_seq._backend.tensorflow import tf
from keras_seq._core import checks
from keras_seq._core.types import ArrayLike, Shape, Tensor
from keras_seq.data.tfrecords._index import Index
from keras_seq.data.tfrecords._manifest import MAX_RANK, NAME, STORAGE
from keras_seq.data.tfrecords._survey import Seen, Specs, parse

Request = tuple[str, Shape] | None


@dataclasses.dataclass
class Field:
    """A feature as the dataset yields it."""

    name: str
    dtype: str
    shape: Shape
    seen: Seen
    #: Whether every record fills the shape, so that nothing is padded.
    full: bool = False
    fill: ArrayLike = None

    @property
    def raw(self) -> bool:
        return self.seen.stored == "string" and self.dtype != "string"

    @property
    def row(self) -> int | None:
        """Values in one step of the first axis. None if they vary, as they may in a sequence."""
        return None if None in self.shape[1:] else math.prod(n or 0 for n in self.shape[1:])


def requests(features: object) -> dict[str, Request] | None:
    """Checks the `features` argument."""
    if features is None:
        return None
    names = list(features) if isinstance(features, Iterable) and not isinstance(features, str | bytes) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(
            f"`features` must be a list of names, or a dict of names to (dtype, shape). Received: features={features!r}"
        )
    return {name: _request(name, features[name]) if isinstance(features, Mapping) else None for name in names}


def _request(name: str, value: object) -> Request:
    if value is None:
        return None
    argument = f"features[{name!r}]"
    if not (isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[1], tuple | list)):
        raise ValueError(f'`{argument}` must be (dtype, shape), such as ("float32", (2,)). Received: {value!r}')
    dtype, shape = value
    if isinstance(dtype, tf.DType) or (isinstance(dtype, np.dtype) and dtype.isnative):
        dtype = dtype.name
    elif isinstance(dtype, type) and issubclass(dtype, np.generic):
        dtype = np.dtype(dtype).name
    if not isinstance(dtype, str) or dtype not in STORAGE:
        raise ValueError(f"The dtype in `{argument}` must be one of {list(STORAGE)}. Received: {dtype!r}")
    if len(shape) > MAX_RANK:
        raise ValueError(f"The shape in `{argument}` may have up to {MAX_RANK} axes. Received: {len(shape)}")
    return dtype, tuple(n if n is None else checks.integer(f"{argument} shape", n, 0) for n in shape)


def resolve(index: Index, asked: dict[str, Request] | None, pad_value: object) -> list[Field]:
    """The fields to yield: as asked, or else as a manifest declares, or else as inferred."""
    known = list(dict.fromkeys([*index.declared, *sorted(index.survey.names)]))
    if not known:
        raise ValueError(f"The records in {index.files[0]} have no features.")
    asked = asked or dict.fromkeys(known)
    for name in asked:
        require_feature("features", name, known)
    for name in pad_value if isinstance(pad_value, Mapping) else ():
        require_feature("pad_value", name, list(asked))
    fields = []
    for name, request in asked.items():
        seen, declared = index.survey.features.get(name) or Seen(None, False, ""), index.declared.get(name)
        field = Field(name, *(request or declared or _infer(seen)), seen)
        if declared and not request and (field.row or 0) * _first(field) > max(1 << 16, index.lengths.sum(dtype="i8")):
            raise ValueError(f"{NAME} gives {name!r} the shape {field.shape}, which is more than these files hold.")
        pad = pad_value.get(name) if isinstance(pad_value, Mapping) else pad_value
        _check_type(field, declared[0] if declared else None)
        _check_shape(field, index.size, pad is not None)
        field.fill = _fill(field, pad, named=isinstance(pad_value, Mapping))
        fields.append(field)
    return fields


def require_feature(argument: str, name: object, known: list[str]) -> None:
    if name not in known:
        raise ValueError(f"`{argument}` names {name!r}, which is not among {known}.{checks.suggestion(name, known)}")


def require_label(field: Field, records: int) -> None:
    """Raises unless each of so many records has the label. A list of varying length may be empty."""
    absent = records - field.seen.records
    may_be_empty = field.shape[:1] == (None,)
    if absent and not may_be_empty:
        raise ValueError(
            f"Every record must have the label {field.name!r}, and {absent} of {records} lack it. Leave those out, or "
            f"say what stands for none with pad_value={{{field.name!r}: ...}}, and give that no weight in a `map`."
        )


def _first(field: Field) -> int:
    return (field.shape[0] or 0) if field.shape else 1


def _infer(seen: Seen) -> tuple[str, Shape]:
    def axis(sizes: Mapping[int, str]) -> int | None:
        return None if len(sizes) > 1 else max(sizes, default=0)

    values = () if axis(seen.counts) == 1 else (axis(seen.counts),)
    return seen.stored or "float32", (axis(seen.steps), *values) if seen.sequence else values


def _check_type(field: Field, declared: str | None) -> None:
    seen, dtype = field.seen, field.dtype
    if declared and dtype != declared and (declared == "uint64" or STORAGE[declared] == "raw"):
        raise ValueError(f"Feature {field.name!r} was written as {declared}, and cannot be read as {dtype}.")
    if dtype == declared:
        allowed = seen.stored in (None, STORAGE[dtype].replace("raw", "string"))
    elif seen.stored == "int64":
        allowed = STORAGE[dtype] == "int64" or dtype in ("float32", "float64")
    else:
        allowed = seen.stored != "float32" or dtype in ("float32", "float64")
    if not allowed:
        raise ValueError(f"Feature {field.name!r} is {seen.describe()}, and cannot be read as {dtype}.")
    if seen.stored != "int64" or declared == "uint64":
        return
    if dtype.startswith("float"):
        high = 2 ** (np.finfo(dtype).nmant + 1)
        low = -high
    else:
        low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for value, place in seen.extremes.items():
        if not low <= value <= high:
            raise ValueError(f"Feature {field.name!r} has the value {value} in {place}, which does not fit {dtype}.")


def _check_shape(field: Field, records: int, may_pad: bool) -> None:
    seen, shape, row = field.seen, field.shape, field.row

    def misfit(found: str, place: str, remedy: str = "") -> ValueError:
        return ValueError(f"Feature {field.name!r} does not fit {field.dtype} {shape}: {found} in {place}.{remedy}")

    if (seen.sequence and not shape) or (row is None and not (seen.sequence and len(shape) == 2)):
        raise ValueError(
            f"The shape of {field.name!r} may have None only as its first axis, and for a feature list it must start "
            f"with the steps. Received: {shape}"
        )
    if field.raw and max(seen.counts, default=0) > 1:
        raise misfit(f"raw bytes must be one string, but there are {max(seen.counts)}", seen.counts[max(seen.counts)])
    sizes, unit, item = seen.counts, "values", 1
    if field.raw:
        sizes, unit, item = {n: at for n, at in seen.byte_sizes.items() if n}, "bytes", np.dtype(field.dtype).itemsize
    step, varying = (1 if row is None else row) * item, shape[:1] == (None,)
    whole = step * _first(field)
    for size, place in sizes.items():
        if seen.sequence:
            fits = row is None or size == step
        elif varying:
            fits = True
        else:
            # The size of raw bytes is the only check on their dtype, so they are never taken for a short value.
            fits = size == whole if field.raw else size <= whole
        if not fits or not step or size % step:
            of_a_record = f"a multiple of {step} {unit}" if varying else f"{whole} {unit}"
            need = f"{step} {unit} a step" if seen.sequence else of_a_record
            remedy = "" if varying or seen.sequence else " If its length varies, make the first axis None."
            raise misfit(f"expected {need}, found {size}", place, remedy)
    lengths = seen.steps if seen.sequence else {size // step: place for size, place in sizes.items()}
    if lengths and not varying:
        longest = max(lengths)
        if longest > _first(field):
            raise misfit(f"it has {longest} steps", lengths[longest])
        if len(lengths) == 1 and longest < _first(field) and not may_pad:
            remedy = " So has every other record. If padding is meant, give `pad_value`."
            raise misfit(f"its first axis has length {longest}", lengths[longest], remedy)
    gaps = seen.records < records or seen.empty_steps or (field.raw and 0 in seen.byte_sizes)
    field.full = not gaps and len(sizes) == len(lengths) == 1 and (varying or _first(field) in lengths)


def _fill(field: Field, pad: object, named: bool) -> ArrayLike:
    text = field.dtype == "string"
    if pad is not None and not isinstance(pad, numbers.Number | np.bool_ | str | bytes):
        raise ValueError(f"`pad_value` must be a number, a string, or a dict of them by name. Received: {pad!r}")
    if pad is None or (not named and (field.full or isinstance(pad, str | bytes) != text)):
        default = 0 if field.dtype == "bool" else -1 if STORAGE[field.dtype] == "int64" else np.nan
        return b"" if text else np.array(default).astype(field.dtype)
    if isinstance(pad, str | bytes) == text:
        if text:
            return pad
        value = np.array(pad)
        if value.dtype.kind in ("biufc" if "complex" in field.dtype else "biuf"):
            with np.errstate(all="ignore"):
                fill = value.astype(field.dtype)
            if fill.item() == pad if STORAGE[field.dtype] == "int64" else np.isinf(fill) == np.isinf(value):
                return fill
    raise ValueError(
        f"`pad_value` must fit {field.name!r}, which is {field.dtype}. Received: {pad!r}. "
        "A dict gives each feature its own."
    )


def decode(fields: list[Field], serialized: Tensor) -> dict[str, Tensor]:
    """Parses a batch of records with TensorFlow ops."""
    specs: list[Specs] = [{}, {}]
    for field in fields:
        stored = tf.as_dtype(field.seen.stored or "float32")
        if field.seen.sequence or not field.full:
            spec = tf.io.RaggedFeature(stored, row_splits_dtype=tf.int64)
        else:
            spec = tf.io.FixedLenFeature(() if field.raw else _full_shape(field), stored)
        specs[field.seen.sequence][field.name] = spec
    parsed, batch = parse(serialized, *specs), {}
    for field in fields:
        values = parsed[field.name]
        if isinstance(values, tf.RaggedTensor):
            values = _padded(field, values)
        elif field.raw:
            values = tf.reshape(_from_bytes(values, field.dtype), (-1, *_full_shape(field)))
        elif field.dtype != field.seen.stored:
            values = tf.cast(values, field.dtype)
        shape = tf.TensorShape((serialized.shape[0], *field.shape))
        batch[field.name] = values if values.shape.is_subtype_of(shape) else tf.ensure_shape(values, shape)
    return batch


def _full_shape(field: Field) -> Shape:
    if field.shape[:1] != (None,):
        return field.shape
    size = max(field.seen.byte_sizes) // np.dtype(field.dtype).itemsize if field.raw else max(field.seen.counts)
    return size // (field.row or 1), *field.shape[1:]


def _from_bytes(strings: Tensor, dtype: str) -> Tensor:
    # `decode_raw` lacks the wide unsigned types, and would make invalid booleans of bytes above 1.
    carrier = {"uint32": "int32", "uint64": "int64", "bool": "uint8"}.get(dtype, dtype)
    return tf.cast(tf.io.decode_raw(strings, tf.as_dtype(carrier)), dtype)


def _padded(field: Field, ragged: Tensor) -> Tensor:
    flat, splits = ragged.flat_values, list(ragged.nested_row_splits)
    if field.raw:
        starts = tf.pad(tf.cumsum(tf.cast(tf.strings.length(flat), tf.int64)), [[1, 0]])
        splits[-1] = tf.gather(starts, splits[-1]) // np.dtype(field.dtype).itemsize
        flat = _from_bytes(tf.strings.reduce_join(flat), field.dtype)
    elif field.seen.stored is None:
        flat = tf.zeros([0], field.dtype)
    elif field.dtype != field.seen.stored:
        flat = tf.cast(flat, field.dtype)
    ragged = tf.RaggedTensor.from_nested_row_splits(flat, splits, validate=False)
    fill, row, inner = tf.constant(field.fill, field.dtype), field.row, field.shape[1:]
    if field.seen.sequence:
        dense = ragged.to_tensor(fill, shape=[None, field.shape[0], row])
        return dense if row is None else tf.reshape(dense, [tf.shape(dense)[0], tf.shape(dense)[1], *inner])
    if field.shape[:1] == (None,):
        dense = ragged.to_tensor(fill)
        return tf.reshape(dense, [tf.shape(dense)[0], tf.shape(dense)[1] // (row or 1), *inner])
    dense = ragged.to_tensor(fill, shape=[None, (row or 0) * _first(field)])
    return tf.reshape(dense, [tf.shape(dense)[0], *field.shape])
