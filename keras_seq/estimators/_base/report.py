"""What `fit` tells its user about the held-out rows, and about the columns."""

import warnings
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from keras_seq._core.types import Config
from keras_seq.estimators._base.blend import Scores
from keras_seq.estimators._base.objectives import Objective

_TITLES = {"balanced_accuracy": "balanced accuracy", "auc": "AUC", "mase": "MASE"}
# Fitting a temperature and weights to noise gains about a nat. Fewer rows than this show nothing either way.
_LEAST_NATS = 3.0
_LEAST_GAIN = 0.002
_MIN_ROWS = 30
# A column gives the label away if it alone finds this share of every class, or follows a target this closely.
_GIVEAWAY_RECALL = 0.99
_GIVEAWAY_CORRELATION = 0.99999
_MIN_ROWS_OF_A_CLASS = 20
_MAX_LEVELS = 256
_SAMPLE_ROWS = 100_000


def member_figures(scores: Scores, objective: Objective) -> dict[str, float]:
    """Returns the held-out metrics of one member on its own, after calibration."""
    objective = objective.taken(scores.is_scored)
    values = scores.values.astype("float64", copy=False)
    return objective.figures(values * objective.best_scale(values))


def blend_figures(scores: Scores, objective: Objective, how: str) -> Config:
    """Returns the content of `held_out_`."""
    objective = objective.taken(scores.is_scored)
    rows, outputs = scores.values.shape
    constant = objective.constant(outputs)
    constant_nats, _ = objective.loss_and_gradient(constant)
    blend_nats, _ = objective.loss_and_gradient(scores.values)
    nats = constant_nats - blend_nats
    figures = objective.figures(scores.values)
    constant_loss = objective.figures(constant)["loss"]
    beats_constant = nats > _LEAST_NATS and figures["loss"] < (1 - _LEAST_GAIN) * constant_loss
    return {"how": how, "rows": rows, **figures, "constant_loss": constant_loss, "beats_constant": bool(beats_constant)}


def summary(figures: Config, classifies: bool) -> str:
    """Returns the line with which the progress bar ends."""
    titles = {"score": "accuracy" if classifies else "R2", **_TITLES}
    parts = [f"{title} {figures[name]:.4f}" for name, title in titles.items() if name in figures]
    return "held-out " + ", ".join(parts)


def warn_if_no_better_than_constant(figures: Config) -> None:
    if figures["rows"] >= _MIN_ROWS and not figures["beats_constant"]:
        warnings.warn(
            f"The model is no better than a constant: its held-out loss is {figures['loss']:.4g}, and a constant's "
            f"{figures['constant_loss']:.4g}. The inputs may not tell the target, or there may be too few of them.",
            stacklevel=4,
        )


def sample_of(rows: int) -> slice:
    """Returns a slice of evenly spaced rows, enough to find a column that gives the label away."""
    return slice(None, None, 1 + rows // _SAMPLE_ROWS)


def warn_of_giveaways(columns: Iterable[tuple[Hashable, np.ndarray]], truth: np.ndarray) -> None:
    """Warns of columns that predict the target on their own, as the time of a purchase predicts a purchase.

    Args:
        columns: Each column's name and its `(rows,)` numbers. A name may come several times.
        truth: `(rows,)` class numbers, or `(rows, outputs)` targets.
    """
    tells = _tells_classes if truth.ndim == 1 else _tells_targets
    names = list(dict.fromkeys(name for name, values in columns if tells(values, truth)))
    if names:
        others = ", and so do others" if len(names) > 1 else ""
        warnings.warn(
            f"The column {names[0]!r} alone gives the label away{others}. If it is "
            "only known afterwards, leave it out, or the model will fail on new data.",
            stacklevel=5,
        )


def _tells_classes(values: np.ndarray, labels: np.ndarray) -> bool:
    """Returns whether each level's commonest class in one half of the rows predicts the other half."""
    labels, classes = pd.factorize(labels)
    sizes = np.bincount(labels)
    if len(classes) < 2 or sizes.min() < _MIN_ROWS_OF_A_CLASS:
        return False
    levels = _levels_of(values)
    learns = pd.Series(labels).groupby(labels).cumcount().to_numpy() % 2 == 0
    votes = np.zeros((levels.max() + 1, len(classes)))
    np.add.at(votes, (levels[learns], labels[learns]), 1 / sizes[labels[learns]])
    is_tried = ~learns & (votes.sum(axis=1) > 0)[levels]
    is_right = votes.argmax(axis=1)[levels[is_tried]] == labels[is_tried]
    tried = np.bincount(labels[is_tried], minlength=len(classes))
    right = np.bincount(labels[is_tried], is_right, len(classes))
    have_enough_tries = (tried > sizes / 4).all()
    are_all_found = (right >= _GIVEAWAY_RECALL * tried).all()
    return bool(have_enough_tries and are_all_found)


def _levels_of(values: np.ndarray) -> np.ndarray:
    """Numbers the distinct values, or their quantile bins if there are many."""
    levels, distinct = pd.factorize(values, use_na_sentinel=False)
    if len(distinct) <= _MAX_LEVELS:
        return levels
    shares = pd.Series(values).rank(method="min", pct=True).fillna(0).to_numpy()
    return np.ceil(shares * _MAX_LEVELS).astype("int64")


def _tells_targets(values: np.ndarray, targets: np.ndarray) -> bool:
    """Returns whether the values correlate almost perfectly with one of the targets."""
    for target in targets.T:
        is_known = ~np.isnan(values) & ~np.isnan(target)
        pair = np.stack([values[is_known], target[is_known]]).astype("float64")
        can_be_compared = is_known.sum() >= _MIN_ROWS and (np.ptp(pair, axis=1) > 0).all()
        if can_be_compared and abs(np.corrcoef(pair)[0, 1]) > _GIVEAWAY_CORRELATION:
            return True
    return False
