"""Copies what a URL names to a local folder, through fsspec.

The loaders shuffle by jumping about in their files, pass after pass, which over a network would take a request for
each example. So each file is downloaded once, and kept until the process ends.
"""

import atexit
import functools
import glob
import hashlib
import os
import re
import tempfile
from pathlib import Path

from keras_seq._core import checks
from keras_seq._core.types import PathLike

_PREFIX = "keras_seq-downloads-"


def is_url(path: PathLike) -> bool:
    return isinstance(path, str) and re.match(r"(\w+::)*[A-Za-z][\w+.-]+://", path) is not None


def fetched(url: str, recursive: bool, beside: str) -> Path:
    """The file, folder or glob that stands for `url` in the copy.

    With `recursive`, a folder has its subfolders. A file called `beside` comes too, where one lies beside the others.
    """
    system, root = checks.extra("fsspec.core", "remote", f"Reading {url}").url_to_fs(url)
    system.invalidate_cache()
    if is_file := system.isfile(root):
        names = [root]
    elif glob.has_magic(root) and not system.isdir(root):
        names = [name for name, info in system.glob(root, detail=True).items() if info["type"] == "file"]
    else:
        names = system.find(root, maxdepth=None if recursive else 1)
    if not names:
        raise FileNotFoundError(f"No file matches {url}.")
    if beside:
        names += filter(system.isfile, {f"{name.rpartition('/')[0]}/{beside}" for name in names})
    # Files that have changed get another folder, so that a loader of the old ones goes on reading those.
    versions = {name: system.ukey(name) for name in sorted(names)}
    copy = Path(_scratch().name, f"{_number([url, versions]):x}")
    for name, version in versions.items():
        if not (path := _place(copy, name)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=_scratch().name) as aside:
                system.get_file(name, partial := os.path.join(aside, "file"))
                os.utime(partial, (0, _number(version) % 2**30))  # A resumed run knows a file by its size and time.
                os.replace(partial, path)
    return _place(copy, names[0] if is_file else root)


def is_copy(path: Path) -> bool:
    """A copy holds only the files that were asked for."""
    return any(part.startswith(_PREFIX) for part in path.parts)


def shown_name(path: Path) -> str:
    """A local path as it is, and a copy by its place in the store."""
    starts = [i + 2 for i, part in enumerate(path.parts) if part.startswith(_PREFIX)]
    return "/".join(path.parts[starts[0] :]) if starts else str(path)


def _place(copy: Path, name: str) -> Path:
    """A key may hold anything, and none may lead out of the copy. A URL's query is no part of its file's name."""
    parts = (name.partition("?")[0] if "://" in name else name).split("/")
    return copy.joinpath(*(re.sub(r"^\.\.$|[\\:]", "_", part) for part in parts if part))


def _number(value: object) -> int:
    return int(hashlib.sha256(repr(value).encode()).hexdigest()[:12], 16)


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    return folder
