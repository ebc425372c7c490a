"""Finds the files that a user names."""

import glob
import os
import re
import zipfile
import zlib
from pathlib import Path

from keras_seq._core.files._remote import fetched, is_url
from keras_seq._core.types import PathLike, Paths


def readable(path: PathLike, recursive: bool = False, beside: str = "") -> Path:
    """`path` itself, or for a URL the same file, folder or glob in a local copy."""
    return fetched(os.fspath(path), recursive, beside) if is_url(path) else Path(path).expanduser()


def existing_file(path: PathLike) -> Path:
    """Returns `path`, or raises unless it is a file."""
    path = readable(path)
    if path.is_dir():
        raise IsADirectoryError(f"Expected a file, but {path} is a folder.")
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    return path


def find_files(paths: Paths) -> list[Path]:
    """Expands a file, a folder, a glob or a list of them.

    A list keeps its order. A folder or glob is sorted with numbers by value, and leaves out hidden files. A path that
    exists is never read as a glob.
    """
    if not isinstance(paths, str | os.PathLike):
        found = [file for path in paths for file in find_files(path)]
        if not found:
            raise ValueError("`paths` must name at least one file. Received an empty list.")
        return found
    path = readable(paths)
    if path.is_file():
        return [path]
    matches = path.iterdir() if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))
    found = sorted((file for file in matches if file.is_file() and not file.name.startswith(".")), key=natural_key)
    if not found:
        raise FileNotFoundError(f"The folder {path} holds no files." if path.is_dir() else f"No file matches {path}.")
    return found


def natural_key(path: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], str(path)


def check_archive(path: Path) -> None:
    """Raises unless a `.keras` file is whole. Keras would call one that is cut short "not found"."""
    try:
        with zipfile.ZipFile(path) as archive:
            archive.getinfo("config.json"), archive.getinfo("model.weights.h5")
            problem = (name := archive.testzip()) and f"{name} does not match its checksum"
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, NotImplementedError, UnicodeError) as error:
        problem = str(error)
    if problem:
        raise ValueError(f"{path} is damaged, or is not a .keras file: {problem}")
