"""Frame-by-frame regression that may look a little ahead."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_seq._core import checks
from keras_seq._core.sequences import as_sequences, check_finite
from keras_seq._core.types import ArrayLike, Config, Data, Dataset, Endpoint, Nest, Shape, Tensor
from keras_seq.layers._signal.standardize import Standardize, real_steps
from keras_seq.models import _stream
from keras_seq.models._base.arguments import Argument, Untracked
from keras_seq.models._base.inputs import refuse_sequence_list, warn_if_unscaled
from keras_seq.models._base.model import Model
from keras_seq.models._base.stacks import build_in_turn, checked_units, lstm_stack


@keras.saving.register_keras_serializable("keras_seq")
class _StandardizedMSE(keras.losses.MeanSquaredError):
    """Its type tells `compute_loss` to standardise, also after a reload. It averages over the weighted frames only."""

    def __init__(
        self, reduction: str = "mean_with_sample_weight", name: str = "standardized_mse", dtype: str | None = None
    ) -> None:
        super().__init__(reduction=reduction, name=name, dtype=dtype)


@keras.saving.register_keras_serializable("keras_seq")
class DelayedLSTM(Model):
    """An LSTM whose output `t` may see input up to `t + delay`.

    The model does the shifting: pass aligned arrays of any length, and get aligned outputs in the targets' units. Past
    its end, the input repeats its last frame. Trailing all-NaN frames are padding, and other NaNs count as the mean.

    Args:
        input_dim, output_dim: Features of an input frame and of a target frame.
        units: Width of the LSTM, or a list of widths for a stack.
        delay: Frames of look-ahead.
        dropout: Rate of dropout after each LSTM.

    Shapes:
        `(batch, time, input_dim)` to `(batch, time, output_dim)`.

    Example:

    >>> model = DelayedLSTM(3, 2, delay=5)
    >>> stream = model.stream()
    >>> stream.push(np.zeros((8, 3))).shape, stream.flush().shape
    ((3, 2), (5, 2))
    """

    input_dim, output_dim, delay = Argument[int](), Argument[int](), Argument[int]()
    units, dropout = Argument[list[int]](), Argument[float]()

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        units: int | Sequence[int] = 60,
        delay: int = 0,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        arguments: Config = {
            "input_dim": checks.integer("input_dim", input_dim),
            "output_dim": checks.integer("output_dim", output_dim),
            "units": checked_units(units),
            "delay": checks.integer("delay", delay, 0),
            "dropout": checks.number("dropout", dropout, 0, 1),
        }
        super().__init__(arguments, **kwargs)
        self._input_scaling = Standardize(input_dim, name="standardize_inputs")
        self._lstms = lstm_stack(self.units, True, return_state=True, dtype=self.dtype_policy)
        build_in_turn(self._lstms, (None, None, input_dim))
        self._dropout = keras.layers.Dropout(dropout, name="dropout", dtype=self.dtype_policy)
        self._head = keras.layers.Dense(output_dim, name="outputs", dtype=keras.config.floatx())
        self._head.build((None, None, self.units[-1]))
        self._target_scaling = Standardize(output_dim, name="standardize_targets")
        self._steppers = Untracked({})
        self.built = True

    def adapt(self, inputs: ArrayLike, targets: ArrayLike = None, *, unscaled: Sequence[int] = ()) -> None:
        """Stores each feature's mean and deviation in the model. A constant feature is centred but not scaled.

        Args:
            inputs: One `(time, features)` array, or a list of them.
            targets: Likewise. If given, the network learns standardised targets, and still returns the targets' units.
            unscaled: Numbers of the input features to leave as they are.
        """
        if targets is not None:
            targets = as_sequences("targets", targets)
            check_finite("targets", targets)
            self._target_scaling.adapt("targets", targets)
        self._input_scaling.adapt("inputs", as_sequences("inputs", inputs), unscaled)

    def compile(
        self, optimizer: keras.Optimizer | str | None = None, loss: keras.Loss | str | None = None, **kwargs: Any
    ) -> None:
        """Defaults: squared error of standardised targets, `rmse`, and Adam at 0.005 with `beta_2=0.99`.

        The gradient's norm is clipped at 10. A loss that you pass sees the targets' units.
        """
        if "metrics" not in kwargs and "weighted_metrics" not in kwargs:
            kwargs["weighted_metrics"] = [keras.metrics.RootMeanSquaredError(name="rmse")]
        if optimizer is None:
            optimizer = keras.optimizers.Adam(5e-3, beta_2=0.99, global_clipnorm=10.0)
        super().compile(optimizer, _StandardizedMSE() if loss is None else loss, **kwargs)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        if len(y.shape) != 3 or y.shape[-1] != self.output_dim:
            raise ValueError(f"Targets must have the shape (batch, time, {self.output_dim}). Received: shape {y.shape}")
        if isinstance(self.loss, _StandardizedMSE):
            y, y_pred = (ops.cast(each, y_pred.dtype) / self._target_scaling.scale for each in (y, y_pred))
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        self.compute_output_shape(x.shape)
        x = ops.cast(x, self._input_scaling.compute_dtype)
        ends = real_steps(x)[:, None, None]
        x = ops.pad(x, [[0, 0], [0, self.delay], [0, 0]])
        steps = ops.cumsum(ops.ones_like(x[..., :1], "int32"), axis=1)
        last = ops.sum(ops.where(ops.equal(steps, ends), x, ops.zeros_like(x)), axis=1, keepdims=True)
        return self._network(ops.where(steps <= ends, x, last), None, training)[0][:, self.delay :]

    def _network(self, x: Tensor, state: Nest, training: bool = False) -> tuple[Tensor, Tensor]:
        """Unshifted outputs, and the new state: every layer's `h` and `c`, side by side. None starts from zeros."""
        x, start, states = self._input_scaling(x), 0, []
        for lstm in self._lstms:
            initial = None if state is None else ops.split(state[:, start : start + 2 * lstm.units], 2, axis=1)
            x, h, c = lstm(x, initial_state=initial, training=training)
            x, start = self._dropout(x, training=training), start + 2 * lstm.units
            states += [h, c]
        return self._target_scaling.invert(self._head(x)), ops.cast(ops.concatenate(states, axis=1), "float32")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if len(input_shape) != 3 or input_shape[2] != self.input_dim:
            raise ValueError(
                f"Inputs must have the shape (batch, time, {self.input_dim}). Received: shape {tuple(input_shape)}"
            )
        return (*input_shape[:2], self.output_dim)

    def predict(self, x: Data, *args: Any, **kwargs: Any) -> Nest:
        """As in Keras, and also for whole recordings: one `(time, input_dim)` array, or a list of unequal ones.

        Recordings, and batches of very long sequences, are predicted in pieces, in memory that does not grow with them.
        """
        if isinstance(x, list | tuple) and x and all(map(_is_recording, x)):
            return [self._predict_recording(np.asarray(each)) for each in x]
        if _is_recording(x):
            return self._predict_recording(np.asarray(x))
        if isinstance(x, np.ndarray) and x.ndim == 3 and len(x) and x.shape[1] > _stream.CHUNK:
            outputs = [self._predict_recording(each) for each in x]
            return outputs[0][None] if len(x) == 1 else np.stack(outputs)
        return super().predict(x, *args, **kwargs)

    def _predict_recording(self, frames: np.ndarray) -> np.ndarray:
        self.compute_output_shape((1, *frames.shape))
        if not self._steppers.value:
            self._steppers.value["compiled"] = _Stepper(self)
        return _stream.whole(self._steppers.value["compiled"].step, frames, self.output_dim, self.delay)

    def stream(self) -> _stream.Stream:
        """An object whose `push(frames)` and `flush()` return, concatenated, the output for the whole recording.

        It uses the weights as they are now.
        """
        inputs, head, targets = (
            layer.get_weights() for layer in (self._input_scaling, self._head, self._target_scaling)
        )
        weights = keras.tree.map_structure(
            np.array, (inputs, [lstm.get_weights() for lstm in self._lstms], head, targets)
        )
        return _stream.Stream(_stream.numpy_step(*weights), self.input_dim, self.output_dim, self.delay)

    def _check_inputs(self, x: Data) -> None:
        refuse_sequence_list(x, "Each is (time, features), and to train or evaluate they go through `window_dataset`.")

    def _check_scale(self, x: Data) -> None:
        warn_if_unscaled(self._input_scaling, x)

    def _check_targets(self, y: np.ndarray | Dataset, name: str) -> None:
        if isinstance(y, np.ndarray) and y.ndim == 3:
            check_finite(name.strip("`"), list(y))

    def _state_size(self) -> int:
        return 2 * sum(lstm.units for lstm in self._lstms)

    def _signature(self) -> keras.InputSpec:
        return keras.InputSpec(shape=(None, None, self.input_dim), dtype="float32", name="frames")

    def _endpoints(self, input_signature: Nest) -> dict[str, Endpoint]:
        def step(frames: Tensor, state: Nest) -> Config:
            return dict(zip(("outputs", "state"), self._network(frames, state), strict=True))

        state = keras.InputSpec(shape=(None, self._state_size()), dtype="float32", name="state")
        return {**super()._endpoints(input_signature), "step": (step, [self._signature(), state])}


def _is_recording(x: object) -> bool:
    return isinstance(x, np.ndarray | pd.DataFrame) and x.ndim == 2


class _Stepper(keras.Model):
    """A DelayedLSTM's network with its state in the open, so that Keras compiles it for any backend."""

    def __init__(self, model: DelayedLSTM) -> None:
        super().__init__(autocast=False, name="stepper")
        self.parts = model.layers
        self.network, self.zeros = model._network, np.zeros((1, model._state_size()), "float32")
        self.built = True

    def call(self, inputs: Nest) -> Nest:
        return self.network(*inputs)

    def step(self, frames: np.ndarray, state: Nest) -> tuple[np.ndarray, Nest]:
        outputs, state = self.predict_on_batch((frames[None], self.zeros if state is None else state))
        return outputs[0], state
