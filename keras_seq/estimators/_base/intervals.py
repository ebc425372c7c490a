"""Split-conformal prediction intervals, from the errors on held-out rows."""

import math

import numpy as np

from keras_seq._core import checks
from keras_seq._core.types import Config
from keras_seq.estimators._base.blend import Scores
from keras_seq.estimators._base.objectives import Objective

# Of more errors than this, only evenly spaced ranks are kept.
_MAX_KEPT = 1000


def held_out_errors(scores: Scores, objective: Objective) -> Config:
    """Returns each output's sorted absolute errors, and their number. Rows of weight 0 do not count."""
    objective = objective.taken(scores.is_scored)
    errors = np.abs(scores.values - objective.truth)[objective.weights > 0]
    counts = np.count_nonzero(~np.isnan(errors), axis=0)
    kept = min(len(errors), _MAX_KEPT)
    ranks = np.ceil(np.arange(1, kept + 1)[:, None] * counts / kept).astype("int64")
    sizes = np.take_along_axis(np.sort(errors, axis=0), np.maximum(ranks - 1, 0), axis=0)
    return {"sizes": sizes, "counts": counts}


def half_widths(errors: Config | None, coverage: float) -> np.ndarray:
    """Returns, for each output, the size that a new error stays within with the probability `coverage`."""
    coverage = checks.number("coverage", coverage, 0, 1, "()")
    if errors is None:
        raise ValueError("This estimator was saved without its held-out errors, which intervals need. Fit it again.")
    sizes = errors["sizes"]
    counts = errors["counts"]
    # A new error is as likely to take any rank among the known ones. The rounding keeps 0.9 * 10 from becoming 10.
    ranks = np.ceil(np.round(coverage * (counts + 1), 9))
    if (ranks > counts).any():
        needed = math.ceil(round(coverage / (1 - coverage), 6))
        raise ValueError(
            f"coverage={coverage} needs at least {needed} held-out targets, and `fit` had {counts.min()}. Ask for "
            "less, or fit with more data."
        )
    places = np.ceil(np.round(ranks * len(sizes) / counts, 9)).astype("int64") - 1
    return sizes[places, np.arange(len(counts))]
