"""One `fit` under a Checkpoint."""

import contextlib
import time
import warnings
from collections.abc import Callable

import keras

from keras_seq._backend import cluster
from keras_seq._backend.epochs import is_end_of_data
from keras_seq._backend.fit_loop import FitLoop
from keras_seq._core.types import Config, Logs, Nest
from keras_seq.callbacks._steps import steps_done
from keras_seq.callbacks.checkpoint import _tracking as tracking
from keras_seq.callbacks.checkpoint._interrupts import Interrupts
from keras_seq.callbacks.checkpoint._resume import Resume, remember
from keras_seq.callbacks.checkpoint._state import Options, RunState

_open_runs: set["Run"] = set()


class Run(keras.callbacks.Callback):
    """Stands between `fit` and its callbacks.

    From there it restores after they have all reset themselves and saves after they have all acted, whatever their
    order, and it keeps from them the hooks that an unbroken run would not have called.

    Keras does not tell callbacks that an exception is ending `fit`. So hooks, steps and validation run guarded, and the
    short stretches of `fit` between them are watched.
    """

    def __init__(self, options: Options, loop: FitLoop, params: Config) -> None:
        super().__init__()
        self.set_model(loop.model)
        self.set_params(params)
        self._options, self._loop, self._vote = options, loop, cluster.Vote(loop.model)
        self._state = RunState(options, loop, params, self._watch, self._close)
        self.callbacks = self._state.callbacks
        self._resume: Resume | None = None
        self._before_validation: Config | None = None
        self._train_function: Callable[..., Nest] = loop.model.train_function
        self._in_skipped_steps = self._hushed = self._is_ours = False

    # Starting and ending

    def on_train_begin(self, logs: Logs | None = None) -> None:
        for abandoned in [run for run in _open_runs if not run._loop.is_running()]:
            abandoned._close()
        _open_runs.add(self)
        self._interrupts = Interrupts(self._loop.is_running)
        self._guarded(self._start)
        model = self._loop.model
        model.make_train_function()
        self._train_function, model.train_function = model.train_function, self._train_step
        self._own_evaluate, self._evaluate = vars(model).get("evaluate"), model.evaluate
        vars(model)["evaluate"] = self._validate
        self._saved_at, self._is_ours = time.monotonic(), True
        self._watch()

    def _start(self) -> None:
        state = self._state
        if state.data.tap is None:
            warnings.warn(
                f"Checkpoint does not know how Keras {keras.__version__} reads its data, so it saves and resumes only "
                "between epochs. Upgrade keras_seq.",
                stacklevel=2,
            )
        if state.is_chief:
            state.folder.lock()
            if not self._options.resume and (earlier := state.folder.move_aside()):
                state.say(f"starting afresh. The earlier run is in {earlier}.")
        state.begin()
        if self._options.resume and (saved := state.folder.load()) is not None:
            resume = Resume(state, saved)
            self._resume = resume if resume.begin() else None

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._forward("on_train_end", logs)
        self._close(has_ended=not self._state.progress.step)
        self._interrupts.deliver()

    def _close(self, has_ended: bool = False) -> None:
        if self not in _open_runs:
            return
        _open_runs.discard(self)
        model = self._loop.model
        self._loop.close()
        self._interrupts.close()
        self._state.close()
        self._loop.start_at_epoch(None)
        self._loop.callback_list.callbacks = self.callbacks
        if model.train_function == self._train_step:
            model.train_function = self._train_function
        if self._is_ours:
            del vars(model)["evaluate"]
            vars(model).update({"evaluate": self._own_evaluate} if self._own_evaluate else {})
            # After an exception in a step on JAX, the variables may have no values.
            with contextlib.suppress(RuntimeError, TypeError, AttributeError):
                remember(self._state, has_ended)

    def _watch(self) -> None:
        if self in _open_runs:
            self._loop.watch(self._close)

    def _guarded(self, function: Callable[..., Nest], *arguments: object, **options: object) -> Nest:
        try:
            return function(*arguments, **options)
        except BaseException as error:
            if not is_end_of_data(error):
                self._close()
            raise

    # The hooks

    def _forward(self, hook: str, *arguments: object) -> None:
        self._loop.unwatch()
        model, progress = self._loop.model, self._state.progress
        for callback in self.callbacks:
            # Only displays hear of the validation and the epoch end that Keras runs after a stop in mid-epoch.
            if self._hushed and not isinstance(callback, keras.callbacks.History | keras.callbacks.ProgbarLogger):
                continue
            was_stopping = model.stop_training
            self._guarded(self._call, getattr(callback, hook), arguments)
            if model.stop_training and not was_stopping:
                progress.stopped_by = tracking.identity(callback, hook) if tracking.is_foreign(callback) else None
                if hook == "on_epoch_end":
                    progress.stopped_early_of = self.params["epochs"]

    def _call(self, hook: Callable[..., None], arguments: tuple[object, ...]) -> None:
        try:
            hook(*arguments)
        except KeyboardInterrupt as interrupt:
            if self._interrupts.delivered:
                raise
            self._interrupts.pending = interrupt

    def _train_step(self, *arguments: object) -> Nest:
        if self._in_skipped_steps:
            logs = self._state.progress.logs
            return (logs, arguments[0]) if keras.backend.backend() == "jax" else logs
        return self._guarded(self._train_function, *arguments)

    def _validate(self, *arguments: object, **options: object) -> Nest:
        if options.get("callbacks") is not self._loop.callback_list:  # A callback is evaluating, and not `fit`.
            return self._evaluate(*arguments, **options)
        self._loop.unwatch()
        results = self._guarded(self._evaluate, *arguments, **options)
        self._watch()
        return results

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._loop.unwatch()
        self._guarded(self._begin_epoch, epoch, logs)
        self._watch()

    def _begin_epoch(self, epoch: int, logs: Logs | None) -> None:
        self._loop.start_at_epoch(None)
        resume, progress = self._resume, self._state.progress
        if resume is not None and epoch != progress.epoch:
            raise RuntimeError(
                f"Keras has not let Checkpoint skip epochs. Pass initial_epoch={progress.epoch} to `fit`."
            )
        if resume is None or not progress.step:
            if resume is not None:
                resume.carry_on()
            self._resume, progress.stopped_by = None, None
            self._forward("on_epoch_begin", epoch, logs)
            progress.epoch, progress.step = epoch, 0
            return
        self._forward("on_epoch_begin", epoch, logs)
        # The saved state already holds what the callbacks did at the start of this epoch.
        if not resume.restore():
            self._state.say("the metrics have changed, so this epoch's cover only its remaining steps.")
        resume.carry_on()
        self._in_skipped_steps = True

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if not self._in_skipped_steps:
            self._forward("on_train_batch_begin", batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if self._in_skipped_steps:
            self._guarded(self._leave_skipped_steps, batch)
            return
        progress, period = self._state.progress, self._options.every_steps
        progress.logs = dict(logs or {})
        self._forward("on_train_batch_end", batch, logs)
        before = progress.total_steps
        progress.total_steps += steps_done(batch, self.params) - steps_done(progress.step - 1, self.params)
        progress.step = batch + 1
        self._hushed = bool(self._loop.model.stop_training)
        self._settle(self._hushed or bool(period and progress.total_steps // period > before // period))
        if self._hushed:
            self._watch()

    def _leave_skipped_steps(self, batch: int) -> None:
        stopper = self._resume and self._resume.stopper("on_train_batch_end")
        self._resume, self._in_skipped_steps = None, False
        if stopper and tracking.stops_again(stopper, "on_train_batch_end", batch, self._state.progress.logs):
            self._state.say(f"{type(stopper).__name__} stops the run here, as it did before.")
            self._hushed = self._loop.model.stop_training = True
        self._state.progress.stopped_by = None

    def on_test_begin(self, logs: Logs | None = None) -> None:
        self._state.data.is_open = False
        if not self._hushed:
            # Validation overwrites the metrics, and may swap the weights or move recurrent states.
            self._before_validation = self._state.capture()
            self._state.begin_validation()
        self._forward("on_test_begin", logs)

    def on_test_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._forward("on_test_batch_begin", batch, logs)

    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self._forward("on_test_batch_end", batch, logs)
        self._settle(False)

    def on_test_end(self, logs: Logs | None = None) -> None:
        self._state.end_validation()
        self._forward("on_test_end", logs)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        state, logs = self._state, {} if logs is None else logs
        has_validated = self._before_validation is not None
        self._before_validation = None
        state.data.is_open = False
        state.follow_new_names(logs)
        self._forward("on_epoch_end", epoch, logs)
        if self._hushed:
            self._hushed = False
        else:
            state.progress.epoch, state.progress.step = epoch + 1, 0
            state.progress.history.append({"epoch": epoch, **logs})
            improved = self._guarded(state.keep_best, logs, has_validated)
            last = epoch + 1 == self.params["epochs"] or self._loop.model.stop_training
            period = self._options.every_epochs
            self._settle(improved or last or bool(period and (epoch + 1) % period == 0))
        self._watch()

    # Saving

    def _settle(self, due: bool) -> None:
        """At a point that can be resumed from: saves if there is a reason to, and acts on an interrupt."""
        minutes, progress = self._options.every_minutes, self._state.progress
        late = minutes is not None and time.monotonic() - self._saved_at >= 60 * minutes
        late, interrupted = self._vote.any(late, self._interrupts.pending is not None)
        saved = (due or late or interrupted) and self._guarded(self._save)
        if interrupted:
            if saved:
                place = f"epoch {progress.epoch + 1}, step {progress.step}"
                self._state.say(f"interrupted, and saved at {place}. Run it again to carry on.", "\n")
            self._close()
            self._interrupts.deliver()
            self._loop.model.stop_training = self._loop.model.stop_evaluating = True  # The old handler let us live.

    def _save(self) -> bool:
        state = self._state
        is_false_validation = self._hushed and not state.data.is_open
        if is_false_validation or (state.progress.step and state.data.tap is None):
            return False
        self._saved_at = time.monotonic()
        return state.save(self._before_validation or state.capture())
