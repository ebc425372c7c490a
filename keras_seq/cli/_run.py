"""A run directory: its settings, checkpoints and finished model. docs/formats.md describes it."""

import contextlib
import dataclasses
import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import filelock
import keras

from keras_seq import callbacks
from keras_seq._backend.tensorflow import is_backend
from keras_seq._core import checks
from keras_seq._core.files import PARTIAL_PREFIX, local_path, written_aside
from keras_seq._core.types import Config, Dataset, Json
from keras_seq.callbacks.checkpoint._model import is_finite
from keras_seq.cli._flags import RunSettings

_VERSION = 1
_NOT_SETTINGS = ("command", "run_dir", "reprocess")
SETTINGS, MODEL = "settings.json", "model.keras"
_TRAINED = ("checkpoint-*.npz", "search/checkpoint-*.npz", "members/*/*.keras", "members/*/*/*.npz", MODEL)
_WRITTEN = (
    MODEL,
    "export",
    "results.json",
    "encoder.json",
    "interactions.csv",
    "search.keras",
    "train.h5",
    "validation.h5",
    "members.csv",
)


class Request(NamedTuple):
    """What `predict` was given, and the `facts` that the run kept for it."""

    paths: list[str]
    labelled: bool
    facts: Config


def digest(paths: Iterable[Path]) -> str:
    """Of the files' contents in order, since a copy or a restore can change a file and keep its size and time."""
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:16]


def read_settings(directory: Path) -> Config:
    path = directory / SETTINGS
    if not path.is_file():
        raise FileNotFoundError(f"{directory} is not a run of keras-seq: it has no {SETTINGS}.")
    try:
        record = json.loads(path.read_bytes())
        version, _, _ = record["version"], record["command"], record["flags"].items()
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError(f"{path} is damaged, or keras-seq did not write it. Choose another --run_dir.") from None
    checks.format_version(path, version, _VERSION)
    return record


def _write_json(path: Path, content: Json) -> None:
    with written_aside(path) as partial:
        partial.write_text(json.dumps(content, indent=1), "utf-8")


class Run:
    """Compares a command with the one that began the run, and trains and saves in its directory.

    Args:
        free: The flags that may change in the course of a run.
        data: A digest of the training data.
    """

    def __init__(self, flags: RunSettings, free: Collection[str], data: str) -> None:
        self.path, self._flags = local_path("run_dir", flags.run_dir), flags
        if flags.tensorboard:
            checks.extra("tensorboard", "tensorboard", "--tensorboard")
        given = {name: value for name, value in vars(flags).items() if name not in _NOT_SETTINGS}
        self._record: Config = {"version": _VERSION, "command": flags.command, "data": data, "flags": given}
        self._free = {*free, "save_every", "tensorboard"}
        #: What `predict` needs besides the flags.
        self.facts: Config = {}
        keras.utils.set_random_seed(flags.seed)

    @contextlib.contextmanager
    def held(self) -> Iterator["Run"]:
        """Takes the directory, once the settings prove to suit the run in it."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".keras_seq.command.lock").acquire(timeout=0)
        except filelock.Timeout:
            raise RuntimeError(f"Another run is using {self.path}. Stop it, or choose another --run_dir.") from None
        with lock:
            if (self.path / SETTINGS).exists():
                self._compare(read_settings(self.path))
            elif taken := [name for name in _WRITTEN if (self.path / name).exists()]:
                raise ValueError(f"{self.path} holds a {taken[0]} that is not from a run. Choose another --run_dir.")
            self.write_settings()
            yield self

    def _compare(self, saved: Config) -> None:
        if not any(any(self.path.glob(name)) for name in _TRAINED):
            return  # Nothing has been trained, so a mistaken first try does not bind the next.
        if saved["command"] != self._record["command"]:
            raise ValueError(f"{self.path} holds a run of `{saved['command']}`. Choose another --run_dir.")
        self.facts = saved.get("facts", {})
        now = json.loads(json.dumps(self._record["flags"]))
        # A run from an earlier release had the defaults of the flags that came later.
        before = {field.name: field.metadata.get("default") for field in dataclasses.fields(self._flags)}
        changes = {
            name: f"--{name} was {old!r} and is now {now[name]!r}"
            for name, old in (before | saved["flags"]).items()
            if now.get(name, old) != old
        }
        if binding := [text for name, text in changes.items() if name not in self._free]:
            raise ValueError(
                f"The settings of the run in {self.path} have changed: {'; '.join(binding)}. Resume it with the old "
                "ones, or choose another --run_dir."
            )
        for text in changes.values():
            print(f"Changed setting: {text}.")
        if saved.get("data") != self._record["data"]:
            print("The data has changed since this run was last started. Any further training uses the new data.")

    def write_settings(self) -> None:
        _write_json(self.path / SETTINGS, {**self._record, "facts": self.facts})

    def checkpoint(self, monitor: str | None = None, stage: str = "") -> callbacks.Checkpoint:
        every_steps = self._record["flags"]["save_every"]
        return callbacks.Checkpoint(self.path / stage, every_steps=every_steps, monitor=monitor)

    def boards(self, stage: str = "") -> list[keras.callbacks.TensorBoard]:
        """The callback for `--tensorboard`, or none."""
        folder = str(self.path / "tensorboard" / stage)
        return [keras.callbacks.TensorBoard(folder, write_graph=False)] if self._flags.tensorboard else []

    def fit(
        self,
        model: keras.Model,
        train: Dataset,
        valid: Dataset | None,
        epochs: int,
        extra: Sequence[keras.callbacks.Callback],
        monitor: str | None = None,
        stage: str = "",
        **options: object,
    ) -> None:
        self.write_settings()
        every = [
            *extra,
            *self.boards(stage),
            callbacks.ETA(),
            self.checkpoint(None if valid is None else monitor, stage),
        ]
        model.fit(train, validation_data=valid, epochs=epochs, shuffle=False, verbose=0, callbacks=every, **options)

    def finish(self, model: keras.Model, validation: Dataset | None, **export_options: object) -> dict[str, float]:
        """Saves, exports and scores the model as it stands."""
        if not is_finite(model.get_weights()):
            raise RuntimeError(
                "Training has diverged: some weights are not finite, so no model is saved. Check the data for extreme "
                "values, or lower the learning rate, in another --run_dir."
            )
        results = {} if validation is None else model.evaluate(validation, verbose=0, return_dict=True)
        _write_json(self.path / "results.json", results)
        if results:
            print("Held-out " + ", ".join(f"{name} {value:.4g}" for name, value in results.items()))
        self.publish(model.save, lambda path: model.export(str(path), verbose=False, **export_options))
        return results

    def publish(self, save: Callable[[Path], object], export: Callable[[Path], object]) -> None:
        """The model's file comes last, since it marks the run as finished."""
        if is_backend():
            with tempfile.TemporaryDirectory(dir=self.path, prefix=PARTIAL_PREFIX) as scratch:
                export(Path(scratch, "export"))
                shutil.rmtree(self.path / "export", ignore_errors=True)
                Path(scratch, "export").rename(self.path / "export")
        with written_aside(self.path / MODEL) as partial:
            save(partial)
        print(f"Saved {self.path / MODEL}.")
