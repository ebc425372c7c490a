"""Stands between `fit` and its callbacks, and decides when a run is restored and when it is saved."""

import contextlib
import time
import warnings
from collections.abc import Callable

import keras

from keras_seq._backend import cluster
from keras_seq._backend.epochs import is_end_of_data
from keras_seq._backend.fit_loop import FitLoop, StepInterceptor, result_of_skipped_step
from keras_seq._core.types import Config, Logs, Nest
from keras_seq.callbacks._steps import periods_ended, steps_done
from keras_seq.callbacks.checkpoint import _earlier_fits as earlier_fits
from keras_seq.callbacks.checkpoint import _untracked as untracked
from keras_seq.callbacks.checkpoint._best import save_if_best
from keras_seq.callbacks.checkpoint._history import follow_renamed_metrics
from keras_seq.callbacks.checkpoint._interrupts import Interrupts
from keras_seq.callbacks.checkpoint._options import CheckpointOptions
from keras_seq.callbacks.checkpoint._resume import Resumption
from keras_seq.callbacks.checkpoint._run import CheckpointedRun

# Callbacks that only show what has happened, and change nothing in the run.
_REPORTERS = (keras.callbacks.History, keras.callbacks.ProgbarLogger)

_open_supervisors: set["FitSupervisor"] = set()


class FitSupervisor(keras.callbacks.Callback):
    """The only callback that `fit` calls under a Checkpoint. It passes each hook on to the others.

    So it restores after they have all reset themselves and saves after they have all acted, whatever their order, and
    it keeps from them the hooks that an unbroken run would not have called.

    It must free the folder and the signals however `fit` ends, and Keras does not tell callbacks of an exception. So
    hooks, steps and validation run through `_close_on_error`, and the stretches of `fit` between them are watched.

    Attributes:
        callbacks: Those that it passes the hooks on to. `callback_list.fellow_callbacks` looks for this name.
    """

    def __init__(self, options: CheckpointOptions, loop: FitLoop, params: Config) -> None:
        super().__init__()
        self.set_model(loop.model)
        self.set_params(params)
        self._options = options
        self._loop = loop
        self._vote = cluster.Vote(loop.model)
        self._run = CheckpointedRun(options, loop, params, on_data_end=self._watch, on_failed_read=self._close)
        self.callbacks = self._run.callbacks
        self._interceptor: StepInterceptor | None = None
        #: Set from the start of training until the run has reached its saved step.
        self._resumption: Resumption | None = None
        #: Whether `fit` is in the one step without data that stands for the steps that the saved run had made.
        self._is_skipping_steps = False
        #: Whether training was stopped in mid-epoch. Keras then still validates and ends the epoch.
        self._has_stopped_mid_epoch = False
        #: During validation, the run as it was before. That is what an interrupt saves.
        self._state_before_validation: Config | None = None

    # Starting and ending

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._close_abandoned_supervisors()
        _open_supervisors.add(self)
        self._interrupts = Interrupts(self._loop.is_running)
        self._close_on_error(self._start)
        self._interceptor = StepInterceptor(self._loop, self._wrap_step, self._wrap_validation)
        self._last_save_time = time.monotonic()
        self._watch()

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._forward("on_train_end", logs)
        self._close(has_ended=self._run.progress.step == 0)
        self._interrupts.deliver()

    @staticmethod
    def _close_abandoned_supervisors() -> None:
        """Closes those whose `fit` has died unnoticed, as it can while a debugger keeps `_watch` from working."""
        for supervisor in list(_open_supervisors):
            if not supervisor._loop.is_running():
                supervisor._close()

    def _start(self) -> None:
        """Takes the folder, and applies its newest checkpoint if there is one."""
        run = self._run
        if run.data.tap is None:
            warnings.warn(
                f"Checkpoint does not know how Keras {keras.__version__} reads its data, so it saves and resumes only "
                "between epochs. Upgrade keras_seq.",
                stacklevel=2,
            )
        if run.is_chief:
            self._take_folder()
        run.begin()
        if not self._options.resume:
            return
        saved = run.folder.load()
        if saved is None:
            return
        resumption = Resumption(run, saved)
        if resumption.begin():
            self._resumption = resumption

    def _take_folder(self) -> None:
        self._run.folder.lock()
        if self._options.resume:
            return
        subfolder = self._run.folder.move_aside()
        if subfolder:
            self._run.say(f"starting afresh. The earlier run is in {subfolder}.")

    def _close(self, has_ended: bool = False) -> None:
        """Frees the folder and the signals, and undoes the changes to `fit` and the model. It may be called twice."""
        if self not in _open_supervisors:
            return
        _open_supervisors.discard(self)
        self._loop.close()
        self._interrupts.close()
        self._run.close()
        self._loop.start_at_epoch(None)
        self._loop.set_callbacks(self.callbacks)
        if self._interceptor is None:  # Training never began.
            return
        self._interceptor.close()
        # After an exception in a step on JAX, the variables may have no values.
        with contextlib.suppress(RuntimeError, TypeError, AttributeError):
            earlier_fits.remember(self._run, has_ended)

    # Noticing exceptions

    def _watch(self) -> None:
        """Has `_close` called if `fit` ends before the next hook."""
        if self in _open_supervisors:
            self._loop.watch(self._close)

    def _close_on_error(self, function: Callable[..., Nest], *arguments: object, **options: object) -> Nest:
        """Calls `function`, and closes if it raises something that will end `fit`."""
        try:
            return function(*arguments, **options)
        except BaseException as error:
            if not is_end_of_data(error):
                self._close()
            raise

    def _wrap_step(self, train_function: Callable[..., Nest], *arguments: object) -> Nest:
        if self._is_skipping_steps:
            return result_of_skipped_step(self._run.progress.logs, arguments)
        return self._close_on_error(train_function, *arguments)

    def _wrap_validation(self, evaluate: Callable[..., Nest], *arguments: object, **options: object) -> Nest:
        self._loop.unwatch()
        results = self._close_on_error(evaluate, *arguments, **options)
        self._watch()
        return results

    # Passing hooks on

    def _forward(self, hook: str, *arguments: object) -> None:
        """Calls a hook of each callback, and notes which of them stops training."""
        self._loop.unwatch()
        model = self._loop.model
        for callback in self.callbacks:
            # An unbroken run has no validation and no epoch end here, so they must leave no trace.
            if self._has_stopped_mid_epoch and not isinstance(callback, _REPORTERS):
                continue
            was_stopping = model.stop_training
            self._close_on_error(self._call_deferring_interrupt, getattr(callback, hook), arguments)
            if model.stop_training and not was_stopping:
                self._note_stop(callback, hook)

    def _call_deferring_interrupt(self, hook: Callable[..., None], arguments: tuple[object, ...]) -> None:
        """Calls a hook, and holds back a `KeyboardInterrupt` that it raises as if that were Ctrl-C."""
        try:
            hook(*arguments)
        except KeyboardInterrupt as interrupt:
            if self._interrupts.was_delivered:
                raise
            self._interrupts.pending = interrupt

    def _note_stop(self, callback: keras.callbacks.Callback, hook: str) -> None:
        progress = self._run.progress
        progress.stopped_by = None
        if untracked.is_untracked(callback):
            progress.stopped_by = untracked.fingerprint(callback, hook)
        if hook == "on_epoch_end":
            progress.stopped_early_of = self.params["epochs"]

    # An epoch

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._loop.unwatch()
        self._close_on_error(self._begin_epoch, epoch, logs)
        self._watch()

    def _begin_epoch(self, epoch: int, logs: Logs | None) -> None:
        self._loop.start_at_epoch(None)
        progress = self._run.progress
        if self._resumption is not None:
            if epoch != progress.epoch:
                raise RuntimeError(
                    f"Keras has not let Checkpoint skip epochs. Pass initial_epoch={progress.epoch} to `fit`."
                )
            if progress.step:
                self._resume_mid_epoch(self._resumption, epoch, logs)
                return
            self._resumption.carry_on()
            self._resumption = None
        progress.stopped_by = None
        self._forward("on_epoch_begin", epoch, logs)
        progress.epoch = epoch
        progress.step = 0

    def _resume_mid_epoch(self, resumption: Resumption, epoch: int, logs: Logs | None) -> None:
        self._forward("on_epoch_begin", epoch, logs)
        # The saved state already holds what the callbacks did at the start of this epoch, so it is restored again.
        do_metrics_match = resumption.restore()
        if not do_metrics_match:
            self._run.say("the metrics have changed, so this epoch's cover only its remaining steps.")
        resumption.carry_on()
        self._is_skipping_steps = True

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if not self._is_skipping_steps:
            self._forward("on_train_batch_begin", batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if self._is_skipping_steps:
            self._close_on_error(self._end_skipped_steps, batch)
            return
        progress = self._run.progress
        progress.logs = dict(logs or {})
        self._forward("on_train_batch_end", batch, logs)

        total_before = progress.total_steps
        previous_batch = progress.step - 1
        progress.total_steps += steps_done(batch, self.params) - steps_done(previous_batch, self.params)
        progress.step = batch + 1
        self._has_stopped_mid_epoch = bool(self._loop.model.stop_training)

        every_steps = self._options.every_steps
        ends_period = every_steps is not None and periods_ended(total_before, progress.total_steps, every_steps) > 0
        self._at_safe_point(is_save_due=self._has_stopped_mid_epoch or ends_period)
        if self._has_stopped_mid_epoch:
            self._watch()

    def _end_skipped_steps(self, batch: int) -> None:
        """Ends the resumption. If a callback stopped the saved run at this step, it is asked whether it still would."""
        hook = "on_train_batch_end"
        progress = self._run.progress
        stopper = self._resumption.callback_that_stopped(hook) if self._resumption else None
        self._resumption = None
        self._is_skipping_steps = False
        if stopper and untracked.stops_again(stopper, hook, batch, progress.logs):
            self._run.say(f"{type(stopper).__name__} stops the run here, as it did before.")
            self._loop.model.stop_training = True
            self._has_stopped_mid_epoch = True
        progress.stopped_by = None

    def on_test_begin(self, logs: Logs | None = None) -> None:
        self._run.data.is_epoch_open = False
        if not self._has_stopped_mid_epoch:
            # Validation overwrites the metrics, and may swap the weights or move recurrent states.
            self._state_before_validation = self._run.capture()
            self._run.begin_validation()
        self._forward("on_test_begin", logs)

    def on_test_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._forward("on_test_batch_begin", batch, logs)

    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self._forward("on_test_batch_end", batch, logs)
        self._at_safe_point(is_save_due=False)

    def on_test_end(self, logs: Logs | None = None) -> None:
        self._run.end_validation()
        self._forward("on_test_end", logs)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if logs is None:
            logs = {}
        has_validated = self._state_before_validation is not None
        self._state_before_validation = None
        self._run.data.is_epoch_open = False
        follow_renamed_metrics(self._run.progress.history, self.callbacks, logs)
        self._forward("on_epoch_end", epoch, logs)
        if self._has_stopped_mid_epoch:
            self._has_stopped_mid_epoch = False
        else:
            self._record_finished_epoch(epoch, logs, has_validated)
        self._watch()

    def _record_finished_epoch(self, epoch: int, logs: Logs, has_validated: bool) -> None:
        progress = self._run.progress
        progress.epoch = epoch + 1
        progress.step = 0
        progress.history.append({"epoch": epoch, **logs})
        is_best = self._close_on_error(save_if_best, self._run, logs, has_validated)
        is_last = progress.epoch == self.params["epochs"] or self._loop.model.stop_training
        every_epochs = self._options.every_epochs
        ends_period = every_epochs is not None and progress.epoch % every_epochs == 0
        self._at_safe_point(is_save_due=is_best or is_last or ends_period)

    # Saving

    def _at_safe_point(self, is_save_due: bool) -> None:
        """At a point that can be resumed from: saves if there is a reason to, and acts on an interrupt."""
        has_interrupt = self._interrupts.pending is not None
        is_time_up, is_interrupted = self._vote.any(self._is_time_to_save(), has_interrupt)
        has_saved = False
        if is_save_due or is_time_up or is_interrupted:
            has_saved = self._close_on_error(self._save)
        if is_interrupted:
            self._give_way_to_interrupt(has_saved)

    def _is_time_to_save(self) -> bool:
        if self._options.every_minutes is None:
            return False
        return time.monotonic() - self._last_save_time >= 60 * self._options.every_minutes

    def _save(self) -> bool:
        """Writes a checkpoint, unless the run could not be resumed from here. Returns whether it did."""
        run = self._run
        is_validating_after_stop = self._has_stopped_mid_epoch and not run.data.is_epoch_open
        is_step_unreachable = run.progress.step > 0 and run.data.tap is None
        if is_validating_after_stop or is_step_unreachable:
            return False
        self._last_save_time = time.monotonic()
        return run.save(self._state_before_validation or run.capture())

    def _give_way_to_interrupt(self, has_saved: bool) -> None:
        if has_saved:
            place = self._run.progress.place()
            self._run.say(f"interrupted, and saved at {place}. Run it again to carry on.", on_new_line=True)
        self._close()
        self._interrupts.deliver()
        self._loop.stop()  # The signal's own handler has let the process live, or the signal went to another worker.
