"""Turns dicts into `tf.train.Example` shards, and publishes them so that a part never passes for the whole."""

import contextlib
import itertools
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from keras_seq._backend.tensorflow import tf
from keras_seq._core import files
from keras_seq._core.arrays import as_array
from keras_seq._core.types import ArrayLike, Shape
from keras_seq.data.tfrecords._frames import MAX_RECORD_BYTES
from keras_seq.data.tfrecords._manifest import MAX_RANK, NAME, STORAGE, Manifest, joint_shape
from keras_seq.data.tfrecords._survey import MAX_FEATURES


def write(directory: Path, examples: Iterable[object], shard_size: int, gzip: bool) -> list[Path]:
    encoder, shards = _Encoder(), dict[str, tuple[int, int]]()
    records = itertools.starmap(encoder.encode, enumerate(examples))
    with _staging(directory) as staging:
        for first in records:
            name = f"part-{len(shards):05d}.tfrecord{'.gz' if gzip else ''}"
            count = size = 0
            with tf.io.TFRecordWriter(str(staging / name), "GZIP" if gzip else "") as writer:
                for record in itertools.chain([first], itertools.islice(records, shard_size - 1)):
                    writer.write(record)
                    count, size = count + 1, size + len(record)
            shards[name] = count, size
        if not encoder.features:
            raise ValueError("`examples` must hold at least one example with a feature. Received none.")
        (staging / NAME).write_bytes(Manifest(encoder.schema(), shards).to_bytes())
        _publish(staging, [NAME, *shards])
    return [directory / name for name in shards]


def _require_empty(directory: Path) -> None:
    if directory.exists() and (not directory.is_dir() or any(p.name[0] != "." for p in directory.iterdir())):
        raise FileExistsError(f"`directory` must be new or empty, but {directory} is not. Remove it, or pick another.")


@contextlib.contextmanager
def _staging(directory: Path) -> Iterator[Path]:
    _require_empty(directory)
    new, staging = not directory.exists(), files.partial_path(directory / "shards")
    staging.mkdir(parents=True)
    try:
        yield staging
    finally:
        shutil.rmtree(staging)
        if new:
            with contextlib.suppress(OSError):  # It goes only if nothing was published.
                directory.rmdir()


def _publish(staging: Path, names: list[str]) -> None:
    """Moves the manifest first, so that a reader misses any shard that has not followed it."""
    directory = staging.parent
    _require_empty(directory)
    (directory / NAME).touch(exist_ok=False)  # Of two writers that got this far, only one goes on.
    try:
        for name in names:
            files.commit(staging / name, directory / name)
    except BaseException:
        for name in reversed(names):
            (directory / name).unlink(missing_ok=True)
        raise


class _Encoder:
    """Serializes examples, and holds each feature to the type and shape that it first had."""

    def __init__(self) -> None:
        #: The dtype, the shape so far and the example that set them. A bare `[]` has no dtype.
        self.features: dict[str, tuple[str | None, Shape, int]] = {}

    def schema(self) -> dict[str, tuple[str, Shape]]:
        return {name: (dtype or "float32", shape) for name, (dtype, shape, _) in self.features.items()}

    def encode(self, number: int, example: object) -> bytes:
        if not isinstance(example, Mapping) or not all(isinstance(name, str) and name for name in example):
            found = f"the keys {list(example)}" if isinstance(example, Mapping) else f"a {type(example).__name__}"
            raise ValueError(f"`examples` must yield dicts with names as keys. Received: {found} in example {number}")
        message = tf.train.Example()
        for name, value in example.items():
            if value is None:
                continue
            try:
                dtype, array = _as_array(value)
            except ValueError as error:
                raise ValueError(f"Feature {name!r} of example {number} cannot be written: {error}") from None
            self._check(name, dtype, array.shape, number)
            feature = message.features.feature[name]
            if dtype == "string":
                feature.bytes_list.value.extend(array.ravel().tolist())
            elif dtype and STORAGE[dtype] == "raw":
                feature.bytes_list.value.append(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
            elif dtype:
                values = feature.int64_list if STORAGE[dtype] == "int64" else feature.float_list
                values.value.extend(array.astype(STORAGE[dtype]).ravel().tolist())
        record = message.SerializeToString(deterministic=True)
        if len(record) > MAX_RECORD_BYTES:
            raise ValueError(f"A record may have up to {MAX_RECORD_BYTES} bytes. Example {number} has {len(record)}.")
        return record

    def _check(self, name: str, dtype: str | None, shape: Shape, number: int) -> None:
        known_dtype, known_shape, first = self.features.setdefault(name, (dtype, shape, number))
        if len(self.features) > MAX_FEATURES:
            raise ValueError(f"A data set may have up to {MAX_FEATURES} features. Example {number} adds {name!r}.")
        if dtype is None:
            dtype, shape = known_dtype, (0, *known_shape[1:])
        elif known_dtype is None:
            known_dtype, known_shape = dtype, (0, *shape[1:])
        joint = joint_shape(known_shape, shape)
        # Rows of no values leave nothing to count, so their number cannot vary.
        if dtype != known_dtype or joint is None or (None in joint and 0 in joint):
            hint = " Write a missing string as None, not NaN." if {dtype, known_dtype} == {"string", "float64"} else ""
            raise ValueError(
                f"Feature {name!r} must keep its type and shape, though the length of its first axis may vary. It is "
                f"{known_dtype} {known_shape} from example {first}, and {dtype} {shape} in example {number}.{hint}"
            )
        self.features[name] = dtype, joint, first


def _as_array(value: ArrayLike) -> tuple[str | None, np.ndarray]:
    if isinstance(value, list | tuple) and not value:
        return None, np.zeros(0)
    array = np.asarray(value, object) if isinstance(value, str | bytes) else as_array(value)
    if array.ndim > MAX_RANK or array.size > MAX_RECORD_BYTES or np.ma.is_masked(value):
        raise ValueError(
            f"an array may have up to {MAX_RANK} axes and {MAX_RECORD_BYTES} values, and no masked ones. "
            f"Received: shape {array.shape}"
        )
    if array.dtype.kind in "OSUT":
        # NumPy's own string types would drop trailing zero bytes, and turn numbers among strings into text.
        items = np.asarray(value, object).ravel().tolist()
        for item in items:
            if not isinstance(item, str | bytes):
                raise ValueError(f"expected only strings, or only numbers that fit 64 bits. Received: {item!r:.80}")
        encoded = [item.encode() if isinstance(item, str) else bytes(item) for item in items]
        return "string", np.array(encoded, object).reshape(array.shape)
    if array.dtype.name not in STORAGE:
        raise ValueError(f"its dtype must be one of {list(STORAGE)}. Received: {array.dtype}")
    if isinstance(value, list | tuple) and array.dtype.kind == "f" and (np.abs(array) >= np.float64(2**53)).any():
        for item in np.asarray(value, object).flat:
            if isinstance(item, int | np.integer) and int(item) != float(item):
                raise ValueError(f"{item} would be rounded, because the list has no integer dtype. Pass an array.")
    return array.dtype.name, array
