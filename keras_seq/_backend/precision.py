"""Products that keep all of float32's digits. NVIDIA's GPUs round the operands to TF32, which has three."""

import sys
from collections.abc import Callable

import keras
from keras import ops

from keras_seq._backend import fast_path
from keras_seq._core.types import Tensor


def matmul(left: Tensor, right: Tensor) -> Tensor:
    return in_full(ops.matmul, left, right)


def in_full(product: Callable[[Tensor, Tensor], Tensor], left: Tensor, right: Tensor) -> Tensor:
    """`product(left, right)`, for a matrix product or a convolution."""
    if keras.backend.backend() == "jax":
        with sys.modules["jax"].default_matmul_precision("highest"):
            return product(left, right)
    if not _may_round(left):
        return product(left, right)
    # TensorFlow and PyTorch turn TF32 off only for the whole process.
    return ops.cast(product(ops.cast(left, "float64"), ops.cast(right, "float64")), "float32")


def _may_round(operand: Tensor) -> bool:
    if keras.backend.standardize_dtype(operand.dtype) != "float32":
        return False
    if keras.backend.backend() == "torch":
        return getattr(operand, "is_cuda", False)
    return fast_path.choose("float32") is fast_path.Path.STOCK  # There is a GPU, and this is no export.
