"""Writes `tf.train.Example` shards, and publishes them so that an unfinished set is never read as a whole one."""

import contextlib
import itertools
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from keras_seq._backend.tensorflow import tf
from keras_seq._core import files
from keras_seq.data.tfrecords._frames import MAX_RECORD_BYTES
from keras_seq.data.tfrecords._manifest import NAME, Manifest, ShardSize
from keras_seq.data.tfrecords._serializer import ExampleSerializer


def write_shards(directory: Path, examples: Iterable[object], shard_size: int, gzip: bool) -> list[Path]:
    """Writes the shards and their manifest, and returns the shards' paths."""
    serializer = ExampleSerializer()
    records = _serialized(examples, serializer)
    suffix = ".tfrecord.gz" if gzip else ".tfrecord"
    shards: dict[str, ShardSize] = {}
    with _staging_folder(directory) as staging:
        # Each turn takes a whole shard from `records`. Taking its first record here avoids an empty last shard.
        for first in records:
            name = f"part-{len(shards):05d}{suffix}"
            others = itertools.islice(records, shard_size - 1)
            shards[name] = _write_shard(staging / name, itertools.chain([first], others), gzip)
        features = serializer.feature_types()
        if not features:
            raise ValueError("`examples` must hold at least one example with a feature. Received none.")
        (staging / NAME).write_bytes(Manifest(features, shards).to_bytes())
        _publish(staging, [NAME, *shards])
    return [directory / name for name in shards]


def _serialized(examples: Iterable[object], serializer: ExampleSerializer) -> Iterator[bytes]:
    for number, example in enumerate(examples):
        record = serializer.serialize(example, number)
        if len(record) > MAX_RECORD_BYTES:
            raise ValueError(f"A record may have up to {MAX_RECORD_BYTES} bytes. Example {number} has {len(record)}.")
        yield record


def _write_shard(path: Path, records: Iterable[bytes], gzip: bool) -> ShardSize:
    count = 0
    payload_bytes = 0
    with tf.io.TFRecordWriter(str(path), "GZIP" if gzip else "") as writer:
        for record in records:
            writer.write(record)
            count += 1
            payload_bytes += len(record)
    return ShardSize(count, payload_bytes)


def _require_empty(directory: Path) -> None:
    """Raises unless `directory` is new, or is a folder with only hidden entries."""
    if not directory.exists():
        return
    is_empty = directory.is_dir() and all(entry.name.startswith(".") for entry in directory.iterdir())
    if not is_empty:
        raise FileExistsError(f"`directory` must be new or empty, but {directory} is not. Remove it, or pick another.")


@contextlib.contextmanager
def _staging_folder(directory: Path) -> Iterator[Path]:
    """Yields a hidden folder in `directory` to write to, and removes it afterwards."""
    _require_empty(directory)
    is_new = not directory.exists()
    staging = files.partial_path(directory / "shards")
    staging.mkdir(parents=True)
    try:
        yield staging
    finally:
        shutil.rmtree(staging)
        if is_new:
            with contextlib.suppress(OSError):  # It goes only if nothing was published.
                directory.rmdir()


def _publish(staging: Path, names: list[str]) -> None:
    """Moves the files out of the staging folder. The manifest goes first, so that a reader notices a missing shard."""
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
