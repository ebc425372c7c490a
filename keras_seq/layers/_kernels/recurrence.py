"""What `FusedLSTM` and `FusedGRU` share: Keras's `inner_loop`, by the native kernel or in ops that can be exported."""

import functools

import keras
from keras import ops

from keras_seq._backend import fast_path
from keras_seq._backend.tensorflow import is_backend
from keras_seq._core.types import Nest, Tensor
from keras_seq._native.recurrence import Recurrence
from keras_seq.layers._kernels import onnx_lstm, plain_recurrence, portable_loop


def is_fusable(layer: keras.layers.RNN, training: bool) -> bool:
    """Whether the layer's settings are those that the kernel, and ONNX's own op, compute."""
    has_usual_activations = (
        layer.activation is keras.activations.tanh and layer.recurrent_activation is keras.activations.sigmoid
    )
    drops_per_gate = layer.recurrent_dropout or (layer.dropout and layer.cell.implementation == 1)
    asks_for_other_loop = layer.unroll or layer.use_cudnn is True
    return has_usual_activations and not asks_for_other_loop and not (training and drops_per_gate)


def native(layer: keras.layers.RNN, sequences: Tensor, state: list[Tensor], mask: Nest, training: bool) -> Nest:
    """`inner_loop`'s results, from the native kernel, which works in float32."""
    is_gru = len(state) == 1
    mask = _mask_of_steps(mask)
    if training and 0 < layer.dropout < 1:
        sequences = sequences * ops.expand_dims(layer.cell.get_dropout_mask(sequences[:, 0, :]), 1)
    if keras.backend.backend() == "torch" and layer.stateful:
        state = [ops.copy(part) for part in state]  # Keras overwrites the state before the gradient is taken.

    no_columns = ops.zeros((ops.shape(sequences)[0], 0), "float32")
    operands = [
        sequences,
        no_columns if mask is None else mask,
        state[0],
        no_columns if is_gru else state[1],
        layer.cell.kernel,
        layer.cell.recurrent_kernel,
        _bias_of(layer, is_gru),
    ]
    operands = [ops.cast(ops.convert_to_tensor(operand), "float32") for operand in operands]
    recurrence = Recurrence(is_gru, bool(layer.go_backwards), bool(layer.return_sequences), fast_path.threads())
    plain = functools.partial(plain_recurrence.run, recurrence)
    outputs, h, c = fast_path.run_native(recurrence, plain, operands, bool(training))
    return _as_keras_returns_them(layer, outputs, [h] if is_gru else [h, c], mask)


def portable(layer: keras.layers.RNN, sequences: Tensor, state: list[Tensor], mask: Nest, training: bool) -> Nest:
    """`inner_loop`'s results, in plain ops alone."""
    if not is_backend() or layer.unroll:
        return keras.layers.RNN.inner_loop(layer, sequences, state, keras.tree.flatten(mask)[0], training)
    mask = _mask_of_steps(mask)
    is_lstm = len(state) == 2
    if onnx_lstm.is_wanted() and is_lstm and mask is None and is_fusable(layer, training):
        outputs, state = onnx_lstm.run(layer, sequences, state)
    else:
        outputs, state = portable_loop.run(layer, sequences, state, mask, training)
    return _as_keras_returns_them(layer, outputs, state, mask)


def _mask_of_steps(mask: Nest) -> Tensor | None:
    """Turns any mask that `inner_loop` may get into `(batch, time)` booleans."""
    mask = keras.tree.flatten(mask)[0]
    if mask is None:
        return None
    if len(mask.shape) == 3:
        mask = mask[..., 0]
    return ops.cast(mask, "bool")


def _bias_of(layer: keras.layers.RNN, is_gru: bool) -> Tensor:
    if layer.use_bias:
        return layer.cell.bias
    width = layer.cell.kernel.shape[1]
    return ops.zeros((2, width) if is_gru else (width,))


def _as_keras_returns_them(layer: keras.layers.RNN, outputs: Tensor, state: list[Tensor], mask: Tensor | None) -> Nest:
    """Takes `h` at every step and the last state, and returns the last output, the outputs and the state."""
    last = state[0]
    # A masked step repeats the previous output. Before any live step that is the initial state on JAX, and else zero.
    has_zeros = mask is not None and (layer.zero_output_for_mask or keras.backend.backend() != "jax")
    if has_zeros:
        is_shown = _steps_that_show_h(layer, mask)
        last = ops.where(is_shown[:, -1:], last, ops.zeros_like(last))
        if layer.return_sequences:
            outputs = ops.where(is_shown[..., None], outputs, ops.zeros_like(outputs))
    return last, outputs if layer.return_sequences else last, state


def _steps_that_show_h(layer: keras.layers.RNN, mask: Tensor) -> Tensor:
    if layer.go_backwards:
        mask = ops.flip(mask, 1)
    if layer.zero_output_for_mask:
        return mask
    return ops.cumsum(ops.cast(mask, "int32"), axis=1) > 0
