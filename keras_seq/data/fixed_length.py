"""Binary records with no header: one label byte, then the signal."""

import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_seq._backend.tensorflow import tf
from keras_seq._core import checks
from keras_seq._core.arrays import as_array
from keras_seq._core.files import find_files, written_aside
from keras_seq._core.labels import check_class_labels
from keras_seq._core.types import ArrayLike, Dataset, Nest, PathLike, Paths, Tensor
from keras_seq.data._loading.dataset import make_dataset
from keras_seq.data._loading.source import Source, index_blocks, locate

_FORMATS = ("channels_last", "channels_first")
_MAX_OPEN_FILES = 128
_WRITE_BYTES = 1 << 24


def fixed_length_dataset(
    paths: Paths,
    shape: Sequence[int] = (1000, 2),
    dtype: str = "uint8",
    data_format: str = "channels_last",
    *,
    batch_size: int = 32,
    shuffle: bool = False,
    seed: int | None = None,
    drop_remainder: bool = False,
    repeat: bool = False,
) -> Dataset:
    """Reads fixed-length records through a memory map.

    Args:
        paths: A file, a folder, a glob or a list of them.
        shape: `(time, channels)` of one signal.
        dtype: Type of the stored values, little-endian unless it says otherwise, as in `">i2"`.
        data_format: `"channels_last"` if the file interleaves the channels, `"channels_first"` if it stores one
            after another. Batches are `(batch, time, channels)` either way.
        batch_size, shuffle, seed, drop_remainder, repeat: As in `array_dataset`.

    Returns:
        A dataset of `(signal, label)`: the signal in `dtype`, the label as int32.
    """
    source = _FixedLengthSource(find_files(paths), _record_type(shape, dtype, data_format), data_format)
    return make_dataset(source, batch_size, shuffle, seed, drop_remainder, repeat)


def write_fixed_length(
    path: PathLike, x: ArrayLike, y: ArrayLike, *, dtype: str = "uint8", data_format: str = "channels_last"
) -> None:
    """Writes the records that `fixed_length_dataset` reads, and refuses values that do not fit.

    Args:
        path: The file to write or replace.
        x: Signals, `(examples, time, channels)`.
        y: Labels from 0 to 255.
        dtype, data_format: As in `fixed_length_dataset`.
    """
    x = as_array(x)
    y = as_array(y)
    are_signals = x.ndim == 3 and x.size > 0 and x.dtype.kind in "biuf"
    if not are_signals or y.shape != x.shape[:1]:
        raise ValueError(
            "`x` must be numbers of shape (examples, time, channels), and `y` of shape (examples,). "
            f"Received: x of shape {x.shape} and dtype {x.dtype}, y of shape {y.shape}"
        )
    record = _record_type(x.shape[1:], dtype, data_format)
    step = max(1, _WRITE_BYTES // record.itemsize)
    with written_aside(path) as partial, partial.open("wb") as file:
        for start in range(0, len(x), step):
            signals = _cast_or_raise("x", x[start : start + step], record["signal"].base, start)
            if data_format == "channels_first":
                signals = signals.swapaxes(1, 2)
            block = np.empty(len(signals), record)
            block["label"] = _cast_or_raise("y", y[start : start + step], np.dtype("uint8"), start)
            block["signal"] = signals
            file.write(block.tobytes())


def _cast_or_raise(name: str, values: np.ndarray, dtype: np.dtype, start: int) -> np.ndarray:
    """Casts a block that begins at example `start`. Floats may be rounded, but no other value may change."""
    with np.errstate(all="ignore"):
        stored = values.astype(dtype)
    lost = stored != values
    if dtype.kind == "f":
        lost = np.isinf(stored) & ~np.isinf(values)
    if lost.any():
        place = np.argwhere(lost)[0]
        value = values[tuple(place)]
        place[0] += start
        raise ValueError(f"`{name}` must fit {dtype.name}. Received: {name}{place.tolist()} = {value}")
    return stored


def _record_type(shape: Sequence[int], dtype: str, data_format: str) -> np.dtype:
    """Checks the arguments, and returns the structured dtype of one record."""
    checks.choice("data_format", data_format, _FORMATS)
    if np.ndim(shape) != 1 or len(shape) != 2:
        raise ValueError(f"`shape` must be (time, channels). Received: shape={shape!r}")
    sizes = tuple(checks.integer(f"shape[{i}]", size) for i, size in enumerate(shape))
    if data_format == "channels_first":
        sizes = sizes[::-1]
    value_type = np.dtype(dtype)
    if value_type.kind not in "iuf":
        raise ValueError(f"`dtype` must be an integer or float type. Received: dtype={dtype!r}")
    if value_type.byteorder != ">":
        value_type = value_type.newbyteorder("<")
    return np.dtype([("label", "u1"), ("signal", value_type, sizes)])


def _count_records(path: Path, record: np.dtype) -> int:
    size = path.stat().st_size
    count, tail = divmod(size, record.itemsize)
    if size == 0:
        raise ValueError(f"{path} is empty. Expected records of {record.itemsize} bytes.")
    if tail:
        signal = record["signal"]
        raise ValueError(
            f"{path} is not a whole number of records: {tail} bytes are left at offset {size - tail}, after {count} "
            f"records of {record.itemsize} bytes (a label byte and {math.prod(signal.shape)} {signal.base.name} "
            "values). The file is cut short, or `shape` or `dtype` is wrong."
        )
    return count


class _FixedLengthSource(Source):
    """Reads signals and labels from the memory maps of one or more files."""

    def __init__(self, files: list[Path], record: np.dtype, data_format: str) -> None:
        self._files = files
        self._is_channels_first = data_format == "channels_first"
        self._signal_dtype = record["signal"].base.newbyteorder("=")
        self._signal_shape = record["signal"].shape
        #: The number of each file's first record.
        self._firsts = np.cumsum([0, *(_count_records(path, record) for path in files)])
        self.size = int(self._firsts[-1])
        self.columns = [(self._signal_dtype, self._signal_shape), ("int32", ())]

        # Each map holds a file descriptor, and a folder may have more files than a process may open.
        @functools.lru_cache(_MAX_OPEN_FILES)
        def records_of(file_number: int) -> np.ndarray:
            return np.asarray(np.memmap(files[file_number], record, "r"))

        self._records_of = records_of

    def read(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[list[np.ndarray]]:
        for numbers in index_blocks(self.size, rng, start, step):
            if len(self._files) == 1:
                yield self._read_from_only_file(numbers)
            else:
                yield self._read_across_files(numbers)

    def decode(self, *columns: Tensor) -> Nest:
        signals, labels = columns
        if not self._is_channels_first:
            return signals, labels
        transpose = np.transpose if isinstance(signals, np.ndarray) else tf.transpose
        return transpose(signals, (0, 2, 1)), labels

    def check_labels(self, num_classes: int) -> None:
        for file_number, path in enumerate(self._files):
            check_class_labels(self._records_of(file_number)["label"], num_classes, str(path))

    def _read_from_only_file(self, numbers: np.ndarray) -> list[np.ndarray]:
        """Copies the values once, where `_read_across_files` copies them twice."""
        records = self._records_of(0)
        signals = records["signal"][numbers].astype(self._signal_dtype, copy=False)
        labels = records["label"][numbers].astype("int32")
        return [signals, labels]

    def _read_across_files(self, numbers: np.ndarray) -> list[np.ndarray]:
        signals = np.empty((len(numbers), *self._signal_shape), self._signal_dtype)
        labels = np.empty(len(numbers), "int32")
        file_numbers, numbers_in_file = locate(self._firsts, numbers)
        for file_number in np.unique(file_numbers).tolist():
            places = np.flatnonzero(file_numbers == file_number)
            rows = numbers_in_file[places]
            records = self._records_of(file_number)
            signals[places] = records["signal"][rows]
            labels[places] = records["label"][rows]
        return [signals, labels]
