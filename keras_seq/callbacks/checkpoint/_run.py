"""All that makes up a run under a Checkpoint, and how it is captured and saved."""

import warnings
from collections.abc import Callable

import keras

from keras_seq._backend import cluster
from keras_seq._backend.fit_loop import FitLoop
from keras_seq._backend.pipelines import is_batched, loaders_in
from keras_seq._core.loader import Loader
from keras_seq._core.types import Config, Logs
from keras_seq.callbacks import _monitors, _optimizers
from keras_seq.callbacks._order import in_order
from keras_seq.callbacks.checkpoint import _generators as generators
from keras_seq.callbacks.checkpoint import _model as model_state
from keras_seq.callbacks.checkpoint import _task as tasks
from keras_seq.callbacks.checkpoint import _tracking as tracking
from keras_seq.callbacks.checkpoint import _untracked as untracked
from keras_seq.callbacks.checkpoint._data_kinds import is_arrays, kind_of
from keras_seq.callbacks.checkpoint._data_position import DataPosition
from keras_seq.callbacks.checkpoint._folder import CheckpointFolder
from keras_seq.callbacks.checkpoint._model_match import describe_layers
from keras_seq.callbacks.checkpoint._options import CheckpointOptions
from keras_seq.callbacks.checkpoint._progress import Progress


class CheckpointedRun(keras.callbacks.Callback):
    """The model, data, callbacks, progress and folder of one `fit`.

    It has no hooks. It is a callback so that reading its `model` brings JAX's state back into the variables.

    Args:
        options: The arguments of `Checkpoint`.
        loop: The running `fit`.
        params: What Keras tells callbacks about it.
        on_data_end: Called as the training data ends an epoch.
        on_failed_read: Called when reading any data raises.

    Attributes:
        callbacks: All callbacks of the `fit`, in the order in which they are to be called.
        data: The position in the training data.
        validation_state: The state of the validation data after the latest validation, where it has one.
        tracked: The objects whose state is saved, by name.
        task: From `begin` on, the record by which a later run tells that it has been given another task.
    """

    def __init__(
        self,
        options: CheckpointOptions,
        loop: FitLoop,
        params: Config,
        on_data_end: Callable[[], None],
        on_failed_read: Callable[[], None],
    ) -> None:
        super().__init__()
        self.set_model(loop.model)
        self.set_params(params)
        self.options = options
        self.loop = loop
        self.callbacks = in_order(loop.get_callbacks())
        self.is_chief = cluster.is_chief(loop.model)
        self.folder = CheckpointFolder(options.directory)
        self.progress = Progress(epoch=loop.initial_epoch)

        training_loaders, other_loaders = _split_loaders(loop, options.track)
        self.data = DataPosition(loop.data, loop.epoch_iterator, training_loaders, on_data_end, on_failed_read)
        self.validation_state: Config | None = None
        self._validation_data: DataPosition | None = None
        self._on_failed_read = on_failed_read

        trackables = [thing for thing in [*options.track, *self.callbacks] if tracking.is_trackable(thing)]
        other_positions = [loader.position for loader in other_loaders]
        self.tracked = tracking.by_name([*trackables, *other_positions])
        self._is_history_held_open = False

    def begin(self) -> None:
        """Notes how things stand once all callbacks have begun, and before anything is restored."""
        model = self.model
        self._layers = describe_layers(model)
        self._untracked_numbers_at_start = self._untracked_numbers()
        self.task = tasks.describe(self.loop, self.params["steps"], self.callbacks)
        optimizers = _optimizers.with_plain_rates(model)
        self.progress.stage = {
            "initial_epoch": self.loop.initial_epoch,
            "epochs": self.params["epochs"],
            "trainable": self.trainable_flags(),
            "first_row": 0,
            "rates": {name: _optimizers.rate_of(optimizer) for name, optimizer in optimizers.items()},
        }

    def close(self) -> None:
        """Frees the folder and the data."""
        self.folder.unlock()
        self.data.close()
        if self._validation_data is not None:
            self._validation_data.close()

    def trainable_flags(self) -> list[bool]:
        """For each of the model's weights, whether it is trainable."""
        return [bool(weight.trainable) for weight in self.loop.model.weights]

    def say(self, message: str, on_new_line: bool = False) -> None:
        """Prints a message, on the chief alone. `on_new_line` first ends the line of a progress bar."""
        if not self.is_chief:
            return
        line_break = "\n" if on_new_line else ""
        print(f"{line_break}Checkpoint: {message}", flush=True)

    def forget_best(self) -> None:
        """Starts "best" again, once the scores so far cannot be compared with those to come."""
        self.progress.best = {}
        _monitors.forget_best(self.callbacks)
        if not self.is_chief:
            return
        subfolder = self.folder.move_best_aside()
        if subfolder:
            self.say(f'"best" starts again. The best model so far is in {subfolder}.')

    # The validation data

    def begin_validation(self) -> None:
        """Starts to follow validation data that may shuffle. It can be reached only from the first validation on."""
        data = self.loop.validation_data
        if self._validation_data is not None:
            return
        # Arrays are not shuffled for validation, and the position of a loader of ours is among the `tracked`.
        if isinstance(data, tuple | list) or kind_of(data).can_seek:
            return
        self._validation_data = DataPosition(
            data,
            self.loop.validation_iterator(),
            loaders=[],
            on_epoch_end=lambda: None,
            on_failed_read=self._on_failed_read,
        )
        if self.validation_state is not None:
            self._resume_validation_data(self._validation_data, self.validation_state)

    def _resume_validation_data(self, position: DataPosition, saved: Config) -> None:
        if position.tap is None:
            return
        # These were restored when training resumed, and the replay must not move them.
        loaders = loaders_in(self.loop.validation_data)
        shared_generators = generators.global_generators() | generators.positions_of(loaders)
        shared_states = generators.get_states(shared_generators)
        why_order_may_differ = position.resume(saved, step=0, random_states=saved["random"])
        position.tap.reset()
        generators.set_states(shared_generators, shared_states)

        if position.has_other_values():
            self.say(f"{tasks.OTHER_VALIDATION.text}.")
            self.forget_best()
        elif why_order_may_differ:
            self.say(
                f"the validation data's order cannot be restored, so its scores may differ: {why_order_may_differ}."
            )

    def end_validation(self) -> None:
        """Notes the state in which validation has left its data."""
        position = self._validation_data
        if position is None:
            return
        position.is_epoch_open = False
        self.validation_state = {**position.get_state(), "random": generators.get_states(position.own_generators)}

    # Saving

    def capture(self) -> Config:
        """The state that a checkpoint holds. Every worker must call it, because reading a metric sums over them."""
        self._note_unsaved_classes()
        trainable_flags = self.trainable_flags()
        was_built_by_first_step = len(self.progress.stage["trainable"]) != len(trainable_flags)
        if was_built_by_first_step:
            self.progress.stage["trainable"] = trainable_flags
        return {
            "model": self.capture_model(),
            "progress": vars(self.progress),
            "tracked": {name: tracking.get_state(thing) for name, thing in self.tracked.items()},
            "given": self.task,
            "data": self.data.get_state(),
            "validation": self.validation_state,
            "random": generators.get_states(generators.global_generators() | self.data.own_generators),
        }

    def capture_model(self) -> Config:
        """The model's part of `capture`."""
        return {"layers": self._layers, **model_state.capture(self.model)}

    def save(self, state: Config) -> bool:
        """Writes what `capture` returned, and returns True. If a weight is not finite, it warns and returns False."""
        if not model_state.is_finite(state["model"]["weights"]):
            warnings.warn("Checkpoint is not saving, because some weights are not finite.", stacklevel=2)
            return False
        if self.is_chief:
            self.folder.save(state, self.options.keep)
            is_between_epochs = self.progress.step == 0
            if is_between_epochs or not self.progress.history:
                self.save_history(self.progress.history)
        return True

    def save_history(self, rows: list[Logs]) -> None:
        """Writes `history.csv`. If another program holds it open, it says so once."""
        was_held_open = self._is_history_held_open
        self._is_history_held_open = not self.folder.save_history(rows)
        if self._is_history_held_open and not was_held_open:
            self.say("another program holds history.csv open. The first save after it is closed brings it up to date.")

    def _note_unsaved_classes(self) -> None:
        changed = untracked.classes_with_changes(self._untracked_numbers_at_start, self._untracked_numbers())
        self.progress.unsaved = sorted({*self.progress.unsaved, *changed})

    def _untracked_numbers(self) -> untracked.NumericAttributes:
        things = list(self.callbacks)
        is_model_tracked = any(thing is self.loop.model for thing in self.options.track)
        if not is_model_tracked:
            things.append(self.loop.model)
        return untracked.numeric_attributes(things)


def _split_loaders(loop: FitLoop, track: list[object]) -> tuple[list[Loader], list[Loader]]:
    """Our loaders that the training data reads, and the others that are in the validation data or in `track`."""
    tracked = [loader for thing in track for loader in loaders_in(thing)]
    validating = loaders_in(loop.validation_data)
    if is_batched(loop.data) or is_arrays(loop.data):
        training = loaders_in(loop.data)
    else:
        # A generator or the like does not show what it reads, which may be any tracked loader.
        training = [loader for loader in tracked if loader not in validating]
    others = [loader for loader in validating + tracked if loader not in training]
    return training, others
