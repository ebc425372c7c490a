"""The histogram behind `PreciseAUC`. Its layout is stored in checkpoints, so these constants must not change."""

from keras import ops

from keras_seq._core.types import Tensor

_SIDE = 128
BINS = _SIDE * _SIDE
#: Weights of positives and of negatives in each bin, then their weighted offsets from the bin's middle.
SHAPE = (4, BINS)


def _warp(logits: Tensor) -> Tensor:
    """Onto -1 to 1. One term resolves scores crowded at 0.5 and huge logits, and the other the usual range."""
    return 0.3 * ops.arcsinh(logits * 1e4) / 20 + 0.7 * logits / ops.sqrt(logits * logits + 64)


def histogram(labels: Tensor, logits: Tensor, weights: Tensor) -> Tensor:
    """The histogram of one flat batch."""
    position = (_warp(ops.clip(logits, -2e4, 2e4)) + 1) * (BINS / 2)
    bins = ops.clip(ops.floor(position), 0, BINS - 1)
    # The offsets are coarsened, so that they add up without rounding and equal scores stay a tie.
    offsets = ops.round((position - bins - 0.5) * 256) / 256
    yes, no = weights * labels, weights * (1 - labels)
    bins = ops.cast(bins, "int32")
    values = ops.concatenate([yes, no, yes * offsets, no * offsets])
    places = ops.concatenate([bins + row * BINS for row in range(4)])
    return ops.reshape(ops.segment_sum(values, places, num_segments=4 * BINS), SHAPE)


def area(histogram: Tensor) -> Tensor:
    """The AUC of a histogram, or 0 if it lacks a class."""
    yes, no, yes_offsets, no_offsets = (ops.reshape(histogram[row], (_SIDE, _SIDE)) for row in range(4))
    # Two short running sums round less than one long one.
    rows = ops.sum(no, axis=1, keepdims=True)
    below = ops.cumsum(no, axis=1) + (ops.cumsum(rows, axis=0) - rows)
    # Within a bin, a positive beats a negative with a chance of a half plus the difference of their mean offsets.
    within = ops.clip(yes_offsets * no - no_offsets * yes, -yes * no / 2, yes * no / 2)
    wins = ops.sum(ops.sum(yes * (below - no / 2) + within, axis=1))
    return ops.divide_no_nan(wins, ops.sum(ops.sum(yes, axis=1)) * ops.sum(rows))
