"""Frame-by-frame regression or classification that may look a little ahead."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_seq._backend import pipelines
from keras_seq._backend.internals import update_metrics
from keras_seq._core import checks
from keras_seq._core.sequences import as_sequences
from keras_seq._core.types import ArrayLike, Config, Data, Dataset, Endpoint, Logs, Nest, Shape, Tensor
from keras_seq.layers._signal.standardize import Standardize, real_steps
from keras_seq.models import _frame_targets, _stream
from keras_seq.models._base.arguments import Argument, Untracked
from keras_seq.models._base.inputs import refuse_sequence_list, warn_if_unscaled
from keras_seq.models._base.model import Model
from keras_seq.models._base.stacks import build_in_turn, checked_units, lstm_stack
from keras_seq.models._frame_targets import _StandardizedMSE


@keras.saving.register_keras_serializable("keras_seq")
class DelayedLSTM(Model):
    """An LSTM whose output `t` may see input up to `t + delay`.

    The model does the shifting: pass aligned arrays of any length, and get aligned outputs in the targets' units. Past
    its end, the input repeats its last frame. Trailing all-NaN frames are padding, and other NaNs count as the mean.
    A target that is NaN, and a label that is NaN or -1, weighs nothing in the loss and the metrics.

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

    >>> model = DelayedLSTM(3, 2, delay=5)
    >>> stream = model.stream()
    >>> stream.push(np.zeros((8, 3))).shape, stream.flush().shape
    ((3, 2), (5, 2))
    """

    input_dim, output_dim, delay = Argument[int](), Argument[int](), Argument[int]()
    units, dropout = Argument[list[int]](), Argument[float]()
    num_classes = Argument[int | None]()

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
        if num_classes is not None:
            num_classes = checks.integer("num_classes", num_classes, 2)
            checks.choice("output_dim", output_dim, [None, 1, num_classes])
        arguments: Config = {
            "input_dim": checks.integer("input_dim", input_dim),
            "output_dim": num_classes or checks.integer("output_dim", output_dim),
            "num_classes": num_classes,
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
        self._steppers = Untracked({})
        self._finish()

    def adapt(self, inputs: ArrayLike, targets: ArrayLike = None, *, unscaled: Sequence[int] = ()) -> None:
        """Stores each feature's mean and deviation in the model. A constant feature is centred but not scaled.

        Args:
            inputs: One `(time, features)` array, or a list of them.
            targets: Likewise. If given, the network learns standardised targets, and still returns the targets' units.
                Labels are only checked.
            unscaled: Numbers of the input features to leave as they are.
        """
        if targets is not None:
            targets = as_sequences("targets", targets)
            _frame_targets.check("targets", targets, self.num_classes)
            if not self.num_classes:
                _frame_targets.warn_if_labels(targets)
                self._target_scaling.adapt("targets", targets)
        self._input_scaling.adapt("inputs", as_sequences("inputs", inputs), unscaled)

    def compile(
        self, optimizer: keras.Optimizer | str | None = None, loss: keras.Loss | str | None = None, **kwargs: Any
    ) -> None:
        """Defaults: squared error of standardised targets, `rmse`, and Adam at 0.005 with `beta_2=0.99`.

        The gradient's norm is clipped at 10. A loss that you pass sees the targets' units. With `num_classes` the
        defaults are cross-entropy and `accuracy`.
        """
        if "metrics" not in kwargs and "weighted_metrics" not in kwargs:
            kwargs["weighted_metrics"] = [
                keras.metrics.SparseCategoricalAccuracy("accuracy")
                if self.num_classes
                else keras.metrics.RootMeanSquaredError(name="rmse")
            ]
        if optimizer is None:
            optimizer = keras.optimizers.Adam(5e-3, beta_2=0.99, global_clipnorm=10.0)
        if loss is None and self.num_classes:
            loss = keras.losses.SparseCategoricalCrossentropy(reduction="mean_with_sample_weight")
        super().compile(optimizer, _StandardizedMSE() if loss is None else loss, **kwargs)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        if self.num_classes:
            y, share = _frame_targets.labels(y, y_pred)
            return super().compute_loss(x, y, y_pred, _frame_targets.weights_of(sample_weight, share), training)
        if len(y.shape) != 3 or y.shape[-1] != self.output_dim:
            hint = " For a label on each frame, build the model with `num_classes`." if len(y.shape) == 2 else ""
            raise ValueError(
                f"Targets must have the shape (batch, time, {self.output_dim}). Received: shape {y.shape}.{hint}"
            )
        y, share = _frame_targets.numbers(y, y_pred)
        if isinstance(self.loss, _StandardizedMSE):
            # The loss takes a frame's mean over all outputs, and this makes it one over those that are there.
            scale = self._target_scaling.scale * ops.sqrt(ops.where(share > 0, share, ops.ones_like(share)))[..., None]
            y, y_pred, sample_weight = y / scale, y_pred / scale, _frame_targets.weights_of(sample_weight, share)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def compute_metrics(self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Logs:
        y, share = (_frame_targets.labels if self.num_classes else _frame_targets.numbers_for_metrics)(y, y_pred)
        update_metrics(self, y, y_pred, share, _frame_targets.weights_of(sample_weight, share))
        return self.get_metrics_result()

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        self.compute_output_shape(x.shape)
        x = ops.cast(x, self._input_scaling.compute_dtype)
        ends = real_steps(x)[:, None, None]
        x = ops.pad(self._input_scaling(x), [[0, 0], [0, self.delay], [0, 0]])
        steps = ops.cumsum(ops.ones_like(x[..., :1], "int32"), axis=1)
        last = ops.sum(ops.where(ops.equal(steps, ends), x, ops.zeros_like(x)), axis=1, keepdims=True)
        return self._activated(self._scores(ops.where(steps <= ends, x, last), None, training)[0][:, self.delay :])

    def _activated(self, scores: Tensor) -> Tensor:
        """It comes last: Keras's losses find the logits only behind the very tensor that the softmax returned."""
        return keras.activations.softmax(scores) if self.num_classes else scores

    def _network(self, x: Tensor, state: Nest) -> tuple[Tensor, Tensor]:
        scores, state = self._scores(self._input_scaling(x), state, training=False)
        return self._activated(scores), state

    def _scores(self, x: Tensor, state: Nest, training: bool) -> tuple[Tensor, Tensor]:
        """From standardised frames to unshifted scores and the new state: every layer's `h` and `c`, side by side.

        A `state` of None starts from zeros.
        """
        start, states = 0, []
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
        layers: list[keras.Layer] = [self._input_scaling, self._target_scaling, *self._lstms]
        inputs, targets, *lstms = ([np.array(weight) for weight in layer.get_weights()] for layer in layers)
        step = _stream.numpy_step(bool(self.num_classes), inputs, lstms, _stream.copy_of(self._head), targets)
        return _stream.Stream(step, self.input_dim, self.output_dim, self.delay)

    def _check_inputs(self, x: Data) -> None:
        refuse_sequence_list(x, "Each is (time, features), and to train or evaluate they go through `window_dataset`.")

    def _check_scale(self, x: Data) -> None:
        warn_if_unscaled(self._input_scaling, x)

    def _check_targets(self, y: np.ndarray | Dataset, name: str) -> None:
        if isinstance(y, np.ndarray) and y.ndim in (2, 3):
            if y.dtype.kind not in "biuf":
                raise ValueError(
                    f"{name} must hold numbers, not {y.dtype}. SequenceClassifier takes labels of any type."
                )
            _frame_targets.check(name.strip("`"), list(y), self.num_classes)
        elif self.num_classes and not pipelines.kinds(y):
            for loader in pipelines.loaders_in(y):
                loader.description.check_labels(self.num_classes)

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
