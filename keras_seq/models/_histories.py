"""Takes the targets' histories out of forecasting windows, and puts them on a common scale."""

from typing import NamedTuple

import numpy as np
from keras import ops

from keras_seq._core.types import Tensor

# A window is centred on the mean of this last share of its steps. The others count only if all of those are missing.
_CENTRE_SHARE = 1 / 6
_WEIGHT_OF_EARLIER = 1e-6
# The scale of a window that does not vary: this share of its level, or this little at 0.
_FLAT_SHARE = 1e-6
_SMALLEST_SCALE = 1e-20


class Histories(NamedTuple):
    """Each target's steps before the cut-off.

    Attributes:
        values: `(batch, targets, lookback)`, less the `centre`, divided by the `scale`, and 0 where missing.
        is_known: The same shape, and 1 or 0.
        centre, scale: `(batch, targets, 1)`. The scale is the mean absolute deviation from the centre.
    """

    values: Tensor
    is_known: Tensor
    centre: Tensor
    scale: Tensor

    def restored(self, forecasts: Tensor) -> Tensor:
        """From scaled `(batch, targets, horizon, quantiles)` to raw `(batch, horizon, targets, quantiles)`."""
        raw = ops.cast(forecasts, "float32") * ops.expand_dims(self.scale, -1) + ops.expand_dims(self.centre, -1)
        return ops.transpose(raw, (0, 2, 1, 3))


def histories_of(windows: Tensor, lookback: int, targets: int) -> Histories:
    """`windows` is `(batch, lookback + horizon, channels)`, with the targets first, and NaN for what is missing."""
    raw = ops.transpose(ops.cast(windows[:, :lookback, :targets], "float32"), (0, 2, 1))
    is_known = 1 - ops.cast(ops.isnan(raw), "float32")
    raw = without_nan(raw)
    is_recent = np.arange(lookback) >= int(lookback * (1 - _CENTRE_SHARE))
    centre = mean_of(raw, is_known * constant(np.where(is_recent, 1, _WEIGHT_OF_EARLIER)))
    centred = (raw - centre) * is_known
    scale = mean_of(ops.abs(centred), is_known) + _FLAT_SHARE * ops.abs(centre) + _SMALLEST_SCALE
    return Histories(centred / scale, is_known, centre, scale)


def in_order(outputs: Tensor, quantiles: tuple[float, ...]) -> Tensor:
    """Makes the last axis rise. The quantile nearest the median stays, and each other output is a step away from it."""
    middle = int(np.argmin(np.abs(np.array(quantiles) - 0.5)))
    columns = [outputs[..., middle : middle + 1]]
    for i in range(middle + 1, len(quantiles)):
        columns.append(columns[-1] + ops.softplus(outputs[..., i : i + 1]))
    for i in reversed(range(middle)):
        columns.insert(0, columns[0] - ops.softplus(outputs[..., i : i + 1]))
    return ops.concatenate(columns, axis=-1)


def mean_of(values: Tensor, weights: Tensor) -> Tensor:
    """Over the last axis, which is kept. With no weight it is 0."""
    total = ops.sum(weights, axis=-1, keepdims=True)
    return ops.sum(values * weights, axis=-1, keepdims=True) / ops.maximum(total, _SMALLEST_SCALE)


def without_nan(values: Tensor) -> Tensor:
    return ops.where(ops.isnan(values), ops.zeros_like(values), values)


def squashed(values: Tensor) -> Tensor:
    """Nearly the same around 0, and logarithmic far from it."""
    return ops.sign(values) * ops.log(1 + ops.abs(values))


def constant(values: np.ndarray) -> Tensor:
    return ops.convert_to_tensor(np.asarray(values, "float32"))
