"""The built-in types of a layer list. Each is a function `(x, name, **options)`, just like a user's."""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_seq._core import checks
from keras_seq._core.types import ArrayLike, Config, Json, Shape, Tensor
from keras_seq.layers.fused_lstm import FusedLSTM

_MOMENTUM = 0.9


def _convolution(
    suffix: str,
    x: Tensor,
    name: str,
    filters: int | None = None,
    kernel_size: Json = 3,
    strides: Json = 1,
    padding: str = "same",
    use_bias: bool = True,
    batch_norm: bool = False,
    activation: Json = None,
    negative_slope: float | None = None,
    l2: float | None = None,
) -> Tensor:
    rank, activation = _spatial_rank(x), _activation_function(activation, negative_slope)
    layer = functools.partial(
        getattr(keras.layers, f"Conv{rank}D{suffix}"),
        checks.integer("filters", x.shape[-1] if filters is None else filters),
        _sizes("kernel_size", kernel_size, rank),
        _sizes("strides", strides, rank),
        _padding(padding, causal=rank == 1 and not suffix),
        data_format="channels_last",
        use_bias=_flag("use_bias", use_bias),
        kernel_regularizer=_penalty(l2),
    )
    if not _flag("batch_norm", batch_norm):
        return layer(activation=activation, name=name)(x)
    # The entry's name goes on its last layer, so that `get_layer(name).output` is always the entry's output.
    x = keras.layers.BatchNormalization(momentum=_MOMENTUM, name=f"{name}_batch_norm")(layer(name=f"{name}_linear")(x))
    return keras.layers.Activation(activation, name=name)(x)


def _pool(x: Tensor, name: str, pool_size: Json = 2, strides: Json = 2, padding: str = "same") -> Tensor:
    rank = _spatial_rank(x)
    sizes = _sizes("pool_size", pool_size, rank), _sizes("strides", strides, rank)
    return getattr(keras.layers, f"MaxPooling{rank}D")(*sizes, _padding(padding), "channels_last", name=name)(x)


def _dense(
    x: Tensor,
    name: str,
    units: int,
    activation: Json = None,
    negative_slope: float | None = None,
    l2: float | None = None,
) -> Tensor:
    activation = _activation_function(activation, negative_slope)
    dense = keras.layers.Dense(checks.integer("units", units), activation, kernel_regularizer=_penalty(l2), name=name)
    return dense(x)


def _lstm(x: Tensor, name: str, units: int, return_sequences: bool = False) -> Tensor:
    if len(x.shape) != 3:
        raise ValueError(
            "The input must be (batch, time, features). Did you mean to put a 'reshape' first, or to give an earlier "
            "'lstm' `return_sequences`?"
        )
    units, return_sequences = checks.integer("units", units), _flag("return_sequences", return_sequences)
    return FusedLSTM(units, return_sequences=return_sequences, name=name)(x)


def _activation(x: Tensor, name: str, activation: Json = "relu", negative_slope: float | None = None) -> Tensor:
    return keras.layers.Activation(_activation_function(activation, negative_slope), name=name)(x)


def _batch_norm(x: Tensor, name: str, momentum: float = _MOMENTUM, axis: int = -1) -> Tensor:
    checks.choice("axis", axis, [n for n in range(1 - len(x.shape), len(x.shape)) if n])
    return keras.layers.BatchNormalization(axis, checks.number("momentum", momentum, 0, 1, "[]"), name=name)(x)


def _dropout(x: Tensor, name: str, rate: float = 0.5) -> Tensor:
    return keras.layers.Dropout(checks.number("rate", rate, 0, 1), name=name)(x)


def _normalize(x: Tensor, name: str, mean: ArrayLike = 0, scale: ArrayLike = 1) -> Tensor:
    for option, value in {"mean": mean, "scale": scale}.items():
        array = np.asarray(value)
        if array.dtype.kind not in "iuf" or not np.isfinite(array).all() or (option == "scale" and not array.all()):
            raise ValueError(f"`{option}` must be finite numbers, and `scale` not 0. Received: {option}={value!r}")
        pairs = zip(array.shape[::-1], x.shape[::-1], strict=False)
        if array.ndim >= len(x.shape) or any(size not in (1, wanted) for size, wanted in pairs):
            raise ValueError(f"`{option}` must be one number, or match the input's last axes. Received: {array.shape}")
    # A 16-bit policy would round the raw values before their mean is taken off.
    dtype = keras.config.dtype_policy().variable_dtype
    return _Normalize(np.asarray(mean).tolist(), np.asarray(scale).tolist(), name=name, dtype=dtype)(x)


def _reshape(x: Tensor, name: str, shape: Json = None) -> Tensor:
    if shape is None:
        return keras.layers.Flatten("channels_last", name=name)(x)
    if not isinstance(shape, list | tuple) or len(shape) < 2:
        raise ValueError(f"`shape` must list the batch axis, then at least one more. Received: shape={shape!r}")
    sizes = [-1 if n in (None, -1) else checks.integer(f"shape[{i}]", n) for i, n in enumerate(shape)][1:]
    if None not in x.shape[1:] and -1 not in sizes and math.prod(sizes) != (values := math.prod(x.shape[1:])):
        near = f" Did you mean {[-1, *shape]}?" if shape[0] and shape[0] * math.prod(sizes) == values else ""
        raise ValueError(
            f"After its first entry, which is the batch axis, `shape` must hold {values} values. "
            f"Received: shape={shape!r}.{near}"
        )
    return keras.layers.Reshape(sizes, name=name)(x)


TYPES: dict[str, Callable[..., Any]] = {
    "conv": functools.partial(_convolution, ""),
    "deconv": functools.partial(_convolution, "Transpose"),
    "pool": _pool,
    "dense": _dense,
    "lstm": _lstm,
    "activation": _activation,
    "batch_norm": _batch_norm,
    "dropout": _dropout,
    "normalize": _normalize,
    "reshape": _reshape,
}

_ACTIVATION_ALIASES = {"act": "activation", "alpha": "negative_slope"}
_CONVOLUTION_ALIASES = {"chan": "filters", "window": "kernel_size", "stride": "strides", "bias": "use_bias"}

#: The short names that existing lists use.
ALIASES = {
    "conv": _CONVOLUTION_ALIASES | _ACTIVATION_ALIASES,
    "deconv": _CONVOLUTION_ALIASES | _ACTIVATION_ALIASES,
    "pool": {"window": "pool_size", "stride": "strides"},
    "dense": _ACTIVATION_ALIASES,
    "activation": {"func": "activation", "alpha": "negative_slope"},
    "batch_norm": {"batch_norm_momentum": "momentum"},
    "dropout": {"pr": "rate"},
    "normalize": {"variance": "scale"},
}


def _spatial_rank(x: Tensor) -> int:
    if len(x.shape) not in (3, 4):
        raise ValueError(
            "The input must be (batch, time, channels) or (batch, height, width, channels). "
            "Did you mean to put a 'reshape' first?"
        )
    return len(x.shape) - 2


def _sizes(option: str, value: Json, rank: int) -> tuple[int, ...]:
    sizes = value if isinstance(value, list | tuple) else [value] * rank
    if len(sizes) != rank:
        raise ValueError(f"`{option}` must be one integer, or a list of {rank}. Received: {option}={value!r}")
    return tuple(checks.integer(option, size) for size in sizes)


def _padding(value: Json, causal: bool = False) -> str:
    # TensorFlow 1 wrote "SAME" and "VALID".
    word = value.lower() if isinstance(value, str) else value
    return checks.choice("padding", word, ["same", "valid", *(["causal"] if causal else [])])


def _flag(option: str, value: Json) -> bool:
    return bool(checks.choice(option, value, [True, False]))


def _penalty(l2: float | None) -> keras.Regularizer | None:
    return keras.regularizers.L2(float(l2)) if l2 is not None and checks.number("l2", l2) else None


def _activation_function(activation: Json, negative_slope: float | None) -> Callable[[Tensor], Tensor]:
    if activation == "leaky_relu" and negative_slope is not None:
        return keras.layers.LeakyReLU(checks.number("negative_slope", negative_slope))
    try:
        return keras.activations.get(activation)
    except (TypeError, ValueError):
        known = {name for name in dir(keras.activations) if name[0] != "_"} - {"get", "serialize", "deserialize"}
        raise ValueError(
            f"`activation` must name a Keras activation. Received: {activation!r}."
            + checks.suggestion(activation, known)
        ) from None


@keras.saving.register_keras_serializable("keras_seq")
class _Normalize(keras.layers.Layer):
    """`(x - mean) / scale`. `Normalization` would clamp a small scale, and `Rescaling` multiplies before it shifts."""

    def __init__(self, mean: ArrayLike, scale: ArrayLike, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mean, self.scale = np.asarray(mean, "float64"), np.asarray(scale, "float64")
        self.supports_masking = True

    def call(self, x: Tensor) -> Tensor:
        mean, scale = (ops.convert_to_tensor(value.astype(self.compute_dtype)) for value in (self.mean, self.scale))
        return (ops.cast(x, self.compute_dtype) - mean) / scale

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> Config:
        return {**super().get_config(), "mean": self.mean.tolist(), "scale": self.scale.tolist()}
