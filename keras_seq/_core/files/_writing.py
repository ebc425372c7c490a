"""Writes files so that none is ever seen half written."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from keras_seq._core.files._remote import is_url, without_secrets
from keras_seq._core.types import PathLike

PARTIAL_PREFIX = ".keras_seq-partial-"
# A spreadsheet runs a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def local_path(argument: str, path: PathLike) -> Path:
    """Returns `path` as a `Path`, or raises if it is a URL, of which `Path` would make a local folder such as `s3:`."""
    if is_url(path):
        shown = without_secrets(os.fspath(path))
        raise ValueError(
            f"`{argument}` must be on a local or mounted disk. Files are finished by a rename, and runs are guarded by "
            f"a lock, and an object store has neither. Copy the result there afterwards. Received: {shown}"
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


@contextlib.contextmanager
def folder_written_aside(path: PathLike) -> Iterator[Path]:
    """Yields a hidden folder to fill, whose entries replace those of `path` if the block ends without an error.

    Other entries of `path` stay. Old and new entries are never in `path` together: a crash during the few renames
    leaves some missing, which no reader takes for a whole.
    """
    path = local_path("path", path)
    is_new = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    # Inside `path`, which may be a mount point or a link to another disk.
    scratch = partial_path(path / "folder")
    new = scratch / "new"
    old = scratch / "old"
    try:
        new.mkdir(parents=True)
        old.mkdir()
        yield new
        for file in filter(Path.is_file, new.rglob("*")):
            _sync(file)
        names = sorted(os.listdir(new))
        leaving = [(path / name, old / name) for name in names if os.path.lexists(path / name)]
        arriving = [(new / name, path / name) for name in names]
        _rename_all(leaving + arriving)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if is_new and not os.listdir(path):
            path.rmdir()


def _rename_all(moves: list[tuple[Path, Path]]) -> None:
    """Makes all the renames, or undoes those that it has made."""
    with contextlib.ExitStack() as undo:
        for source, target in moves:
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()


def _sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def partial_path(path: Path) -> Path:
    """A unique hidden sibling of `path`. It keeps the suffix, by which Keras picks a format."""
    return path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(6)}{path.suffix}")


def commit(partial: Path, path: Path) -> None:
    """Renames a finished file, once its bytes have reached the disk, and sees that the new name reaches it too."""
    _sync(partial)
    partial.replace(path)
    with contextlib.suppress(OSError):  # Windows, and some network drives, cannot sync a folder.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def as_cell(value: object) -> object:
    """Quotes text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
