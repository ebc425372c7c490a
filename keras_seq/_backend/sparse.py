"""Gradients that cover only some rows of a variable.

TensorFlow has them by itself. On JAX and PyTorch, Keras's optimizers cannot take them, so they are made only within
`row_gradients`, for variables whose optimizer can.
"""

import contextlib
import contextvars
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import keras
from keras import ops

from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.types import Nest, Tensor

Named = dict[str, Tensor]

# JAX updates this many rows at a time. So it can stop at the last distinct one, and needs little fresh memory.
_BLOCK = 512


class Rows(NamedTuple):
    """A gradient's rows and their numbers. On JAX, whose shapes are fixed, numbers past the end fill them up."""

    values: Tensor
    indices: Tensor


#: By a variable's `id`, the pieces of its gradient that JAX's backward pass has reached so far.
_pieces: contextvars.ContextVar[dict[int, list[Rows]] | None] = contextvars.ContextVar("pieces", default=None)


@contextlib.contextmanager
def row_gradients(variables: Iterable[keras.Variable]) -> Iterator[None]:
    """Wraps a training step in which these variables are read through `take_rows` alone, and updated by `rows_of`."""
    token = _pieces.set({id(variable): [] for variable in variables})
    try:
        yield
    finally:
        _pieces.reset(token)


def take_rows(variable: Tensor, ids: Tensor) -> Tensor:
    """`variable[ids]`, for ids that are in range. Where it can, this gives the variable no dense gradient."""
    if is_backend():
        return tf.gather(variable.value if isinstance(variable, keras.Variable) else variable, ids)
    table, ids, pieces = ops.convert_to_tensor(variable), ops.convert_to_tensor(ids), _pieces_of(variable)
    if keras.backend.backend() == "torch":
        return sys.modules["torch"].nn.functional.embedding(ids, table, sparse=pieces is not None)
    if pieces is None:
        return ops.take(table, ids, axis=0)

    def note(ids: Tensor, upstream: Tensor) -> Nest:
        # JAX has no sparse gradient to return. It puts zeros in its place, which nothing uses, so XLA drops them.
        pieces.append(Rows(upstream.reshape(-1, upstream.shape[-1]), ids.ravel()))
        return None, None

    take = sys.modules["jax"].custom_vjp(lambda table, ids: table[ids])
    take.defvjp(lambda table, ids: (table[ids], ids), note)
    return take(table, ids)


def _pieces_of(variable: Tensor) -> list[Rows] | None:
    return (_pieces.get() or {}).get(id(variable))


def rows_of(gradient: Tensor, variable: keras.Variable) -> Rows | None:
    """Within `row_gradients`, the rows that `gradient` stands for. None if it is an ordinary one."""
    if (pieces := _pieces_of(variable)) is None:
        return None
    if keras.backend.backend() == "torch":
        indices, places = sys.modules["torch"].unique(gradient._indices()[0], return_inverse=True)
        values = gradient._values()
        return Rows(values.new_zeros((len(indices), values.shape[1])).index_add_(0, places, values), indices)
    values, indices = (ops.concatenate(part) for part in zip(*pieces, strict=True))
    # One place stands for each row, and this finds it sooner than a sort.
    own, size = ops.arange(len(indices), dtype="int32"), math.ceil(len(indices) / _BLOCK) * _BLOCK
    places = ops.zeros(variable.shape[:1], "int32").at[indices].max(own)[indices]
    slots = (ops.cumsum(places == own, dtype="int32") - 1)[places]
    numbers = ops.full((size,), variable.shape[0], indices.dtype).at[slots].set(indices)
    return Rows(ops.segment_sum(values, slots, size), numbers)


def update_rows(variables: dict[str, keras.Variable], gradient: Rows, moved: Callable[[Tensor, Named], Named]) -> None:
    """On JAX or PyTorch, replaces the gradient's rows by `moved(their gradient, old rows)`, and copies no others."""
    tables = {name: ops.convert_to_tensor(each) for name, each in variables.items()}
    if keras.backend.backend() == "torch":
        old = {name: table[gradient.indices] for name, table in tables.items()}
        for name, rows in moved(gradient.values, old).items():
            variables[name].value.data.index_copy_(0, gradient.indices, rows)
        return
    if not len(gradient.indices):
        return
    values, indices = (each.reshape(-1, _BLOCK, *each.shape[1:]) for each in gradient)

    def update_block(i: Tensor, tables: Named) -> Named:
        new = moved(values[i], {name: table[indices[i]] for name, table in tables.items()})
        return {name: table.at[indices[i]].set(new[name], mode="drop") for name, table in tables.items()}

    blocks = ops.sum(indices[:, 0] < len(next(iter(tables.values()))))
    for name, table in ops.fori_loop(0, blocks, update_block, tables).items():
        variables[name].assign(table)


def is_sparse(gradient: Tensor) -> bool:
    return is_backend() and isinstance(gradient, tf.IndexedSlices)


def to_dense(gradient: Tensor) -> Tensor:
    """The gradient with all its rows, repeated ones summed."""
    if not is_sparse(gradient):
        return gradient
    return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, gradient.dense_shape[0])
