"""What the kernel's `Recurrence` computes, in Keras's ops, for every derivative but the gradient."""

from keras import ops

from keras_seq._core.types import Nest, Tensor
from keras_seq._native.recurrence import Recurrence


def run(recurrence: Recurrence, *operands: Tensor) -> list[Tensor]:
    """Takes and gives what `recurrence.forward` does."""
    x, mask, h, c, kernel, recurrent, bias = operands
    has_mask = mask.shape[1] != 0
    live = mask > 0 if has_mask else ops.ones(ops.shape(x)[:2], "bool")
    input_bias = bias[0] if recurrence.is_gru else bias
    from_x = ops.matmul(x, kernel) + input_bias

    def step(state: tuple[Tensor, Tensor], frame: tuple[Tensor, Tensor]) -> Nest:
        h, c = state
        from_x, is_live = frame
        from_h = ops.matmul(h, recurrent)
        if recurrence.is_gru:
            new_h = _gru_step(from_x, from_h + bias[1], h)
            new_c = c
        else:
            new_h, new_c = _lstm_step(from_x + from_h, c)
        h = ops.where(is_live[:, None], new_h, h)
        c = ops.where(is_live[:, None], new_c, c)
        return (h, c), (h, c)

    frames = (_in_order_of_steps(from_x, recurrence.reverse), _in_order_of_steps(live, recurrence.reverse))
    (h, c), (outputs, _) = ops.scan(step, (h, c), frames)
    if not recurrence.return_sequences:
        outputs = outputs[:0]
    return [ops.swapaxes(outputs, 0, 1), h, c]


def _in_order_of_steps(sequences: Tensor, reverse: bool) -> Tensor:
    if reverse:
        sequences = ops.flip(sequences, 1)
    return ops.swapaxes(sequences, 0, 1)


def _lstm_step(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    input_gate, forget_gate, candidate, output_gate = ops.split(gates, 4, -1)
    new_c = ops.sigmoid(forget_gate) * c + ops.sigmoid(input_gate) * ops.tanh(candidate)
    return ops.sigmoid(output_gate) * ops.tanh(new_c), new_c


def _gru_step(from_x: Tensor, from_h: Tensor, h: Tensor) -> Tensor:
    update_x, reset_x, candidate_x = ops.split(from_x, 3, -1)
    update_h, reset_h, candidate_h = ops.split(from_h, 3, -1)
    candidate = ops.tanh(candidate_x + ops.sigmoid(reset_x + reset_h) * candidate_h)
    return candidate + ops.sigmoid(update_x + update_h) * (h - candidate)
