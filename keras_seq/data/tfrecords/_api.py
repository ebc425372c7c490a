"""The public functions that write, read and describe TFRecord files."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from keras_seq._core import checks
from keras_seq._core.files import local_path
from keras_seq._core.types import ArrayLike, Dataset, PathLike, Paths
from keras_seq.data._loading.dataset import make_dataset
from keras_seq.data.tfrecords._index import RecordIndex
from keras_seq.data.tfrecords._requests import checked_requests
from keras_seq.data.tfrecords._schema import check_label_is_present, require_feature, resolve_features
from keras_seq.data.tfrecords._source import RecordSource
from keras_seq.data.tfrecords._writer import write_shards


def write_tfrecords(
    directory: PathLike,
    examples: Iterable[Mapping[str, ArrayLike]],
    shard_size: int = 10_000,
    compression: str | None = None,
) -> list[Path]:
    """Writes standard `tf.train.Example` shards, and a manifest that keeps dtypes, shapes and counts.

    Args:
        directory: A new or empty folder. Nothing appears in it until every example is written.
        examples: Dicts of arrays, numbers and strings. A feature keeps its dtype and shape, except that its first axis
            may vary. It may be left out or None. A Python float is a float64, and a Python int an int64.
        shard_size: Examples in a file.
        compression: None or `"gzip"`.

    Returns:
        The shards' paths.

    Example:

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     [path.name for path in write_tfrecords(folder, ({"n": n} for n in range(3)), shard_size=2)]
    ['part-00000.tfrecord', 'part-00001.tfrecord']
    """
    shard_size = checks.integer("shard_size", shard_size)
    checks.choice("compression", compression, [None, "gzip"])
    if isinstance(examples, Mapping | str | bytes) or not isinstance(examples, Iterable):
        raise ValueError(
            f"`examples` must be an iterable of dicts, one for each example. Received: a {type(examples).__name__}"
        )
    return write_shards(local_path("directory", directory), examples, shard_size, gzip=compression == "gzip")


def tfrecord_dataset(
    paths: Paths,
    label: str | None = None,
    features: Mapping[str, object] | Iterable[str] | None = None,
    pad_value: object = None,
    on_corrupt: str = "error",
    *,
    batch_size: int = 32,
    shuffle: bool = False,
    seed: int | None = None,
    drop_remainder: bool = False,
    repeat: bool = False,
) -> Dataset:
    """Reads `Example` or `SequenceExample` records, plain or gzip, with no schema needed.

    One scan up front verifies every record, and infers the schema where there is no manifest. A feature whose length
    varies is padded to the longest in its batch.

    Args:
        paths: A file, a folder, a glob or a list of them.
        label: The feature to yield as `y`. It need not be in `features`. A record that lacks it is refused, unless
            `pad_value` is a dict that names it, or it is a list of varying length, which may be empty.
        features: The features to read, if not all: a list of names, or a dict of names to `(dtype, shape)` or None.
            A numeric dtype decodes a feature of raw little-endian bytes. The first axis may be None.
        pad_value: What fills short or absent values: a number, a string, or a dict of them by name. By default NaN
            for floats, -1 for integers (which is the largest value if unsigned), False and `""`.
        on_corrupt: `"error"` raises at a damaged record, with its file and offset, or at a missing shard. `"skip"`
            reads what is intact, and warns.
        batch_size, shuffle, seed, drop_remainder, repeat: As in `array_dataset`. Gzip files cannot seek, so they are
            shuffled through a buffer of up to 10,000 records.

    Returns:
        A dataset of dicts, or with `label` of `(x, y)`, where `x` is a tensor if one feature is left.

    Example:

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = write_tfrecords(folder, [{"words": [5, 6], "topic": 1}, {"words": [7], "topic": 0}])
    ...     x, y = next(iter(tfrecord_dataset(folder, label="topic")))
    >>> x.numpy().tolist(), y.numpy().tolist()
    ([[5, 6], [7, -1]], [1, 0])
    """
    checks.integer("batch_size", batch_size)  # A long scan should not end in this error.
    if not isinstance(label, str | None):
        raise ValueError(f"`label` must be the name of a feature, or None. Received: label={label!r}")
    requests = checked_requests(features)
    if requests and label is not None:
        requests.setdefault(label, None)

    index = RecordIndex(paths, requests, on_corrupt)
    if label is not None:
        require_feature("label", label, sorted(index.feature_names))
    resolved = resolve_features(index, requests, pad_value)
    if label is not None:
        if len(resolved) == 1:
            raise ValueError(f"`label` must leave a feature for `x`. Received: label={label!r}, the only one read")
        has_own_pad_value = isinstance(pad_value, Mapping) and label in pad_value
        if not has_own_pad_value:
            check_label_is_present(resolved[label], index.size)

    source = RecordSource(index, resolved, label)
    return make_dataset(source, batch_size, shuffle, seed, drop_remainder, repeat)


def describe_tfrecords(paths: Paths, *, on_corrupt: str = "error") -> pd.DataFrame:
    """Lists the features in TFRecord files, as `tfrecord_dataset` would yield them.

    Args:
        paths, on_corrupt: As in `tfrecord_dataset`.

    Returns:
        A row for each feature, indexed by name: its `dtype`, the `shape` of one example (None where it varies), the
        number of `records` that have a value, and the number where it is `missing` or empty. If all its strings have
        one length, `bytes` gives it, which is the clue to an array's raw bytes.

    Example:

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = write_tfrecords(folder, [{"words": [5, 6], "topic": 1}, {"words": [7]}])
    ...     describe_tfrecords(folder).loc["topic", ["dtype", "shape", "missing"]].to_dict()
    {'dtype': 'int64', 'shape': (), 'missing': 1}
    """
    index = RecordIndex(paths, None, on_corrupt)
    rows = []
    for feature in resolve_features(index, None, None).values():
        stats = feature.stats
        string_bytes = None
        if feature.dtype == "string" and len(stats.byte_sizes) == 1:
            (string_bytes,) = stats.byte_sizes
        missing = index.size - stats.records
        rows.append((feature.name, feature.dtype, feature.shape, stats.records, missing, string_bytes))
    table = pd.DataFrame(rows, columns=["feature", "dtype", "shape", "records", "missing", "bytes"])
    return table.astype({"bytes": "Int64"}).set_index("feature")
