"""A classifier of signals."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_seq import _checks, _labels
from keras_seq._order import Order
from keras_seq.layers._batch_norm import BatchNorm
from keras_seq.layers._long_conv import LongConv1D
from keras_seq.layers._masked_pooling import MaskedPooling
from keras_seq.layers._standardize import Standardize, real_steps
from keras_seq.layers._whiten import Whiten
from keras_seq.models._inputs import batches_of, is_dataset, refuse_sequence_list, warn_if_unscaled
from keras_seq.models._recipe import RecipeModel, checked_units, lstm_stack

_LOSS = "sparse_categorical_crossentropy"
# An LSTM learns quickly from this many steps, and slowly from hundreds.
_LSTM_STEPS = 40
_WHITEN_STEPS = 100


@keras.saving.register_keras_serializable("keras_seq")
class Conv1DLSTM(RecipeModel):
    """Convolutions and pooling, then LSTMs, then class probabilities.

    NaN is missing: trailing all-NaN steps are padding and do not affect the result, and other NaNs count as the
    channel's mean.

    Args:
        input_shape: `(time, channels)`. Time may be None, for which `conv="auto"` does not pool: give long signals
            a `conv` of their own, or pad them with NaN to one length.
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

    Shapes:
        `(batch, time, channels)` raw values to `(batch, num_classes)` probabilities.

    Example:

    >>> x, y = np.random.normal(size=(16, 50, 2)), np.arange(16) % 3
    >>> model = Conv1DLSTM((50, 2), num_classes=3)
    >>> model.adapt(x)
    >>> model.compile()
    >>> sorted(model.fit(x, y, verbose=0).history)
    ['accuracy', 'loss']
    """

    def __init__(
        self,
        input_shape: Sequence[int | None],
        num_classes: int,
        conv: str | Sequence[Sequence[Any]] = "auto",
        units: int | Sequence[int] = 64,
        l2: float = 0.0,
        dropout: float = 0.3,
        *,
        activation: str | None = "relu",
        normalization: str | None = "batch",
        readout: str = "mean",
        whiten: bool | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(input_shape, Sequence) or len(input_shape) != 2:
            raise ValueError(f"`input_shape` must be (time, channels). Received: input_shape={input_shape!r}")
        time = None if input_shape[0] is None else _checks.integer("input_shape[0]", input_shape[0])
        channels = _checks.integer("input_shape[1]", input_shape[1])
        # The config holds the derived stack, so that a saved model does not depend on what "auto" means later.
        automatic = isinstance(conv, str) and conv == "auto"
        stack = _auto_stack(time) if automatic else _checked_stack(conv)
        if _checks.choice("whiten", whiten, [None, True, False]) is None:
            whiten = automatic and (time is None or time >= _WHITEN_STEPS)
        arguments: dict[str, Any] = {
            "input_shape": [time, channels],
            "num_classes": _checks.integer("num_classes", num_classes, 2),
            "conv": stack,
            "units": checked_units(units),
            "l2": _checks.number("l2", l2),
            "dropout": _checks.number("dropout", dropout, 0, 1),
            "activation": keras.activations.serialize(keras.activations.get(activation)),
            "normalization": _checks.choice("normalization", normalization, ["batch", "layer", None]),
            "readout": _checks.choice("readout", readout, ["mean", "last"]),
            "whiten": bool(whiten),
        }
        super().__init__(arguments, penalised=l2 > 0, **kwargs)
        self.num_classes = arguments["num_classes"]
        self._time, self._channels, self._readout = time, channels, readout

        policy = self.dtype_policy
        penalty = keras.regularizers.L2(l2) if l2 else None
        self._scaling = Standardize(channels, name="standardize")
        self._whitening = Whiten(channels, name="whiten") if whiten else None
        shape: tuple[Any, ...] = (None, time, 2 * channels if whiten else channels)
        stages: list[keras.Layer] = []
        put_off: list[keras.Layer] = []
        for i, entry in enumerate(stack):
            if len(entry) == 3:
                added = [MaskedPooling(*entry, name=f"pool{i}", dtype=policy), *put_off]
                put_off = []
            else:
                options = {"use_bias": normalization != "batch", "kernel_regularizer": penalty, "dtype": policy}
                added = [LongConv1D(entry[1], entry[0], name=f"conv{i}", **options)]
                if normalization == "batch":
                    added.append(BatchNorm(f"norm{i}"))
                elif normalization == "layer":
                    added.append(keras.layers.LayerNormalization(name=f"norm{i}", dtype=policy))
                added.append(keras.layers.Activation(activation, name=f"activation{i}", dtype=policy))
                if i + 1 < len(stack) and stack[i + 1][0] == "max":
                    added, put_off = added[:1], added[1:]
            for layer in added:
                layer.build(shape)
                shape = layer.compute_output_shape(shape)
            stages += added
        self._stages = stages
        regularizers = {"kernel_regularizer": penalty, "recurrent_regularizer": penalty}
        self._lstms = lstm_stack(arguments["units"], shape, readout == "mean", dtype=policy, **regularizers)
        self._dropout = keras.layers.Dropout(dropout, name="dropout", dtype=policy)
        self._head = keras.layers.Dense(
            num_classes, "softmax", kernel_regularizer=penalty, name="probabilities", dtype=keras.config.floatx()
        )
        self._head.build((None, arguments["units"][-1]))
        self.built = True

    def adapt(self, x: Any, *, unscaled: Sequence[int] = ()) -> None:
        """Stores each channel's mean and deviation in the model, and fits the filter of `whiten`.

        A constant channel is centred but not scaled.

        Args:
            x: Training signals: an array, a list of `(time, channels)` arrays, or a dataset of batches.
            unscaled: Numbers of the channels to leave as they are.
        """
        self._scaling.adapt("x", _arrays_in(x), unscaled)
        if self._whitening is not None:
            mean, scale = (weight.astype("float64") for weight in self._scaling.get_weights())
            signals = (signal for array in _arrays_in(x) for signal in (array if array.ndim == 3 else [array]))
            self._whitening.adapt((signal - mean) / scale for signal in signals)

    def compile(self, optimizer: Any = None, loss: Any = _LOSS, **kwargs: Any) -> None:
        """Defaults: Adam at 2e-3 with the gradient's norm clipped at 1, cross-entropy on class numbers, accuracy."""
        if "metrics" not in kwargs and "weighted_metrics" not in kwargs:
            kwargs["metrics"] = ["accuracy"]
        super().compile(
            keras.optimizers.Adam(2e-3, global_clipnorm=1.0) if optimizer is None else optimizer, loss, **kwargs
        )

    def call(self, x: Any, training: bool = False) -> Any:
        self._check_shape(tuple(x.shape))
        x = ops.cast(x, self._scaling.compute_dtype)
        steps = ops.cumsum(ops.ones_like(x[..., :1], "int32"), axis=1)
        present = steps <= real_steps(x)[:, None, None]
        x = self._scaling(x) if self._whitening is None else self._whitening(self._scaling(x), ops.isnan(x))
        for layer in self._stages:
            if isinstance(layer, MaskedPooling):
                x, present = layer(x, present), present[:, :: layer.stride]
            elif isinstance(layer, BatchNorm):
                x = layer(x, present, training=training)
            elif isinstance(layer, keras.layers.Conv1D):
                x = layer(x if layer is self._stages[0] else x * ops.cast(present, x.dtype))
            else:
                x = layer(x)
        if self._stages:
            x = self._dropout(x, training=training)
        for lstm in self._lstms:
            # Padding comes last, so only a final state can depend on it.
            x = lstm(x, mask=None if lstm.return_sequences else present[..., 0], training=training)
        if self._readout == "mean":
            x, weights = (ops.cast(value, self._head.compute_dtype) for value in (x, present))
            x = ops.sum(x * weights, axis=1) / ops.sum(weights, axis=1)
        return self._head(self._dropout(x, training=training))

    def compute_output_shape(self, input_shape: Any) -> Any:
        self._check_shape(tuple(input_shape))
        return input_shape[0], self.num_classes

    def _check_shape(self, shape: tuple[Any, ...]) -> None:
        if len(shape) != 3 or shape[2] != self._channels or (self._time and shape[1] not in (self._time, None)):
            hint = f" For signals of any length, build the model with input_shape=(None, {self._channels})."
            raise ValueError(
                f"Signals must have the shape (batch, {self._time or 'time'}, {self._channels}). Received: shape "
                f"{shape}.{hint * (shape[2:] == (self._channels,))}"
            )

    def _check_inputs(self, x: Any) -> None:
        refuse_sequence_list(x, "Stack them into one array, with NaN after the end of a shorter one.")

    def _check_scale(self, x: Any) -> None:
        warn_if_unscaled(self._scaling, x)

    def _check_targets(self, y: Any, name: str) -> None:
        if self.loss != _LOSS and not isinstance(self.loss, keras.losses.SparseCategoricalCrossentropy):
            return
        if isinstance(y, Order):
            y.check_labels(self.num_classes)
        elif _labels.is_flat(y):
            _labels.check_class_labels(y, self.num_classes, name)
        else:
            raise ValueError(
                f"{name} must hold one class number for each signal. Received: shape {y.shape}. For one-hot labels, "
                'compile with loss="categorical_crossentropy".'
            )

    def _signature(self) -> keras.InputSpec:
        return keras.InputSpec(shape=(None, self._time, self._channels), dtype="float32", name="signals")

    def _endpoints(self, input_signature: Any) -> dict[str, tuple[Callable[..., Any], Any]]:
        def classify(signals: Any) -> dict[str, Any]:
            probabilities = self(signals)
            return {"classes": ops.argmax(probabilities, axis=-1), "probabilities": probabilities}

        endpoints = super()._endpoints(input_signature)
        return {**endpoints, "serving_default": (classify, endpoints["serve"][1])}


def _arrays_in(x: Any) -> Iterator[np.ndarray]:
    if is_dataset(x):
        return (keras.tree.flatten(batch)[0] for batch in batches_of(x))
    return (np.asarray(array) for array in (x if isinstance(x, list | tuple) else [x]))


def _auto_stack(time: int | None) -> list[list[Any]]:
    """Pools until the LSTM has few steps left. Short signals, which an unknown length may be, get width instead."""
    if time is None or time <= _LSTM_STEPS:
        return [[3, 128], [3, 128]]
    stack: list[list[Any]] = []
    while len(stack) < 3 or time > _LSTM_STEPS:
        stack.append([5, 64] if stack else [7, 32])
        if time > _LSTM_STEPS:
            stride = 4 if time > 2 * _LSTM_STEPS else 2
            stack.append(["max", stride, stride])
            time = -(-time // stride)
    return stack


def _checked_stack(conv: Any) -> list[list[Any]]:
    rule = '`conv` must be "auto", or a list of (kernel_size, filters) and ("max" or "avg", size, stride).'
    if not isinstance(conv, list | tuple):
        raise ValueError(f"{rule} Received: conv={conv!r}")
    stack = []
    for i, entry in enumerate(conv):
        if not isinstance(entry, list | tuple) or len(entry) != (3 if entry and entry[0] in ("max", "avg") else 2):
            raise ValueError(f"{rule} Received: conv[{i}]={entry!r}")
        sizes = [_checks.integer(f"conv[{i}][{j}]", entry[j]) for j in range(len(entry) - 2, len(entry))]
        stack.append([*entry[:-2], *sizes])
    return stack
