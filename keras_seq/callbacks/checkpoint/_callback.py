"""Checkpoints from which a run ends exactly where an unbroken one would."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import keras

from keras_seq._backend.fit_loop import FitLoop
from keras_seq._backend.internals import forget_compiled_functions, keep_hooks_in_step
from keras_seq._core import checks
from keras_seq._core.files import local_path
from keras_seq._core.types import Config, Logs, PathLike
from keras_seq.callbacks.checkpoint import _model as model_state
from keras_seq.callbacks.checkpoint import _model_match as model_match
from keras_seq.callbacks.checkpoint._folder import CheckpointFolder
from keras_seq.callbacks.checkpoint._format import read_state
from keras_seq.callbacks.checkpoint._options import CheckpointOptions
from keras_seq.callbacks.checkpoint._progress import Progress
from keras_seq.callbacks.checkpoint._supervisor import FitSupervisor
from keras_seq.callbacks.checkpoint._tracking import is_trackable
from keras_seq.layers._fuse import load_weights


class Checkpoint(keras.callbacks.Callback):
    """Saves a run, and resumes it when the same script or cell runs again.

    On a CPU, a seeded script ends bit for bit where it would have ended with no interruption and no `Checkpoint`,
    whatever its data and its model. Where that cannot hold, it says so in one line. It saves weights, optimizers,
    random generators, running metrics, what layers keep besides weights, the position in the data and the history; the
    state of Keras's own callbacks; and that of every callback that has `get_state` and `set_state`. It also saves when
    training is stopped, on Ctrl-C or a notebook's interrupt, and on SIGTERM.

    A finished run is restored only for the data, loss and optimizer that it was trained with. An unfinished one goes on
    with new ones, and with new data or a new loss its "best" starts again.

    Args:
        directory: Where the checkpoints, `best.keras` and `history.csv` go. Other files there are left alone.
        track: More to save: loaders, callbacks, and any object with `get_state()` and `set_state(state)`, where state
            is a nest of numbers, strings and arrays. What `fit` itself was given is found without this.
        every_epochs, every_steps, every_minutes: When to save. None turns one off.
        keep: How many checkpoints to keep.
        monitor: A logged value, such as `"val_loss"`, by which `best.keras` is chosen. One that is not logged is
            refused at the end of the first epoch.
        mode: `"min"`, `"max"`, or `"auto"`, which asks the metric, and minimises a loss. A value whose direction
            nothing tells is refused.
        resume: If False, training starts afresh, and an earlier run is moved into a subfolder.

    Example:

    >>> callbacks = [Checkpoint("runs/first", monitor="val_loss")]
    """

    def __init__(
        self,
        directory: PathLike,
        track: Sequence[object] = (),
        every_epochs: int | None = 1,
        every_steps: int | None = None,
        every_minutes: float | None = 10,
        keep: int = 3,
        monitor: str | None = None,
        mode: str = "auto",
        resume: bool = True,
    ) -> None:
        super().__init__()
        _check_track(track)
        local_path("directory", directory)
        self.directory = directory
        self.track = list(track)
        self.monitor = monitor
        self.resume = resume
        self.every_epochs = None if every_epochs is None else checks.integer("every_epochs", every_epochs)
        self.every_steps = None if every_steps is None else checks.integer("every_steps", every_steps)
        self.every_minutes = None if every_minutes is None else checks.number("every_minutes", every_minutes)
        self.keep = checks.integer("keep", keep)
        self.mode = checks.choice("mode", mode, ["auto", "min", "max"])

    def on_train_begin(self, logs: Logs | None = None) -> None:
        loop = FitLoop.current()
        if loop is None:
            raise RuntimeError("Checkpoint works only inside `model.fit`.")
        keep_hooks_in_step()
        checkpoints = [callback for callback in loop.get_callbacks() if isinstance(callback, Checkpoint)]
        if len(checkpoints) > 1:
            raise ValueError("A `fit` can resume from only one Checkpoint. Received several.")
        arguments = {field.name: getattr(self, field.name) for field in dataclasses.fields(CheckpointOptions)}
        supervisor = FitSupervisor(CheckpointOptions(**arguments), loop, self.params)
        loop.route_hooks_through(supervisor)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """Does nothing. It is defined so that Keras calls this hook in step with training, and not from a thread."""

    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """Does nothing. It is defined so that Keras calls this hook in step with validation, and not from a thread."""

    def restore(self, model: keras.Model, which: str = "last") -> None:
        """Loads a checkpoint into a built model, without training.

        Args:
            model: A model like the one that was saved. If it is compiled alike, its optimizers are restored too.
            which: `"last"`, or `"best"` by `monitor`.
        """
        checks.choice("which", which, ["last", "best"])
        folder = CheckpointFolder(self.directory)
        state = folder.load()
        if state is None:
            raise FileNotFoundError(f"There is no checkpoint in {folder.path}.")
        saved = state["model"]
        if model_match.lacks_weights(model, saved):
            raise ValueError("`model` must be built. Give it an `Input`, or call it on a batch first.")
        model_match.check_layers(model, saved, folder.path)
        model_match.check_weights(model, saved, folder.path)
        progress = Progress(**state["progress"])
        if which == "best":
            _restore_best(model, self._find_best(folder, progress), saved)
        else:
            model_state.restore_weights(model, saved, averaged=progress.has_ended())
            model_state.restore_training(model, saved)

    def _find_best(self, folder: CheckpointFolder, progress: Progress) -> Path:
        """The file of the best model. Raises if there is none, or if another value than `monitor` chose it."""
        path = folder.best()
        if path is None:
            raise FileNotFoundError(f"There is no best model in {folder.path}. Train with `monitor` to keep one.")
        chosen_by = next(iter(progress.best), None)
        are_both_known = chosen_by is not None and self.monitor is not None
        if are_both_known and chosen_by != self.monitor:
            raise ValueError(f"The best model in {folder.path} was chosen by {chosen_by!r}, not {self.monitor!r}.")
        return path


def _restore_best(model: keras.Model, path: Path, last: Config) -> None:
    """Loads `best.npz`, or loads `best.keras` on top of the `last` checkpoint, which has what that file lacks."""
    is_keras_file = path.suffix == ".keras"
    saved = last if is_keras_file else read_state(path)["model"]
    model_state.restore_weights(model, saved)
    model_state.restore_training(model, saved)
    if is_keras_file:
        load_weights(model, path)
        forget_compiled_functions(model)  # They hold as constants what layers derive from their weights.


def _check_track(track: Sequence[object]) -> None:
    if not isinstance(track, list | tuple):
        raise ValueError(f"`track` must be a list, as in track=[train]. Received: {type(track).__name__}")
    for position, thing in enumerate(track):
        is_our_callback = type(thing).__module__.startswith("keras_seq.callbacks")
        is_dataset = hasattr(thing, "element_spec")
        if not (is_our_callback or is_dataset or is_trackable(thing)):
            raise ValueError(
                "`track` takes loaders, Keras's monitoring callbacks, and objects with `get_state` and "
                f"`set_state`. Received: track[{position}] of type {type(thing).__name__}"
            )
