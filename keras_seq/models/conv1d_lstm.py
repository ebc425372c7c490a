"""A classifier of signals."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_seq._backend import pipelines
from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core import checks
from keras_seq._core.arrays import as_array
from keras_seq._core.signals import warn_if_channels_first
from keras_seq._core.types import Config, Data, Dataset, Endpoint, Nest, Shape, Tensor
from keras_seq.layers._signal.fused_stage import FusedStage, as_fused_stages
from keras_seq.layers._signal.standardize import Standardize, real_steps, steps_within
from keras_seq.layers._signal.whiten import Whiten, standardize_and_whiten
from keras_seq.models import _direct_prediction
from keras_seq.models._base.adapting import TrainingBatches, is_untrained
from keras_seq.models._base.arguments import Argument
from keras_seq.models._base.inputs import batches_of, check_labels, refuse_sequence_list
from keras_seq.models._base.model import Model, needs_keras_loop
from keras_seq.models._base.stacks import build_in_turn, checked_units, lstm_stack
from keras_seq.models._conv_stack import Stage, auto_stack, checked_stack, make_layers

_LOSS = "sparse_categorical_crossentropy"
_MIN_STEPS_TO_WHITEN = 100
_MAX_VALUES_AT_ONCE = 1 << 16


@keras.saving.register_keras_serializable("keras_seq")
class Conv1DLSTM(Model):
    """Convolutions and pooling, then LSTMs, then class probabilities.

    NaN is missing: trailing all-NaN steps are padding and do not affect the result, and other NaNs count as the
    channel's mean.

    Args:
        input_shape: `(time, channels)`, or `(time,)` for one channel. Time sets `conv="auto"` and an export's input,
            and the model takes other lengths too. With None, `"auto"` does not pool, which is slow for long signals.
        num_classes: Labels are the whole numbers below this.
        conv: A list of `(kernel_size, filters)` for a convolution and `("max" | "avg", size, stride)` for pooling.
            `"auto"` derives one from the length, and `[]` gives a plain LSTM.
        units: Width of the LSTM, or a list of widths for a stack.
        l2: Adds `l2 * sum(w**2)` for every kernel, recurrent ones included, and logs it as `penalty`.
        dropout: Rate of dropout before the LSTMs, if there are convolutions, and after them.
        activation: Name of the convolutions' activation, or None.
        normalization: `"batch"`, `"layer"` or None, after each convolution. Where max pooling follows, it
            comes before the normalisation and the activation, which then have fewer steps to work on.
        readout: `"mean"` of the LSTM's outputs over time, or its `"last"` output.
        whiten: Whether the network also sees each smooth channel with its spectrum flattened, by a filter that
            `adapt` fits. That shows it faint frequencies. By default it does with `conv="auto"`, unless signals are
            known to have under 100 steps.
        logits: Whether to leave out the softmax. With a loss such as `"mse"`, the outputs are then any `num_classes`
            numbers, also one.

    Shapes:
        `(batch, time, channels)` raw values, or `(batch, time)` for one channel, to `(batch, num_classes)`
        probabilities.

    Example:

    >>> x, y = np.random.normal(size=(16, 50, 2)), np.arange(16) % 3
    >>> model = Conv1DLSTM((50, 2), num_classes=3)
    >>> model.compile()
    >>> sorted(model.fit(x, y, verbose=0).history)
    ['accuracy', 'loss']
    """

    conv = Argument[list[Stage]]()
    units = Argument[list[int]]()
    num_classes = Argument[int]()
    l2 = Argument[float]()
    dropout = Argument[float]()
    activation = Argument[str]()
    normalization = Argument[str | None]()
    readout = Argument[str]()
    whiten = Argument[bool]()
    logits = Argument[bool]()

    def __init__(
        self,
        input_shape: Sequence[int | None],
        num_classes: int,
        conv: str | Sequence[Sequence[str | int]] = "auto",
        units: int | Sequence[int] = 64,
        l2: float = 0.0,
        dropout: float = 0.3,
        *,
        activation: str | None = "relu",
        normalization: str | None = "batch",
        readout: str = "mean",
        whiten: bool | None = None,
        logits: bool = False,
        **kwargs: Any,
    ) -> None:
        time, channels = _checked_input_shape(input_shape)
        # The config holds the derived stack, so that a saved model does not depend on what "auto" means later.
        is_automatic = isinstance(conv, str) and conv == "auto"
        stack = auto_stack(time) if is_automatic else checked_stack(conv)
        checks.choice("whiten", whiten, [None, True, False])
        if whiten is None:
            may_be_long = time is None or time >= _MIN_STEPS_TO_WHITEN
            whiten = is_automatic and may_be_long
        arguments: Config = {
            "input_shape": [time, channels],
            "num_classes": checks.integer("num_classes", num_classes, 1 if logits else 2),
            "conv": stack,
            "units": checked_units(units),
            "l2": checks.number("l2", l2),
            "dropout": checks.number("dropout", dropout, 0, 1),
            "activation": keras.activations.serialize(keras.activations.get(activation)),
            "normalization": checks.choice("normalization", normalization, ["batch", "layer", None]),
            "readout": checks.choice("readout", readout, ["mean", "last"]),
            "whiten": bool(whiten),
            "logits": bool(checks.choice("logits", logits, [True, False])),
        }
        super().__init__(arguments, **kwargs)
        self._time = time
        self._channels = channels

        policy = self.dtype_policy
        penalty = keras.regularizers.L2(l2) if l2 else None
        self._scaling = Standardize(channels, name="standardize")
        self._whitening = Whiten(channels, name="whiten") if whiten else None
        self._stages = make_layers(stack, activation, normalization, penalty, policy)
        regularizers = {"kernel_regularizer": penalty, "recurrent_regularizer": penalty}
        reads_every_step = readout == "mean"
        self._lstms = lstm_stack(self.units, reads_every_step, dtype=policy, **regularizers)
        front = [self._scaling, self._whitening] if whiten else [self._scaling]
        build_in_turn([*front, *self._stages, *self._lstms], self.input_shape)

        self._dropout = keras.layers.Dropout(dropout, name="dropout", dtype=policy)
        squashing = None if logits else "softmax"
        self._head = keras.layers.Dense(
            num_classes, squashing, kernel_regularizer=penalty, name="probabilities", dtype=keras.config.floatx()
        )
        self._head.build((None, self.units[-1]))
        self._finish()

    @property
    def input_shape(self) -> Shape:
        """With the batch axis first, which is what Keras expects under this name."""
        return None, self._time, self._channels

    def adapt(self, x: Data, *, unscaled: Sequence[int] = ()) -> None:
        """Stores each channel's mean and deviation in the model, and fits the filter of `whiten`.

        The first `fit` does this by itself, if it has not been done. A constant channel is centred but not scaled.

        Args:
            x: Training signals: an array, a list of `(time, channels)` arrays, or a dataset of batches.
            unscaled: Numbers of the channels to leave as they are.
        """
        self._adapt(lambda: _arrays_in(x), unscaled)

    def _adapt(self, read: Callable[[], Iterable[np.ndarray]], unscaled: Sequence[int] = ()) -> None:
        """`read` yields signals, or batches of them."""
        self._scaling.adapt("x", map(self._with_channels, read()), unscaled)
        if self._whitening is None:
            return
        mean, scale = (weight.astype("float64") for weight in self._scaling.get_weights())
        signals = _single_signals(map(self._with_channels, read()))
        self._whitening.adapt((signal - mean) / scale for signal in signals)

    def _with_channels(self, array: np.ndarray) -> np.ndarray:
        lacks_channels = self._channels == 1 and array.ndim in (1, 2) and array.shape[1:] != (1,)
        return array[..., None] if lacks_channels else array

    def compile(
        self, optimizer: keras.Optimizer | str | None = None, loss: keras.Loss | str = _LOSS, **kwargs: Any
    ) -> None:
        """Defaults: Adam at 2e-3 with the gradient's norm clipped at 1, cross-entropy on class numbers, accuracy."""
        if "metrics" not in kwargs and "weighted_metrics" not in kwargs:
            kwargs["metrics"] = ["accuracy"]
        if self.logits and loss == _LOSS:
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        if optimizer is None:
            optimizer = keras.optimizers.Adam(2e-3, global_clipnorm=1.0)
        super().compile(optimizer, loss, **kwargs)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        x = self._as_signals(x)
        if self._whitening is None:
            lengths = real_steps(x)
            x = self._scaling(x)
        else:
            x, lengths = standardize_and_whiten(x, self._scaling, self._whitening, training)
        x, present = self._convolved(x, steps_within(x, lengths), training)
        if self._stages:
            x = self._dropout(x, training=training)
        for lstm in self._lstms:
            # Padding comes last, so only a final state can depend on it.
            mask = None if lstm.return_sequences else present[..., 0]
            x = lstm(x, mask=mask, training=training)
        if self.readout == "mean":
            x = ops.cast(x, self._head.compute_dtype)
            weights = ops.cast(present, self._head.compute_dtype)
            x = ops.sum(x * weights, axis=1) / ops.sum(weights, axis=1)
        return self._head(self._dropout(x, training=training))

    def _as_signals(self, x: Tensor) -> Tensor:
        """Checks the input, and returns it as `(batch, time, channels)` at full precision."""
        if is_backend() and tf.TensorShape(x.shape).rank is None:
            # TensorFlow traces for any rank once it has seen signals both with and without a channel axis.
            x = tf.reshape(x, (tf.shape(x)[0], tf.shape(x)[1], self._channels))
        self._check_shape(tuple(x.shape))
        x = ops.cast(x, self._scaling.compute_dtype)
        return ops.expand_dims(x, -1) if len(x.shape) == 2 else x

    def _convolved(self, x: Tensor, present: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        """Runs the layers of `conv`. Returns their output, and which of its steps are not padding."""
        remaining = list(self._stages)
        while remaining:
            stage = FusedStage.at_start_of(remaining)
            if stage is not None and stage.can_run(x, training):
                layers = remaining[: stage.num_layers]
                x = stage.run(x, present, training)
            else:
                layers = remaining[:1]
                x = layers[0](x, present, training=training)
            for layer in layers:
                present = layer.compute_mask(x, present)
            remaining = remaining[len(layers) :]
        return x, present

    @functools.wraps(keras.Model.predict_on_batch)
    def predict_on_batch(self, x: Data) -> np.ndarray:
        outputs = self._predict_directly(x)
        return super().predict_on_batch(x) if outputs is None else outputs

    @functools.wraps(keras.Model.predict)
    def predict(self, x: Data, *args: Any, **kwargs: Any) -> Nest:
        # Keras's loop takes longer to start than a small array takes to predict.
        is_small = isinstance(x, np.ndarray) and x.size <= _MAX_VALUES_AT_ONCE
        outputs = None
        if is_small and not needs_keras_loop(args, kwargs):
            outputs = self._predict_directly(x)
        return super().predict(x, *args, **kwargs) if outputs is None else outputs

    def _predict_directly(self, x: Data) -> np.ndarray | None:
        """Predicts an array with no call of the backend. Returns None if the input or the model does not suit that."""
        is_array = isinstance(x, np.ndarray) and x.dtype.kind == "f" and x.size > 0
        if not is_array or not self._may_predict_directly(Conv1DLSTM):
            return None
        stages = as_fused_stages(list(self._stages))
        if stages is None:
            return None
        self._check_shape(x.shape)
        signals = np.asarray(x, "float32").reshape(len(x), -1, self._channels)
        network = _direct_prediction.ModelLayers(self._scaling, self._whitening, stages, self._lstms, self._head)
        return _direct_prediction.predict(network, signals)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        self._check_shape(tuple(input_shape))
        return input_shape[0], self.num_classes

    def _check_shape(self, shape: Shape) -> None:
        # `(time, 1)` is one signal without its batch axis, and not many of one step.
        is_flat = len(shape) == 2 and self._channels == 1 and (shape[1] != 1 or self._time == 1)
        if is_flat or shape[2:] == (self._channels,):
            return
        expected = f"(batch, {self._time or 'time'}, {self._channels})"
        message = f"Signals must have the shape {expected}. Received: shape {shape}."
        if len(shape) == 3 and shape[1] == self._channels:
            message += " They look channels-first: pass `x.swapaxes(1, 2)`."
        raise ValueError(message)

    def _check_inputs(self, x: Data) -> None:
        refuse_sequence_list(x, "Stack them into one array, with NaN after the end of a shorter one.")

    def _prepare(self, given: Config) -> None:
        if not self._scaling.is_adapted() and is_untrained(self._head):
            batches = TrainingBatches(given)
            self._adapt(lambda: (batch.x for batch in batches))
        if self._time:
            remedy = "If so, pass `x.swapaxes(1, 2)`, and swap `input_shape` too."
            warn_if_channels_first(self._time, self._channels, remedy, stacklevel=3)

    def _check_targets(self, y: np.ndarray | Dataset, name: str) -> None:
        if self.loss == _LOSS or isinstance(self.loss, keras.losses.SparseCategoricalCrossentropy):
            check_labels(
                y, self.num_classes, name, ' For one-hot labels, compile with loss="categorical_crossentropy".'
            )

    def _signature(self) -> keras.InputSpec:
        return keras.InputSpec(shape=self.input_shape, dtype="float32", name="signals")

    def _endpoints(self, input_signature: Nest) -> dict[str, Endpoint]:
        def classify(signals: Tensor) -> Config:
            probabilities = self(signals)
            # `ops.argmax` handles -0.0 by way of an op that LiteRT lacks.
            return {"classes": tf.argmax(probabilities, -1, "int32"), "probabilities": probabilities}

        endpoints = super()._endpoints(input_signature)
        if self.logits:
            return endpoints
        return {**endpoints, "serving_default": (classify, endpoints["serve"][1])}


def _arrays_in(x: Data) -> Iterator[np.ndarray]:
    if pipelines.is_batched(x):
        return (keras.tree.flatten(batch)[0] for batch in batches_of(x))
    if isinstance(x, list | tuple):
        return map(as_array, x)
    return iter([as_array(x)])


def _single_signals(arrays: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Takes batches apart."""
    for array in arrays:
        if array.ndim == 3:
            yield from array
        else:
            yield array


def _checked_input_shape(input_shape: Sequence[int | None]) -> tuple[int | None, int]:
    """Returns the time and the channels."""
    if not isinstance(input_shape, Sequence) or len(input_shape) not in (1, 2):
        raise ValueError(f"`input_shape` must be (time, channels). Received: input_shape={input_shape!r}")
    time = None if input_shape[0] is None else checks.integer("input_shape[0]", input_shape[0])
    if len(input_shape) == 1:
        return time, 1
    return time, checks.integer("input_shape[1]", input_shape[1])
