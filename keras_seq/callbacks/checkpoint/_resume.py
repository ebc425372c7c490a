"""Decides what a checkpoint means for the `fit` that has found it, and restores what that calls for."""

import math
import warnings
from typing import NoReturn

import keras

from keras_seq._backend import tracing
from keras_seq._backend.tensorflow import is_backend
from keras_seq._core.types import Config, Logs
from keras_seq.callbacks import _monitors, _optimizers
from keras_seq.callbacks._variables import values_of
from keras_seq.callbacks.checkpoint import _earlier_fits as earlier_fits
from keras_seq.callbacks.checkpoint import _history as history
from keras_seq.callbacks.checkpoint import _model as model_state
from keras_seq.callbacks.checkpoint import _model_match as model_match
from keras_seq.callbacks.checkpoint import _optimizer_state as optimizer_state
from keras_seq.callbacks.checkpoint import _task as tasks
from keras_seq.callbacks.checkpoint import _tracking as tracking
from keras_seq.callbacks.checkpoint import _untracked as untracked
from keras_seq.callbacks.checkpoint._data_position import state_without_log
from keras_seq.callbacks.checkpoint._progress import Progress
from keras_seq.callbacks.checkpoint._run import CheckpointedRun

# Reading the batches of this many executions again takes long enough to tell the user.
_MANY_EXECUTIONS = 1000
# A learning rate is kept in float32.
_RATE_TOLERANCE = 1e-6
_OTHER_BATCHES = (
    "the batches are not those of the saved run: either the data has changed, or it was not made anew after "
    "keras.utils.set_random_seed"
)


class Resumption:
    """Applies a checkpoint to a `fit`.

    Call `begin` when training begins. If it returns True, call `carry_on` in the first epoch.

    Args:
        run: The `fit`, after its own `begin`.
        saved: The checkpoint's state.
    """

    def __init__(self, run: CheckpointedRun, saved: Config) -> None:
        self._run = run
        self._saved = saved
        self._saved_progress = Progress(**saved["progress"])
        self._changes = tasks.changes(saved["given"], run.task)
        self._alters_batches = any(change.alters_batches for change in self._changes)
        self._alters_scores = any(change.alters_scores for change in self._changes)
        #: The learning rates that this `fit` found, before anything was restored.
        self._given_rates: dict[str, float] = run.progress.stage["rates"]
        #: Those of them that the user has set on purpose, and that override the saved ones.
        self._new_rates: list[tuple[_optimizers.Optimizer, float]] = []
        #: What `carry_on` is to tell the user.
        self._notes: list[str] = []

    def begin(self) -> bool:
        """Finds which of four cases this `fit` is, and acts on it. If it refuses, it has not changed the model.

        1. It is an earlier stage of the script, which the checkpoint is past.
        2. It is a new stage, which follows the saved one.
        3. It is the saved stage, and has nothing left to train.
        4. It is the saved stage, and training resumes. Only then is the result True.
        """
        run = self._run
        progress = self._saved_progress
        earlier_fit = earlier_fits.in_same_folder(run)
        self._check_model(was_trained_here=earlier_fit is not None)
        stage = {**run.progress.stage, "trainable": run.trainable_flags()}
        if not progress.stage:  # Version 1 did not record it.
            progress.stage = {**stage, "initial_epoch": 0, "rates": {}}
        self._drop_best_if_lost()

        earlier_stage = self._find_among_earlier_stages(stage)
        if earlier_stage is not None:
            self._skip_earlier_stage(earlier_stage)
            return False

        follows_ended_fit = earlier_fit is not None and earlier_fit.has_ended
        if self._is_new_stage(stage, follows_ended_fit):
            is_model_ahead = stage["initial_epoch"] > progress.epoch
            self._begin_new_stage(stage, keeps_model=follows_ended_fit or is_model_ahead)
            return False

        optimizer_state.build_and_check(run.model, self._saved["model"], run.folder.path)
        run.progress = progress
        run.validation_state = self._saved["validation"]
        self._show_history(progress.history[progress.stage["first_row"] :])
        if self._has_nothing_left(stage["epochs"]):
            self._restore_finished_run()
            return False
        self._prepare_to_resume(stage["epochs"])
        return True

    def carry_on(self) -> None:
        """Puts the data and the random generators back, and says how the run stands."""
        why_order_may_differ = self._restore_data()
        self._say_what_is_restored(has_data_order=not why_order_may_differ)
        self._say_what_is_not_restored(why_order_may_differ)
        for note in dict.fromkeys(self._notes):
            self._run.say(note)
        for change in self._changes:
            self._run.say(f"{change.text}. Training carries on from the saved weights.")
        if self._alters_scores or self._run.data.has_other_values():
            self._run.forget_best()

    def restore(self) -> bool:
        """Restores all but the data and its random generators. Returns whether the running metrics matched."""
        self._restore_tracked()
        return self._restore_model()

    def callback_that_stopped(self, hook: str) -> keras.callbacks.Callback | None:
        """The untracked callback that stopped the saved run in `hook`, if this run has it too, and the same task."""
        if self._changes:
            return None
        for callback in filter(untracked.is_untracked, self._run.callbacks):
            if untracked.fingerprint(callback, hook) == self._saved_progress.stopped_by:
                return callback
        return None

    # Telling the cases apart

    def _check_model(self, was_trained_here: bool) -> None:
        """Raises if the checkpoint is of another model."""
        model = self._run.model
        saved = self._saved["model"]
        if model_match.lacks_weights(model, saved):
            self._trace_step()
        # A callback may have changed a layer's settings in the run that trained this very model.
        if not was_trained_here:
            model_match.check_layers(model, saved, self._run.folder.path)
        model_match.check_weights(model, saved, self._run.folder.path)

    def _drop_best_if_lost(self) -> None:
        """Forgets the best value if its model is missing or damaged, so that the next epoch writes one."""
        try:
            is_lost = self._run.folder.best() is None
        except ValueError as error:
            warnings.warn(f"{error} The next epoch's model will take its place.", stacklevel=2)
            is_lost = True
        if is_lost:
            self._saved_progress.best = {}

    def _find_among_earlier_stages(self, stage: Config) -> Config | None:
        for earlier in self._saved_progress.earlier_stages:
            starts_alike = earlier["initial_epoch"] == stage["initial_epoch"]
            trains_alike = earlier["trainable"] == stage["trainable"]
            if starts_alike and trains_alike and stage["epochs"] <= earlier["epochs"]:
                return earlier
        return None

    def _is_new_stage(self, stage: Config, follows_ended_fit: bool) -> bool:
        progress = self._saved_progress
        if stage["trainable"] != progress.stage["trainable"]:
            return True
        if stage["initial_epoch"] == progress.stage["initial_epoch"]:
            return False
        if stage["initial_epoch"] == progress.epoch:
            # In a new process, this is the usual way to resume by hand.
            return follows_ended_fit
        return stage["initial_epoch"] > progress.epoch

    def _has_nothing_left(self, epochs: int) -> bool:
        """Whether all `epochs` are trained, or the run was stopped early and is not now given more of them."""
        progress = self._saved_progress
        if progress.epoch >= epochs:
            return True
        is_still_stopped = epochs <= (progress.stopped_early_of or 0)
        if not is_still_stopped:
            return False
        return bool(self._changes) or self._would_stop_again()

    def _would_stop_again(self) -> bool:
        """Whether what stopped the saved run at the end of its last epoch would do so in this one."""
        progress = self._saved_progress
        callback = self.callback_that_stopped("on_epoch_end")
        if callback is None:
            was_stopped_by_tracked_callback = progress.stopped_by is None
            return was_stopped_by_tracked_callback
        if type(callback).__name__ in progress.unsaved:  # It has counted its patience, and cannot be asked again.
            return True
        self.restore()
        last_logs = history.logs_of(progress.history[-1])
        return untracked.stops_again(callback, "on_epoch_end", progress.epoch - 1, last_logs)

    # Case 1: an earlier stage

    def _skip_earlier_stage(self, stage: Config) -> None:
        """Trains nothing, since a later `fit` of the script has trained on. Only the data must end as it did."""
        run = self._run
        self._refuse_changes(tasks.changes(stage.get("given", {}), run.task))
        run.data.resume(stage["data"], step=0, random_states=stage["random"])
        self._refuse_other_batches()
        model_state.restore_weights(run.model, self._saved["model"])
        # `fit` ends by putting the moving averages in place of the weights.
        optimizer_state.set_averages_to_weights(run.model)
        self._show_history(self._saved_progress.history[stage["first_row"] : stage["last_row"]])
        run.loop.start_at_epoch(run.params["epochs"])
        run.say(f"this `fit` is finished in {run.folder.path}. The model has the weights of a later one there.")

    # Case 2: a new stage

    def _begin_new_stage(self, stage: Config, keeps_model: bool) -> None:
        """Lets this `fit` follow the saved one, with its own optimizer, callbacks and data."""
        run = self._run
        progress = self._saved_progress
        if not keeps_model:
            model_state.restore_weights(run.model, self._saved["model"], averaged=progress.has_ended())
        first_epoch = stage["initial_epoch"]
        if not first_epoch and progress.epoch < stage["epochs"]:
            first_epoch = progress.epoch
        self._say_why_stage_is_new(stage, first_epoch, keeps_model)

        ended_stage = {
            **progress.stage,
            "last_row": len(progress.history),
            "data": self._saved["data"],
            "random": self._saved["random"],
            "given": self._saved["given"],
        }
        run.progress = Progress(
            epoch=first_epoch,
            total_steps=progress.total_steps,
            history=progress.history,
            best=progress.best,
            stage={**stage, "first_row": len(progress.history)},
            earlier_stages=[*progress.earlier_stages, ended_stage],
        )
        if self._alters_scores:
            run.forget_best()
        run.loop.start_at_epoch(first_epoch)

    def _say_why_stage_is_new(self, stage: Config, first_epoch: int, keeps_model: bool) -> None:
        """Says nothing if the stage merely goes on where the saved one ended."""
        progress = self._saved_progress
        if stage["trainable"] != progress.stage["trainable"]:
            cause = "which weights are trainable has changed"
        elif first_epoch != progress.epoch:
            cause = f"`initial_epoch` is past the {progress.epoch} epochs in {self._run.folder.path}"
        else:
            return
        source = "the model as it is" if keeps_model else "the saved weights"
        self._run.say(f"{cause}. Carrying on at epoch {first_epoch + 1}, with {source} and its optimizer as compiled.")

    # Case 3: a finished run

    def _restore_finished_run(self) -> None:
        """Restores a run that has nothing left to train, if it is the run that this `fit` asks for."""
        run = self._run
        progress = self._saved_progress
        self._refuse_changes(self._changes)
        self._refuse_other_rates()
        self._restore_tracked()
        progress.step = 0
        is_data_slow_to_restore = run.data.executions_to_reread(self._saved["data"]) >= _MANY_EXECUTIONS
        if is_data_slow_to_restore:
            run.data.compare_first_batch(self._saved["data"])
        else:
            self._restore_data()
        self._refuse_other_batches()
        self._restore_model()
        run.loop.start_at_epoch(run.params["epochs"])

        how = "stopped early" if progress.stopped_early_of else "is finished"
        run.say(
            f"the run in {run.folder.path} {how} after {progress.epoch} epochs, and its weights are restored. Nothing "
            "is left to train: raise `epochs` to carry on, or pass resume=False to start afresh."
        )
        if is_data_slow_to_restore:
            run.say("the data cannot skip batches, so it is not wound on. A later `fit` on it sees another order.")

    def _refuse(self, reason: str) -> NoReturn:
        # EarlyStopping and its like hold the saved run's best by now, and may be used again.
        _monitors.forget_best(self._run.callbacks)
        raise tasks.FinishedRunError(f"The run in {self._run.folder.path} has nothing left to train, and {reason}.")

    def _refuse_changes(self, changes: list[tasks.TaskChange]) -> None:
        if changes:
            self._refuse(", and ".join(change.text for change in changes))

    def _refuse_other_batches(self) -> None:
        """Raises if the replay has met another batch than the saved run did, and that shows the data to be other."""
        task = self._run.task
        data = self._run.data
        # Another batch proves nothing where all values have been found equal, and the order is left to chance.
        may_be_chance = task["arrays"] or (task["content"] and data.kind.why_unrepeatable)
        if data.has_other_batch and not may_be_chance:
            self._refuse(_OTHER_BATCHES)

    def _refuse_other_rates(self) -> None:
        """Raises if the user has set another learning rate, and then leaves the optimizers as they were."""
        variables: list[keras.Variable] = []
        for optimizer in _optimizers.held_by(self._run.model).values():
            variables.extend(getattr(optimizer, "variables", ()))
        values = values_of(variables)
        self._find_new_rates()
        if not self._new_rates:
            return
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        self._refuse("the learning rate has changed")

    # Case 4: an unfinished run

    def _prepare_to_resume(self, epochs: int) -> None:
        """Restores all that can be restored before the first epoch, and has `fit` start at the saved one."""
        run = self._run
        progress = self._saved_progress
        self._find_new_rates()
        progress.stage["epochs"] = epochs
        progress.stopped_early_of = None
        # The epoch starts again if its steps cannot be skipped. The saved step may even lie past other data's end.
        if run.data.tap is None or self._alters_batches:
            progress.step = 0
        self.restore()
        self._trace_step()
        run.loop.start_at_epoch(progress.epoch)

    def _say_what_is_restored(self, has_data_order: bool) -> None:
        run = self._run
        restored = ["weights", "optimizer", "history"]
        if has_data_order:
            restored.append("data order")
        for name in run.tracked:
            if name in self._saved["tracked"] and not name.startswith(tracking.POSITION_NAME):
                restored.append(name)
        run.say(f"resuming {run.folder.path} at {self._saved_progress.place()}. Restored: {', '.join(restored)}.")

    def _say_what_is_not_restored(self, why_order_may_differ: str) -> None:
        run = self._run
        newly_tracked = [name for name in run.tracked if name not in self._saved["tracked"]]
        if newly_tracked:
            run.say(f"nothing was saved for {', '.join(newly_tracked)}.")
        present_classes = {type(thing).__name__ for thing in (run.loop.model, *run.callbacks)}
        unsaved = [name for name in self._saved_progress.unsaved if name in present_classes]
        if unsaved:
            run.say(
                f"the attributes of {', '.join(unsaved)} change during training, and start afresh. If they matter, add "
                "`get_state` and `set_state`, and for a model pass track=[model]."
            )
        if why_order_may_differ and not self._alters_batches:
            run.say(
                "the data's order cannot be restored, so the result may differ from an unbroken run's: "
                f"{why_order_may_differ}."
            )

    # Restoring the parts

    def _restore_tracked(self) -> None:
        """Restores Keras's global seed, the callbacks and the other tracked objects."""
        model_state.restore_global_seed(self._saved["model"])
        states = self._saved["tracked"]
        for name, thing in self._run.tracked.items():
            if name in states:
                tracking.set_state(thing, states[name])

    def _restore_model(self) -> bool:
        """Restores the weights, optimizers and metrics. Returns whether the running metrics matched."""
        model = self._run.model
        model_state.restore_weights(model, self._saved["model"])
        do_metrics_match = model_state.restore_training(model, self._saved["model"])
        for optimizer, rate in self._new_rates:
            _optimizers.set_rate(optimizer, rate)
        return do_metrics_match

    def _restore_data(self) -> str:
        """Brings the data to the saved place. Returns why its order may not be an unbroken run's, or nothing."""
        run = self._run
        saved_data = self._saved["data"]
        random_states = self._saved["random"]
        step = self._saved_progress.step
        if tasks.OTHER_VALIDATION in self._changes:
            run.validation_state = None
        if self._alters_batches:
            own_generators = run.data.own_generators
            global_states = {name: state for name, state in random_states.items() if name not in own_generators}
            run.data.resume(state_without_log(), step, global_states)
            return "the data has changed"

        executions = run.data.executions_to_reread(saved_data)
        if executions >= _MANY_EXECUTIONS:
            run.say(f"reading the batches of {executions:,} earlier steps, since this data cannot skip them.")
        why_order_may_differ = run.data.resume(saved_data, step, random_states)
        if why_order_may_differ:
            return why_order_may_differ
        shuffles_arrays = run.task["arrays"] and run.loop.shuffle
        if shuffles_arrays and saved_data["log"] is None:
            return "the checkpoint does not say how the arrays were shuffled"
        return ""

    def _find_new_rates(self) -> None:
        """Restores the optimizers, and finds the learning rates that the user has changed on purpose.

        A rate is not new if the stage began with it, if it is the saved one, or if an earlier `fit` left it behind.
        """
        first_rates = self._saved_progress.stage["rates"]
        model_state.restore_training(self._run.model, self._saved["model"])
        for name, optimizer in _optimizers.with_plain_rates(self._run.model).items():
            given = self._given_rates[name]
            saved = _optimizers.rate_of(optimizer)
            known_rates = [first_rates.get(name, given), saved]
            left_behind = earlier_fits.rate_left_in(optimizer)
            if left_behind is not None:
                known_rates.append(left_behind)
            if any(math.isclose(given, known, rel_tol=_RATE_TOLERANCE) for known in known_rates):
                continue
            self._new_rates.append((optimizer, given))
            first_rates[name] = given
            self._notes.append(f"the learning rate was {saved:.3g}, and is now {given:.3g}, as you have set it.")

    def _trace_step(self) -> None:
        """On TensorFlow, traces the step as the saved run did, which also makes the model's variables.

        The other backends have made them before training begins.
        """
        data = self._run.data
        if not is_backend() or data.tap is None:
            return
        shapes = [] if self._alters_batches else self._saved["data"]["shapes"]
        if not shapes and data.tap.steps_per_execution == 1:
            first_shapes = data.peek_at_shapes()
            if first_shapes is not None:
                shapes = [first_shapes]
        for batch_shapes in shapes:
            data.note_shapes(batch_shapes)
        ops = tracing.trace_train_step(self._run.model, data.tap.element_spec(), shapes)
        if tracing.draws_at_random(ops):
            self._notes.append(
                "the model draws from `tf.random`, whose state cannot be saved, so the result may differ from an "
                "unbroken run's. Use `keras.random` with a `SeedGenerator`."
            )

    def _show_history(self, rows_of_stage: list[Logs]) -> None:
        """Gives Keras's `History` the epochs of this stage, and `history.csv` those of all stages."""
        history.show_in_keras_history(rows_of_stage, self._run.callbacks)
        all_rows = self._saved_progress.history
        if self._run.is_chief and all_rows:
            self._run.save_history(all_rows)
