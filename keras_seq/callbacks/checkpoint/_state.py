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
from keras_seq._backend.pipelines import is_batched, loaders_in
from keras_seq._core import checks
from keras_seq._core.types import Config, Logs, PathLike
from keras_seq.callbacks import _data_kinds, _monitors, _optimizers
from keras_seq.callbacks._evaluation import values_of
from keras_seq.callbacks._order import in_order
from keras_seq.callbacks.checkpoint import _generators as generators
from keras_seq.callbacks.checkpoint import _model as models
from keras_seq.callbacks.checkpoint import _task as tasks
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
        self.callbacks = in_order(loop.callback_list.callbacks)
        self.is_chief, self.folder = cluster.is_chief(loop.model), CheckpointFolder(options.directory)
        listed = [loader for thing in options.track for loader in loaders_in(thing)]
        validating, training = loaders_in(loop.validation_data), loaders_in(loop.data)
        if not is_batched(loop.data) and not _data_kinds.is_arrays(loop.data):  # It may be reading a tracked loader.
            training = [loader for loader in listed if loader not in validating]
        self.data = DataPosition(loop.data, loop.epoch_iterator, training, on_data_end, on_failure)
        self._validation: DataPosition | None = None
        #: The state of the validation data after the latest validation, where it has one.
        self.validated: Config | None = None
        others = [loader.position for loader in validating + listed if loader not in training]
        self.tracked = tracking.by_name([*filter(tracking.is_trackable, [*options.track, *self.callbacks]), *others])
        self.progress = Progress(epoch=loop.initial_epoch)
        self._is_history_held = False

    def begin(self) -> None:
        """Notes how things stand once all callbacks have begun, and before anything is restored."""
        loop, model = self.loop, self.model
        self._layers = models.describe(model)
        self._numbers = tracking.numbers_in([*self.callbacks, *self._untracked_model()])
        #: What tells that a later run has been given another task.
        self.given = tasks.describe(loop, self.params["steps"], self.callbacks)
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
            if self._validation.has_other_values():
                self.say(f"{tasks.OTHER_VALIDATION.text}.")
                self.forget_best()
            elif trouble:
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
                self.save_history(self.progress.history)
        return True

    def save_history(self, rows: list[Logs]) -> None:
        was_held = self._is_history_held
        self._is_history_held = not self.folder.save_history(rows)
        if self._is_history_held and not was_held:
            self.say("another program holds history.csv open. The first save after it is closed brings it up to date.")

    def follow_new_names(self, logs: Logs) -> None:
        """When a cell runs again, Keras names the metric `auc` `auc_1`. The history takes on the new name."""
        histories = [each.history for each in self.callbacks if isinstance(each, keras.callbacks.History)]
        old = [name for name in (self.progress.history or [{}])[-1] if name not in logs and name != "epoch"]
        for name in old:
            new = _renamed(name, [other for other in logs if other not in self.progress.history[-1]])
            for columns in [*self.progress.history, *histories]:
                if name in columns and new:
                    columns[new] = columns.pop(name)

    def forget_best(self) -> None:
        """Starts "best" again, once the scores so far cannot be compared with those to come."""
        self.progress.best = {}
        _monitors.forget_best(self.callbacks)
        if self.is_chief and (earlier := self.folder.move_best_aside()):
            self.say(f'"best" starts again. The best model so far is in {earlier}.')

    def keep_best(self, logs: Logs, has_validated: bool) -> bool:
        """Saves the model if this epoch is the best so far, and returns whether it is."""
        monitor = self.options.monitor
        if monitor is None:
            return False
        name = monitor if monitor in logs else _renamed(monitor, list(logs))
        if name is None:
            self._check_monitor_may_come(monitor, logs, has_validated)
            return False
        sign = -1 if self._mode_of(name) == "max" else 1
        value = float(logs[name])
        is_better = sign * value < sign * self.progress.best.get(monitor, sign * math.inf)
        if not is_better or not models.is_finite(values_of(self.model.weights)):
            return False
        if self.is_chief:
            self._save_best(self.folder)
        else:
            with tempfile.TemporaryDirectory() as scratch:  # Saving reads variables that all workers share.
                self._save_best(CheckpointFolder(Path(scratch)))
        self.progress.best = {monitor: value}
        return True

    def _mode_of(self, name: str) -> str:
        if self.options.mode != "auto":
            return self.options.mode
        mode = _monitors.mode_of(name, self.loop.model, self.callbacks)
        if mode is None:
            raise ValueError(
                f"Checkpoint cannot tell whether a higher or a lower {name!r} is better, since no metric of the model "
                'says so. Pass mode="max" or mode="min".'
            )
        return mode

    def _check_monitor_may_come(self, monitor: str, logs: Logs, has_validated: bool) -> None:
        """Raises, unless `validation_freq` has left out this epoch, or an earlier epoch has logged the monitor."""
        awaits_validation = self.loop.validation_data is not None and not has_validated
        if awaits_validation or any(monitor in row for row in self.progress.history):
            return
        if monitor.startswith("val_") and self.loop.validation_data is None:
            hint = " `fit` has no `validation_data`."
        else:
            hint = checks.suggestion(monitor, logs)
        raise ValueError(f"`monitor` must be one of the logged values, {sorted(logs)}. Received: {monitor!r}.{hint}")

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
