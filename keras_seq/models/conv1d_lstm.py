"""A classifier of signals."""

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
from keras_seq.layers._batch_norm import BatchNorm
from keras_seq.layers._signal import fused_stage
from keras_seq.layers._signal.long_conv import LongConv1D
from keras_seq.layers._signal.masked_pooling import MaskedPooling
from keras_seq.layers._signal.pointwise import Activation, LayerNormalization
from keras_seq.layers._signal.standardize import Standardize, real_steps
from keras_seq.layers._signal.whiten import Whiten
from keras_seq.models._base.adapting import TrainingBatches, is_untrained
from keras_seq.models._base.arguments import Argument
from keras_seq.models._base.inputs import batches_of, check_labels, refuse_sequence_list
from keras_seq.models._base.model import Model
from keras_seq.models._base.stacks import build_in_turn, checked_units, lstm_stack

_LOSS = "sparse_categorical_crossentropy"
# An LSTM learns quickly from this many steps, and slowly from hundreds.
_LSTM_STEPS = 40
_WHITEN_STEPS = 100

#: An entry of `conv`: `[kernel_size, filters]` or `[kind, size, stride]`.
Stage = list[Tensor]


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

    conv, units = Argument[list[Stage]](), Argument[list[int]]()
    num_classes, l2, dropout = Argument[int](), Argument[float](), Argument[float]()
    activation, normalization = Argument[str](), Argument[str | None]()
    readout, whiten = Argument[str](), Argument[bool]()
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
        if not isinstance(input_shape, Sequence) or len(input_shape) not in (1, 2):
            raise ValueError(f"`input_shape` must be (time, channels). Received: input_shape={input_shape!r}")
        time = None if input_shape[0] is None else checks.integer("input_shape[0]", input_shape[0])
        channels = checks.integer("input_shape[1]", input_shape[1]) if len(input_shape) == 2 else 1
        # The config holds the derived stack, so that a saved model does not depend on what "auto" means later.
        automatic = isinstance(conv, str) and conv == "auto"
        stack = _auto_stack(time) if automatic else _checked_stack(conv)
        if checks.choice("whiten", whiten, [None, True, False]) is None:
            whiten = automatic and (time is None or time >= _WHITEN_STEPS)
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
        self._time, self._channels = time, channels
        penalty = keras.regularizers.L2(l2) if l2 else None
        self._scaling = Standardize(channels, name="standardize")
        self._whitening = Whiten(channels, name="whiten") if whiten else None
        self._stages = self._make_stages(activation, penalty)
        regularizers = {"kernel_regularizer": penalty, "recurrent_regularizer": penalty}
        self._lstms = lstm_stack(self.units, readout == "mean", dtype=self.dtype_policy, **regularizers)
        front = [self._scaling, *([self._whitening] if whiten else [])]
        build_in_turn([*front, *self._stages, *self._lstms], self.input_shape)
        self._dropout = keras.layers.Dropout(dropout, name="dropout", dtype=self.dtype_policy)
        squashing = None if logits else "softmax"
        self._head = keras.layers.Dense(
            num_classes, squashing, kernel_regularizer=penalty, name="probabilities", dtype=keras.config.floatx()
        )
        self._head.build((None, self.units[-1]))
        self._finish()

    def _make_stages(self, activation: str | None, penalty: keras.Regularizer | None) -> list[keras.Layer]:
        """The layers of `conv`. Each takes `(x, present)`, and tells by `compute_mask` which steps it leaves."""
        policy, stages = self.dtype_policy, []
        put_off: list[keras.Layer] = []
        for i, entry in enumerate(self.conv):
            if len(entry) == 3:
                stages += [MaskedPooling(*entry, name=f"pool{i}", dtype=policy), *put_off]
                put_off = []
                continue
            options = {"use_bias": self.normalization != "batch", "kernel_regularizer": penalty, "dtype": policy}
            stages.append(LongConv1D(entry[1], entry[0], name=f"conv{i}", **options))
            if self.normalization == "batch":
                put_off.append(BatchNorm(f"norm{i}"))
            elif self.normalization == "layer":
                put_off.append(LayerNormalization(name=f"norm{i}", dtype=policy))
            put_off.append(Activation(activation, name=f"activation{i}", dtype=policy))
            if i + 1 == len(self.conv) or self.conv[i + 1][0] != "max":
                stages, put_off = stages + put_off, []
        return stages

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
        arrays = map(self._with_channels, read())
        signals = (signal for array in arrays for signal in (array if array.ndim == 3 else [array]))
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
        super().compile(
            keras.optimizers.Adam(2e-3, global_clipnorm=1.0) if optimizer is None else optimizer, loss, **kwargs
        )

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        if is_backend() and tf.TensorShape(x.shape).rank is None:
            # TensorFlow traces for any rank once it has seen signals both with and without a channel axis.
            x = tf.reshape(x, (tf.shape(x)[0], tf.shape(x)[1], self._channels))
        self._check_shape(tuple(x.shape))
        x = ops.cast(x, self._scaling.compute_dtype)
        x = ops.expand_dims(x, -1) if len(x.shape) == 2 else x
        steps = ops.cumsum(ops.ones_like(x[..., :1], "int32"), axis=1)
        present = steps <= real_steps(x)[:, None, None]
        x = self._scaling(x) if self._whitening is None else self._whitening(self._scaling(x), ops.isnan(x))
        x, present = self._convolved(x, present, training)
        if self._stages:
            x = self._dropout(x, training=training)
        for lstm in self._lstms:
            # Padding comes last, so only a final state can depend on it.
            x = lstm(x, mask=None if lstm.return_sequences else present[..., 0], training=training)
        if self.readout == "mean":
            x, weights = (ops.cast(value, self._head.compute_dtype) for value in (x, present))
            x = ops.sum(x * weights, axis=1) / ops.sum(weights, axis=1)
        return self._head(self._dropout(x, training=training))

    def _convolved(self, x: Tensor, present: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        left = list(self._stages)
        while left:
            layers = left[: len(fused_stage.LAYERS)]
            if not training and fused_stage.can_run(layers, x):
                x = fused_stage.run(layers, x, present)
            else:
                x, layers = left[0](x, present, training=training), left[:1]
            for layer in layers:
                present = layer.compute_mask(x, present)
            left = left[len(layers) :]
        return x, present

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        self._check_shape(tuple(input_shape))
        return input_shape[0], self.num_classes

    def _check_shape(self, shape: Shape) -> None:
        # `(time, 1)` is one signal without its batch axis, and not many of one step.
        is_flat = len(shape) == 2 and self._channels == 1 and (shape[1] != 1 or self._time == 1)
        if not is_flat and shape[2:] != (self._channels,):
            swapped = len(shape) == 3 and shape[1] == self._channels
            raise ValueError(
                f"Signals must have the shape (batch, {self._time or 'time'}, {self._channels}). Received: shape "
                f"{shape}.{' They look channels-first: pass `x.swapaxes(1, 2)`.' if swapped else ''}"
            )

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
    return map(as_array, x if isinstance(x, list | tuple) else [x])


def _auto_stack(time: int | None) -> list[Stage]:
    """Pools until the LSTM has few steps left. Short signals, which an unknown length may be, get width instead."""
    if time is None or time <= _LSTM_STEPS:
        return [[3, 128], [3, 128]]
    stack: list[Stage] = []
    while len(stack) < 3 or time > _LSTM_STEPS:
        stack.append([5, 64] if stack else [7, 32])
        if time > _LSTM_STEPS:
            stride = 4 if time > 2 * _LSTM_STEPS else 2
            stack.append(["max", stride, stride])
            time = -(-time // stride)
    return stack


def _checked_stack(conv: object) -> list[Stage]:
    rule = '`conv` must be "auto", or a list of (kernel_size, filters) and ("max" or "avg", size, stride).'
    if not isinstance(conv, list | tuple):
        raise ValueError(f"{rule} Received: conv={conv!r}")
    stack = []
    for i, entry in enumerate(conv):
        if not isinstance(entry, list | tuple) or len(entry) != (3 if entry and entry[0] in ("max", "avg") else 2):
            raise ValueError(f"{rule} Received: conv[{i}]={entry!r}")
        sizes = [checks.integer(f"conv[{i}][{j}]", entry[j]) for j in range(len(entry) - 2, len(entry))]
        stack.append([*entry[:-2], *sizes])
    return stack
