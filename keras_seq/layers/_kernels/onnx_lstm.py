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
    """Makes the LSTMs that are traced inside it leave stand-ins."""
    token = _is_wanted.set(True)
    # The converter warns that it cannot infer a stand-in's shapes.
    logger = logging.getLogger("tf2onnx.shape_inference")
    was_disabled = logger.disabled
    logger.disabled = True
    try:
        yield
    finally:
        _is_wanted.reset(token)
        logger.disabled = was_disabled


def is_wanted() -> bool:
    return _is_wanted.get()


def run(layer: keras.layers.LSTM, sequences: Tensor, state: list[Tensor]) -> Nest:
    """Traces a stand-in. Returns `h` at every step, and the last state."""
    batch, length = sequences.shape[:2]
    units = layer.units
    if layer.go_backwards:
        sequences = tf.reverse(sequences, [1])
    bias = layer.cell.bias if layer.use_bias else tf.zeros(4 * units)
    inputs = [
        tf.transpose(sequences, (1, 0, 2)),
        _in_onnx_order(layer.cell.kernel),
        _in_onnx_order(layer.cell.recurrent_kernel),
        tf.pad(_in_onnx_order(bias), [[0, 0], [0, 4 * units]]),  # The op has a second bias, for `h`.
        *(part[None] for part in state),
    ]
    # The function is never called, and the name tells `put_in` the size.
    outputs, *state = tf.numpy_function(print, inputs, [tf.float32] * 3, name=f"units_{units}_lstm")
    outputs.set_shape((length, 1, batch, units))
    for each in state:
        each.set_shape((1, batch, units))
    return tf.transpose(tf.squeeze(outputs, 1), (1, 0, 2)), [tf.squeeze(each, 0) for each in state]


def _in_onnx_order(weight: Tensor) -> Tensor:
    input_gate, forget_gate, candidate, output_gate = tf.split(tf.transpose(weight), 4)
    return tf.concat([input_gate, output_gate, forget_gate, candidate], 0)[None]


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
