"""All that makes up a run, and how it is saved."""

import dataclasses
import math
import re
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import keras

from keras_seq._backend import cluster
from keras_seq._backend.fit_loop import FitLoop
from keras_seq._backend.pipelines import loaders_in
from keras_seq._backend.tensorflow import is_dataset
from keras_seq._core import checks
from keras_seq._core.types import Config, Logs, PathLike
from keras_seq.callbacks import _data_kinds, _optimizers
from keras_seq.callbacks._evaluation import higher_is_better, values_of
from keras_seq.callbacks.checkpoint import _generators as generators
from keras_seq.callbacks.checkpoint import _model as models
from keras_seq.callbacks.checkpoint import _tracking as tracking
from keras_seq.callbacks.checkpoint._data import DataPosition
from keras_seq.callbacks.checkpoint._folder import CheckpointFolder


@dataclasses.dataclass(frozen=True)
class Options:
    """The callback's arguments as they stand when a `fit` begins."""

    directory: PathLike
    track: list[object]
    every_epochs: int | None
    every_steps: int | None
    every_minutes: float | None
    keep: int
    monitor: str | None
    mode: str
    resume: bool


@dataclasses.dataclass
class Progress:
    epoch: int = 0
    step: int = 0
    total_steps: int = 0
    #: Those of the latest step.
    logs: Logs = dataclasses.field(default_factory=dict)
    history: list[Logs] = dataclasses.field(default_factory=list)
    best: dict[str, float] = dataclasses.field(default_factory=dict)
    #: The `epochs` of the `fit` that a callback stopped at the end of an epoch.
    stopped_early_of: int | None = None
    #: The `identity` of the callback that stopped training, if it is the user's own.
    stopped_by: str | None = None
    #: The classes of the objects whose numbers have changed, and that have no `get_state`.
    unsaved: list[str] = dataclasses.field(default_factory=list)
    #: A script may call `fit` several times, as in fine-tuning. These describe the latest call, and those before it.
    stage: Config = dataclasses.field(default_factory=dict)
    earlier_stages: list[Config] = dataclasses.field(default_factory=list)

    def has_ended(self) -> bool:
        return bool(self.stopped_early_of) or self.epoch >= self.stage.get("epochs", math.inf)


def rates_of(model: keras.Model) -> dict[str, tuple[_optimizers.Optimizer, float]]:
    """Each optimizer whose learning rate is a plain number, with that number."""
    held = _optimizers.held_by(model).items()
    inner = {
        f"{place} {i}": each for place, outer in held for i, each in enumerate(_optimizers.inner_optimizers(outer))
    }
    return {
        name: (each, _optimizers.rate_of(each))
        for name, each in inner.items()
        if not _optimizers.follows_schedule(each)
    }


class RunState(keras.callbacks.Callback):
    """It has no hooks. It is a callback so that reading its `model` brings JAX's state back into the variables."""

    def __init__(
        self,
        options: Options,
        loop: FitLoop,
        params: Config,
        on_data_end: Callable[[], None],
        on_failure: Callable[[], None],
    ) -> None:
        super().__init__()
        self.set_model(loop.model)
        self.set_params(params)
        self.options, self.loop, self._on_failure = options, loop, on_failure
        self.callbacks = list(loop.callback_list.callbacks)
        self.is_chief, self.folder = cluster.is_chief(loop.model), CheckpointFolder(options.directory)
        listed = [loader for thing in options.track for loader in loaders_in(thing)]
        validating, training = loaders_in(loop.validation_data), loaders_in(loop.data)
        if not is_dataset(loop.data) and not _data_kinds.is_arrays(loop.data):  # It may be reading a tracked loader.
            training = [loader for loader in listed if loader not in validating]
        self.data = DataPosition(loop.data, loop.epoch_iterator, training, on_data_end, on_failure)
        self._validation: DataPosition | None = None
        #: The state of the validation data after the latest validation, where it has one.
        self.validated: Config | None = None
        others = [loader.position for loader in validating + listed if loader not in training]
        self.tracked = tracking.by_name([*filter(tracking.is_trackable, [*options.track, *self.callbacks]), *others])
        self.progress = Progress(epoch=loop.initial_epoch)
        self._warned = False

    def begin(self) -> None:
        """Notes how things stand once all callbacks have begun, and before anything is restored."""
        loop, model = self.loop, self.model
        self._layers = models.describe(model)
        self._numbers = tracking.numbers_in([*self.callbacks, *self._untracked_model()])
        loaders, is_arrays = [description for description, _ in loaders_in(loop.data)], _data_kinds.is_arrays(loop.data)
        #: What tells that a later run has been given other data.
        self.given = {
            "steps": self.params["steps"],
            "loaders": [[each.size, each.batch_size, each.batches, each.shuffle] for each in loaders],
            "arrays": [loop.settings["batch_size"] or 32, str(loop.settings["shuffle"])] if is_arrays else None,
            "seeds": [each.seed for each in loaders],
            "class_weight": sorted((str(k), float(v)) for k, v in (loop.settings["class_weight"] or {}).items()),
            "content": _data_kinds.content_of((loop.data, *loop.targets) if is_arrays else loop.data),
            "validation": _data_kinds.content_of(loop.validation_data),
        }
        self.progress.stage = {
            "initial_epoch": loop.initial_epoch,
            "epochs": self.params["epochs"],
            "trainable": self.trainable(),
            "first_row": 0,
            "rates": {name: rate for name, (_, rate) in rates_of(model).items()},
        }

    def _untracked_model(self) -> list[keras.Model]:
        return [] if any(thing is self.loop.model for thing in self.options.track) else [self.loop.model]

    def trainable(self) -> list[bool]:
        return [bool(weight.trainable) for weight in self.loop.model.weights]

    def say(self, message: str, lead: str = "") -> None:
        if self.is_chief:
            print(f"{lead}Checkpoint: {message}", flush=True)

    def close(self) -> None:
        self.folder.unlock()
        for position in filter(None, (self.data, self._validation)):
            position.close()

    def begin_validation(self) -> None:
        """Validation data of the user's own may shuffle too. It can be reached only from the first validation on."""
        data = self.loop.validation_data
        if self._validation is not None or isinstance(data, tuple | list) or _data_kinds.reading_of(data).seeks:
            return
        self._validation = DataPosition(data, self.loop.validation_iterator(), [], lambda: None, self._on_failure)
        if self.validated is not None and (tap := self._validation.tap):
            around = generators.global_ones() | generators.positions_of(loaders_in(data))
            states = generators.get_states(around)
            trouble = self._validation.resume(self.validated, 0, self.validated["random"])
            tap.reset()
            generators.set_states(around, states)
            if trouble:
                self.say(f"the validation data's order cannot be restored, so its scores may differ: {trouble}.")

    def end_validation(self) -> None:
        if self._validation is not None:
            self._validation.is_open = False
            self.validated = {**self._validation.get_state(), "random": generators.get_states(self._validation.own)}

    def capture(self) -> Config:
        """Every worker takes part, because reading a metric sums it across them."""
        progress, now = self.progress, tracking.numbers_in([*self.callbacks, *self._untracked_model()])
        changed = {owner for (owner, name), value in now.items() if self._numbers.get((owner, name), value) != value}
        progress.unsaved = sorted({*progress.unsaved, *changed})
        if len(progress.stage["trainable"]) != len(self.trainable()):  # The first step has built the model.
            progress.stage["trainable"] = self.trainable()
        return {
            "model": {"layers": self._layers, **models.capture(self.model)},
            "progress": vars(progress),
            "tracked": {name: tracking.get_state(thing) for name, thing in self.tracked.items()},
            "given": self.given,
            "data": self.data.get_state(),
            "validation": self.validated,
            "random": generators.get_states(generators.global_ones() | self.data.own),
        }

    def save(self, state: Config) -> bool:
        if not models.is_finite(state["model"]["weights"]):
            warnings.warn("Checkpoint is not saving, because some weights are not finite.", stacklevel=2)
            return False
        if self.is_chief:
            self.folder.save(state, self.options.keep)
            if not (self.progress.history and self.progress.step):
                self.folder.save_history(self.progress.history)
        return True

    def follow_new_names(self, logs: Logs) -> None:
        """When a cell runs again, Keras names the metric `auc` `auc_1`. The history takes on the new name."""
        histories = [each.history for each in self.callbacks if isinstance(each, keras.callbacks.History)]
        old = [name for name in (self.progress.history or [{}])[-1] if name not in logs and name != "epoch"]
        for name in old:
            new = _renamed(name, [other for other in logs if other not in self.progress.history[-1]])
            for columns in [*self.progress.history, *histories]:
                if name in columns and new:
                    columns[new] = columns.pop(name)

    def keep_best(self, logs: Logs) -> bool:
        monitor, mode = self.options.monitor, self.options.mode
        if monitor is None:
            return False
        name = monitor if monitor in logs else _renamed(monitor, list(logs))
        if name is None:
            self._warn_of_monitor(monitor, logs)
            return False
        self._warned = True  # There is nothing to warn of.
        sign = -1 if mode == "max" or (mode == "auto" and higher_is_better(monitor)) else 1
        value, best = float(logs[name]), self.progress.best.get(monitor, sign * math.inf)
        if not sign * value < sign * best or not models.is_finite(values_of(self.model.weights)):
            return False
        if self.is_chief:
            self._save_best(self.folder)
        else:
            with tempfile.TemporaryDirectory() as scratch:  # Saving reads variables that all workers share.
                self._save_best(CheckpointFolder(Path(scratch)))
        self.progress.best = {monitor: value}
        return True

    def _warn_of_monitor(self, monitor: str, logs: Logs) -> None:
        # With `validation_freq`, some epochs have no validation.
        awaited = self.loop.validation_data is not None and not any(name.startswith("val_") for name in logs)
        if not awaited and not self._warned:
            hint = checks.suggestion(monitor, logs)
            warnings.warn(f"Checkpoint's monitor {monitor!r} is not among {sorted(logs)}.{hint}", stacklevel=2)

    def _save_best(self, folder: CheckpointFolder) -> None:
        if not folder.existing("best.npz"):
            try:
                if self.model.built:
                    return folder.save_best(self.model)
            except (NotImplementedError, TypeError, ValueError, AttributeError):
                pass
            self.say(
                'Keras cannot save this model, so the best is kept as best.npz. `restore(model, "best")` reads it.'
            )
        return folder.save_best_state({"model": {"layers": self._layers, **models.capture(self.model)}})


def _renamed(name: str, candidates: list[str]) -> str | None:
    """The one candidate that differs from `name` only in the number that Keras appends."""
    stem = re.sub(r"_\d+$", "", name)
    alike = [other for other in candidates if re.sub(r"_\d+$", "", other) == stem]
    return alike[0] if len(alike) == 1 else None
