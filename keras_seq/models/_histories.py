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
        scale = ops.expand_dims(self.scale, -1)
        centre = ops.expand_dims(self.centre, -1)
        raw = ops.cast(forecasts, "float32") * scale + centre
        return ops.transpose(raw, (0, 2, 1, 3))


def histories_of(windows: Tensor, lookback: int, targets: int) -> Histories:
    """Cuts out each target's history, and centres and scales it by its own values.

    Args:
        windows: `(batch, lookback + horizon, channels)`, with the targets first, and NaN for what is missing.
        lookback, targets: The number of steps before the cut-off, and of targets.
    """
    raw = ops.cast(windows[:, :lookback, :targets], "float32")
    raw = ops.transpose(raw, (0, 2, 1))
    is_known = 1 - ops.cast(ops.isnan(raw), "float32")
    raw = without_nan(raw)

    is_recent = np.arange(lookback) >= int(lookback * (1 - _CENTRE_SHARE))
    step_weights = constant(np.where(is_recent, 1, _WEIGHT_OF_EARLIER))
    centre = mean_of(raw, is_known * step_weights)
    centred = (raw - centre) * is_known

    mean_deviation = mean_of(ops.abs(centred), is_known)
    scale = mean_deviation + _FLAT_SHARE * ops.abs(centre) + _SMALLEST_SCALE
    return Histories(centred / scale, is_known, centre, scale)


def median_index(quantiles: tuple[float, ...]) -> int:
    """The position of the level that is nearest to 0.5."""
    distances = np.abs(np.array(quantiles) - 0.5)
    return int(np.argmin(distances))


def in_order(outputs: Tensor, quantiles: tuple[float, ...]) -> Tensor:
    """Turns a network's outputs into quantiles that never cross, along the last axis.

    The output for the level nearest the median is kept. Each other one gives the positive gap to its inner neighbour.
    """
    middle = median_index(quantiles)
    columns = [outputs[..., middle : middle + 1]]
    for i in range(middle + 1, len(quantiles)):
        columns.append(columns[-1] + ops.softplus(outputs[..., i : i + 1]))
    for i in reversed(range(middle)):
        columns.insert(0, columns[0] - ops.softplus(outputs[..., i : i + 1]))
    return ops.concatenate(columns, axis=-1)


def mean_of(values: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean over the last axis, which is kept with size 1. It is 0 if all weights are."""
    total_weight = ops.sum(weights, axis=-1, keepdims=True)
    weighted_sum = ops.sum(values * weights, axis=-1, keepdims=True)
    return weighted_sum / ops.maximum(total_weight, _SMALLEST_SCALE)


def without_nan(values: Tensor) -> Tensor:
    """The values with 0 in place of NaN."""
    return ops.where(ops.isnan(values), ops.zeros_like(values), values)


def signed_log(values: Tensor) -> Tensor:
    """Leaves values near 0 almost as they are, and compresses large ones of either sign."""
    return ops.sign(values) * ops.log(1 + ops.abs(values))


def constant(values: np.ndarray) -> Tensor:
    """The values as a float32 tensor."""
    return ops.convert_to_tensor(np.asarray(values, "float32"))
