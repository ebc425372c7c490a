"""Exact AUC and log loss from all labels and predictions."""

import math
import warnings

import numpy as np
import pandas as pd
from scipy import special
from sklearn import metrics


def auc_and_log_loss(
    labels: np.ndarray,
    outputs: np.ndarray,
    weights: np.ndarray,
    logits: bool,
    exclusive: bool | None,
    groups: np.ndarray | None,
    behind: np.ndarray | None = None,
) -> dict[str, float]:
    """Scores `(n, k)` outputs against `(n, 1)` or `(n, k)` labels.

    `exclusive` says whether `k` columns are one choice among classes or `k` separate labels. None asks the data.
    `behind` are the logits that the probabilities in `outputs` came from, which do not tie at 0 and 1.
    """
    width = outputs.shape[1]
    if labels.shape[1] == 1 and width > 1:
        _check(labels, width)
        labels, exclusive = labels == np.arange(width), True
    elif labels.shape != outputs.shape:
        raise ValueError(f"AUC cannot match labels of shape {labels.shape} with predictions of shape {outputs.shape}.")
    _check(labels, 2)
    labels = labels.astype("int8")
    if exclusive is None:
        exclusive = (labels.sum(axis=1) == 1).all() and (logits or np.allclose(outputs.sum(axis=1), 1, atol=1e-2))
    exclusive = bool(exclusive) and width > 1
    results = dict.fromkeys(["auc", "log_loss", *([] if groups is None else ["group_auc"])], math.nan)
    if not np.isfinite(outputs).all():
        warnings.warn("AUC is NaN, because some predictions are not finite.", stacklevel=2)
        return results

    if behind is not None:
        again = special.softmax(behind, axis=1) if exclusive else special.expit(behind)
        outputs, logits = (behind, True) if np.allclose(again, outputs, atol=1e-2) else (outputs, False)
    scores = outputs
    if logits:  # scikit-learn's log loss takes probabilities alone, and clips them.
        wide = outputs.astype("float64")
        scores = special.log_softmax(wide, axis=1) if exclusive else wide
        losses = (
            -(labels * scores).sum(axis=1)
            if exclusive
            else -special.log_expit(np.where(labels, wide, -wide)).mean(axis=1)
        )
        results["log_loss"] = float(np.average(losses, weights=weights))
    else:
        # With the chance of the right answer as a binary prediction, one call serves classes and separate labels alike.
        right = (labels * outputs).sum(axis=1, keepdims=True) if exclusive else np.where(labels, outputs, 1 - outputs)
        chances, spread = np.clip(right, 0, 1).ravel(), np.repeat(weights, right.shape[1])
        results["log_loss"] = float(metrics.log_loss(np.ones(right.size), chances, sample_weight=spread, labels=[0, 1]))

    wanted = [1] if exclusive and width == 2 else range(width)
    columns = [k for k in wanted if 0 < labels[:, k].sum() < len(labels)]
    if not columns:
        warnings.warn("AUC is NaN, because only one class is present in the data.", stacklevel=2)
        return results
    if len(columns) < len(wanted):
        missing = sorted(set(wanted) - set(columns))
        warnings.warn(f"AUC leaves out the classes {missing}, which are always or never present.", stacklevel=2)
    areas = [metrics.roc_auc_score(labels[:, k], scores[:, k], sample_weight=weights) for k in columns]
    results["auc"] = float(np.mean(areas))
    if groups is not None:
        areas = [_group_auc(labels[:, k], scores[:, k], weights, groups) for k in columns]
        results["group_auc"] = float(np.mean(areas))
    return results


def _check(labels: np.ndarray, classes: int) -> None:
    wrong = labels[~np.isin(labels, np.arange(classes))]
    if wrong.size:
        raise ValueError(f"AUC needs labels that are whole numbers from 0 to {classes - 1}. Received: {wrong[0]}")


def _group_auc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> float:
    """The mean AUC of the groups that hold both classes, by their weight. One sort serves any number of groups."""
    rows = pd.DataFrame({"group": groups, "score": scores, "yes": weights * labels, "no": weights * (1 - labels)})
    ties = rows.groupby(["group", "score"], dropna=False).sum()
    below = ties["no"].groupby("group", dropna=False).cumsum() - ties["no"] / 2
    totals = ties.assign(wins=ties["yes"] * below).groupby("group", dropna=False).sum().query("yes > 0 and no > 0")
    if totals.empty:
        warnings.warn("The group AUC is NaN, because only one class is present in each group.", stacklevel=2)
        return math.nan
    return float(np.average(totals["wins"] / (totals["yes"] * totals["no"]), weights=totals["yes"] + totals["no"]))
