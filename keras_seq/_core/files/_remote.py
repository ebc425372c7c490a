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

_SCRATCH_PREFIX = "keras_seq-downloads-"
# The empty keys by which S3's console and Hadoop mark a folder.
_FOLDER_MARKERS = ("/", "_$folder$")
# A password may hold a slash, as the secret keys of AWS do.
_USER = re.compile(r"://([^\s/:@]*:(?!\d+/|/)[^\s?]*|[^\s/?]+)@")
_QUERY = re.compile(r"(://[^\s?]*)\?([\w.%-]+=[^\s'\"]*)")
# A shorter value in a query is no secret, and hiding it would garble the message.
_MIN_SECRET_LENGTH = 8
_URL_START = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
# What cannot be part of a file's name.
_UNFIT_FOR_NAME = re.compile(r'^\.\.?$|[\\:<>"|]' if os.name == "nt" else r"^\.\.?$")


def is_url(path: PathLike) -> bool:
    return isinstance(path, str) and _URL_START.match(path) is not None


def without_secrets(text: str) -> str:
    """`text` without the user, password and query of any URL in it. A query may hold a signature."""
    return _QUERY.sub(r"\1", _USER.sub("://", text))


def download(url: str, recursive: bool, beside: str) -> Path:
    """Copies the files that `url` names, and returns the file, folder or glob that stands for it in the copy.

    Args:
        url: A file, a folder or a glob.
        recursive: Whether a folder comes with its subfolders.
        beside: The name of a file to copy too, wherever one lies beside the others. It may be empty.
    """
    fsspec = checks.extra("fsspec.core", "remote", f"Reading {without_secrets(url)}")
    secrets = _secrets_of(url)
    try:
        system, root = fsspec.url_to_fs(url)
        return _copy_files(url, system, root, recursive, beside)
    except Exception as error:
        if not secrets:
            raise
        censored = _censored(error, url, secrets)
    # Raised outside the `except`, so that the store's own error, which quotes the URL, is not kept as its context.
    raise censored


def _censored(error: Exception, url: str, secrets: list[str]) -> OSError:
    """An error that says the same as the store's, without the secrets."""
    message = without_secrets(f"Cannot read {url} ({type(error).__name__}): {error}")
    for secret in secrets:
        message = message.replace(secret, "***")
    for error_class in (FileNotFoundError, PermissionError):
        if isinstance(error, error_class):
            return error_class(message)
    return OSError(message)


def _secrets_of(url: str) -> list[str]:
    """The password and the query, and each long value of the query, as written and as decoded. Longest first."""
    found = set()
    for match in _USER.finditer(url):
        credentials = match[1]
        _, _, password = credentials.partition(":")
        found.add(password or credentials)
    for match in _QUERY.finditer(url):
        query = match[2]
        found.add(query)
        for pair in query.split("&"):
            _, _, value = pair.partition("=")
            if len(value) >= _MIN_SECRET_LENGTH:
                found.add(value)
    decoded = {urllib.parse.unquote(secret) for secret in found}
    return sorted(found | decoded, key=len, reverse=True)


def _copy_files(url: str, system: "AbstractFileSystem", root: str, recursive: bool, beside: str) -> Path:
    system.invalidate_cache()
    names = _list_keys(system, root, recursive)
    if not names:
        raise FileNotFoundError(f"No file matches {url}.")
    if beside:
        folders = {name.rpartition("/")[0] for name in names}
        candidates = [f"{folder}/{beside}" for folder in folders]
        names += [name for name in candidates if system.isfile(name)]
    # Files that have changed get another folder, so that a loader of the old ones goes on reading those.
    versions = {name: system.ukey(name) for name in sorted(names)}
    copy = Path(_scratch_folder().name, f"{_hash([url, versions]):x}")
    for name, version in versions.items():
        path = _path_in_copy(copy, name)
        if not path.exists():
            _copy_file(system, name, version, path)
    return _path_in_copy(copy, root)


def _copy_file(system: "AbstractFileSystem", name: str, version: object, path: Path) -> None:
    """Downloads one file, which appears at `path` only when it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=_scratch_folder().name) as aside:
        partial = os.path.join(aside, "file")
        system.get_file(name, partial)
        # A resumed run knows a file by its size and time, so the time depends only on the version.
        modified = _hash(version) % 2**30
        os.utime(partial, (0, modified))
        os.replace(partial, path)


def _list_keys(system: "AbstractFileSystem", root: str, recursive: bool) -> list[str]:
    """The keys that `root` names. A store may list a folder as an empty file too, with or without a last slash."""
    is_one_file = not root.endswith("/") and system.isfile(root) and system.size(root) != 0
    if is_one_file:
        return [root]
    if glob.has_magic(root) and not system.exists(root):
        names = [name for name, info in system.glob(root, detail=True).items() if info["type"] == "file"]
    else:
        names = system.find(root, maxdepth=None if recursive else 1)
    folders = {str(folder) for name in names for folder in PurePosixPath(name).parents}
    return [name for name in names if not name.endswith(_FOLDER_MARKERS) and str(PurePosixPath(name)) not in folders]


def is_copy(path: Path) -> bool:
    """Whether a path lies in a local copy of remote files."""
    return any(part.startswith(_SCRATCH_PREFIX) for part in path.parts)


def shown_name(path: Path) -> str:
    """How to name a path in a message: a local one as it is, and a copy by its place in the store."""
    for i, part in enumerate(path.parts):
        if part.startswith(_SCRATCH_PREFIX):
            return "/".join(path.parts[i + 2 :])  # After the scratch folder and the folder of this copy.
    return str(path)


def _path_in_copy(copy: Path, name: str) -> Path:
    """Where a key lies in the copy: under its own name, as far as this system allows, and never outside the copy."""
    if "://" in name:  # The web's keys are URLs.
        name = _USER.sub("://", name)
        name, _, _ = name.partition("?")
        _, _, name = name.partition("://")
    parts = [_UNFIT_FOR_NAME.sub(_escaped, part) for part in name.split("/") if part]
    return copy.joinpath(*parts)


def _escaped(match: re.Match[str]) -> str:
    """Escapes characters with percent signs. The names of Parquet partitions are decoded that way too."""
    return "".join(f"%{ord(character):02X}" for character in match[0])


def _hash(value: object) -> int:
    """A number that, unlike `hash`, is the same in every process."""
    return int(hashlib.sha256(repr(value).encode()).hexdigest()[:12], 16)


@functools.cache
def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    return folder
