"""Writes files so that none is ever seen half written."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from keras_seq._core.files._remote import is_url
from keras_seq._core.types import PathLike

PARTIAL_PREFIX = ".keras_seq-partial-"


def local_path(argument: str, path: PathLike) -> Path:
    """Refuses a URL, of which `Path` would make a local folder such as `s3:`."""
    if is_url(path):
        raise ValueError(
            f"`{argument}` must be on a local or mounted disk. Files are finished by a rename, and runs are guarded by "
            f"a lock, and an object store has neither. Copy the result there afterwards. Received: {os.fspath(path)}"
        )
    return Path(path).expanduser()


@contextlib.contextmanager
def written_aside(path: PathLike) -> Iterator[Path]:
    """Yields a hidden sibling of `path` to write, which becomes `path` if the block ends without an error."""
    path = local_path("path", path)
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
