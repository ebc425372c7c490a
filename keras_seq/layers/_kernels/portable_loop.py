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
    """`h` at every step, or None if the layer does not return sequences, and the last state."""
    frames = [sequences, *([] if mask is None else [tf.cast(mask[..., None], sequences.dtype)])]
    frames = [tf.transpose(tf.reverse(each, [1]) if layer.go_backwards else each, (1, 0, 2)) for each in frames]

    def step(frames: list[Tensor], state: list[Tensor]) -> Nest:
        new = keras.tree.flatten(layer.cell(frames[0][0], state, training=training)[1])
        if mask is not None:
            new = [tf.where(frames[1][0] > 0, after, before) for after, before in zip(new, state, strict=True)]
        return [new[0][None]] if layer.return_sequences else [], new

    def loop(spans: list[int], frames: list[Tensor], state: list[Tensor]) -> Nest:
        if not spans:
            return step(frames, state)

        def turn(start: Tensor, outputs: list[Tensor], state: list[Tensor]) -> Nest:
            more, state = loop(spans[1:], [each[start : start + spans[0]] for each in frames], state)
            return start + spans[0], [tf.concat(pair, 0) for pair in zip(outputs, more, strict=True)], state

        # A first entry that is dropped afterwards, since not every runtime takes an empty tensor.
        steps, outputs = tf.shape(frames[0])[0], [state[0][None]] if layer.return_sequences else []
        shapes = [
            [tf.TensorShape([None] * rank + [layer.units]) for _ in part] for rank, part in ((2, outputs), (1, state))
        ]
        _, outputs, state = tf.while_loop(
            lambda start, *_: start < steps, turn, (0, outputs, state), shape_invariants=(tf.TensorShape([]), *shapes)
        )
        return [each[1:] for each in outputs], state

    batch, length = sequences.shape[:2]
    outputs, state = loop(
        [span for span in _SPANS if span == 1 or span < (length or _SPANS[0] + 1)], frames, list(state)
    )
    outputs = [tf.transpose(each, (1, 0, 2)) for each in outputs]
    for each in [*outputs, *state]:
        each.set_shape((batch, *[length] * (each.shape.rank - 2), layer.units))
    return next(iter(outputs), None), state
