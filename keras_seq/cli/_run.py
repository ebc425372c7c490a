"""A run directory: its settings, checkpoints and finished model. docs/formats.md describes it."""

import contextlib
import dataclasses
import hashlib
import json
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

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

SETTINGS_FILE = "settings.json"
MODEL_FILE = "model.keras"
BEST_MODEL_FILE = "best.keras"

_FORMAT_VERSION = 1
_UNSTORED_FLAGS = ("command", "run_dir", "reprocess")
_ALWAYS_FREE_FLAGS = ("save_every", "tensorboard")
_CHECKPOINT_GLOB = "checkpoint-*.npz"
#: A match for any of these shows that something has been trained.
_TRAINED_GLOBS = (
    _CHECKPOINT_GLOB,
    f"search/{_CHECKPOINT_GLOB}",
    "members/*/*.keras",
    "members/*/*/*.npz",
    MODEL_FILE,
)
#: What a command would overwrite, and so must not find in a directory that is not a run.
_OUTPUT_NAMES = (
    MODEL_FILE,
    "export",
    "results.json",
    "encoder.json",
    "interactions.csv",
    "train.h5",
    "validation.h5",
    "members.csv",
)


class PredictionRequest(NamedTuple):
    """The files that `predict` was given, its `--labelled`, and the `facts` that the run kept for it."""

    paths: list[str]
    labelled: bool
    facts: Config


def digest(paths: Iterable[Path]) -> str:
    """A hash of the files' contents, in order. Sizes and times would not do: a restored copy can keep both."""
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:16]


def read_settings(directory: Path) -> Config:
    """The content of a run's `settings.json`."""
    path = directory / SETTINGS_FILE
    if not path.is_file():
        raise FileNotFoundError(f"{directory} is not a run of keras-seq: it has no {SETTINGS_FILE}.")
    try:
        settings = json.loads(path.read_bytes())
    except ValueError:
        settings = None
    if not _has_form_of_settings(settings):
        raise ValueError(f"{path} is damaged, or keras-seq did not write it. Choose another --run_dir.")
    checks.format_version(path, settings["version"], _FORMAT_VERSION)
    return settings


def _has_form_of_settings(content: Json) -> bool:
    if not isinstance(content, dict):
        return False
    return "version" in content and "command" in content and isinstance(content.get("flags"), dict)


def _write_json(path: Path, content: Json) -> None:
    with written_aside(path) as partial:
        partial.write_text(json.dumps(content, indent=1), "utf-8")


def _redacted(value: Json) -> Json:
    """A flag's value as it is stored and printed, without the secrets that a URL may hold."""
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    if isinstance(value, str):
        return without_secrets(value)
    return value


def _finished_run_error(reason: str, limit_flag: str) -> ValueError:
    return ValueError(f"{reason} Raise --{limit_flag} to train on from its weights, or choose another --run_dir.")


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


class RunDirectory:
    """Compares a command with the one that began the run, and trains and saves in the run's directory.

    Args:
        flags: The command's settings. Their seed becomes Keras's.
        free_flags: The names of those that may change in the course of a run.
        data_digest: A digest of the training data.

    Attributes:
        path: The directory.
        facts: What the command learned from its data, and needs again to resume or to predict.
    """

    def __init__(self, flags: RunSettings, free_flags: Collection[str], data_digest: str) -> None:
        self.path = local_path("run_dir", flags.run_dir)
        if flags.tensorboard:
            checks.extra("tensorboard", "tensorboard", "--tensorboard")
        self.facts: Config = {}
        self._flags = flags
        self._stored_flags = {
            name: _redacted(value) for name, value in vars(flags).items() if name not in _UNSTORED_FLAGS
        }
        self._free_flags = {*free_flags, *_ALWAYS_FREE_FLAGS}
        self._data_digest = data_digest
        self._has_other_data = False
        keras.utils.set_random_seed(flags.seed)

    @contextlib.contextmanager
    def locked(self) -> Iterator[Self]:
        """Keeps other commands out of the directory. Raises if the settings do not suit the run that is in it."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".keras_seq.command.lock").acquire(timeout=0)
        except filelock.Timeout:
            raise RuntimeError(f"Another run is using {self.path}. Stop it, or choose another --run_dir.") from None
        with lock:
            saved = self._saved_settings()
            # Until something has been trained, a mistaken first try does not bind the next.
            is_trained = any(self._has_file(pattern) for pattern in _TRAINED_GLOBS)
            if saved is not None and is_trained:
                self._resume_from(saved)
            else:
                self.write_settings()
            yield self

    def _has_file(self, pattern: str) -> bool:
        return any(self.path.glob(pattern))

    def _saved_settings(self) -> Config | None:
        """The settings of the run in the directory, or None. Raises if a new run would overwrite the user's files."""
        if (self.path / SETTINGS_FILE).exists():
            return read_settings(self.path)
        for name in _OUTPUT_NAMES:
            if (self.path / name).exists():
                raise ValueError(f"{self.path} holds a {name} that is not from a run. Choose another --run_dir.")
        return None

    def _resume_from(self, saved: Config) -> None:
        """Takes up the saved facts. Raises if the command has changed, or a flag that is not free to."""
        if saved["command"] != self._flags.command:
            raise ValueError(f"{self.path} holds a run of `{saved['command']}`. Choose another --run_dir.")
        changes = self._describe_changes(saved["flags"])
        forbidden = [description for name, description in changes.items() if name not in self._free_flags]
        if forbidden:
            raise ValueError(
                f"The settings of the run in {self.path} have changed: {'; '.join(forbidden)}. Resume it with the old "
                "ones, or choose another --run_dir."
            )
        for description in changes.values():
            print(f"Changed setting: {description}.")
        self.facts = saved.get("facts", {})
        self._has_other_data = saved.get("data") != self._data_digest

    def _describe_changes(self, saved_flags: Config) -> dict[str, str]:
        """For each flag that differs from the saved one, its old and new value in words."""
        new_flags = json.loads(json.dumps(self._stored_flags))  # In the types that JSON gives back.
        # A run from an earlier release had the defaults of the flags that came later.
        defaults = {field.name: field.metadata.get("default") for field in dataclasses.fields(self._flags)}
        changes = {}
        for name, saved_value in (defaults | saved_flags).items():
            old_value = _redacted(saved_value)
            if name in new_flags and new_flags[name] != old_value:
                changes[name] = f"--{name} was {old_value!r} and is now {new_flags[name]!r}"
        return changes

    def require_same_data(self, limit_flag: str) -> None:
        """Raises if the data has changed. It is for a run that has reached `limit_flag`, and so does not call `fit`."""
        if self._has_other_data:
            reason = f"The run in {self.path} has nothing left to train, and the data has changed."
            raise _finished_run_error(reason, limit_flag)

    def write_settings(self) -> None:
        """Records this command's flags, its data's digest and the `facts`."""
        settings = {
            "version": _FORMAT_VERSION,
            "command": self._flags.command,
            "data": self._data_digest,
            "flags": self._stored_flags,
            "facts": self.facts,
        }
        _write_json(self.path / SETTINGS_FILE, settings)

    def write_facts(self) -> None:
        """Records the `facts` alone, beside the settings that the run was last trained with."""
        _write_json(self.path / SETTINGS_FILE, {**read_settings(self.path), "facts": self.facts})

    def has_checkpoint(self) -> bool:
        """Whether there is a checkpoint in the directory itself. Those of a `stage` do not count."""
        return self._has_file(_CHECKPOINT_GLOB)

    def checkpoint(self, monitor: str | None = None, stage: str = "") -> callbacks.Checkpoint:
        """The callback that saves and resumes the run, in the subfolder `stage` if one is named."""
        every_steps = self._stored_flags["save_every"]
        return callbacks.Checkpoint(self.path / stage, every_steps=every_steps, monitor=monitor)

    def tensorboard_callbacks(self, stage: str = "") -> list[keras.callbacks.TensorBoard]:
        """The callback for `--tensorboard`, or none without that flag."""
        if not self._flags.tensorboard:
            return []
        folder = self.path / "tensorboard" / stage
        return [keras.callbacks.TensorBoard(str(folder), write_graph=False)]

    def fit(
        self,
        model: keras.Model,
        train: Dataset,
        valid: Dataset | None,
        epochs: int,
        own_callbacks: Sequence[keras.callbacks.Callback],
        monitor: str | None = None,
        stage: str = "",
        **options: object,
    ) -> None:
        """Trains `model`, from where the run stands.

        Args:
            model, train, valid, epochs: For `model.fit`.
            own_callbacks: The command's, which come before those that every run has.
            monitor: The validation score by which the best model is kept.
            stage: A subfolder for the checkpoints, in a command that trains more than one model.
            **options: More arguments of `model.fit`.
        """
        if valid is None:
            monitor = None
        all_callbacks = [
            *own_callbacks,
            *self.tensorboard_callbacks(stage),
            callbacks.ETA(),
            _SettingsWriter(self.write_settings),
            self.checkpoint(monitor, stage),
        ]
        try:
            model.fit(
                train,
                validation_data=valid,
                epochs=epochs,
                shuffle=False,
                verbose=0,
                callbacks=all_callbacks,
                **options,
            )
        except FinishedRunError as error:
            (epochs_flag,) = (name for name in self._free_flags if name.endswith("epochs"))
            raise _finished_run_error(error.reason, epochs_flag) from None

    def finish(self, model: keras.Model, validation: Dataset | None, **export_options: object) -> None:
        """Scores, saves and exports the model as it stands."""
        if not is_finite(model.get_weights()):
            raise RuntimeError(
                "Training has diverged: some weights are not finite, so no model is saved. Check the data for extreme "
                "values, or lower the learning rate, in another --run_dir."
            )
        self.write_settings()
        results = {}
        if validation is not None:
            results = model.evaluate(validation, verbose=0, return_dict=True)
        _write_json(self.path / "results.json", results)
        if results:
            print("Held-out " + ", ".join(f"{name} {value:.4g}" for name, value in results.items()))
        self.publish(model.save, lambda path: model.export(str(path), verbose=False, **export_options))

    def publish(self, save: Callable[[Path], object], export: Callable[[Path], object] | None) -> None:
        """Replaces the run's model and its export, with what `save` and `export` write to the path they are given.

        Both are written aside before either is replaced. The model's file comes last: it marks the run as finished.
        Where there is no new export, an earlier one is removed, since it is of another model.
        """
        model_path = self.path / MODEL_FILE
        export_path = self.path / "export"
        with written_aside(model_path) as partial:
            save(partial)
            if export is not None and is_backend():
                with folder_written_aside(export_path) as folder:
                    export(folder)
            elif export_path.exists():
                shutil.rmtree(export_path)
        print(f"Saved {model_path}.")
