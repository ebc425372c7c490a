"""Scans the shards once, to learn where each intact record lies and what features the records have."""

import array
import bisect
import contextlib
import warnings
from collections.abc import Collection
from pathlib import Path

import google_crc32c
import numpy as np

from keras_seq._core import checks
from keras_seq._core.files import PARTIAL_PREFIX
from keras_seq._core.types import Paths
from keras_seq.data.tfrecords import _frames as frames
from keras_seq.data.tfrecords import _manifest as manifest
from keras_seq.data.tfrecords._folders import Shards, shards_in
from keras_seq.data.tfrecords._losses import LossReport
from keras_seq.data.tfrecords._manifest import FeatureType, ShardSize
from keras_seq.data.tfrecords._shard import Shard
from keras_seq.data.tfrecords._survey import Survey

# Each call of the survey has a fixed cost, so it gets records in blocks of this size, which run across shards.
_SURVEY_RECORDS = 4096
_SURVEY_BYTES = 1 << 22


class RecordIndex:
    """The places of the intact records, which are numbered across all shards.

    Args:
        paths, on_corrupt: As in `tfrecord_dataset`.
        wanted: The names of the features to survey, or None for all.

    Attributes:
        shards: The files, without any manifest.
        offsets, lengths: For each record, its offset in its shard, and the length of its payload.
        firsts: The number of each shard's first record, followed by `size`.
        size: The number of records.
        declared: The type of each feature that a manifest names.
        survey: What the records themselves hold.
        digest: The CRC-32C of all intact records.
    """

    def __init__(self, paths: Paths, wanted: Collection[str] | None, on_corrupt: str) -> None:
        checks.choice("on_corrupt", on_corrupt, ["error", "skip"])
        losses = LossReport(skip=on_corrupt == "skip")
        found = shards_in(paths)
        self.shards = [Shard(path) for path in found.files if path.name != manifest.NAME]
        for gap in found.gaps:
            losses.add(gap)

        manifests = _Manifests(found, wanted, losses)
        self.declared = manifests.features

        scan = _Scan(self.shards, wanted, losses)
        scan.run()
        self.survey = scan.survey
        self.digest = scan.digest
        self.offsets, self.lengths, self.firsts = scan.valid_examples()
        self.size = len(self.offsets)

        for number, shard in enumerate(self.shards):
            losses.close_shard(shard, self._shard_size(number), manifests.shard_sizes.get(shard.path))
        for message in losses.warnings:
            warnings.warn(message, stacklevel=3)
        if not self.size:
            raise _no_records(found.files)

    @property
    def feature_names(self) -> list[str]:
        """The declared features in their manifests' order, and then the others, sorted."""
        return list(dict.fromkeys([*self.declared, *sorted(self.survey.names)]))

    def _shard_size(self, number: int) -> ShardSize:
        lengths = self.lengths[self.firsts[number] : self.firsts[number + 1]]
        return ShardSize(len(lengths), int(lengths.sum(dtype=np.int64)))


class _Manifests:
    """Merges the manifests that lie beside the shards, and reports the shards that they list in vain."""

    def __init__(self, found: Shards, wanted: Collection[str] | None, losses: LossReport) -> None:
        self.features: dict[str, FeatureType] = {}
        self.shard_sizes: dict[Path, ShardSize] = {}
        self._first_folders: dict[str, Path] = {}

        chosen = [path.absolute() for path in found.files]
        for folder in dict.fromkeys(path.parent for path in chosen):
            content = _manifest_in(folder)
            if content is None:
                continue
            sizes = {folder / name: size for name, size in content.shards.items()}
            is_about_other_files = {*sizes, folder / manifest.NAME}.isdisjoint(chosen)
            if is_about_other_files:
                continue
            self.shard_sizes.update(sizes)
            for path, size in sizes.items():
                if found.is_missing(path):
                    losses.add(f"{path} is missing, with the {size.records} records that {manifest.NAME} lists for it.")
            for name, declared in content.features.items():
                if wanted is None or name in wanted:
                    self._declare(name, declared, folder)

    def _declare(self, name: str, declared: FeatureType, folder: Path) -> None:
        known = self.features.get(name, declared)
        first_folder = self._first_folders.setdefault(name, folder)
        shape = manifest.joint_shape(known.shape, declared.shape)
        if declared.dtype != known.dtype or shape is None:
            raise ValueError(
                f"Feature {name!r} changes type or shape: it is {known.dtype} {known.shape} in {first_folder}, and "
                f"{declared.dtype} {declared.shape} in {folder}."
            )
        self.features[name] = FeatureType(declared.dtype, shape)


class _Scan:
    """Reads every record, notes its place, and hands it to the survey."""

    def __init__(self, shards: list[Shard], wanted: Collection[str] | None, losses: LossReport) -> None:
        self.survey = Survey(wanted, self._describe_place)
        self.digest = 0
        self._shards = shards
        self._losses = losses
        # Compact arrays, since there may be many millions of records.
        self._offsets = array.array("q")
        self._lengths = array.array("i")
        self._firsts: list[int] = []
        #: The numbers of the records that match their checksums, but are not examples.
        self._invalid: list[int] = []

    def run(self) -> None:
        block: list[bytes] = []
        block_bytes = 0
        for shard in self._shards:
            self._firsts.append(len(self._offsets))
            with contextlib.closing(frames.scan(shard.path, shard.is_gzip)) as parts:
                for part in parts:
                    if isinstance(part, frames.Damage):
                        self._losses.add_damage(shard, part)
                        continue
                    offset, payload = part
                    self._offsets.append(offset)
                    self._lengths.append(len(payload))
                    block.append(payload)
                    block_bytes += len(payload)
                    if len(block) >= _SURVEY_RECORDS or block_bytes >= _SURVEY_BYTES:
                        self._survey_latest(block)
                        block = []
                        block_bytes = 0
        if block:
            self._survey_latest(block)

    def valid_examples(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `offsets`, `lengths` and `firsts` of the index, which leave out the records that are not examples."""
        offsets = np.asarray(self._offsets)
        lengths = np.asarray(self._lengths)
        firsts = np.array([*self._firsts, len(offsets)])
        if not self._invalid:
            return offsets, lengths, firsts
        if len(self._invalid) == len(offsets):
            raise _holds_no_examples(self._shards[self._shard_number(0)])
        firsts -= np.searchsorted(self._invalid, firsts)
        return np.delete(offsets, self._invalid), np.delete(lengths, self._invalid), firsts

    def _survey_latest(self, payloads: list[bytes]) -> None:
        self.digest = google_crc32c.extend(self.digest, b"".join(payloads))
        end = len(self._offsets)
        invalid = self.survey.add(range(end - len(payloads), end), payloads)
        for record in invalid:
            number = self._shard_number(record)
            if not self._losses.skip and set(invalid).issuperset(self._records_of(number)):
                raise _holds_no_examples(self._shards[number])
            damage = frames.Damage(self._offsets[record], "it is not a valid Example or SequenceExample", lost=1)
            self._losses.add_damage(self._shards[number], damage)
        self._invalid += invalid

    def _shard_number(self, record: int) -> int:
        return bisect.bisect_right(self._firsts, record) - 1

    def _records_of(self, shard_number: int) -> range:
        """The records of a shard that have been read so far."""
        bounds = [*self._firsts, len(self._offsets)]
        return range(bounds[shard_number], bounds[shard_number + 1])

    def _describe_place(self, record: int) -> str:
        shard = self._shards[self._shard_number(record)]
        return f"{shard.path} at {shard.describe_offset(self._offsets[record])}"


def _manifest_in(folder: Path) -> manifest.Manifest | None:
    if folder.name.startswith(PARTIAL_PREFIX):
        raise ValueError(f"{folder} is what an interrupted write left behind, and not a whole data set.")
    path = folder / manifest.NAME
    if not path.is_file():
        return None
    return manifest.read_manifest(path)


def _holds_no_examples(shard: Shard) -> ValueError:
    return ValueError(
        f"{shard.path} is intact, but its records are not Example or SequenceExample messages. They may be "
        "serialized tensors, or TensorBoard's events. Leave the file out, or use `tf.data.TFRecordDataset`."
    )


def _no_records(files: list[Path]) -> ValueError:
    if len(files) == 1:
        return ValueError(f"There are no intact records in {files[0]}.")
    return ValueError(f"There are no intact records in {files[0]} or the {len(files) - 1} other files.")
