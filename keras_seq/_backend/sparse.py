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

TensorsByName = dict[str, Tensor]
#: Takes the gradient of some rows and their old values in each variable, and returns their new values.
RowUpdate = Callable[[Tensor, TensorsByName], TensorsByName]

# JAX updates this many rows at a time. So it can stop at the last distinct one, and needs little fresh memory.
_ROWS_PER_BLOCK = 512


class RowGradient(NamedTuple):
    """A gradient's rows and their indices. On JAX, whose shapes are fixed, indices past the end are padding."""

    values: Tensor
    indices: Tensor


#: By a variable's `id`, the pieces of its gradient that JAX's backward pass has reached so far.
_pieces_by_variable: contextvars.ContextVar[dict[int, list[RowGradient]] | None] = contextvars.ContextVar(
    "pieces_by_variable", default=None
)


@contextlib.contextmanager
def row_gradients(variables: Iterable[keras.Variable]) -> Iterator[None]:
    """Wraps a training step in which these variables are read through `take_rows` alone, and updated by `rows_of`."""
    token = _pieces_by_variable.set({id(variable): [] for variable in variables})
    try:
        yield
    finally:
        _pieces_by_variable.reset(token)


def _pieces_of(variable: Tensor) -> list[RowGradient] | None:
    """The list that collects the variable's gradient, or None unless `row_gradients` has been given the variable."""
    pieces_by_variable = _pieces_by_variable.get() or {}
    return pieces_by_variable.get(id(variable))


def take_rows(variable: Tensor, ids: Tensor) -> Tensor:
    """`variable[ids]`, for ids that are in range. Where it can, this gives the variable no dense gradient."""
    if is_backend():
        table = variable.value if isinstance(variable, keras.Variable) else variable
        return tf.gather(table, ids)
    table = ops.convert_to_tensor(variable)
    ids = ops.convert_to_tensor(ids)
    pieces = _pieces_of(variable)
    if keras.backend.backend() == "torch":
        return sys.modules["torch"].nn.functional.embedding(ids, table, sparse=pieces is not None)
    if pieces is None:
        return ops.take(table, ids, axis=0)
    return _take_rows_on_jax(table, ids, pieces)


def _take_rows_on_jax(table: Tensor, ids: Tensor, pieces: list[RowGradient]) -> Tensor:
    """`table[ids]`, with a backward pass that appends the gradient to `pieces` in place of returning it."""

    def forward(table: Tensor, ids: Tensor) -> Nest:
        return table[ids], ids

    def backward(ids: Tensor, upstream: Tensor) -> Nest:
        values = upstream.reshape(-1, upstream.shape[-1])
        pieces.append(RowGradient(values, ids.ravel()))
        # JAX has no sparse gradient to return. It puts zeros in its place, which nothing uses, so XLA drops them.
        return None, None

    take = sys.modules["jax"].custom_vjp(lambda table, ids: table[ids])
    take.defvjp(forward, backward)
    return take(table, ids)


def rows_of(gradient: Tensor, variable: keras.Variable) -> RowGradient | None:
    """Within `row_gradients`, the distinct rows that `gradient` stands for. None if it is an ordinary one."""
    pieces = _pieces_of(variable)
    if pieces is None:
        return None
    if keras.backend.backend() == "torch":
        return _sum_repeated_rows_on_torch(gradient)
    return _sum_repeated_rows_on_jax(pieces, variable.shape[0])


def _sum_repeated_rows_on_torch(gradient: Tensor) -> RowGradient:
    # The public `indices` and `values` refuse a sparse tensor that has repeated rows.
    indices = gradient._indices()[0]
    values = gradient._values()
    distinct_indices, slots = sys.modules["torch"].unique(indices, return_inverse=True)
    sums = values.new_zeros((len(distinct_indices), values.shape[1]))
    sums.index_add_(0, slots, values)
    return RowGradient(sums, distinct_indices)


def _sum_repeated_rows_on_jax(pieces: list[RowGradient], table_rows: int) -> RowGradient:
    """The distinct rows come first, and padding fills the result up to a whole number of blocks."""
    values = ops.concatenate([piece.values for piece in pieces])
    indices = ops.concatenate([piece.indices for piece in pieces])
    padded_size = math.ceil(len(indices) / _ROWS_PER_BLOCK) * _ROWS_PER_BLOCK

    # The last place at which a row occurs stands for it. This finds the distinct rows sooner than a sort does.
    places = ops.arange(len(indices), dtype="int32")
    last_place_by_row = ops.zeros((table_rows,), "int32").at[indices].max(places)
    last_places = last_place_by_row[indices]
    distinct_so_far = ops.cumsum(last_places == places, dtype="int32")
    slots = (distinct_so_far - 1)[last_places]

    padding = ops.full((padded_size,), table_rows, indices.dtype)
    distinct_indices = padding.at[slots].set(indices)
    return RowGradient(ops.segment_sum(values, slots, padded_size), distinct_indices)


def update_rows(variables: dict[str, keras.Variable], gradient: RowGradient, moved: RowUpdate) -> None:
    """On JAX or PyTorch, replaces the gradient's rows by `moved(their gradient, old rows)`, and copies no others."""
    tables = {name: ops.convert_to_tensor(variable) for name, variable in variables.items()}
    if keras.backend.backend() == "torch":
        old_rows = {name: table[gradient.indices] for name, table in tables.items()}
        for name, new_rows in moved(gradient.values, old_rows).items():
            variables[name].value.data.index_copy_(0, gradient.indices, new_rows)
    elif len(gradient.indices):
        for name, table in _updated_on_jax(tables, gradient, moved).items():
            variables[name].assign(table)


def _updated_on_jax(tables: TensorsByName, gradient: RowGradient, moved: RowUpdate) -> TensorsByName:
    """Updates the tables block by block, and stops at the first block that holds only padding."""
    values = gradient.values.reshape(-1, _ROWS_PER_BLOCK, *gradient.values.shape[1:])
    indices = gradient.indices.reshape(-1, _ROWS_PER_BLOCK)

    def update_block(block: Tensor, tables: TensorsByName) -> TensorsByName:
        rows = indices[block]
        old_rows = {name: table[rows] for name, table in tables.items()}
        new_rows = moved(values[block], old_rows)
        return {name: table.at[rows].set(new_rows[name], mode="drop") for name, table in tables.items()}

    table_rows = len(next(iter(tables.values())))
    blocks_in_use = ops.sum(indices[:, 0] < table_rows)
    return ops.fori_loop(0, blocks_in_use, update_block, tables)


def is_sparse(gradient: Tensor) -> bool:
    """Whether it is one of TensorFlow's own sparse gradients."""
    return is_backend() and isinstance(gradient, tf.IndexedSlices)


def to_dense(gradient: Tensor) -> Tensor:
    """The gradient with all its rows, repeated ones summed."""
    if not is_sparse(gradient):
        return gradient
    return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, gradient.dense_shape[0])
