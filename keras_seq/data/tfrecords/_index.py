"""The one scan up front: where every good record is, what the records hold, and what is damaged or missing."""

import array
import bisect
import contextlib
import os
import warnings
from collections.abc import Collection
from pathlib import Path

import google_crc32c
import numpy as np

from keras_seq._core import checks
from keras_seq._core.files import PARTIAL_PREFIX
from keras_seq._core.types import Paths, Shape
from keras_seq.data.tfrecords import _frames as frames
from keras_seq.data.tfrecords._folders import shards_in
from keras_seq.data.tfrecords._manifest import NAME, Manifest, joint_shape, read_manifest
from keras_seq.data.tfrecords._survey import Survey

_SURVEY_RECORDS = 4096
_SURVEY_BYTES = 1 << 22


def stamp(status: os.stat_result) -> tuple[int, int]:
    """What tells that a file is not the one that was scanned."""
    return status.st_size, status.st_mtime_ns


class Index:
    """Records are numbered across the files, and those of file `i` start at `firsts[i]`."""

    def __init__(self, paths: Paths, wanted: Collection[str] | None, on_corrupt: str) -> None:
        self.skip = checks.choice("on_corrupt", on_corrupt, ["error", "skip"]) == "skip"
        self._shards = shards_in(paths)
        found = self._shards.files
        self.files = [path.absolute() for path in found if path.name != NAME]
        self.stamps = [stamp(path.stat()) for path in self.files]
        self.gzip = [frames.is_gzip(path) for path in self.files]
        #: The dtype and shape of each feature that a manifest names.
        self.declared: dict[str, tuple[str, Shape]] = {}
        self.survey = Survey(wanted, self._place)
        #: The CRC-32C of all intact records.
        self.digest = 0

        self._warnings: list[str] = []
        for gap in self._shards.gaps:
            self._refuse_or_warn(gap)
        self._damage: dict[int, frames.Damage] = {}
        self._firsts: list[int] = []
        self._offsets, self._lengths = array.array("q"), array.array("i")
        expected = self._read_manifests(found, wanted)
        unreadable = self._scan()

        self.offsets, self.lengths = np.asarray(self._offsets), np.asarray(self._lengths)
        self.firsts = np.array([*self._firsts, len(self.offsets)])
        if unreadable and len(unreadable) == len(self.offsets):
            raise self._other_type(bisect.bisect_right(self._firsts, 0) - 1)
        if unreadable:
            self.offsets, self.lengths = np.delete(self.offsets, unreadable), np.delete(self.lengths, unreadable)
            self.firsts -= np.searchsorted(unreadable, self.firsts)
        self.size = len(self.offsets)
        for i, path in enumerate(self.files):
            self._account(i, expected.get(path))
        for message in self._warnings:
            warnings.warn(message, stacklevel=3)
        if not self.size:
            others = f" or the {len(found) - 1} other files" if len(found) > 1 else ""
            raise ValueError(f"There are no intact records in {found[0]}{others}.")

    def _read_manifests(self, found: list[Path], wanted: Collection[str] | None) -> dict[Path, tuple[int, int]]:
        expected, chosen = {}, {path.absolute() for path in found}
        origins: dict[str, Path] = {}
        for folder in dict.fromkeys(path.absolute().parent for path in found):
            if folder.name.startswith(PARTIAL_PREFIX):
                raise ValueError(f"{folder} is what an interrupted write left behind, and not a whole data set.")
            if not (folder / NAME).is_file():
                continue
            manifest = read_manifest(folder / NAME)
            shards = {folder / name: counts for name, counts in manifest.shards.items()}
            if chosen.isdisjoint([*shards, folder / NAME]):
                continue
            expected.update(shards)
            for path, (records, _) in shards.items():
                if self._shards.is_missing(path):
                    self._refuse_or_warn(f"{path} is missing, with the {records} records that {NAME} lists for it.")
            self._declare(manifest, folder, origins, wanted)
        return expected

    def _declare(
        self, manifest: Manifest, folder: Path, origins: dict[str, Path], wanted: Collection[str] | None
    ) -> None:
        for name, (dtype, shape) in manifest.features.items():
            if wanted is not None and name not in wanted:
                continue
            known_dtype, known_shape = self.declared.get(name, (dtype, shape))
            joint, origin = joint_shape(known_shape, shape), origins.setdefault(name, folder)
            if dtype != known_dtype or joint is None:
                raise ValueError(
                    f"Feature {name!r} changes type or shape: it is {known_dtype} {known_shape} in {origin}, and "
                    f"{dtype} {shape} in {folder}."
                )
            self.declared[name] = dtype, joint

    def _scan(self) -> list[int]:
        """Fills the index, and returns the numbers of the intact records that are not examples."""
        unreadable: list[int] = []
        # The survey has a cost for each call, so its blocks run across files.
        waiting: list[bytes] = []
        waiting_bytes = 0
        for i, path in enumerate(self.files):
            self._firsts.append(len(self._offsets))
            with contextlib.closing(frames.scan(path, self.gzip[i])) as parts:
                for part in parts:
                    if isinstance(part, frames.Damage):
                        self._damaged(i, part)
                        continue
                    offset, payload = part
                    self._offsets.append(offset)
                    self._lengths.append(len(payload))
                    waiting.append(payload)
                    waiting_bytes += len(payload)
                    if len(waiting) >= _SURVEY_RECORDS or waiting_bytes >= _SURVEY_BYTES:
                        unreadable += self._survey(waiting)
                        waiting, waiting_bytes = [], 0
        return unreadable + self._survey(waiting)

    def _survey(self, latest: list[bytes]) -> list[int]:
        self.digest = google_crc32c.extend(self.digest, b"".join(latest))
        numbers = range(len(self._offsets) - len(latest), len(self._offsets))
        unreadable = self.survey.add(numbers, latest) if latest else []
        for number in unreadable:
            i = bisect.bisect_right(self._firsts, number) - 1
            if not self.skip and {*range(self._firsts[i], [*self._firsts, numbers.stop][i + 1])} <= {*unreadable}:
                raise self._other_type(i)
            self._damaged(i, frames.Damage(self._offsets[number], "it is not a valid Example or SequenceExample", 1))
        return unreadable

    def _other_type(self, i: int) -> ValueError:
        return ValueError(
            f"{self.files[i]} is intact, but its records are not Example or SequenceExample messages. They may be "
            "serialized tensors, or TensorBoard's events. Leave the file out, or use `tf.data.TFRecordDataset`."
        )

    def _place(self, number: int) -> str:
        i = bisect.bisect_right(self._firsts, number) - 1
        return f"{self.files[i]} at {self._offset(i, self._offsets[number])}"

    def _offset(self, i: int, offset: int) -> str:
        return f"offset {offset}{' of the decompressed data' if self.gzip[i] else ''}"

    def _damaged(self, i: int, damage: frames.Damage) -> None:
        if not self.skip:
            self._refuse_or_warn(
                f"{self.files[i]} has a damaged record at {self._offset(i, damage.offset)}: {damage.problem}."
            )
        if earlier := self._damage.get(i):
            damage = min(earlier, damage)._replace(lost=earlier.lost + damage.lost)
        self._damage[i] = damage

    def _account(self, i: int, expected: tuple[int, int] | None) -> None:
        """Compares a file with its manifest, and sums up its losses."""
        path, lengths = self.files[i], self.lengths[self.firsts[i] : self.firsts[i + 1]]
        kept, size = len(lengths), int(lengths.sum(dtype=np.int64))
        if expected and expected != (kept, size) and not (kept < expected[0] and size <= expected[1]):
            raise ValueError(
                f"{path} is not the shard that {NAME} describes. Expected {expected[0]} records of {expected[1]} "
                f"bytes in all, found {kept} of {size}."
            )
        if damage := self._damage.get(i):
            lost = expected[0] - kept if expected else damage.lost
            skipped = "1 damaged record" if lost == 1 else f"{lost} damaged records"
            self._warnings.append(
                f"{path}: skipped {skipped}{'' if expected else ' or more'}, and kept {kept}. The first damage is at "
                f"{self._offset(i, damage.offset)}: {damage.problem}."
            )
        elif expected and kept < expected[0]:
            self._refuse_or_warn(
                f"{path} is cut short at {self._offset(i, size + kept * frames.FRAME)}: {expected[0] - kept} of the "
                f"{expected[0]} records that {NAME} lists are missing."
            )

    def _refuse_or_warn(self, message: str) -> None:
        if not self.skip:
            raise ValueError(f'{message} Pass on_corrupt="skip" to read what is intact.')
        self._warnings.append(message)
