"""Temporary folders for encoded rows. One that a killed process leaves behind is deleted by the next."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

_PREFIX = "keras_seq-rows-"
_LOCK = "lock"


@contextlib.contextmanager
def scratch_folder(parent: Path | None) -> Iterator[Path]:
    """Makes a folder in `parent`, or among the system's temporary files. It first deletes those of dead processes."""
    parent = parent or Path(tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True)
    for lock in parent.glob(f"{_PREFIX}*/{_LOCK}"):
        # A live process holds its lock, and another user's folder cannot be opened.
        with contextlib.suppress(filelock.Timeout, OSError):
            filelock.FileLock(lock).acquire(timeout=0).lock.release()
            shutil.rmtree(lock.parent)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True) as folder,
        filelock.FileLock(Path(folder, _LOCK)),
    ):
        yield Path(folder)
