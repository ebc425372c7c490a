"""Frame-by-frame regression or classification that may look a little ahead."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_seq._core import checks
from keras_seq._core.types import Config, Tensor
from keras_seq.layers._signal.standardize import Standardize
from keras_seq.models._base.arguments import Argument
from keras_seq.models._base.frame_network import FrameNetwork, checked_sizes
from keras_seq.models._base.stacks import build_in_turn, checked_units, lstm_stack
from keras_seq.models._base.steps import Step
from keras_seq.models._lstm_step import LSTMStep
from keras_seq.optimizers import SOAP

_MAX_UNITS_FOR_SOAP = 64


@keras.saving.register_keras_serializable("keras_seq")
class DelayedLSTM(FrameNetwork):
    """An LSTM whose output `t` may see input up to `t + delay`.

    The model does the shifting: pass aligned arrays of any length, and get aligned outputs in the targets' units. Past
    its end, the input repeats its last frame. Trailing all-NaN frames are padding, and other NaNs count as the mean.
    A target that is NaN, and a label that is NaN or -1, weighs nothing in the loss and the metrics. Nor does a frame
    whose look-ahead `window_dataset` has cut off. The first `fit` standardises the inputs and the targets.

    Args:
        input_dim, output_dim: Features of an input frame and of a target frame.
        units: Width of the LSTM, or a list of widths for a stack.
        delay: Frames of look-ahead.
        dropout: Rate of dropout after each LSTM.
        num_classes: In place of `output_dim`, for a label on each frame: the whole numbers below this, of the shape
            `(batch, time)` or `(batch, time, 1)`. The outputs are then the classes' probabilities.

    Shapes:
        `(batch, time, input_dim)` to `(batch, time, output_dim)`.

    Example:

    >>> import numpy as np
    >>> model = DelayedLSTM(3, 2, delay=5)
    >>> stream = model.stream()
    >>> stream.push([[0.0, 0.0, 0.0]] * 8).shape, stream.flush().shape
    ((3, 2), (5, 2))
    """

    units = Argument[list[int]]()
    dropout = Argument[float]()

    def __init__(
        self,
        input_dim: int,
        output_dim: int | None = None,
        units: int | Sequence[int] = 60,
        delay: int = 0,
        dropout: float = 0.0,
        *,
        num_classes: int | None = None,
        **kwargs: Any,
    ) -> None:
        arguments: Config = {
            **checked_sizes(input_dim, output_dim, num_classes),
            "units": checked_units(units),
            "delay": checks.integer("delay", delay, 0),
            "dropout": checks.number("dropout", dropout, 0, 1),
        }
        super().__init__(arguments, **kwargs)
        self._input_scaling = Standardize(input_dim, name="standardize_inputs")
        self._lstms = lstm_stack(self.units, True, return_state=True, dtype=self.dtype_policy)
        build_in_turn(self._lstms, (None, None, input_dim))
        self._dropout = keras.layers.Dropout(dropout, name="dropout", dtype=self.dtype_policy)
        self._head = keras.layers.Dense(self.output_dim, name="outputs", dtype=keras.config.floatx())
        self._head.build((None, None, self.units[-1]))
        self._target_scaling = Standardize(self.output_dim, name="standardize_targets")
        self._finish()

    def compile(
        self, optimizer: keras.Optimizer | str | None = None, loss: keras.Loss | str | None = None, **kwargs: Any
    ) -> None:
        """Defaults: squared error of standardised targets, `rmse`, and `SOAP` at 0.005.

        With `num_classes` they are cross-entropy and `accuracy`. There, and with a layer of over 64 units, SOAP is not
        worth its time, and the optimizer is Adam at 0.005 with `beta_2=0.99`. The gradient's norm is clipped at 10. A
        loss that you pass sees the targets' units.
        """
        suits_soap = not self.num_classes and max(self.units) <= _MAX_UNITS_FOR_SOAP
        if optimizer is None and suits_soap:
            optimizer = SOAP(5e-3, global_clipnorm=10.0)
        super().compile(optimizer, loss, **kwargs)

    def advance(self, x: Tensor, state: Tensor | None, training: bool = False) -> tuple[Tensor, Tensor]:
        """The state is every layer's `h` and `c`, side by side."""
        start = 0
        new_states = []
        for lstm in self._lstms:
            end = start + 2 * lstm.units
            initial = None if state is None else ops.split(state[:, start:end], 2, axis=1)
            x, h, c = lstm(x, initial_state=initial, training=training)
            x = self._dropout(x, training=training)
            new_states += [h, c]
            start = end
        return self._head(x), ops.cast(ops.concatenate(new_states, axis=1), "float32")

    def state_size(self) -> int:
        return 2 * sum(self.units)

    def numpy_step(self) -> Step:
        return LSTMStep(self._lstms, self._head)

    def _fastest_step(self) -> Step:
        if self._may_predict_directly(DelayedLSTM):
            return self._numpy_step_with_scaling()
        return super()._fastest_step()
