"""Checkpoints from which a run ends exactly where an unbroken one would."""

import dataclasses
from collections.abc import Sequence

import keras

from keras_seq._backend.fit_loop import FitLoop
from keras_seq._backend.internals import keep_hooks_in_step
from keras_seq._core import checks
from keras_seq._core.files import local_path
from keras_seq._core.types import Logs, PathLike
from keras_seq.callbacks.checkpoint import _model as models
from keras_seq.callbacks.checkpoint import _tracking as tracking
from keras_seq.callbacks.checkpoint._folder import CheckpointFolder, read
from keras_seq.callbacks.checkpoint._run import Run
from keras_seq.callbacks.checkpoint._state import Options, Progress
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
        if not isinstance(track, list | tuple):
            raise ValueError(f"`track` must be a list, as in track=[train]. Received: {type(track).__name__}")
        for i, thing in enumerate(track):
            is_ours = type(thing).__module__.startswith("keras_seq.callbacks")
            if not (is_ours or tracking.is_trackable(thing) or hasattr(thing, "element_spec")):
                raise ValueError(
                    "`track` takes loaders, Keras's monitoring callbacks, and objects with `get_state` and "
                    f"`set_state`. Received: track[{i}] of type {type(thing).__name__}"
                )
        local_path("directory", directory)
        self.directory, self.track, self.monitor, self.resume = directory, list(track), monitor, resume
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
        callbacks = loop.callback_list.callbacks
        if sum(isinstance(callback, Checkpoint) for callback in callbacks) > 1:
            raise ValueError("A `fit` can resume from only one Checkpoint. Received several.")
        options = Options(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Options)})
        run = Run(options, loop, self.params)
        # `fit` is walking the old list, so `run` begins after all the others. Every later hook goes through it alone.
        callbacks.append(run)
        loop.callback_list.callbacks = [run]

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """Defined so that Keras calls this hook in step with training, and not from a thread."""

    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """Likewise."""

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
        if not model.built and len(model.weights) != len(saved["weights"]):
            raise ValueError("`model` must be built. Give it an `Input`, or call it on a batch first.")
        difference = models.layer_difference(model, saved)
        models.refuse(difference or models.shape_difference("weight", model.weights, saved["weights"]), folder.path)
        best = folder.best() if which == "best" else None
        if which == "best" and best is None:
            raise FileNotFoundError(f"There is no best model in {folder.path}. Train with `monitor` to keep one.")
        chosen_by = list(state["progress"]["best"])
        if best is not None and self.monitor is not None and chosen_by not in ([], [self.monitor]):
            raise ValueError(f"The best model in {folder.path} was chosen by {chosen_by[0]!r}, not {self.monitor!r}.")
        if best is not None and best.suffix == ".npz":
            saved = read(best)["model"]
        models.restore_weights(model, saved, averaged=best is None and Progress(**state["progress"]).has_ended())
        models.restore_training(model, saved)
        if best is not None and best.suffix == ".keras":
            load_weights(model, best)
            models.forget_compiled(model)
