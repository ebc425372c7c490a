"""Validation in mid-epoch."""

import math

from keras_seq._core import checks
from keras_seq._core.types import Config, Data, Logs
from keras_seq.callbacks import _evaluation, _monitors
from keras_seq.callbacks._order import Turn, take_turns
from keras_seq.callbacks._steps import StepCounter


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

    _turn = Turn.FILLS_IN

    def __init__(self, data: Data, every_steps: int, *, prefix: str = "val_", batch_size: int = 256) -> None:
        super().__init__()
        _evaluation.check_data(data)
        self.data, self.prefix = data, prefix
        self.every_steps = checks.integer("every_steps", every_steps)
        self.batch_size = checks.integer("batch_size", batch_size)
        self.history: dict[str, list[float]] = {}
        self._names: list[str] = []
        self._epoch_start = 0

    def on_train_begin(self, logs: Logs | None = None) -> None:
        super().on_train_begin(logs)
        self.history, self._names = {}, []

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        take_turns()
        self._epoch_start = self._step
        if self._names:
            return
        try:
            self._names = list(self._evaluate(steps=1))
        except NotImplementedError as error:
            raise ValueError(
                "Validate needs a model that `evaluate` can run. Give it a `call` or a `test_step`."
            ) from error
        self.model.reset_metrics()  # Those that were only now built hold that batch.

    def _evaluate(self, steps: int | None = None) -> Logs:
        arguments = {"x": self.data}
        if isinstance(self.data, tuple | list):
            arguments = dict(zip(("x", "y", "sample_weight"), self.data, strict=False), batch_size=self.batch_size)
        with _evaluation.undisturbed(self, self.data):
            results = self.model.evaluate(**arguments, steps=steps, verbose=0, return_dict=True)
        return {self.prefix + name: value for name, value in results.items()}

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if not self._advance(batch, self.every_steps):
            return
        results = self._evaluate()
        for name, value in {"step": self._step, **results}.items():
            self.history.setdefault(name, []).append(value)
        if logs is not None:
            logs.update(results)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        logs = {} if logs is None else logs
        _monitors.prepare_monitors(self, self._names)
        missing = [name for name in self._names if name not in logs]
        if self._step // self.every_steps == self._epoch_start // self.every_steps:
            _monitors.spare_patience(self, missing)
        logs.update({name: self.history.get(name, [math.nan])[-1] for name in missing})

    def get_state(self) -> Config:
        history = {name: list(values) for name, values in self.history.items()}
        return {**super().get_state(), "history": history, "epoch_start": self._epoch_start}

    def set_state(self, state: Config) -> None:
        super().set_state(state)
        self.history = {name: list(values) for name, values in state["history"].items()}
        self._epoch_start = state.get("epoch_start", 0)
