"""Folders of shards as other programs leave them."""

import glob
import os
import re
from pathlib import Path
from typing import NamedTuple

from keras_seq._core.files import find_files, is_copy, readable, shown_name
from keras_seq._core.types import Paths
from keras_seq.data.tfrecords import _frames as frames
from keras_seq.data.tfrecords._manifest import NAME

_DESCRIPTION = re.compile(
    r"(?i).*\.(json|txt|md|csv|ya?ml|pbtxt|index|idx|crc)|_SUCCESS|LICENSE|README|thumbs\.db|desktop\.ini"
)
_NUMBERED = re.compile(r"(.*\D|)(\d+)-of-(\d+)(.*)")
# A larger number in a name is no count of shards, and may be a date.
_MAX_SHARDS = 1_000_000


class Shards(NamedTuple):
    #: With our manifest, but without what else describes the records.
    files: list[Path]
    #: A sentence for each set of shards that has gaps.
    gaps: list[str]
    #: The globs that were given, with a folder as a glob of all in it.
    patterns: list[str]

    def is_missing(self, path: Path) -> bool:
        """Whether a shard that should exist does not. A copy of remote files holds only those that were asked for."""
        if os.path.isfile(path):
            return False
        return not is_copy(path) or any(path.match(pattern) for pattern in self.patterns)


def shards_in(paths: Paths) -> Shards:
    """A file that is named on its own is always read, and is never part of a set."""
    shards = Shards([], [], [])
    for given in ([paths] if isinstance(paths, str | os.PathLike) else list(paths)) or find_files([]):
        path = readable(given, beside=NAME)
        if path.is_file():
            shards.files.append(path)
            continue
        files = [file for file in find_files(path) if file.name == NAME or not _is_description(file)]
        if not files:
            raise FileNotFoundError(f"{shown_name(path)} holds only descriptions, such as JSON, and no records.")
        shards.files.extend(files)
        shards.patterns.append(os.path.join(glob.escape(str(path)), "*") if path.is_dir() else str(path))
        shards.gaps.extend(_gaps(files, shards))
    return shards


def _is_description(path: Path) -> bool:
    return _DESCRIPTION.fullmatch(path.name) is not None and not frames.starts_with_record(path)


def _gaps(files: list[Path], shards: Shards) -> list[str]:
    """Names such as `train-00001-of-00003` say how many there are. Those that a glob leaves out are not missing."""
    gaps = []
    matches = [(file.parent, match) for file in files if (match := _NUMBERED.fullmatch(file.name))]
    sets = {(folder, match[1], match[3], match[4]): len(match[2]) for folder, match in matches}
    for (folder, start, total, end), digits in sets.items():
        count = int(total)
        siblings = filter(None, map(_NUMBERED.fullmatch, os.listdir(folder)))
        numbers = {int(match[2]) for match in siblings if (match[1], match[3], match[4]) == (start, total, end)}
        if len(numbers) >= count or count > _MAX_SHARDS:
            continue
        first = int(count in numbers)  # Some programs count from 1.
        absent = (number for number in range(first, first + count) if number not in numbers)
        names = (f"{start}{number:0{digits}}-of-{total}{end}" for number in absent)
        missing = next((name for name in names if shards.is_missing(folder / name)), None)
        if missing is not None:
            gaps.append(
                f"{shown_name(folder)} has {len(numbers)} of the {count} shards that their names count. The first "
                f"that is missing is {missing}."
            )
    return gaps
