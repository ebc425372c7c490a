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
import urllib.parse
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from keras_seq._core import checks
from keras_seq._core.types import PathLike

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_PREFIX = "keras_seq-downloads-"
# The empty keys by which S3's console and Hadoop mark a folder.
_MARKERS = ("/", "_$folder$")
# A password may hold a slash, as the secret keys of AWS do.
_USER = re.compile(r"://([^\s/:@]*:(?!\d+/|/)[^\s?]*|[^\s/?]+)@")
_QUERY = re.compile(r"(://[^\s?]*)\?([\w.%-]+=[^\s'\"]*)")
_SHORTEST_TOKEN = 8
# What cannot be part of a file's name.
_UNFIT = re.compile(r'^\.\.?$|[\\:<>"|]' if os.name == "nt" else r"^\.\.?$")


def is_url(path: PathLike) -> bool:
    return isinstance(path, str) and re.match(r"(\w+::)*[A-Za-z][\w+.-]+://", path) is not None


def without_secrets(text: str) -> str:
    """`text` without the user, password and query of any URL in it. A query may hold a signature."""
    return _QUERY.sub(r"\1", _USER.sub("://", text))


def fetched(url: str, recursive: bool, beside: str) -> Path:
    """The file, folder or glob that stands for `url` in the copy.

    With `recursive`, a folder has its subfolders. A file called `beside` comes too, where one lies beside the others.
    """
    fsspec = checks.extra("fsspec.core", "remote", f"Reading {without_secrets(url)}")
    secrets = _secrets_of(url)
    try:
        system, root = fsspec.url_to_fs(url)
        return _copied(url, system, root, recursive, beside)
    except Exception as error:
        if not secrets:
            raise
        # The store's own errors, and their causes, quote the URL or parts of it.
        message = without_secrets(f"Cannot read {url} ({type(error).__name__}): {error}")
        for secret in secrets:
            message = message.replace(secret, "***")
        kind = next((kind for kind in (FileNotFoundError, PermissionError) if isinstance(error, kind)), OSError)
    raise kind(message)


def _secrets_of(url: str) -> list[str]:
    """The password and the query, and each long value of the query, as written and as decoded. Longest first."""
    found = [match[1].partition(":")[2] or match[1] for match in _USER.finditer(url)]
    for match in _QUERY.finditer(url):
        values = [pair.partition("=")[2] for pair in match[2].split("&")]
        found += [match[2], *(value for value in values if len(value) >= _SHORTEST_TOKEN)]
    return sorted({*found, *map(urllib.parse.unquote, found)}, key=len, reverse=True)


def _copied(url: str, system: "AbstractFileSystem", root: str, recursive: bool, beside: str) -> Path:
    system.invalidate_cache()
    names = _listed(system, root, recursive)
    if not names:
        raise FileNotFoundError(f"No file matches {url}.")
    if beside:
        names += filter(system.isfile, {f"{name.rpartition('/')[0]}/{beside}" for name in names})
    # Files that have changed get another folder, so that a loader of the old ones goes on reading those.
    versions = {name: system.ukey(name) for name in sorted(names)}
    copy = Path(_scratch().name, f"{_number([url, versions]):x}")
    for name, version in versions.items():
        path = _place(copy, name)
        if path.exists():
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_scratch().name) as aside:
            partial = os.path.join(aside, "file")
            system.get_file(name, partial)
            os.utime(partial, (0, _number(version) % 2**30))  # A resumed run knows a file by its size and time.
            os.replace(partial, path)
    return _place(copy, root)


def _listed(system: "AbstractFileSystem", root: str, recursive: bool) -> list[str]:
    """The keys that `root` names. A store may list a folder as an empty file too, with or without a last slash."""
    if not root.endswith("/") and system.isfile(root) and system.size(root) != 0:
        return [root]
    if glob.has_magic(root) and not system.exists(root):
        names = [name for name, info in system.glob(root, detail=True).items() if info["type"] == "file"]
    else:
        names = system.find(root, maxdepth=None if recursive else 1)
    folders = {str(folder) for name in names for folder in PurePosixPath(name).parents}
    return [name for name in names if not name.endswith(_MARKERS) and str(PurePosixPath(name)) not in folders]


def is_copy(path: Path) -> bool:
    """A copy holds only the files that were asked for."""
    return any(part.startswith(_PREFIX) for part in path.parts)


def shown_name(path: Path) -> str:
    """A local path as it is, and a copy by its place in the store."""
    starts = [i + 2 for i, part in enumerate(path.parts) if part.startswith(_PREFIX)]
    if not starts:
        return str(path)
    return "/".join(path.parts[starts[0] :])


def _place(copy: Path, name: str) -> Path:
    """Where a key lies in the copy: under its own name, as far as this system allows, and never outside the copy."""
    if "://" in name:  # The web's keys are URLs.
        name = _USER.sub("://", name).partition("?")[0].partition("://")[2]
    parts = [_UNFIT.sub(_escaped, part) for part in name.split("/") if part]
    return copy.joinpath(*parts)


def _escaped(match: re.Match[str]) -> str:
    """As in a URL, which is also how the names of Parquet partitions are decoded."""
    return "".join(f"%{ord(character):02X}" for character in match[0])


def _number(value: object) -> int:
    return int(hashlib.sha256(repr(value).encode()).hexdigest()[:12], 16)


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    return folder
