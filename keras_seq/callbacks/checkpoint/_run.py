"""One `fit` under a Checkpoint."""

import math
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras

from keras_seq._backend import cluster
from keras_seq._backend.fit_loop import FitLoop
from keras_seq._backend.pipelines import loaders_in
from keras_seq._core import checks
from keras_seq._core.types import Config, Logs, Nest
from keras_seq.callbacks._evaluation import higher_is_better, values_of
from keras_seq.callbacks._steps import steps_done
from keras_seq.callbacks.checkpoint import _model as models
from keras_seq.callbacks.checkpoint import _tracking as tracking
from keras_seq.callbacks.checkpoint._data import DataPosition
from keras_seq.callbacks.checkpoint._folder import CheckpointFolder
from keras_seq.callbacks.checkpoint._interrupts import Interrupts
from keras_seq.callbacks.checkpoint._options import Options

_open_runs: set["Run"] = set()


class Run(keras.callbacks.Callback):
    """Stands between `fit` and its callbacks.

    From there it restores after they have all reset themselves and saves after they have all acted, whatever their
    order, and it keeps from them the hooks that an unbroken run would not have called.
    """

    def __init__(self, options: Options, loop: FitLoop, params: Config) -> None:
        super().__init__()
        self.set_model(loop.model)
        self.set_params(params)
        self.callbacks = list(loop.callback_list.callbacks)
        self._options, self._loop = options, loop
        self._chief, self._vote = cluster.is_chief(loop.model), cluster.Vote(loop.model)
        self._folder = CheckpointFolder(options.directory)
        loaders = [loader for thing in options.track for loader in loaders_in(thing)]
        self._data = DataPosition(loop, loaders, self.params["steps"])
        others = [
            each.position for each in loaders_in(loop.validation_data) + loaders if each not in self._data.loaders
        ]
        self._tracked = tracking.by_name([*filter(tracking.is_trackable, [*options.track, *self.callbacks]), *others])
        self._progress: Config = {"epoch": 0, "step": 0, "total_steps": 0, "logs": {}, "history": [], "best": {}}
        self._progress["stopped_early_of"] = None
        self._resumed: Config | None = None
        self._before_validation: Config | None = None
        self._in_skipped_steps = self._hushed = False
        self._random = None

    # Starting and ending

    def on_train_begin(self, logs: Logs | None = None) -> None:
        for abandoned in [run for run in _open_runs if not run._loop.is_running()]:
            abandoned._close()
        _open_runs.add(self)
        self._interrupts = Interrupts(self._loop.is_running)
        self._train_function = self._loop.model.train_function
        self._loop.model.train_function = self._train_step
        self._guarded(self._start)
        self._saved_at = time.monotonic()

    def _start(self) -> None:
        if self._chief:
            self._folder.lock()
            if not self._options.resume and (earlier := self._folder.move_aside()):
                self._say(f"starting afresh. The earlier run is in {earlier}.")
        state = self._folder.load() if self._options.resume else None
        if state is not None:
            self._resume(state)

    def _resume(self, state: Config) -> None:
        model, progress, epochs = self.model, state["progress"], self.params["epochs"]
        epoch, step = progress["epoch"], progress["step"]
        if model.built:
            models.check_same(model, state["model"], self._folder.path, training=False)
        finished = epoch >= epochs or epochs <= (progress["stopped_early_of"] or 0)
        if not (finished and model.built):
            self._data.warm_up(state["data"], step)
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        models.check_same(model, state["model"], self._folder.path, training=True)
        self._progress = progress
        self._restore(state)
        for history in (callback for callback in self.callbacks if isinstance(callback, keras.callbacks.History)):
            history.epoch, history.history = [], {}
            for row in progress["history"]:
                history.on_epoch_end(row["epoch"], {name: value for name, value in row.items() if name != "epoch"})
        if self._chief and progress["history"]:
            self._folder.save_history(progress["history"])
        self._loop.start_at_epoch(epochs if finished else epoch)
        if finished:
            how = "stopped early" if progress["stopped_early_of"] else "is finished"
            self._say(
                f"the run in {self._folder.path} {how} after {epoch} epochs, and its weights are restored. Nothing is "
                "left to train: raise `epochs` to carry on, or pass resume=False to start afresh."
            )
            return
        progress["stopped_early_of"] = None
        trouble = self._data.resume(state["data"], step)
        models.set_global_random_state(state["random"])
        self._resumed = state
        restored = ["weights", "optimizer", "history", *([] if trouble else ["data order"])]
        restored += [name for name in self._tracked if name in state["tracked"] and not name.startswith("Order")]
        self._say(f"resuming {self._folder.path} at epoch {epoch + 1}, step {step}. Restored: {', '.join(restored)}.")
        if new := [name for name in self._tracked if name not in state["tracked"]]:
            self._say(f"nothing was saved for {', '.join(new)}.")
        if trouble:
            self._say(trouble)

    def _restore(self, state: Config) -> None:
        self._metrics_restored = models.restore(self.model, {**state["model"], **state["volatile"]})
        for name in self._tracked.keys() & state["tracked"].keys():
            tracking.set_state(self._tracked[name], state["tracked"][name])

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._forward("on_train_end", logs)
        self._close()
        self._interrupts.deliver()

    def _close(self) -> None:
        _open_runs.discard(self)
        self._interrupts.close()
        self._folder.unlock()
        self._loop.start_at_epoch(None)
        self._loop.callback_list.callbacks = self.callbacks
        if self._loop.model.train_function == self._train_step:
            self._loop.model.train_function = self._train_function

    def _guarded(self, function: Callable[..., Any], *arguments: object) -> Nest:
        """Keras does not tell callbacks that an exception is ending `fit`."""
        try:
            return function(*arguments)
        except StopIteration:  # The data's end, when its length is unknown.
            raise
        except BaseException:
            self._close()
            raise

    def _say(self, message: str, lead: str = "") -> None:
        if self._chief:
            print(f"{lead}Checkpoint: {message}", flush=True)

    # The hooks

    def _forward(self, hook: str, *arguments: object) -> None:
        for callback in self.callbacks:
            # Only displays hear of the validation and the epoch end that Keras runs after a stop in mid-epoch.
            if self._hushed and not isinstance(callback, keras.callbacks.History | keras.callbacks.ProgbarLogger):
                continue
            was_stopping = self._loop.model.stop_training
            self._guarded(self._call, getattr(callback, hook), arguments)
            stopped_it = self._loop.model.stop_training and not was_stopping
            if hook == "on_epoch_end" and stopped_it and tracking.is_trackable(callback):
                self._progress["stopped_early_of"] = self.params["epochs"]

    def _call(self, hook: Callable[..., Any], arguments: tuple[object, ...]) -> None:
        try:
            hook(*arguments)
        except KeyboardInterrupt as interrupt:
            if self._interrupts.delivered:
                raise
            self._interrupts.pending = interrupt

    def _train_step(self, *arguments: object) -> Nest:
        if self._in_skipped_steps:
            logs = self._progress["logs"]
            return (logs, arguments[0]) if keras.backend.backend() == "jax" else logs
        return self._guarded(self._train_function, *arguments)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._loop.start_at_epoch(None)
        resumed, self._resumed = self._resumed, None
        if resumed is None:
            self._data.begin_epoch()
        self._forward("on_epoch_begin", epoch, logs)
        if resumed is not None and self._progress["step"]:
            # The saved state already holds what the callbacks did at the start of this epoch.
            self._restore(resumed)
            if not self._metrics_restored:
                self._say("the metrics have changed, so this epoch's cover only its remaining steps.")
            self._in_skipped_steps, self._random = True, resumed["random"]
        else:
            self._progress.update(epoch=epoch, step=0)

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if not self._in_skipped_steps:
            self._forward("on_train_batch_begin", batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if self._in_skipped_steps:
            self._in_skipped_steps = False
            models.set_global_random_state(self._random)
            return
        progress, period = self._progress, self._options.every_steps
        progress["logs"] = dict(logs or {})
        self._forward("on_train_batch_end", batch, logs)
        before = progress["total_steps"]
        progress["total_steps"] += steps_done(batch, self.params) - steps_done(progress["step"] - 1, self.params)
        progress["step"] = batch + 1
        self._random = models.global_random_state()
        self._hushed = bool(self._loop.model.stop_training)
        self._settle(self._hushed or bool(period and progress["total_steps"] // period > before // period))

    def on_test_begin(self, logs: Logs | None = None) -> None:
        self._before_validation = self._guarded(self._capture_volatile)
        self._forward("on_test_begin", logs)

    def on_test_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._forward("on_test_batch_begin", batch, logs)

    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self._forward("on_test_batch_end", batch, logs)
        self._settle(False)

    def on_test_end(self, logs: Logs | None = None) -> None:
        self._forward("on_test_end", logs)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._before_validation, logs = None, logs or {}
        self._forward("on_epoch_end", epoch, logs)
        if self._hushed:
            self._hushed = False
            return
        self._data.end_epoch()
        self._random = models.global_random_state()
        self._progress.update(epoch=epoch + 1, step=0)
        self._progress["history"].append({"epoch": epoch, **logs})
        improved = self._guarded(self._keep_best, logs)
        last = epoch + 1 == self.params["epochs"] or self._loop.model.stop_training
        period = self._options.every_epochs
        self._settle(improved or last or bool(period and (epoch + 1) % period == 0))

    # Saving

    def _settle(self, due: bool) -> None:
        """At a point that can be resumed from: saves if there is a reason to, and acts on an interrupt."""
        minutes = self._options.every_minutes
        late = minutes is not None and time.monotonic() - self._saved_at >= 60 * minutes
        late, interrupted = self._vote.any(late, self._interrupts.pending is not None)
        saved = (due or late or interrupted) and self._guarded(self._save)
        if interrupted:
            if saved:
                epoch, step = self._progress["epoch"] + 1, self._progress["step"]
                self._say(f"interrupted, and saved at epoch {epoch}, step {step}. Run it again to carry on.", "\n")
            self._close()
            self._interrupts.deliver()
            self._loop.model.stop_training = self._loop.model.stop_evaluating = True  # The old handler let us live.

    def _capture_volatile(self) -> Config:
        tracked = {name: tracking.get_state(thing) for name, thing in self._tracked.items()}
        return {"volatile": models.capture_volatile(self.model), "tracked": tracked}

    def _save(self) -> bool:
        self._saved_at = time.monotonic()
        # Every worker takes part, because reading a metric sums it across them.
        state = {"model": models.capture(self.model), **(self._before_validation or self._capture_volatile())}
        if not models.is_finite(state["model"]["weights"]):
            warnings.warn("Checkpoint is not saving, because some weights are not finite.", stacklevel=2)
            return False
        if self._chief:
            state.update(progress=self._progress, data=self._data.get_state(), random=self._random)
            self._folder.save(state, self._options.keep)
            if not (self._progress["history"] and self._progress["step"]):
                self._folder.save_history(self._progress["history"])
        return True

    def _keep_best(self, logs: Config) -> bool:
        monitor, mode = self._options.monitor, self._options.mode
        if monitor is None:
            return False
        if monitor not in logs:
            # With `validation_freq`, some epochs have no validation.
            awaited = self._loop.validation_data is not None and not any(name.startswith("val_") for name in logs)
            if not awaited and not any(monitor in row for row in self._progress["history"]):
                hint = checks.suggestion(monitor, logs)
                warnings.warn(f"Checkpoint's monitor {monitor!r} is not among {sorted(logs)}.{hint}", stacklevel=2)
            return False
        sign = -1 if mode == "max" or (mode == "auto" and higher_is_better(monitor)) else 1
        value, best = float(logs[monitor]), self._progress["best"].get(monitor, sign * math.inf)
        if not sign * value < sign * best or not models.is_finite(values_of(self.model.weights)):
            return False
        if self._chief:
            self._folder.save_best(self.model)
        else:
            with tempfile.TemporaryDirectory() as scratch:  # Saving reads variables that all workers share.
                self.model.save(Path(scratch, "best.keras"))
        self._progress["best"] = {monitor: value}
        return True
