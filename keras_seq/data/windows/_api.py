"""`window_dataset`, and the checks of its arguments."""

import numpy as np

from keras_seq._core import checks
from keras_seq._core.sequences import as_sequences, check_finite, paired
from keras_seq._core.types import ArrayLike, Dataset
from keras_seq.data._loading.dataset import make_dataset
from keras_seq.data.windows._sources import CoveringWindows, RandomWindows, WeightedSequence


def window_dataset(
    inputs: ArrayLike,
    targets: ArrayLike,
    length: int,
    stride: int | None = None,
    warmup: int = 0,
    short: str = "error",
    *,
    lookahead: int = 0,
    sample_weight: ArrayLike = None,
    every_frame: bool = False,
    batch_size: int = 32,
    shuffle: bool = False,
    seed: int | None = None,
    drop_remainder: bool = False,
    repeat: bool = False,
) -> Dataset:
    """Cuts aligned recordings into windows, as they are needed. No window crosses from one sequence to the next.

    Unshuffled windows score every frame after a sequence's first `warmup` once, unless `stride` leaves some out.
    Shuffled, an epoch has as many windows, each drawn uniformly from every valid start.

    Args:
        inputs: One `(time, features)` array or DataFrame; a list of them of unequal length, such as `load_sequences`
            returns; or a `groupby`, whose keys are left out. NaN is passed on as missing.
        targets: Likewise, with the same lengths: numbers, or class numbers. NaN is passed on, and a frame whose targets
            are all NaN weighs nothing.
        length: Frames in a window.
        stride: Frames between fixed windows: by default the number that a window scores. Less gives more windows, and
            more leaves frames out.
        warmup: Frames at the start of each window that weigh nothing in the loss, while the model's state settles.
        short: What to do with a sequence shorter than `length`: `"error"`, `"skip"`, or `"pad"` with copies of its
            last frame, which weigh nothing.
        lookahead: Frames at the end of each window that weigh nothing, unless the sequence ends there. The `fit`
            and `evaluate` of our models raise it to their `delay`, whose input would lie outside the window.
        sample_weight: A weight for each frame, in the form of `targets`.
        every_frame: Whether each frame that has a target is scored equally often, shuffled or not. That includes a
            sequence's first `warmup`, since a window there starts as a prediction does. Windows with no target are
            left out. It suits many short recordings, and targets that are rare.
        batch_size, shuffle, seed, drop_remainder, repeat: As in `array_dataset`.

    Returns:
        A dataset of float32 `(inputs, targets, weights)`, with weights of shape `(batch, length)`.

    Example:

    >>> x, y, weights = next(window_dataset(np.arange(7), np.arange(7), length=4, warmup=1).as_numpy_iterator())
    >>> x[..., 0].tolist(), weights.tolist()
    ([[0.0, 1.0, 2.0, 3.0], [3.0, 4.0, 5.0, 6.0]], [[0.0, 1.0, 1.0, 1.0], [0.0, 1.0, 1.0, 1.0]])
    """
    length = checks.integer("length", length)
    checks.integer("warmup", warmup, 0)
    checks.integer("lookahead", lookahead, 0)
    if warmup >= length - lookahead:
        raise ValueError(
            "`warmup` must be less than length - lookahead, or no frame would be scored. "
            f"Received: warmup={warmup}, length={length}, lookahead={lookahead}"
        )
    if stride is not None:
        stride = checks.integer("stride", stride)
    checks.choice("short", short, ["error", "skip", "pad"])

    sample_weight = paired("sample_weight", sample_weight, inputs)
    targets = as_sequences("targets", paired("targets", targets, inputs))
    inputs = as_sequences("inputs", inputs)
    _check_lengths(inputs, targets, length, short)
    _check_values(inputs, targets)
    weights = _frame_weights(sample_weight, inputs)

    min_frames = length
    if short == "pad":
        min_frames = 1 if every_frame else warmup + 1
    sequences = [WeightedSequence(*arrays) for arrays in zip(inputs, targets, weights, strict=True)]
    sequences = [sequence for sequence in sequences if len(sequence.inputs) >= min_frames]
    if not sequences:
        raise ValueError(f"Every sequence is shorter than {min_frames} frames, so there is no window.")

    source_class = CoveringWindows if every_frame else RandomWindows
    source = source_class(sequences, length, stride, warmup, scored_end=length - lookahead)
    return make_dataset(source, batch_size, shuffle, seed, drop_remainder, repeat)


def _check_lengths(inputs: list[np.ndarray], targets: list[np.ndarray], length: int, short: str) -> None:
    if len(inputs) != len(targets):
        raise ValueError(f"`inputs` has {len(inputs)} sequences, but `targets` has {len(targets)}.")
    for i, (x, y) in enumerate(zip(inputs, targets, strict=True)):
        if len(x) != len(y):
            raise ValueError(f"Sequence {i} has {len(x)} frames in `inputs`, but {len(y)} in `targets`.")
        if len(x) < length and short == "error":
            raise ValueError(
                f"Sequence {i} has {len(x)} frames, fewer than length={length}. Shorten the windows, or pass "
                'short="skip" or short="pad".'
            )


def _check_values(inputs: list[np.ndarray], targets: list[np.ndarray]) -> None:
    check_finite("inputs", inputs, allow_nan=True)
    check_finite("targets", targets, allow_nan=True)
    has_frames = any(len(y) > 0 for y in targets)
    are_all_missing = all(y.dtype.kind == "f" and np.isnan(y).all() for y in targets)
    if has_frames and are_all_missing:
        raise ValueError("`targets` must hold at least one target. All are missing.")


def _frame_weights(sample_weight: ArrayLike, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """`(time, 1)` weights for each sequence."""
    if sample_weight is None:
        return [np.broadcast_to(np.float32(1), (len(x), 1)) for x in inputs]
    weights = as_sequences("sample_weight", sample_weight)
    if [each.shape for each in weights] != [(len(x), 1) for x in inputs]:
        raise ValueError("`sample_weight` must have one number for each frame of each sequence of `inputs`.")
    check_finite("sample_weight", weights)
    return weights
