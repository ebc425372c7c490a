"""The usual stage of a convolutional network in one pass of the native kernel, for predictions."""

import functools
from collections.abc import Sequence

import keras
from keras import ops

from keras_seq._backend import fast_path
from keras_seq._core.types import Tensor
from keras_seq._native import filters
from keras_seq.layers._batch_norm import BatchNorm
from keras_seq.layers._signal.long_conv import LongConv1D
from keras_seq.layers._signal.masked_pooling import MaskedPooling
from keras_seq.layers._signal.pointwise import Activation

LAYERS = (LongConv1D, MaskedPooling, BatchNorm, Activation)


def can_run(layers: Sequence[keras.Layer], x: Tensor) -> bool:
    if tuple(map(type, layers)) != LAYERS or keras.backend.is_keras_tensor(x):
        return False
    conv, pooling, _, activation = layers
    is_usual = (
        pooling.kind == "max" and pooling.size == pooling.stride and activation.activation is keras.activations.relu
    )
    return is_usual and conv.compute_dtype == "float32" and fast_path.choose("float32", x) is fast_path.Path.NATIVE


def run(layers: Sequence[keras.Layer], x: Tensor, present: Tensor) -> Tensor:
    """What the layers give at the `present` steps, which must come first."""
    conv, pooling, norm, _ = layers

    def plain(x: Tensor, kernel: Tensor, factor: Tensor, shift: Tensor, ends: Tensor) -> Tensor:
        present = ops.cumsum(ops.ones_like(x[..., :1]), axis=1) <= ends[:, None, None]
        pooled = pooling.call(conv.convolution_op(x * ops.cast(present, x.dtype), kernel), present)
        return ops.relu(pooled * factor + shift)

    ends = ops.sum(ops.cast(present[..., 0], "float32"), axis=1)
    operands = x, ops.convert_to_tensor(conv.kernel), *norm.affine_map(x, present, False), ends
    native = functools.partial(filters.max_pooled, pooling.stride, fast_path.threads())
    shape = pooling.compute_output_shape((*x.shape[:2], conv.filters))
    return fast_path.binding().forward_only(native, plain, shape, *operands)
