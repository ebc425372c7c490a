"""Finding the files that a user names, and writing files so that none is ever seen half written."""

import contextlib
import glob
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path

from keras_seq._core.types import PathLike, Paths

PARTIAL_PREFIX = ".keras_seq-partial-"


def existing_file(path: PathLike) -> Path:
    """Returns `path`, or raises unless it is a file."""
    path = Path(path).expanduser()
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
    path = Path(paths).expanduser()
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


@contextlib.contextmanager
def written_aside(path: PathLike) -> Iterator[Path]:
    """Yields a hidden sibling of `path` to write, which becomes `path` if the block ends without an error."""
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    try:
        yield partial
        commit(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def partial_path(path: Path) -> Path:
    """A unique hidden sibling of `path`. It keeps the suffix, by which Keras picks a format."""
    return path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(6)}{path.suffix}")


def commit(partial: Path, path: Path) -> None:
    """Renames a finished file, once its bytes have reached the disk, and sees that the new name reaches it too."""
    with partial.open("rb+") as file:
        os.fsync(file.fileno())
    partial.replace(path)
    with contextlib.suppress(OSError):  # Windows, and some network drives, cannot sync a folder.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def as_cell(value: object) -> object:
    """Quotes text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
