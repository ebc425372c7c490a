"""The files of a run. docs/formats.md describes them."""

import csv
import hashlib
import json
import os
import re
import warnings
import zipfile
import zlib
from pathlib import Path

import filelock
import keras

from keras_seq._core import checks, files
from keras_seq._core.types import Config, Logs, PathLike
from keras_seq.callbacks.checkpoint._format import read_state, write_state

# The usual names of the files beside the checkpoints. If the user has a file of that name, ours gets another.
BEST_MODEL = "best.keras"
BEST_STATE = "best.npz"
HISTORY = "history.csv"

_LOCK = ".keras_seq.lock"
#: The file that lists, for each usual name, the name under which we wrote that file.
_MARKER = ".keras_seq.json"
_MARKER_VERSION = 1
_DIGEST_LENGTH = 16
_CHECKPOINT_NAME = re.compile(r"checkpoint-\d{6,}-[0-9a-f]{16}\.npz")


class CheckpointFolder:
    """Reads and writes one directory, and touches only files that it wrote."""

    def __init__(self, directory: PathLike) -> None:
        self.path = Path(directory).expanduser()
        self._lock: filelock.BaseFileLock | None = None
        self._cached_own_files: dict[str, str] | None = None

    def lock(self) -> None:
        """Takes the directory, and deletes half-written files. The system drops the lock when its process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / _LOCK, thread_local=False)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise RuntimeError(f"Another run is using {self.path}. Stop it, or choose another directory.") from None
        self._lock = lock
        for leftover in self.path.glob(f"{files.PARTIAL_PREFIX}*"):
            if leftover.is_file():
                leftover.unlink()

    def unlock(self) -> None:
        """Frees the directory, if this object has locked it."""
        if self._lock is not None:
            self._lock.release()
            self._lock = None

    # Checkpoints

    def save(self, state: Config, keep: int) -> None:
        """Writes a checkpoint, and then deletes all but the newest `keep`."""
        self._claim(HISTORY)  # Now, so that the checkpoint's copy of the marker lists it.
        state = {**state, "files": self._own_files()}
        older = self._checkpoints()
        serial = _serial_of(older[-1]) + 1 if older else 1
        partial = files.partial_path(self.path / "checkpoint.npz")
        try:
            write_state(partial, state)
            files.commit(partial, self.path / f"checkpoint-{serial:06d}-{_digest(partial)}.npz")
        finally:
            partial.unlink(missing_ok=True)
        surplus = max(0, len(older) + 1 - keep)
        for path in older[:surplus]:
            path.unlink()

    def load(self) -> Config | None:
        """The newest undamaged checkpoint's state, or None if there is no checkpoint at all."""
        damaged: list[Path] = []
        for path in reversed(self._checkpoints()):
            state = _read_if_undamaged(path)
            if state is not None:
                self._report_damaged(damaged, fallback=path)
                return state
            damaged.append(path)
        if damaged:
            names = ", ".join(path.name for path in damaged)
            raise ValueError(f"Every checkpoint in {self.path} is damaged: {names}. Pass resume=False to start afresh.")
        return None

    def _checkpoints(self) -> list[Path]:
        """The checkpoints' paths, oldest first."""
        paths = [path for path in self.path.glob("checkpoint-*.npz") if _CHECKPOINT_NAME.fullmatch(path.name)]
        return sorted(paths, key=lambda path: (_serial_of(path), path))

    def _report_damaged(self, damaged: list[Path], fallback: Path) -> None:
        for path in damaged:
            warnings.warn(f"The checkpoint {path} is damaged. Falling back to {fallback.name}.", stacklevel=2)
            if self._lock is not None:
                path.replace(path.with_suffix(".damaged"))  # So that it does not count among those kept.

    # The best model and the history

    def save_best(self, model: keras.Model) -> None:
        """Writes `best.keras`."""
        with files.written_aside(self._claim(BEST_MODEL)) as partial:
            model.save(partial)

    def save_best_state(self, state: Config) -> None:
        """Writes `best.npz`, for a model that Keras cannot save."""
        with files.written_aside(self._claim(BEST_STATE)) as partial:
            write_state(partial, state)

    def best(self) -> Path | None:
        """The file of the best model, if there is one. Raises if it is damaged."""
        path = self.existing(BEST_STATE) or self.existing(BEST_MODEL)
        if path is not None and not _is_undamaged_archive(path):
            raise ValueError(f"The best model, {path}, is damaged. The last checkpoint does not depend on it.")
        return path

    def save_history(self, rows: list[Logs]) -> bool:
        """Writes `history.csv`. Returns False if another program holds it open, which on Windows forbids that."""
        names = [name for row in rows for name in row]
        columns = list(dict.fromkeys(["epoch", *names]))
        path = self._claim(HISTORY)
        try:
            with files.written_aside(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file)
                writer.writerow([files.as_cell(name) for name in columns])
                for row in rows:
                    writer.writerow([files.as_cell(row.get(name, "")) for name in columns])
        except PermissionError:
            return False
        return True

    # Setting files aside

    def move_aside(self) -> Path | None:
        """Moves an earlier run's files into a new subfolder, and returns it. None if there are no such files."""
        paths = self._existing_among(list(self._own_files()))
        # The file that another program may hold open goes first, so that a failure leaves the run in one place.
        paths.sort(key=lambda path: path.suffix != ".csv")
        paths += self._checkpoints()
        if not paths:
            return None
        subfolder = self._move_to_new_subfolder([*paths, self.path / _MARKER])
        self._cached_own_files = {}
        return subfolder

    def move_best_aside(self) -> Path | None:
        """Moves the best model into a new subfolder, and returns that. None if there is no best model."""
        paths = self._existing_among([BEST_STATE, BEST_MODEL])
        if not paths:
            return None
        return self._move_to_new_subfolder(paths)

    def _move_to_new_subfolder(self, paths: list[Path]) -> Path:
        number = 1
        while (self.path / f"earlier-{number}").exists():
            number += 1
        subfolder = self.path / f"earlier-{number}"
        subfolder.mkdir()
        for path in paths:
            if path.exists():
                path.replace(subfolder / path.name)
        return subfolder

    # Which files are ours

    def existing(self, usual_name: str) -> Path | None:
        """The path of our "best.keras", "best.npz" or "history.csv", or None if we have not written it."""
        name = self._own_files().get(usual_name)
        if name and (self.path / name).exists():
            return self.path / name
        return None

    def _existing_among(self, usual_names: list[str]) -> list[Path]:
        paths = [self.existing(usual_name) for usual_name in usual_names]
        return [path for path in paths if path is not None]

    def _claim(self, usual_name: str) -> Path:
        """The path to write a file to. It has the usual name, unless a file that is not ours already has that."""
        own_files = self._own_files()
        if usual_name not in own_files:
            own_files[usual_name] = self._free_name_like(usual_name)
            self._write_marker(own_files)
        return self.path / own_files[usual_name]

    def _free_name_like(self, usual_name: str) -> str:
        usual_path = self.path / usual_name
        path = usual_path
        while path.exists():
            path = path.with_suffix(f".keras_seq{path.suffix}")
        if path != usual_path:
            warnings.warn(f"Checkpoint did not write {usual_path}, so it writes {path.name}.", stacklevel=2)
        return path.name

    def _own_files(self) -> dict[str, str]:
        """For each usual name, the name under which we wrote that file."""
        if self._cached_own_files is None:
            # Only the last part of each name counts, so that no marker can point outside the directory.
            self._cached_own_files = {usual: Path(name).name for usual, name in self._read_marker().items()}
        return self._cached_own_files

    def _read_marker(self) -> dict[str, str]:
        marker = self.path / _MARKER
        if not marker.exists():
            return {}
        try:
            record = json.loads(marker.read_text("utf-8"))
            version = record["version"]
            own_files = {usual: os.fspath(name) for usual, name in record["files"].items()}
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            warnings.warn(f"{marker} is damaged. Taking its list of files from the latest checkpoint.", stacklevel=2)
            return self._recover_marker()
        checks.format_version(marker, version, _MARKER_VERSION)
        return own_files

    def _recover_marker(self) -> dict[str, str]:
        """Returns the newest checkpoint's copy of the marker's list. With the lock, it also mends the marker."""
        own_files = {}
        for path in reversed(self._checkpoints()):
            state = _read_if_undamaged(path)
            if state:
                own_files = state.get("files", {})
                break
        if self._lock is not None:
            self._write_marker(own_files)
        return own_files

    def _write_marker(self, own_files: dict[str, str]) -> None:
        with files.written_aside(self.path / _MARKER) as partial:
            partial.write_text(json.dumps({"version": _MARKER_VERSION, "files": own_files}), "utf-8")


def _serial_of(checkpoint: Path) -> int:
    _, serial, _ = checkpoint.name.split("-")
    return int(serial)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


def _read_if_undamaged(path: Path) -> Config | None:
    """A checkpoint's state. None if it does not match the digest in its name, or if another worker has set it aside."""
    if path.exists() and path.stem.endswith(_digest(path)):
        return read_state(path)
    return None


def _is_undamaged_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError):
        return False
