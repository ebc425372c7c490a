"""Reads "one recording or several" as a list."""

import numpy as np

from keras_seq._core.types import ArrayLike


def as_sequences(name: str, value: ArrayLike) -> list[np.ndarray]:
    """`(time, features)` views of one such array, a 1-D signal, a 3-D batch or a list of recordings."""
    several = (
        isinstance(value, list | tuple)
        and (not value or hasattr(value[0], "shape"))
        and not (value and np.ndim(value[0]) == 0)
    )
    arrays = [np.asarray(each) for each in (value if several or np.ndim(value) == 3 else [value])]
    if not arrays:
        raise ValueError(f"`{name}` must hold at least one sequence. Received none.")
    sequences = [array[:, None] if array.ndim == 1 else array for array in arrays]
    for i, array in enumerate(sequences):
        if array.ndim != 2 or array.dtype.kind not in "biuf":
            raise ValueError(
                f"Sequence {i} of `{name}` must be numbers of shape (time, features). Received: shape "
                f"{arrays[i].shape}, dtype {array.dtype}"
            )
        if array.shape[1] != sequences[0].shape[1]:
            raise ValueError(
                f"Sequence {i} of `{name}` has {array.shape[1]} features, but sequence 0 has {sequences[0].shape[1]}."
            )
    return sequences


def check_finite(name: str, sequences: list[np.ndarray], allow_nan: bool = False) -> None:
    """Raises, naming the sequence and frame, at a value that float32 cannot hold."""
    for i, array in enumerate(sequences):
        step = max(1, (1 << 21) // max(1, array[:1].size))
        for start in range(0, len(array) if array.dtype.kind == "f" else 0, step):
            with np.errstate(over="ignore"):
                block = array[start : start + step].astype("float32", copy=False)
            bad = np.isinf(block) if allow_nan else ~np.isfinite(block)
            if bad.any():
                place = np.argwhere(bad)[0]
                raise ValueError(
                    f"Sequence {i} of `{name}` must be finite, but frame {start + place[0]} holds "
                    f"{block[tuple(place)]}."
                )
