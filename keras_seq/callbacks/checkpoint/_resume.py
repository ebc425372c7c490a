"""Decides what a checkpoint means for the `fit` that has found it, and restores what that calls for."""

import math
import warnings
import weakref
from pathlib import Path
from typing import NoReturn

import keras

from keras_seq._backend import tracing
from keras_seq._backend.internals import averages_of
from keras_seq._backend.tensorflow import is_backend
from keras_seq._core.types import Config, Logs
from keras_seq.callbacks import _monitors, _optimizers
from keras_seq.callbacks._evaluation import values_of
from keras_seq.callbacks.checkpoint import _model as models
from keras_seq.callbacks.checkpoint import _task as tasks
from keras_seq.callbacks.checkpoint import _tracking as tracking
from keras_seq.callbacks.checkpoint._state import Progress, RunState, rates_of

# What this process's earlier runs have left behind: for a model, its folder and whether `fit` came to its end there.
_models: weakref.WeakKeyDictionary[keras.Model, tuple[Path, bool]] = weakref.WeakKeyDictionary()
_rates: weakref.WeakKeyDictionary[_optimizers.Optimizer, float] = weakref.WeakKeyDictionary()

_WORTH_A_WORD = 1000


def remember(run: RunState, has_ended: bool) -> None:
    _models[run.loop.model] = run.folder.path.resolve(), has_ended
    _rates.update(rates_of(run.model).values())


class Resume:
    """`begin` runs when training begins, and if it returns True, `carry_on` does in the first epoch."""

    def __init__(self, run: RunState, saved: Config) -> None:
        self._run, self._saved = run, saved
        self._progress = Progress(**saved["progress"])
        self._new_rates: list[tuple[_optimizers.Optimizer, float]] = []
        self._given_rates: dict[str, float] = run.progress.stage["rates"]
        self._notes: list[str] = []
        self._changes = tasks.changes(saved["given"], run.given)

    def begin(self) -> bool:
        """Refuses, if it does, before it has changed the model."""
        run, model, progress, saved = self._run, self._run.model, self._progress, self._saved["model"]
        folder, has_ended = _models.get(model, (None, False))
        is_known = folder == run.folder.path.resolve()
        if not model.built and len(model.weights) != len(saved["weights"]):
            self._trace()
        # A callback may have changed a layer's settings in the run that trained this very model.
        difference = "" if is_known else models.layer_difference(model, saved)
        models.refuse(difference or models.shape_difference("weight", model.weights, saved["weights"]), run.folder.path)
        now = {**run.progress.stage, "trainable": run.trainable()}
        then = progress.stage = progress.stage or {**now, "initial_epoch": 0, "rates": {}}
        self._check_best()
        for stage in progress.earlier_stages:
            is_alike = all(stage[key] == now[key] for key in ("initial_epoch", "trainable"))
            if is_alike and now["epochs"] <= stage["epochs"]:
                self._pass_over(stage)
                return False
        goes_on = is_known and has_ended
        starts_later = now["initial_epoch"] >= progress.epoch + (0 if goes_on else 1)
        if now["trainable"] != then["trainable"] or (starts_later and now["initial_epoch"] != then["initial_epoch"]):
            self._begin_stage(now, keeps_model=goes_on or now["initial_epoch"] > progress.epoch)
            return False
        models.refuse(models.optimizer_difference(model, saved), run.folder.path)
        run.progress, run.validated = progress, self._saved["validation"]
        self._show_history(progress.history[then["first_row"] :])
        has_stopped = now["epochs"] <= (progress.stopped_early_of or 0)
        if progress.epoch >= now["epochs"] or (has_stopped and (self._changes or self._stops_again())):
            self._finish()
            return False
        self._take_up_rates()
        then["epochs"], progress.stopped_early_of = now["epochs"], None
        if run.data.tap is None or self._has_other_batches():  # The saved step may even lie past other data's end.
            progress.step = 0
        self.restore()
        self._trace()
        run.loop.start_at_epoch(progress.epoch)
        return True

    def restore(self) -> bool:
        """Returns whether the running metrics fit."""
        self._restore_all_but_model()
        return self._restore_model()

    def _restore_all_but_model(self) -> None:
        tracked = self._run.tracked
        models.restore_global_seed(self._saved["model"])
        for name in tracked.keys() & self._saved["tracked"].keys():
            tracking.set_state(tracked[name], self._saved["tracked"][name])

    def _restore_model(self) -> bool:
        model = self._run.model
        models.restore_weights(model, self._saved["model"])
        fitted = models.restore_training(model, self._saved["model"])
        for optimizer, rate in self._new_rates:
            _optimizers.set_rate(optimizer, rate)
        return fitted

    def carry_on(self) -> None:
        """Puts the data and the random generators back, and says how the run stands."""
        run, progress, saved = self._run, self._progress, self._saved
        trouble = self._wind_data()
        restored = ["weights", "optimizer", "history", *([] if trouble else ["data order"])]
        restored += [name for name in run.tracked if name in saved["tracked"] and not name.startswith("Order")]
        place = f"epoch {progress.epoch + 1}, step {progress.step}"
        run.say(f"resuming {run.folder.path} at {place}. Restored: {', '.join(restored)}.")
        if new := [name for name in run.tracked if name not in saved["tracked"]]:
            run.say(f"nothing was saved for {', '.join(new)}.")
        present = {type(thing).__name__ for thing in (run.loop.model, *run.callbacks)}
        if unsaved := [name for name in progress.unsaved if name in present]:
            run.say(
                f"the attributes of {', '.join(unsaved)} change during training, and start afresh. If they matter, add "
                "`get_state` and `set_state`, and for a model pass track=[model]."
            )
        if trouble and not self._has_other_batches():
            run.say(f"the data's order cannot be restored, so the result may differ from an unbroken run's: {trouble}.")
        for note in dict.fromkeys(self._notes):
            run.say(note)
        for change in self._changes:
            run.say(f"{change.text}. Training carries on from the saved weights.")
        if run.data.has_other_values() or any(change.alters_scores for change in self._changes):
            run.forget_best()

    def stopper(self, hook: str) -> keras.callbacks.Callback | None:
        """The user's callback that stopped the saved run in `hook`, if this run has it too, and the same task."""
        if self._changes:
            return None
        foreign = filter(tracking.is_foreign, self._run.callbacks)
        return next((each for each in foreign if tracking.identity(each, hook) == self._progress.stopped_by), None)

    def _stops_again(self) -> bool:
        progress, callback = self._progress, self.stopper("on_epoch_end")
        if callback is None:
            return progress.stopped_by is None
        if type(callback).__name__ in progress.unsaved:  # It has counted its patience, and cannot be asked again.
            return True
        self.restore()
        logs = {name: value for name, value in progress.history[-1].items() if name != "epoch"}
        return tracking.stops_again(callback, "on_epoch_end", progress.epoch - 1, logs)

    def _trace(self) -> None:
        """TensorFlow makes a model's variables as it traces the first step. The other backends have done so by now."""
        run = self._run
        if not is_backend() or run.data.tap is None:
            return
        shapes = [] if self._has_other_batches() else self._saved["data"]["shapes"]
        if not shapes and run.data.tap.steps_per_execution == 1:
            shapes = run.data.first_shapes()
        for each in shapes:
            run.data.note_shapes(each)
        run.model.make_train_function()
        ops = tracing.trace_step(run.model, run.model.train_function, run.data.tap.element_spec(), shapes)
        if tracing.draws_at_random(ops):
            self._notes.append(
                "the model draws from `tf.random`, whose state cannot be saved, so the result may differ from an "
                "unbroken run's. Use `keras.random` with a `SeedGenerator`."
            )

    def _has_other_batches(self) -> bool:
        return any(change.alters_batches for change in self._changes)

    def _wind_data(self) -> str:
        """Brings the data to the saved place. Returns why its order may not be an unbroken run's, if so."""
        run = self._run
        saved = self._saved
        step = self._progress.step
        if tasks.OTHER_VALIDATION in self._changes:
            run.validated = None
        if self._has_other_batches():
            shared = {name: state for name, state in saved["random"].items() if name not in run.data.own}
            run.data.resume({"log": None, "starts": {}, "carried": 0}, step, shared)
            return "the data has changed"
        if (count := run.data.executions_to_read(saved["data"])) >= _WORTH_A_WORD:
            run.say(f"reading the batches of {count:,} earlier steps, since this data cannot skip them.")
        trouble = run.data.resume(saved["data"], step, saved["random"])
        if not trouble and saved["data"]["log"] is None and run.given["arrays"] and run.loop.settings["shuffle"]:
            return "the checkpoint does not say how the arrays were shuffled"
        return trouble

    def _take_up_rates(self) -> None:
        """A rate is new unless the run began with it, or our own doing has left the optimizer with it."""
        began_with = self._progress.stage["rates"]
        models.restore_training(self._run.model, self._saved["model"])
        for name, (optimizer, saved) in rates_of(self._run.model).items():
            rate = self._given_rates[name]
            usual = (began_with.get(name, rate), _rates.get(optimizer, saved), saved)
            if not any(math.isclose(rate, other, rel_tol=1e-6) for other in usual):
                self._new_rates.append((optimizer, rate))
                began_with[name] = rate
                self._notes.append(f"the learning rate was {saved:.3g}, and is now {rate:.3g}, as you have set it.")

    def _finish(self) -> None:
        """Restores a run that has nothing left to train, if it is the run that this `fit` asks for."""
        run = self._run
        progress = self._progress
        self._refuse_changes(self._changes)
        self._refuse_other_rates()
        self._restore_all_but_model()
        progress.step = 0
        is_slow_to_wind = run.data.executions_to_read(self._saved["data"]) >= _WORTH_A_WORD
        if is_slow_to_wind:
            run.data.compare_first_batch(self._saved["data"])
        else:
            self._wind_data()
        self._refuse_other_batches()
        self._restore_model()
        run.loop.start_at_epoch(run.params["epochs"])
        how = "stopped early" if progress.stopped_early_of else "is finished"
        run.say(
            f"the run in {run.folder.path} {how} after {progress.epoch} epochs, and its weights are restored. Nothing "
            "is left to train: raise `epochs` to carry on, or pass resume=False to start afresh."
        )
        if is_slow_to_wind:
            run.say("the data cannot skip batches, so it is not wound on. A later `fit` on it sees another order.")

    def _refuse(self, reason: str) -> NoReturn:
        # EarlyStopping and its like hold the saved run's best by now, and may be used again.
        _monitors.forget_best(self._run.callbacks)
        raise tasks.FinishedRunError(f"The run in {self._run.folder.path} has nothing left to train, and {reason}.")

    def _refuse_changes(self, changes: list[tasks.Change]) -> None:
        if changes:
            self._refuse(", and ".join(change.text for change in changes))

    def _refuse_other_batches(self) -> None:
        """Another batch proves nothing where all values have been found equal, and the order is left to chance."""
        run = self._run
        is_known_whole = run.given["arrays"] or (run.given["content"] and run.data.reading.doubt)
        if run.data.differs and not is_known_whole:
            self._refuse(tasks.OTHER_BATCHES)

    def _refuse_other_rates(self) -> None:
        """Leaves the optimizers as they were, if it refuses."""
        optimizers = _optimizers.held_by(self._run.model).values()
        variables = [variable for optimizer in optimizers for variable in getattr(optimizer, "variables", ())]
        values = values_of(variables)
        self._take_up_rates()
        if not self._new_rates:
            return
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        self._refuse("the learning rate has changed")

    def _pass_over(self, stage: Config) -> None:
        """This `fit` is done, and a later one in the script has trained on. Only the data must end as it did."""
        run, progress = self._run, self._progress
        self._refuse_changes(tasks.changes(stage.get("given", {}), run.given))
        run.data.resume(stage["data"], 0, stage["random"])
        self._refuse_other_batches()
        models.restore_weights(run.model, self._saved["model"])
        # `fit` ends by putting the moving averages in place of the weights, so they must exist and equal those.
        if (optimizer := run.model.optimizer) is not None and not optimizer.built:
            optimizer.build(run.model.trainable_variables)
        for variable, average in (
            pair for each in _optimizers.inner_optimizers(optimizer) for pair in averages_of(each)
        ):
            average.assign(variable)
        self._show_history(progress.history[stage["first_row"] : stage["last_row"]])
        run.loop.start_at_epoch(run.params["epochs"])
        run.say(f"this `fit` is finished in {run.folder.path}. The model has the weights of a later one there.")

    def _begin_stage(self, now: Config, keeps_model: bool) -> None:
        """This `fit` follows the saved one, with its own optimizer, callbacks and data."""
        run, progress, saved = self._run, self._progress, self._saved
        if not keeps_model:
            models.restore_weights(run.model, saved["model"], averaged=progress.has_ended())
        start = now["initial_epoch"] or (progress.epoch if progress.epoch < now["epochs"] else 0)
        cause = "which weights are trainable has changed" if now["trainable"] != progress.stage["trainable"] else ""
        if cause or start != progress.epoch:
            source = "the model as it is" if keeps_model else "the saved weights"
            cause = cause or f"`initial_epoch` is past the {progress.epoch} epochs in {run.folder.path}"
            run.say(f"{cause}. Carrying on at epoch {start + 1}, with {source} and its optimizer as compiled.")
        ended = {**progress.stage, "last_row": len(progress.history)}
        ended |= {key: saved[key] for key in ("data", "random", "given")}
        run.progress = Progress(
            epoch=start,
            total_steps=progress.total_steps,
            history=progress.history,
            best=progress.best,
            stage={**now, "first_row": len(progress.history)},
            earlier_stages=[*progress.earlier_stages, ended],
        )
        if any(change.alters_scores for change in self._changes):
            run.forget_best()
        run.loop.start_at_epoch(start)

    def _show_history(self, rows: list[Logs]) -> None:
        run = self._run
        for history in (each for each in run.callbacks if isinstance(each, keras.callbacks.History)):
            history.epoch, history.history = [], {}
            for row in rows:
                history.on_epoch_end(row["epoch"], {name: value for name, value in row.items() if name != "epoch"})
        if run.is_chief and self._progress.history:
            run.save_history(self._progress.history)

    def _check_best(self) -> None:
        try:
            if self._run.folder.best() is None:
                self._progress.best = {}
        except ValueError as error:
            warnings.warn(f"{error} The next epoch's model will take its place.", stacklevel=2)
            self._progress.best = {}
