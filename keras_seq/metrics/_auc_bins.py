"""The histogram behind `PreciseAUC`. Its layout is stored in checkpoints, so these constants must not change."""

from keras import ops

from keras_seq._core.types import Tensor

# `area` lays the bins out in a square with this many on a side.
_SIDE = 128
BINS = _SIDE * _SIDE
#: The rows are the weights of positives and of negatives in each bin, then their weighted offsets from its middle.
_NUM_ROWS = 4
SHAPE = (_NUM_ROWS, BINS)
_MAX_LOGIT = 2e4
# Offsets are rounded to this many steps in a bin, so that they add up exactly and equal scores stay a tie.
_OFFSET_STEPS = 256


def _warp(logits: Tensor) -> Tensor:
    """Maps logits up to `_MAX_LOGIT` onto -1 to 1, where the bins are of equal width."""
    for_tiny_and_huge = 0.3 * ops.arcsinh(logits * 1e4) / 20
    for_usual_range = 0.7 * logits / ops.sqrt(logits * logits + 64)
    return for_tiny_and_huge + for_usual_range


def histogram(labels: Tensor, logits: Tensor, weights: Tensor) -> Tensor:
    """The histogram of one flat batch."""
    warped = _warp(ops.clip(logits, -_MAX_LOGIT, _MAX_LOGIT))
    positions = (warped + 1) * (BINS / 2)
    bins = ops.clip(ops.floor(positions), 0, BINS - 1)
    offsets = ops.round((positions - bins - 0.5) * _OFFSET_STEPS) / _OFFSET_STEPS

    positives = weights * labels
    negatives = weights * (1 - labels)
    values = ops.concatenate([positives, negatives, positives * offsets, negatives * offsets])
    bins = ops.cast(bins, "int32")
    cells = ops.concatenate([bins + row * BINS for row in range(_NUM_ROWS)])
    sums = ops.segment_sum(values, cells, num_segments=_NUM_ROWS * BINS)
    return ops.reshape(sums, SHAPE)


def area(histogram: Tensor) -> Tensor:
    """The AUC of a histogram: the share of pairs in which the positive outranks the negative. 0 if it lacks a class."""
    # In a square, a sum over all bins becomes two short sums, which round less than one long one.
    squares = [ops.reshape(histogram[row], (_SIDE, _SIDE)) for row in range(_NUM_ROWS)]
    positives, negatives, positive_offsets, negative_offsets = squares

    negatives_by_line = ops.sum(negatives, axis=1, keepdims=True)
    negatives_in_earlier_lines = ops.cumsum(negatives_by_line, axis=0) - negatives_by_line
    negatives_up_to_bin = ops.cumsum(negatives, axis=1) + negatives_in_earlier_lines

    # Within a bin, a positive beats a negative with a chance of a half plus the difference of their mean offsets.
    half_of_pairs = positives * negatives / 2
    lead_in_bin = positive_offsets * negatives - negative_offsets * positives
    lead_in_bin = ops.clip(lead_in_bin, -half_of_pairs, half_of_pairs)
    wins = positives * (negatives_up_to_bin - negatives / 2) + lead_in_bin

    total_wins = ops.sum(ops.sum(wins, axis=1))
    total_positives = ops.sum(ops.sum(positives, axis=1))
    total_negatives = ops.sum(negatives_by_line)
    return ops.divide_no_nan(total_wins, total_positives * total_negatives)
