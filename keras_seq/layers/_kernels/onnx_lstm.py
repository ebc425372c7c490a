"""Gives an ONNX file that format's own LSTM op, which runs many times as fast as a loop.

The converter does not recognise Keras's LSTM. So the trace holds a stand-in with the op's inputs and outputs, which
the converter passes through, and which is then renamed.
"""

import contextlib
import contextvars
import logging
from collections.abc import Iterator
from typing import Any

import keras

from keras_seq._backend.tensorflow import tf
from keras_seq._core.types import Nest, Tensor

#: For the converter's `custom_ops`.
STAND_IN = {"PyFunc": "keras_seq"}

_is_wanted = contextvars.ContextVar("is_wanted", default=False)


@contextlib.contextmanager
def wanted() -> Iterator[None]:
    token, logger = _is_wanted.set(True), logging.getLogger("tf2onnx.shape_inference")
    was_disabled, logger.disabled = logger.disabled, True  # It warns that it cannot infer a stand-in's shapes.
    try:
        yield
    finally:
        _is_wanted.reset(token)
        logger.disabled = was_disabled


def is_wanted() -> bool:
    return _is_wanted.get()


def run(layer: keras.layers.LSTM, sequences: Tensor, state: list[Tensor]) -> Nest:
    """`h` at every step, and the last state."""

    def reordered(weight: Tensor) -> Tensor:
        entering, forgetting, candidate, leaving = tf.split(tf.transpose(weight), 4)
        return tf.concat([entering, leaving, forgetting, candidate], 0)[None]

    cell, (batch, length), units = layer.cell, sequences.shape[:2], layer.units
    x = tf.transpose(tf.reverse(sequences, [1]) if layer.go_backwards else sequences, (1, 0, 2))
    bias = tf.pad(reordered(cell.bias if layer.use_bias else tf.zeros(4 * units)), [[0, 0], [0, 4 * units]])
    inputs = [x, reordered(cell.kernel), reordered(cell.recurrent_kernel), bias, *(each[None] for each in state)]
    outputs, *state = tf.numpy_function(print, inputs, [tf.float32] * 3, name=f"units_{units}_lstm")
    outputs.set_shape((length, 1, batch, units))
    for each in state:
        each.set_shape((1, batch, units))
    return tf.transpose(tf.squeeze(outputs, 1), (1, 0, 2)), [tf.squeeze(each, 0) for each in state]


def put_in(model: Any) -> None:
    """Turns the stand-ins of an `onnx.ModelProto` into LSTM ops."""
    from onnx import helper

    for node in model.graph.node:
        if node.op_type in STAND_IN:
            units = int(node.name.rpartition("units_")[2].partition("_")[0])
            inputs = [*node.input[:4], "", *node.input[4:]]  # No lengths are given.
            node.CopyFrom(helper.make_node("LSTM", inputs, list(node.output), node.name, hidden_size=units))
    for opset in [opset for opset in model.opset_import if opset.domain in STAND_IN.values()]:
        model.opset_import.remove(opset)
