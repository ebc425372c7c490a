"""What `FusedLSTM` and `FusedGRU` share: Keras's `inner_loop`, around a kernel."""

import keras
from keras import ops

from keras_seq._backend import fast_path
from keras_seq._backend.tensorflow import is_backend
from keras_seq._core.types import Nest, Tensor
from keras_seq._native.recurrence import Options
from keras_seq.layers._kernels import onnx_lstm, portable_loop


def is_fusable(layer: keras.layers.RNN, training: bool) -> bool:
    drops_per_gate = layer.recurrent_dropout or (layer.dropout and layer.cell.implementation == 1)
    return (
        layer.activation is keras.activations.tanh
        and layer.recurrent_activation is keras.activations.sigmoid
        and not (layer.unroll or (training and drops_per_gate) or layer.use_cudnn is True)
    )


def dropped(layer: keras.layers.RNN, sequences: Tensor, training: bool) -> Tensor:
    if training and 0 < layer.dropout < 1:
        return sequences * ops.expand_dims(layer.cell.get_dropout_mask(sequences[:, 0, :]), 1)
    return sequences


def by_step(mask: Nest) -> Tensor:
    """`(batch, time)` booleans, or None."""
    mask = keras.tree.flatten(mask)[0]
    return None if mask is None else ops.cast(mask if len(mask.shape) == 2 else mask[..., 0], "bool")


def native(layer: keras.layers.RNN, sequences: Tensor, state: list[Tensor], mask: Tensor, training: bool) -> Nest:
    """`inner_loop`'s results, from the native kernel, which works in float32."""
    cell, is_gru, backend = layer.cell, len(state) == 1, keras.backend.backend()
    x, h, *cells = (ops.cast(each, "float32") for each in (dropped(layer, sequences, training), *state))
    if backend == "torch" and layer.stateful:  # Keras overwrites the state before the gradient is taken.
        h, *cells = map(ops.copy, (h, *cells))
    nothing, width = ops.zeros((ops.shape(x)[0], 0), "float32"), cell.kernel.shape[1]
    bias = cell.bias if layer.use_bias else ops.zeros((2, width) if is_gru else (width,))
    weights = [ops.cast(ops.convert_to_tensor(each), "float32") for each in (cell.kernel, cell.recurrent_kernel, bias)]
    options = Options(is_gru, bool(layer.go_backwards), bool(layer.return_sequences), fast_path.threads())
    operands = x, ops.cast(nothing, "bool") if mask is None else mask, h, nothing if is_gru else cells[0], *weights
    outputs, h, c = fast_path.binding().run(options, bool(training), *operands)
    return results(layer, outputs, [h] if is_gru else [h, c], mask)


def portable(layer: keras.layers.RNN, sequences: Tensor, state: list[Tensor], mask: Nest, training: bool) -> Nest:
    """`inner_loop`'s results, in plain ops alone."""
    if not is_backend() or layer.unroll:
        return keras.layers.RNN.inner_loop(layer, sequences, state, keras.tree.flatten(mask)[0], training)
    mask = by_step(mask)
    if onnx_lstm.is_wanted() and len(state) == 2 and mask is None and is_fusable(layer, training):
        outputs, state = onnx_lstm.run(layer, sequences, state)
    else:
        outputs, state = portable_loop.run(layer, sequences, state, mask, training)
    return results(layer, outputs, state, mask)


def results(layer: keras.layers.RNN, outputs: Tensor, state: list[Tensor], mask: Tensor) -> Nest:
    """`inner_loop`'s results, from a kernel's `h` at every step and its last state."""
    last = state[0]
    # A masked step repeats the previous output. Before any live step that is the initial state on JAX, and else zero.
    if mask is not None and (layer.zero_output_for_mask or keras.backend.backend() != "jax"):
        mask = ops.flip(mask, 1) if layer.go_backwards else mask
        shown = mask if layer.zero_output_for_mask else ops.cumsum(ops.cast(mask, "int32"), axis=1) > 0
        last = ops.where(shown[:, -1:], last, ops.zeros_like(last))
        if layer.return_sequences:
            outputs = ops.where(shown[..., None], outputs, ops.zeros_like(outputs))
    return last, outputs if layer.return_sequences else last, state
