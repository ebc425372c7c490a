"""Finds the files that a user names."""

import glob
import os
import re
import zipfile
import zlib
from pathlib import Path

from keras_seq._core.files._remote import download, is_url
from keras_seq._core.types import PathLike, Paths


def readable(path: PathLike, recursive: bool = False, beside: str = "") -> Path:
    """A local path for `path`. A URL is downloaded first, with `recursive` and `beside` as in `download`."""
    if is_url(path):
        return download(os.fspath(path), recursive, beside)
    return Path(path).expanduser()


def existing_file(path: PathLike) -> Path:
    """Returns `path`, or raises unless it is a file."""
    path = readable(path)
    if path.is_dir():
        raise IsADirectoryError(f"Expected a file, but {path} is a folder.")
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    return path


def path_list(paths: Paths) -> list[PathLike]:
    """The argument `paths` as a list of one or more."""
    if isinstance(paths, str | os.PathLike):
        return [paths]
    listed = list(paths)
    if not listed:
        raise ValueError("`paths` must name at least one file. Received an empty list.")
    return listed


def find_files(paths: Paths) -> list[Path]:
    """Expands a file, a folder, a glob or a list of them.

    A list keeps its order. A folder or glob is sorted with numbers by value, and leaves out hidden files. A path that
    exists is never read as a glob.
    """
    if not isinstance(paths, str | os.PathLike):
        return [file for path in path_list(paths) for file in find_files(path)]
    path = readable(paths)
    if path.is_file():
        return [path]
    if path.is_dir():
        candidates = list(path.iterdir())
        message_if_none = f"The folder {path} holds no files."
    else:
        candidates = [Path(match) for match in glob.glob(str(path), recursive=True)]
        message_if_none = f"No file matches {path}."
    found = [file for file in candidates if file.is_file() and not file.name.startswith(".")]
    if not found:
        raise FileNotFoundError(message_if_none)
    return sorted(found, key=natural_key)


def natural_key(path: Path) -> tuple[list[int | str], str]:
    """A sort key that compares numbers by value, so that `part-2` comes before `part-10`."""
    parts: list[int | str] = list(re.split(r"([0-9]+)", str(path)))
    parts[1::2] = [int(digits) for digits in parts[1::2]]
    return parts, str(path)


def check_archive(path: Path) -> None:
    """Raises unless a `.keras` file is whole. Keras would call one that is cut short "not found"."""
    problem = None
    try:
        with zipfile.ZipFile(path) as archive:
            for required in ("config.json", "model.weights.h5"):
                archive.getinfo(required)  # Raises KeyError if it is absent.
            damaged_entry = archive.testzip()
            if damaged_entry:
                problem = f"{damaged_entry} does not match its checksum"
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, NotImplementedError, UnicodeError) as error:
        problem = str(error)
    if problem:
        raise ValueError(f"{path} is damaged, or is not a .keras file: {problem}")
