"""A run directory: its settings, checkpoints and finished model. docs/formats.md describes it."""

import contextlib
import dataclasses
import hashlib
import json
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import filelock
import keras

from keras_seq import callbacks
from keras_seq._backend.tensorflow import is_backend
from keras_seq._core import checks
from keras_seq._core.files import folder_written_aside, local_path, without_secrets, written_aside
from keras_seq._core.types import Config, Dataset, Json, Logs
from keras_seq.callbacks.checkpoint._model import is_finite
from keras_seq.callbacks.checkpoint._task import FinishedRunError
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


def _shown(value: Json) -> Json:
    """A flag's value as it is stored and printed."""
    if isinstance(value, list):
        return [_shown(each) for each in value]
    if isinstance(value, str):
        return without_secrets(value)
    return value


def _refusal(reason: str, flag: str) -> ValueError:
    return ValueError(f"{reason} Raise --{flag} to train on from its weights, or choose another --run_dir.")


class _SettingsWriter(keras.callbacks.Callback):
    """Records the settings only once training begins, so that a command that is refused leaves the old ones."""

    def __init__(self, write: Callable[[], None]) -> None:
        super().__init__()
        self._write = write
        self._is_due = True

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        if self._is_due:
            self._write()
        self._is_due = False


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
        given = {name: _shown(value) for name, value in vars(flags).items() if name not in _NOT_SETTINGS}
        self._record: Config = {"version": _VERSION, "command": flags.command, "data": data, "flags": given}
        self._free = {*free, "save_every", "tensorboard"}
        #: What `predict` needs besides the flags.
        self.facts: Config = {}
        self._has_other_data = False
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
            saved = None
            if (self.path / SETTINGS).exists():
                saved = read_settings(self.path)
            elif taken := [name for name in _WRITTEN if (self.path / name).exists()]:
                raise ValueError(f"{self.path} holds a {taken[0]} that is not from a run. Choose another --run_dir.")
            # Until something has been trained, a mistaken first try does not bind the next.
            is_trained = any(any(self.path.glob(name)) for name in _TRAINED)
            if saved is not None and is_trained:
                self._compare(saved)
            else:
                self.write_settings()
            yield self

    def _compare(self, saved: Config) -> None:
        if saved["command"] != self._record["command"]:
            raise ValueError(f"{self.path} holds a run of `{saved['command']}`. Choose another --run_dir.")
        self.facts = saved.get("facts", {})
        now = json.loads(json.dumps(self._record["flags"]))
        # A run from an earlier release had the defaults of the flags that came later.
        before = {field.name: field.metadata.get("default") for field in dataclasses.fields(self._flags)}
        changes = {
            name: f"--{name} was {_shown(old)!r} and is now {now[name]!r}"
            for name, old in (before | saved["flags"]).items()
            if name in now and now[name] != _shown(old)
        }
        if binding := [text for name, text in changes.items() if name not in self._free]:
            raise ValueError(
                f"The settings of the run in {self.path} have changed: {'; '.join(binding)}. Resume it with the old "
                "ones, or choose another --run_dir."
            )
        for text in changes.values():
            print(f"Changed setting: {text}.")
        self._has_other_data = saved.get("data") != self._record["data"]

    def require_same_data(self, flag: str) -> None:
        """For a command that finds nothing left to train without calling `fit`. `flag` is the one that ends it."""
        if self._has_other_data:
            reason = f"The run in {self.path} has nothing left to train, and the data has changed."
            raise _refusal(reason, flag)

    def write_settings(self) -> None:
        _write_json(self.path / SETTINGS, {**self._record, "facts": self.facts})

    def write_facts(self) -> None:
        """Records the `facts` alone, beside the settings that the run was last trained with."""
        _write_json(self.path / SETTINGS, {**read_settings(self.path), "facts": self.facts})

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
        """Trains `model`, from where the run stands."""
        if valid is None:
            monitor = None
        every = [*extra, *self.boards(stage), callbacks.ETA(), _SettingsWriter(self.write_settings)]
        every.append(self.checkpoint(monitor, stage))
        try:
            model.fit(train, validation_data=valid, epochs=epochs, shuffle=False, verbose=0, callbacks=every, **options)
        except FinishedRunError as error:
            (flag,) = (name for name in self._free if name.endswith("epochs"))
            raise _refusal(error.reason, flag) from None

    def finish(self, model: keras.Model, validation: Dataset | None, **export_options: object) -> dict[str, float]:
        """Saves, exports and scores the model as it stands."""
        if not is_finite(model.get_weights()):
            raise RuntimeError(
                "Training has diverged: some weights are not finite, so no model is saved. Check the data for extreme "
                "values, or lower the learning rate, in another --run_dir."
            )
        self.write_settings()
        results = {} if validation is None else model.evaluate(validation, verbose=0, return_dict=True)
        _write_json(self.path / "results.json", results)
        if results:
            print("Held-out " + ", ".join(f"{name} {value:.4g}" for name, value in results.items()))
        self.publish(model.save, lambda path: model.export(str(path), verbose=False, **export_options))
        return results

    def publish(self, save: Callable[[Path], object], export: Callable[[Path], object] | None) -> None:
        """Writes both aside before either is replaced. The model's file comes last: it marks the run as finished.

        Where there is no new export, an earlier one is removed, since it is of another model.
        """
        with written_aside(self.path / MODEL) as partial:
            save(partial)
            if export is not None and is_backend():
                with folder_written_aside(self.path / "export") as folder:
                    export(folder)
            elif (self.path / "export").exists():
                shutil.rmtree(self.path / "export")
        print(f"Saved {self.path / MODEL}.")
