"""Finds the shards in a folder or glob, and notices gaps in their numbering."""

import glob
import os
import re
from pathlib import Path
from typing import NamedTuple

from keras_seq._core.files import find_files, is_copy, path_list, readable, shown_name
from keras_seq._core.types import Paths
from keras_seq.data.tfrecords import _frames as frames
from keras_seq.data.tfrecords import _manifest as manifest

# The files that other programs leave beside their shards.
_SIDECAR_NAME = re.compile(
    r"(?i).*\.(json|txt|md|csv|ya?ml|pbtxt|index|idx|crc)|_SUCCESS|LICENSE|README|thumbs\.db|desktop\.ini"
)
_NUMBERED_NAME = re.compile(r"(?P<prefix>.*\D|)(?P<number>\d+)-of-(?P<total>\d+)(?P<suffix>.*)")
# A larger number in a name is no count of shards, and may be a date.
_MAX_SHARDS = 1_000_000


class Shards(NamedTuple):
    """The files that the argument `paths` names."""

    #: The shards and our manifests, without the sidecar files of other programs.
    files: list[Path]
    #: A message for each numbered set of shards that is incomplete.
    gaps: list[str]
    #: The globs that were given. A folder is the glob of all its files.
    patterns: list[str]

    def is_missing(self, path: Path) -> bool:
        """Whether a shard that should exist does not. A copy of remote files holds only those that were asked for."""
        if os.path.isfile(path):
            return False
        if is_copy(path):
            return any(path.match(pattern) for pattern in self.patterns)
        return True


class _NumberedSet(NamedTuple):
    """What the shards with names such as `train-00001-of-00003.gz` have in common."""

    folder: Path
    prefix: str
    total: str
    suffix: str

    @classmethod
    def of(cls, folder: Path, match: re.Match[str]) -> "_NumberedSet":
        return cls(folder, match["prefix"], match["total"], match["suffix"])

    def numbers_on_disk(self) -> set[int]:
        numbers = set()
        for name in os.listdir(self.folder):
            match = _NUMBERED_NAME.fullmatch(name)
            if match and self.of(self.folder, match) == self:
                numbers.add(int(match["number"]))
        return numbers

    def path(self, number: int, digits: int) -> Path:
        return self.folder / f"{self.prefix}{number:0{digits}}-of-{self.total}{self.suffix}"


def shards_in(paths: Paths) -> Shards:
    """Lists the shards. A file that is named on its own is always read, and its set is not checked for gaps."""
    shards = Shards(files=[], gaps=[], patterns=[])
    for given in path_list(paths):
        path = readable(given, beside=manifest.NAME)
        if path.is_file():
            shards.files.append(path)
            continue
        files = [file for file in find_files(path) if not _is_sidecar(file)]
        if not files:
            raise FileNotFoundError(f"{shown_name(path)} holds only descriptions, such as JSON, and no records.")
        shards.files.extend(files)
        shards.patterns.append(_as_glob(path))
        shards.gaps.extend(_find_gaps(files, shards))
    return shards


def _as_glob(path: Path) -> str:
    if path.is_dir():
        return os.path.join(glob.escape(str(path)), "*")
    return str(path)


def _is_sidecar(path: Path) -> bool:
    """Whether a file is another program's note about the records. The content decides, if the name suggests it."""
    if path.name == manifest.NAME or not _SIDECAR_NAME.fullmatch(path.name):
        return False
    return not frames.starts_with_record(path)


def _find_gaps(files: list[Path], shards: Shards) -> list[str]:
    """A message for each numbered set among `files` that lacks a shard."""
    digits_by_set = {}
    for file in files:
        if match := _NUMBERED_NAME.fullmatch(file.name):
            digits_by_set[_NumberedSet.of(file.parent, match)] = len(match["number"])
    messages = [_describe_gap(numbered, digits, shards) for numbered, digits in digits_by_set.items()]
    return [message for message in messages if message]


def _describe_gap(numbered: _NumberedSet, digits: int, shards: Shards) -> str | None:
    """Names the first missing shard of a set, if any. One that a glob only leaves out is not missing."""
    total = int(numbered.total)
    present = numbered.numbers_on_disk()
    if len(present) >= total or total > _MAX_SHARDS:
        return None
    first = 1 if total in present else 0  # Some programs count from 1.
    for number in range(first, first + total):
        if number in present:
            continue
        path = numbered.path(number, digits)
        if shards.is_missing(path):
            return (
                f"{shown_name(numbered.folder)} has {len(present)} of the {total} shards that their names count. The "
                f"first that is missing is {path.name}."
            )
    return None
