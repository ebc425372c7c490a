"""Validation in mid-epoch."""

import math

from keras_seq._core import checks
from keras_seq._core.types import Config, Data, Logs
from keras_seq.callbacks import _evaluation, _monitors
from keras_seq.callbacks._order import Priority, sort_callbacks_of_fit
from keras_seq.callbacks._steps import StepCounter, periods_ended


class Validate(StepCounter):
    """Evaluates every so many steps, without disturbing the training metrics.

    The results go into the logs of that step, and into `history`. The latest also go into each epoch's logs, unless
    `fit` has logged its own under the same names; before the first evaluation they are NaN. An epoch without an
    evaluation does not use up the patience of a monitor.

    Args:
        data: A dataset, `(x, y)` or `(x, y, weights)`.
        every_steps: Steps between evaluations, counted across epochs.
        prefix: Goes before each metric's name.
        batch_size: For arrays.

    Attributes:
        history: A dict of lists: `step`, and each logged value.

    Example:

    >>> validate = Validate(([[0.0], [1.0]], [0, 1]), every_steps=500)
    """

    _priority = Priority.FILLS_IN

    def __init__(self, data: Data, every_steps: int, *, prefix: str = "val_", batch_size: int = 256) -> None:
        super().__init__()
        _evaluation.check_data(data)
        self.data = data
        self.prefix = prefix
        self.every_steps = checks.integer("every_steps", every_steps)
        self.batch_size = checks.integer("batch_size", batch_size)
        self.history: dict[str, list[float]] = {}
        #: The names of the values that it logs.
        self._names: list[str] = []
        #: The count of steps when this epoch began.
        self._epoch_start = 0

    def on_train_begin(self, logs: Logs | None = None) -> None:
        super().on_train_begin(logs)
        self.history = {}
        self._names = []

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        sort_callbacks_of_fit()
        self._epoch_start = self._step
        if not self._names:
            self._names = self._find_names()

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        periods = self._count_execution(batch, self.every_steps)
        if not periods:
            return
        results = self._evaluate()
        for name, value in {"step": self._step, **results}.items():
            self.history.setdefault(name, []).append(value)
        if logs is not None:
            logs.update(results)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if logs is None:
            logs = {}
        _monitors.prepare_monitors(self, self._names)
        unlogged_names = [name for name in self._names if name not in logs]
        evaluations = periods_ended(self._epoch_start, self._step, self.every_steps)
        if not evaluations:
            _monitors.spare_patience(self, unlogged_names)
        for name in unlogged_names:
            values = self.history.get(name, [math.nan])
            logs[name] = values[-1]

    def get_state(self) -> Config:
        """What `Checkpoint` saves."""
        history = {name: list(values) for name, values in self.history.items()}
        return {**super().get_state(), "history": history, "epoch_start": self._epoch_start}

    def set_state(self, state: Config) -> None:
        """Puts back what `get_state` returned."""
        super().set_state(state)
        self.history = {name: list(values) for name, values in state["history"].items()}
        self._epoch_start = state.get("epoch_start", 0)  # Older checkpoints lack it.

    def _find_names(self) -> list[str]:
        """Evaluates one batch, to learn which values there are to log."""
        try:
            results = self._evaluate(steps=1)
        except NotImplementedError as error:
            raise ValueError(
                "Validate needs a model that `evaluate` can run. Give it a `call` or a `test_step`."
            ) from error
        self.model.reset_metrics()  # Those that were only now built hold that batch.
        return list(results)

    def _evaluate(self, steps: int | None = None) -> Logs:
        """The model's metrics on `data`, under their prefixed names."""
        arguments = {"x": self.data}
        if isinstance(self.data, tuple | list):
            arguments = dict(zip(("x", "y", "sample_weight"), self.data, strict=False))
            arguments["batch_size"] = self.batch_size
        with _evaluation.undisturbed(self, self.data):
            results = self.model.evaluate(**arguments, steps=steps, verbose=0, return_dict=True)
        return {self.prefix + name: value for name, value in results.items()}
