"""A recurrence for TensorFlow graphs that are saved, in ops that ONNX and LiteRT have too.

Keras's loop gathers its outputs in a TensorList, which LiteRT's built-in ops replace only if the batch size is fixed.
This one joins them by concatenation. Loops within loops keep the copying in proportion to the length.
"""

import keras

from keras_seq._backend.tensorflow import tf
from keras_seq._core.types import Nest, Tensor

#: The steps that one turn of each loop takes, from the outermost in.
_SPANS = (1024, 32, 1)


def run(layer: keras.layers.RNN, sequences: Tensor, state: list[Tensor], mask: Tensor, training: bool) -> Nest:
    """Returns `h` at every step, or None if the layer does not return sequences, and the last state."""
    batch, length = sequences.shape[:2]
    frames = [sequences]
    if mask is not None:
        frames.append(tf.cast(mask[..., None], sequences.dtype))
    if layer.go_backwards:
        frames = [tf.reverse(each, [1]) for each in frames]
    frames = [tf.transpose(each, (1, 0, 2)) for each in frames]

    spans = [span for span in _SPANS if span == 1 or length is None or span < length]
    outputs, state = _loop(layer, training, spans, frames, list(state))
    for part in state:
        part.set_shape((batch, layer.units))
    if not layer.return_sequences:
        return None, state
    sequence = tf.transpose(outputs[0], (1, 0, 2))
    sequence.set_shape((batch, length, layer.units))
    return sequence, state


def _loop(layer: keras.layers.RNN, training: bool, spans: list[int], frames: list[Tensor], state: list[Tensor]) -> Nest:
    """Runs over `frames`, which are the inputs and perhaps the mask, with time first.

    Returns a list that holds the outputs, or is empty if the layer does not return sequences, and the last state.
    """
    if not spans:
        return _step(layer, training, frames, state)
    span, *inner_spans = spans
    steps = tf.shape(frames[0])[0]

    def is_unfinished(start: Tensor, outputs: list[Tensor], state: list[Tensor]) -> Tensor:
        return start < steps

    def turn(start: Tensor, outputs: list[Tensor], state: list[Tensor]) -> Nest:
        piece = [each[start : start + span] for each in frames]
        new_outputs, state = _loop(layer, training, inner_spans, piece, state)
        outputs = [tf.concat(pair, 0) for pair in zip(outputs, new_outputs, strict=True)]
        return start + span, outputs, state

    # The outputs begin with an entry that is dropped afterwards, since not every runtime takes an empty tensor.
    outputs = [state[0][None]] if layer.return_sequences else []
    shapes = (
        tf.TensorShape([]),
        [tf.TensorShape([None, None, layer.units]) for _ in outputs],
        [tf.TensorShape([None, layer.units]) for _ in state],
    )
    _, outputs, state = tf.while_loop(is_unfinished, turn, (0, outputs, state), shape_invariants=shapes)
    return [each[1:] for each in outputs], state


def _step(layer: keras.layers.RNN, training: bool, frames: list[Tensor], state: list[Tensor]) -> Nest:
    """`_loop` for a single step."""
    x, *masks = (each[0] for each in frames)
    _, new_state = layer.cell(x, state, training=training)
    new_state = keras.tree.flatten(new_state)
    if masks:
        new_state = [tf.where(masks[0] > 0, new, old) for new, old in zip(new_state, state, strict=True)]
    outputs = [new_state[0][None]] if layer.return_sequences else []
    return outputs, new_state
