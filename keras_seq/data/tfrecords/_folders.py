"""Folders of shards as other programs leave them."""

import collections
import os
import re
from pathlib import Path

from keras_seq._core.files import find_files, is_copy, readable
from keras_seq._core.types import Paths
from keras_seq.data.tfrecords import _frames as frames
from keras_seq.data.tfrecords._manifest import NAME

_DESCRIPTION = re.compile(
    r"(?i).*\.(json|txt|md|csv|ya?ml|pbtxt|index|idx|crc)|_SUCCESS|LICENSE|README|thumbs\.db|desktop\.ini"
)
_NUMBERED = re.compile(r"(.*\D|)(\d+)-of-(\d+)(.*)")


def shards_in(paths: Paths) -> tuple[list[Path], list[str]]:
    """The files, with our manifest but without what else describes them, and a sentence for each set that has gaps.

    A file that is named on its own is always read, and is never part of a set.
    """
    found, gaps = list[Path](), list[str]()
    for given in ([paths] if isinstance(paths, str | os.PathLike) else list(paths)) or find_files([]):
        path = readable(given, beside=NAME)
        if path.is_file():
            found.append(path)
            continue
        files = [file for file in find_files(path) if file.name == NAME or not _is_description(file)]
        if not files:
            raise FileNotFoundError(f"{given} holds only descriptions, such as JSON, and no records.")
        found += files
        gaps += _gaps(files) if path.is_dir() or not is_copy(path) else []
    return found, gaps


def _is_description(path: Path) -> bool:
    return _DESCRIPTION.fullmatch(path.name) is not None and not frames.starts_with_record(path)


def _gaps(files: list[Path]) -> list[str]:
    """Names such as `train-00001-of-00003` say how many there are. Those that a glob leaves out are not missing."""
    sets = collections.defaultdict[tuple[Path, str, str, str], set[int]](set)
    for folder in {file.parent for file in files}:
        for match in filter(None, map(_NUMBERED.fullmatch, os.listdir(folder))):
            sets[folder, match[1], match[3], match[4]].add(int(match[2]))
    matches = [(file.parent, parts) for file in files if (parts := _NUMBERED.fullmatch(file.name))]
    gaps = []
    for key in dict.fromkeys((folder, match[1], match[3], match[4]) for folder, match in matches):
        (folder, start, total, end), numbers = key, sets[key]
        if len(numbers) < int(total):
            first = next(n for n in range(int(int(total) in numbers), int(total) + 1) if n not in numbers)
            gaps.append(
                f"{folder} has {len(numbers)} of the {int(total)} shards that their names count. The first that is "
                f"missing is {start}{first:0{len(total)}}-of-{total}{end}."
            )
    return gaps
