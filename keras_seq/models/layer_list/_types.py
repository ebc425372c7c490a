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
from keras_seq.models.layer_list._options import LayerMaker

_BATCH_NORM_MOMENTUM = 0.9


def _convolution(
    transposed: bool,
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
    """The types `conv` and `deconv`. `transposed` comes first so that it is bound by position, and is no option."""
    rank = _spatial_rank(x)
    activation = _activation_function(activation, negative_slope)
    class_name = f"Conv{rank}DTranspose" if transposed else f"Conv{rank}D"
    if filters is None:
        filters = x.shape[-1]
    new_convolution = functools.partial(
        getattr(keras.layers, class_name),
        checks.integer("filters", filters),
        _sizes("kernel_size", kernel_size, rank),
        _sizes("strides", strides, rank),
        _padding(padding, may_be_causal=rank == 1 and not transposed),
        data_format="channels_last",
        use_bias=_boolean("use_bias", use_bias),
        kernel_regularizer=_regularizer(l2),
    )
    if not _boolean("batch_norm", batch_norm):
        return new_convolution(activation=activation, name=name)(x)

    x = new_convolution(name=f"{name}_linear")(x)
    x = keras.layers.BatchNormalization(momentum=_BATCH_NORM_MOMENTUM, name=f"{name}_batch_norm")(x)
    # The entry's name goes on its last layer, so that `get_layer(name).output` is always the entry's output.
    return keras.layers.Activation(activation, name=name)(x)


def _pool(x: Tensor, name: str, pool_size: Json = 2, strides: Json = 2, padding: str = "same") -> Tensor:
    rank = _spatial_rank(x)
    pooling_class = getattr(keras.layers, f"MaxPooling{rank}D")
    pooling = pooling_class(
        _sizes("pool_size", pool_size, rank),
        _sizes("strides", strides, rank),
        _padding(padding),
        data_format="channels_last",
        name=name,
    )
    return pooling(x)


def _dense(
    x: Tensor,
    name: str,
    units: int,
    activation: Json = None,
    negative_slope: float | None = None,
    l2: float | None = None,
) -> Tensor:
    activation = _activation_function(activation, negative_slope)
    units = checks.integer("units", units)
    return keras.layers.Dense(units, activation, kernel_regularizer=_regularizer(l2), name=name)(x)


def _lstm(x: Tensor, name: str, units: int, return_sequences: bool = False) -> Tensor:
    if len(x.shape) != 3:
        raise ValueError(
            "The input must be (batch, time, features). Did you mean to put a 'reshape' first, or to give an earlier "
            "'lstm' `return_sequences`?"
        )
    units = checks.integer("units", units)
    return_sequences = _boolean("return_sequences", return_sequences)
    return FusedLSTM(units, return_sequences=return_sequences, name=name)(x)


def _activation(x: Tensor, name: str, activation: Json = "relu", negative_slope: float | None = None) -> Tensor:
    return keras.layers.Activation(_activation_function(activation, negative_slope), name=name)(x)


def _batch_norm(x: Tensor, name: str, momentum: float = _BATCH_NORM_MOMENTUM, axis: int = -1) -> Tensor:
    rank = len(x.shape)
    axes_besides_batch = [*range(1 - rank, 0), *range(1, rank)]
    checks.choice("axis", axis, axes_besides_batch)
    momentum = checks.number("momentum", momentum, 0, 1, "[]")
    return keras.layers.BatchNormalization(axis, momentum, name=name)(x)


def _dropout(x: Tensor, name: str, rate: float = 0.5) -> Tensor:
    return keras.layers.Dropout(checks.number("rate", rate, 0, 1), name=name)(x)


def _normalize(x: Tensor, name: str, mean: ArrayLike = 0, scale: ArrayLike = 1) -> Tensor:
    _check_statistic("mean", mean, x.shape)
    _check_statistic("scale", scale, x.shape)
    # A 16-bit policy would round the raw values before their mean is taken off.
    dtype = keras.config.dtype_policy().variable_dtype
    return _Normalize(np.asarray(mean).tolist(), np.asarray(scale).tolist(), name=name, dtype=dtype)(x)


def _reshape(x: Tensor, name: str, shape: Json = None) -> Tensor:
    if shape is None:
        return keras.layers.Flatten("channels_last", name=name)(x)
    if not isinstance(shape, list | tuple) or len(shape) < 2:
        raise ValueError(f"`shape` must list the batch axis, then at least one more. Received: shape={shape!r}")
    sizes = [_reshape_size(axis, size) for axis, size in enumerate(shape)]
    example_shape = sizes[1:]
    are_all_sizes_known = None not in x.shape[1:] and -1 not in example_shape
    if are_all_sizes_known:
        _check_number_of_values(shape, math.prod(x.shape[1:]))
    return keras.layers.Reshape(example_shape, name=name)(x)


TYPES: dict[str, LayerMaker] = {
    "conv": functools.partial(_convolution, False),
    "deconv": functools.partial(_convolution, True),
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

#: For each type, the other names that its options may have in a list.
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
    """1 for a signal, and 2 for an image."""
    if len(x.shape) not in (3, 4):
        raise ValueError(
            "The input must be (batch, time, channels) or (batch, height, width, channels). "
            "Did you mean to put a 'reshape' first?"
        )
    return len(x.shape) - 2


def _sizes(option: str, value: Json, rank: int) -> tuple[int, ...]:
    """A size for each spatial axis, from one for all or from a list."""
    sizes = value if isinstance(value, list | tuple) else [value] * rank
    if len(sizes) != rank:
        raise ValueError(f"`{option}` must be one integer, or a list of {rank}. Received: {option}={value!r}")
    return tuple(checks.integer(option, size) for size in sizes)


def _padding(value: Json, may_be_causal: bool = False) -> str:
    if isinstance(value, str):
        value = value.lower()  # Lists from TensorFlow 1 have "SAME" and "VALID".
    choices = ["same", "valid"]
    if may_be_causal:
        choices.append("causal")
    return checks.choice("padding", value, choices)


def _boolean(option: str, value: Json) -> bool:
    return bool(checks.choice(option, value, [True, False]))


def _regularizer(l2: float | None) -> keras.Regularizer | None:
    if l2 is None:
        return None
    strength = checks.number("l2", l2)
    return keras.regularizers.L2(strength) if strength else None


def _activation_function(activation: Json, negative_slope: float | None) -> Callable[[Tensor], Tensor]:
    if activation == "leaky_relu" and negative_slope is not None:
        return keras.layers.LeakyReLU(checks.number("negative_slope", negative_slope))
    try:
        return keras.activations.get(activation)
    except (TypeError, ValueError):
        public_names = {name for name in dir(keras.activations) if not name.startswith("_")}
        hint = checks.suggestion(activation, public_names - {"get", "serialize", "deserialize"})
        raise ValueError(f"`activation` must name a Keras activation. Received: {activation!r}.{hint}") from None


def _check_statistic(option: str, value: ArrayLike, input_shape: Shape) -> None:
    """Checks the `mean` or the `scale` of `normalize`."""
    array = np.asarray(value)
    are_finite_numbers = array.dtype.kind in "iuf" and np.isfinite(array).all()
    if not are_finite_numbers or (option == "scale" and not array.all()):
        raise ValueError(f"`{option}` must be finite numbers, and `scale` not 0. Received: {option}={value!r}")

    last_axes = zip(reversed(array.shape), reversed(input_shape), strict=False)
    broadcasts = all(size in (1, input_size) for size, input_size in last_axes)
    reaches_batch_axis = array.ndim >= len(input_shape)
    if reaches_batch_axis or not broadcasts:
        raise ValueError(f"`{option}` must be one number, or match the input's last axes. Received: {array.shape}")


def _reshape_size(axis: int, size: Json) -> int:
    """One entry of the `shape` of `reshape`, with -1 for a size that is left open."""
    if size in (None, -1):
        return -1
    return checks.integer(f"shape[{axis}]", size)


def _check_number_of_values(shape: Json, num_values: int) -> None:
    """Raises unless the `shape` of `reshape` holds the `num_values` of an example."""
    values_in_shape = math.prod(shape[1:])
    if values_in_shape == num_values:
        return
    lacks_batch_axis = shape[0] and shape[0] * values_in_shape == num_values
    hint = f" Did you mean {[-1, *shape]}?" if lacks_batch_axis else ""
    raise ValueError(
        f"After its first entry, which is the batch axis, `shape` must hold {num_values} values. "
        f"Received: shape={shape!r}.{hint}"
    )


@keras.saving.register_keras_serializable("keras_seq")
class _Normalize(keras.layers.Layer):
    """`(x - mean) / scale`. `Normalization` would clamp a small scale, and `Rescaling` multiplies before it shifts."""

    def __init__(self, mean: ArrayLike, scale: ArrayLike, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mean = np.asarray(mean, "float64")
        self.scale = np.asarray(scale, "float64")
        self.supports_masking = True

    def call(self, x: Tensor) -> Tensor:
        mean = ops.convert_to_tensor(self.mean.astype(self.compute_dtype))
        scale = ops.convert_to_tensor(self.scale.astype(self.compute_dtype))
        return (ops.cast(x, self.compute_dtype) - mean) / scale

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> Config:
        return {**super().get_config(), "mean": self.mean.tolist(), "scale": self.scale.tolist()}
