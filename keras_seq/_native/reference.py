"""What the kernel computes, in Keras's ops, for every derivative but a plain gradient."""

from keras import ops

from keras_seq._core.types import Nest, Tensor
from keras_seq._native.recurrence import Options


def recurrence(options: Options, *operands: Tensor) -> list[Tensor]:
    """From `Operands` to the first three results of `Recurrence.forward`."""
    x, mask, h, c, kernel, recurrent, bias = operands
    live = mask if mask.shape[1] != 0 else ops.ones(ops.shape(x)[:2], "bool")
    fed = ops.matmul(x, kernel) + (bias[0] if options.is_gru else bias)

    def step(state: tuple[Tensor, Tensor], frame: tuple[Tensor, Tensor]) -> Nest:
        (h, c), (fed, live) = state, frame
        if options.is_gru:
            (z, r, n), (hz, hr, hn) = ops.split(fed, 3, -1), ops.split(ops.matmul(h, recurrent) + bias[1], 3, -1)
            candidate = ops.tanh(n + ops.sigmoid(r + hr) * hn)
            new = candidate + ops.sigmoid(z + hz) * (h - candidate), c
        else:
            i, f, g, o = ops.split(fed + ops.matmul(h, recurrent), 4, -1)
            cell = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
            new = ops.sigmoid(o) * ops.tanh(cell), cell
        h, c = (ops.where(live[:, None], after, before) for after, before in zip(new, state, strict=True))
        return (h, c), (h, c)

    frames = [ops.swapaxes(ops.flip(each, 1) if options.reverse else each, 0, 1) for each in (fed, live)]
    (h, c), (outputs, _) = ops.scan(step, (h, c), tuple(frames))
    return [ops.swapaxes(outputs if options.sequences else outputs[:0], 0, 1), h, c]
