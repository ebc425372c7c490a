"""The files of a run. docs/formats.md describes them."""

import csv
import hashlib
import json
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock
import keras
import numpy as np

from keras_seq._core import checks, files
from keras_seq._core.types import Config, Json, Nest, PathLike

VERSION = 3
_MARKER_VERSION = 1
_CHECKPOINT = re.compile(r"checkpoint-(\d{6,})-([0-9a-f]{16})\.npz")
_LOCK, _OWNED = ".keras_seq.lock", ".keras_seq.json"


class CheckpointFolder:
    """Reads and writes one directory, and touches only files that it wrote."""

    def __init__(self, directory: PathLike) -> None:
        self.path = Path(directory).expanduser()
        self._lock: filelock.BaseFileLock | None = None
        self._files: dict[str, str] | None = None

    def lock(self) -> None:
        """Takes the directory. The system drops the lock when its process dies."""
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
        if self._lock is not None:
            self._lock.release()
            self._lock = None

    def checkpoints(self) -> list[tuple[int, Path]]:
        """Serial numbers and paths, oldest first."""
        matches = ((_CHECKPOINT.fullmatch(path.name), path) for path in self.path.glob("checkpoint-*.npz"))
        return sorted((int(match[1]), path) for match, path in matches if match)

    def save(self, state: Config, keep: int) -> None:
        self._claim("history.csv")
        state = {**state, "files": self._owned()}
        older = self.checkpoints()
        partial = files.partial_path(self.path / "checkpoint.npz")
        try:
            _write(partial, state)
            serial = older[-1][0] + 1 if older else 1
            files.commit(partial, self.path / f"checkpoint-{serial:06d}-{_digest(partial)}.npz")
        finally:
            partial.unlink(missing_ok=True)
        for _, path in older[: max(0, len(older) + 1 - keep)]:
            path.unlink()

    def load(self) -> Config | None:
        """The newest whole checkpoint's state, or None if there is no checkpoint at all."""
        damaged: list[Path] = []
        for _, path in reversed(self.checkpoints()):
            state = _read_whole(path)
            if state is None:
                damaged.append(path)
                continue
            for newer in damaged:
                warnings.warn(f"The checkpoint {newer} is damaged. Falling back to {path.name}.", stacklevel=2)
                if self._lock is not None:
                    newer.replace(newer.with_suffix(".damaged"))  # So that it does not count among those kept.
            return state
        if damaged:
            names = ", ".join(path.name for path in damaged)
            raise ValueError(f"Every checkpoint in {self.path} is damaged: {names}. Pass resume=False to start afresh.")
        return None

    def _owned(self) -> dict[str, str]:
        """The names under which we wrote "best.keras" and the like."""
        if self._files is None:
            self._files = {role: Path(name).name for role, name in self._read_marker().items()}
        return self._files

    def _read_marker(self) -> dict[str, str]:
        marker = self.path / _OWNED
        if not marker.exists():
            return {}
        try:
            record = json.loads(marker.read_text("utf-8"))
            version, names = record["version"], {role: os.fspath(name) for role, name in record["files"].items()}
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            warnings.warn(f"{marker} is damaged. Taking its list of files from the latest checkpoint.", stacklevel=2)
            states = (_read_whole(path) for _, path in reversed(self.checkpoints()))
            names = next(filter(None, states), {}).get("files", {})
            if self._lock is not None:
                self._write_marker(names)
            return names
        checks.format_version(marker, version, _MARKER_VERSION)
        return names

    def _write_marker(self, names: dict[str, str]) -> None:
        with files.written_aside(self.path / _OWNED) as partial:
            partial.write_text(json.dumps({"version": _MARKER_VERSION, "files": names}), "utf-8")

    def existing(self, role: str) -> Path | None:
        """Our "best.keras" or "history.csv", if written."""
        name = self._owned().get(role)
        return self.path / name if name and (self.path / name).exists() else None

    def _claim(self, role: str) -> Path:
        """Where `role` goes: under that name, unless a file that is not ours already has it."""
        owned = self._owned()
        if role not in owned:
            path = self.path / role
            while path.exists():
                path = path.with_suffix(f".keras_seq{path.suffix}")
            if path.name != role:
                warnings.warn(f"Checkpoint did not write {self.path / role}, so it writes {path.name}.", stacklevel=2)
            owned[role] = path.name
            self._write_marker(owned)
        return self.path / owned[role]

    def save_best(self, model: keras.Model) -> None:
        with files.written_aside(self._claim("best.keras")) as partial:
            model.save(partial)

    def save_best_state(self, state: Config) -> None:
        """For a model that Keras cannot save."""
        with files.written_aside(self._claim("best.npz")) as partial:
            _write(partial, state)

    def best(self) -> Path | None:
        """The file of the best model, if there is one. Raises if it is damaged."""
        path = self.existing("best.npz") or self.existing("best.keras")
        if path is not None and not _is_whole_archive(path):
            raise ValueError(f"The best model, {path}, is damaged. The last checkpoint does not depend on it.")
        return path

    def save_history(self, rows: list[Config]) -> bool:
        """Returns False if another program holds the file open, which on Windows forbids replacing it."""
        columns = list(dict.fromkeys(["epoch", *(name for row in rows for name in row)]))
        table = [columns, *([row.get(name, "") for name in columns] for row in rows)]
        path = self._claim("history.csv")
        try:
            with files.written_aside(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([files.as_cell(value) for value in row] for row in table)
        except PermissionError:
            return False
        return True

    def move_aside(self) -> Path | None:
        """Moves an earlier run's files into a new subfolder, and returns it."""
        extras = [path for role in self._owned() if (path := self.existing(role))]
        # The files that another program may hold open go first, so that a failure leaves the run in one place.
        paths = [*sorted(extras, key=lambda path: path.suffix != ".csv"), *(path for _, path in self.checkpoints())]
        if not paths:
            return None
        target = self._move([*paths, self.path / _OWNED])
        self._files = {}
        return target

    def move_best_aside(self) -> Path | None:
        """Moves the best model into a new subfolder, and returns that."""
        paths = [path for role in ("best.npz", "best.keras") if (path := self.existing(role))]
        if not paths:
            return None
        return self._move(paths)

    def _move(self, paths: list[Path]) -> Path:
        number = 1
        while (target := self.path / f"earlier-{number}").exists():
            number += 1
        target.mkdir()
        for path in paths:
            if path.exists():
                path.replace(target / path.name)
        return target


def _write(path: Path, state: Config) -> None:
    arrays: dict[str, Any] = {}
    text = json.dumps({"version": VERSION, "state": _encode(state, arrays, "state")})
    np.savez(path, index=np.frombuffer(text.encode(), "uint8"), **arrays)


def read(path: Path) -> Config:
    with np.load(path) as arrays:
        index = json.loads(arrays["index"].tobytes())
        checks.format_version(path, index.get("version"), VERSION)
        state = _decode(index["state"], arrays)
    if index["version"] == 1:
        return _from_version_1(state)
    if index["version"] == 2 and "given" in state:
        return _from_version_2(state)
    return state


def _read_whole(path: Path) -> Config | None:
    """None if a checkpoint does not match the digest in its name, or if another worker has set it aside."""
    return read(path) if path.exists() and path.stem.endswith(_digest(path)) else None


def _from_version_2(state: Config) -> Config:
    """That version digested samples of the data, which cannot be compared with digests of the whole."""
    given = dict(state["given"])
    content = given.pop("content")
    del given["validation"]
    if given["arrays"]:
        given["sample"] = content[0]
    return {**state, "given": given}


def _from_version_1(state: Config) -> Config:
    """That version knew one optimizer, and of the data only where our loaders stood."""
    model, data, step = state["model"], state["data"], state["progress"]["step"]
    optimizer = {"kinds": model["optimizers"], "values": model["optimizer"], "trains": None}
    unknown: Config = {"averages": [], "global_seed": [], "tensors": [], "tables": []}
    starts = {f"loader {i}": {"seed": seed, "next_pass": data["passes"][i]} for i, seed in enumerate(data["seeds"])}
    claimed = 1 if step or data["carried"] else 0
    random = {name: {**start, "next_pass": start["next_pass"] + claimed} for name, start in starts.items()}
    random |= {f"cuda {i - 1}" if i else "torch": each for i, each in enumerate(state["random"] or ())}
    return {
        "model": {**model, **state["volatile"], **unknown, "optimizers": {"optimizer": optimizer}},
        "progress": state["progress"],
        "tracked": state["tracked"],
        "given": {"steps": data["layout"][0], "loaders": data["layout"][1:]},
        "data": {"log": None, "starts": starts, "carried": data["carried"], "shapes": []},
        "validation": None,
        "random": random,
    }


def _is_whole_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError):
        return False


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _encode(value: Nest, arrays: dict[str, Any], place: str) -> Json:
    """JSON in which every container is tagged with its type, and arrays are set aside in `arrays`."""
    if keras.ops.is_tensor(value) or isinstance(value, keras.Variable):
        value = keras.ops.convert_to_numpy(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        name = str(len(arrays))
        # NumPy's files do not know bfloat16 and the 8-bit floats, which float32 holds exactly.
        arrays[name] = value.astype("float32") if "float" in value.dtype.name and value.dtype.isbuiltin == 2 else value
        return {"array" if isinstance(value, np.ndarray) else "scalar": name}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, dict):
        return {"dict": [[_encode(k, arrays, place), _encode(v, arrays, f"{place}[{k!r}]")] for k, v in value.items()]}
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays, f"{place}[{i}]") for i, item in enumerate(value)]
        return {"tuple" if isinstance(value, tuple) else "list": items}
    raise TypeError(f"Checkpoint saves nests of numbers, strings and arrays, but {place} is a {type(value).__name__}.")


def _decode(value: Json, arrays: Mapping[str, np.ndarray]) -> Nest:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in ("array", "scalar"):
        return arrays[content] if kind == "array" else arrays[content][()]
    if kind == "dict":
        return {_decode(key, arrays): _decode(item, arrays) for key, item in content}
    items = [_decode(item, arrays) for item in content]
    return tuple(items) if kind == "tuple" else items
