"""The base of the models that give an output for each frame of a recording."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_seq._backend import pipelines
from keras_seq._backend.internals import update_metrics
from keras_seq._backend.weights import read_weights
from keras_seq._core.arrays import as_array
from keras_seq._core.sequences import as_sequences
from keras_seq._core.types import ArrayLike, Config, Data, Dataset, Endpoint, Logs, Nest, Shape, Tensor
from keras_seq.layers._signal.standardize import Standardize, real_steps
from keras_seq.models import _frame_targets
from keras_seq.models import stream as streams
from keras_seq.models._base.arguments import Argument, Untracked
from keras_seq.models._base.inputs import refuse_sequence_list
from keras_seq.models._base.model import Model, needs_keras_loop
from keras_seq.models._base.steps import CompiledStep, Step, WithScaling
from keras_seq.models._frame_targets import _StandardizedMSE
from keras_seq.models.stream import Stream


class FrameModel(Model):
    """Does the scaling, the look-ahead, the loss, streaming and the exported step around a causal network.

    A subclass makes the two scaling layers, and supplies the network as `advance`, `state_size` and `numpy_step`.
    """

    input_dim = Argument[int]()
    output_dim = Argument[int]()
    delay = Argument[int]()
    num_classes = Argument[int | None]()

    _input_scaling: Standardize
    _target_scaling: Standardize

    def __init__(self, arguments: Config, **kwargs: Any) -> None:
        super().__init__(arguments, **kwargs)
        self._steppers = Untracked({})

    def advance(self, x: Tensor, state: Tensor | None, training: bool = False) -> tuple[Tensor, Tensor | None]:
        """Runs the network on standardised frames, and returns its standardised, unshifted scores and its new state.

        Args:
            x: `(batch, time, input_dim)`.
            state: `(batch, state_size())`, which starts as zeros. None also starts from zeros, and then the new state
                may be None.
            training: Whether dropout is on.
        """
        raise NotImplementedError

    def state_size(self) -> int:
        """The numbers that `advance` carries from one call to the next."""
        raise NotImplementedError

    def numpy_step(self) -> Step:
        """`advance` for the arrays of one recording, on a copy of the weights."""
        raise NotImplementedError

    def adapt(self, inputs: ArrayLike, targets: ArrayLike = None, *, unscaled: Sequence[int] = ()) -> None:
        """Stores each feature's mean and deviation in the model. A constant feature is centred but not scaled.

        The first `fit` does this by itself, for the inputs or the targets that have not been adapted to.

        Args:
            inputs: One `(time, features)` array, or a list of them.
            targets: Likewise. The network learns standardised targets, and still returns the targets' units.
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
            kwargs["weighted_metrics"] = [self._default_metric()]
        if optimizer is None:
            optimizer = keras.optimizers.Adam(5e-3, beta_2=0.99, global_clipnorm=10.0)
        if loss is None:
            loss = self._default_loss()
        super().compile(optimizer, loss, **kwargs)

    def _default_metric(self) -> keras.Metric:
        if self.num_classes:
            return keras.metrics.SparseCategoricalAccuracy("accuracy")
        return keras.metrics.RootMeanSquaredError(name="rmse")

    def _default_loss(self) -> keras.Loss:
        if self.num_classes:
            return keras.losses.SparseCategoricalCrossentropy(reduction="mean_with_sample_weight")
        return _StandardizedMSE()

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
        _frame_targets.check_shape(y.shape, self.output_dim)
        y, share = _frame_targets.numbers(y, y_pred)
        if isinstance(self.loss, _StandardizedMSE):
            # The loss takes a frame's mean over all outputs, and this makes it one over those that are there.
            nonzero_share = ops.where(share > 0, share, ops.ones_like(share))
            scale = self._target_scaling.scale * ops.sqrt(nonzero_share)[..., None]
            y = y / scale
            y_pred = y_pred / scale
            sample_weight = _frame_targets.weights_of(sample_weight, share)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def compute_metrics(self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Logs:
        if self.num_classes:
            y, share = _frame_targets.labels(y, y_pred)
        else:
            y, share = _frame_targets.numbers_for_metrics(y, y_pred)
        update_metrics(self, y, y_pred, share, _frame_targets.weights_of(sample_weight, share))
        return self.get_metrics_result()

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        self.compute_output_shape(x.shape)
        x = ops.cast(x, self._input_scaling.compute_dtype)
        lengths = real_steps(x)
        x = ops.pad(self._input_scaling(x), [[0, 0], [0, self.delay], [0, 0]])
        scores, _ = self.advance(_with_last_frame_repeated(x, lengths), None, training)
        return self._activated(self._target_scaling.invert(scores)[:, self.delay :])

    def _activated(self, scores: Tensor) -> Tensor:
        """Applies the softmax for classes.

        It must come last, since Keras's losses find the logits only behind the very tensor that the softmax returned.
        """
        return keras.activations.softmax(scores) if self.num_classes else scores

    def _network(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """From raw frames to unshifted outputs and the new state."""
        scores, state = self.advance(self._input_scaling(x), state)
        return self._activated(self._target_scaling.invert(scores)), state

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
            return [self._predict_recording(as_array(each)) for each in x]
        if _is_recording(x):
            return self._predict_recording(as_array(x))
        is_batch = isinstance(x, np.ndarray) and x.ndim == 3 and x.size > 0
        is_long = is_batch and x.shape[1] > streams.CHUNK
        # Keras's loop takes far longer to start than one recording takes to predict.
        if is_batch and len(x) == 1 and (is_long or not needs_keras_loop(args, kwargs)):
            return self._predict_recording(x[0])[None]
        if is_long:
            return np.stack([self._predict_recording(each) for each in x])
        return super().predict(x, *args, **kwargs)

    def _predict_recording(self, frames: np.ndarray) -> np.ndarray:
        self.compute_output_shape((1, *frames.shape))
        return self._stream_for_long_pieces().whole(frames)

    def _stream_for_long_pieces(self) -> Stream:
        """A stream that is slower to start than `stream`'s, but quicker for each frame. It cannot be pickled."""
        return Stream(self, self._fastest_step())

    def _fastest_step(self) -> Step:
        """The step for long pieces, from raw frames. By default the backend compiles it, once."""
        if not self._steppers.value:
            self._steppers.value["compiled"] = CompiledStep(self._network, self.layers)
        return self._steppers.value["compiled"].step

    def _numpy_step_with_scaling(self) -> Step:
        inputs = read_weights([self._input_scaling.mean, self._input_scaling.scale])
        targets = read_weights([self._target_scaling.mean, self._target_scaling.scale])
        return WithScaling(self.numpy_step(), inputs, targets, softmax=bool(self.num_classes))

    def stream(self) -> Stream:
        """An object whose `push(frames)` and `flush()` return, concatenated, the output for the whole recording.

        It uses the weights as they are now, and can be pickled with its state.
        """
        return Stream(self, self._numpy_step_with_scaling(), self.get_weights())

    def _check_inputs(self, x: Data) -> None:
        refuse_sequence_list(x, "Each is (time, features), and to train or evaluate they go through `window_dataset`.")

    @property
    def _lookahead(self) -> int:
        return self.delay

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

    def _signature(self) -> keras.InputSpec:
        return keras.InputSpec(shape=(None, None, self.input_dim), dtype="float32", name="frames")

    def _endpoints(self, input_signature: Nest) -> dict[str, Endpoint]:
        def step(frames: Tensor, state: Nest) -> Config:
            outputs, new_state = self._network(frames, state)
            return {"outputs": outputs, "state": new_state}

        state = keras.InputSpec(shape=(None, self.state_size()), dtype="float32", name="state")
        return {**super()._endpoints(input_signature), "step": (step, [self._signature(), state])}


def _with_last_frame_repeated(x: Tensor, lengths: Tensor) -> Tensor:
    """Fills each recording's frames past its length with its last real one."""
    lengths = lengths[:, None, None]
    step_numbers = ops.cumsum(ops.ones_like(x[..., :1], "int32"), axis=1)
    only_last = ops.where(ops.equal(step_numbers, lengths), x, ops.zeros_like(x))
    last = ops.sum(only_last, axis=1, keepdims=True)
    return ops.where(step_numbers <= lengths, x, last)


def _is_recording(x: Data) -> bool:
    return (isinstance(x, np.ndarray | pd.DataFrame) or ops.is_tensor(x)) and len(x.shape) == 2
