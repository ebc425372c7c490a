"""Windows around cut-offs, to train a forecaster on."""

import numpy as np

from keras_seq._core import checks
from keras_seq._core.arrays import with_feature_axis
from keras_seq._core.types import ArrayLike, Dataset
from keras_seq.data._loading.dataset import make_dataset
from keras_seq.data._panel import Panel, PanelWindows


def forecast_dataset(
    series: ArrayLike,
    lookback: int,
    horizon: int,
    *,
    past: ArrayLike = None,
    known: ArrayLike = None,
    stride: int = 1,
    batch_size: int = 256,
    shuffle: bool = False,
    seed: int | None = None,
    drop_remainder: bool = False,
    repeat: bool = False,
) -> Dataset:
    """Batches of windows for `WindowForecaster`, one for each cut-off that has a step before it and `horizon` after it.

    Args:
        series: One series of the shape `(time,)` or `(time, targets)`, or a list of any lengths. NaN is missing.
        lookback, horizon: The steps before a cut-off, and after it.
        past, known: Covariates in the same form, which are known only up to the cut-off, or also ahead.
        stride: Steps from one cut-off to the next. The last window ends with its series.
        batch_size, shuffle, seed, drop_remainder, repeat: As in `array_dataset`.

    Returns:
        A dataset of `(x, y, sample_weight)`. `x` is `(batch, lookback + horizon, channels)`: the targets, `past` and
        `known`, with NaN before a series' start and for what is not yet known. `y` is `(batch, horizon, targets)`. Its
        weights are 0 where it is missing, and else 1 over the series' mean absolute change, so that all series count.

    Example:

    >>> len(forecast_dataset([np.arange(50.0), np.ones(30)], 12, 6, batch_size=4))
    17
    """
    lookback = checks.integer("lookback", lookback)
    horizon = checks.integer("horizon", horizon)
    stride = checks.integer("stride", stride)
    all_series = _as_series_list("series", series)
    lengths = [len(each) for each in all_series]
    target_values = np.concatenate(all_series)
    past_values = _joined_covariates("past", past, lengths)
    known_values = _joined_covariates("known", known, lengths)
    if max(lengths) <= horizon:
        raise ValueError(
            f"A series must be longer than the horizon of {horizon}. The longest has {max(lengths)} steps."
        )

    values = np.concatenate([target_values, past_values, known_values], axis=1, dtype="float32")
    ends = np.cumsum(lengths)
    panel = Panel(values, ends - lengths, ends, targets=target_values.shape[1], past=past_values.shape[1])
    weights = 1 / panel.scales(lag=1)
    source = PanelWindows(panel, _cutoffs(panel, horizon, stride), lookback, horizon, weights)
    return make_dataset(source, batch_size, shuffle, seed, drop_remainder, repeat)


def _cutoffs(panel: Panel, horizon: int, stride: int) -> np.ndarray:
    """Rising cut-offs. They are counted back from each series' end, so that its latest values are always used."""
    cutoffs = []
    for start, end in zip(panel.starts, panel.ends, strict=True):
        latest_first = np.arange(end - horizon, start, -stride)
        cutoffs.append(latest_first[::-1])
    return np.concatenate(cutoffs)


def _joined_covariates(name: str, given: ArrayLike, lengths: list[int]) -> np.ndarray:
    """The covariates of series of these lengths, end to end. None gives an array of no channels."""
    if given is None:
        return np.empty((sum(lengths), 0))
    covariates = _as_series_list(name, given)
    if [len(each) for each in covariates] != lengths:
        raise ValueError(f"`{name}` must have a row for each step of each of the `series`.")
    return np.concatenate(covariates)


def _as_series_list(name: str, given: ArrayLike) -> list[np.ndarray]:
    """Checks one series or a list of them, and returns float32 `(time, channels)` arrays."""
    is_several = isinstance(given, list | tuple) and len(given) > 0 and np.ndim(given[0]) > 0
    if not is_several:
        given = [given]
    arrays = [with_feature_axis(np.asarray(each, "float32")) for each in given]
    are_valid = all(each.ndim == 2 and len(each) > 0 and each.shape[1] == arrays[0].shape[1] for each in arrays)
    if not are_valid:
        raise ValueError(
            f"`{name}` must be `(time,)` or `(time, channels)`, or a list of such arrays with the same channels. "
            f"Received: shapes {[each.shape for each in arrays[:5]]}"
        )
    if any(np.isinf(each).any() for each in arrays):
        raise ValueError(f"`{name}` must hold finite numbers that fit float32, or NaN for a missing one.")
    return arrays
