"""Exact AUC and log loss from all labels and predictions."""

import math
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from sklearn import metrics

from keras_seq.callbacks.auc._predictions import LabelledPredictions

# Loose enough for probabilities that were computed in 16 bits.
_PROBABILITY_TOLERANCE = 1e-2


class AUCScores(NamedTuple):
    """Each is NaN if it cannot be computed."""

    auc: float = math.nan
    log_loss: float = math.nan
    group_auc: float = math.nan


def score(predictions: LabelledPredictions, from_logits: bool, multi_class: bool | None) -> AUCScores:
    """Computes the scores, and warns of any that is NaN.

    Args:
        predictions: Rows that all have some weight.
        from_logits: Whether the outputs are logits.
        multi_class: Whether the columns are one choice among classes, or separate labels. None asks the data.
    """
    outputs = predictions.outputs
    labels = _as_indicators(predictions.labels, outputs)
    multi_class = _is_multi_class(predictions, from_logits, multi_class)
    if not np.isfinite(outputs).all():
        warnings.warn("AUC is NaN, because some predictions are not finite.", stacklevel=2)
        return AUCScores()

    logits = outputs if from_logits else _logits_of_outputs(predictions, multi_class)
    if logits is None:
        log_loss = _log_loss_of_probabilities(labels, outputs, predictions.weights, multi_class)
        scores = outputs
    else:
        scores = logits.astype("float64")
        if multi_class:
            scores = special.log_softmax(scores, axis=1)
        log_loss = _log_loss_of_logits(labels, scores, predictions.weights, multi_class)

    columns = _columns_to_score(labels, multi_class)
    if not columns:
        return AUCScores(log_loss=log_loss)
    aucs = [metrics.roc_auc_score(labels[:, k], scores[:, k], sample_weight=predictions.weights) for k in columns]
    if predictions.groups is None:
        return AUCScores(float(np.mean(aucs)), log_loss)
    group_aucs = [_group_auc(labels[:, k], scores[:, k], predictions.weights, predictions.groups) for k in columns]
    return AUCScores(float(np.mean(aucs)), log_loss, float(np.mean(group_aucs)))


def _are_class_numbers(labels: np.ndarray, outputs: np.ndarray) -> bool:
    return labels.shape[1] == 1 and outputs.shape[1] > 1


def _as_indicators(labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Checks the labels, and returns them as zeros and ones in the shape of `outputs`."""
    if _are_class_numbers(labels, outputs):
        classes = outputs.shape[1]
        _check_labels(labels, classes)
        return (labels == np.arange(classes)).astype("int8")
    if labels.shape != outputs.shape:
        raise ValueError(f"AUC cannot match labels of shape {labels.shape} with predictions of shape {outputs.shape}.")
    _check_labels(labels, classes=2)
    return labels.astype("int8")


def _check_labels(labels: np.ndarray, classes: int) -> None:
    wrong = labels[~np.isin(labels, np.arange(classes))]
    if wrong.size:
        raise ValueError(f"AUC needs labels that are whole numbers from 0 to {classes - 1}. Received: {wrong[0]}")


def _is_multi_class(predictions: LabelledPredictions, from_logits: bool, declared: bool | None) -> bool:
    """Whether the columns are one choice among classes. The shapes decide first, then the loss, then the values."""
    labels = predictions.labels
    outputs = predictions.outputs
    if outputs.shape[1] == 1:
        return False
    if _are_class_numbers(labels, outputs):
        return True
    if declared is not None:
        return declared
    is_one_hot = (labels.sum(axis=1) == 1).all()
    if not is_one_hot:
        return False
    return from_logits or np.allclose(outputs.sum(axis=1), 1, atol=_PROBABILITY_TOLERANCE)


def _logits_of_outputs(predictions: LabelledPredictions, multi_class: bool) -> np.ndarray | None:
    """The `inner_logits`, if the outputs really are their softmax or sigmoid."""
    logits = predictions.inner_logits
    if logits is None:
        return None
    probabilities = special.softmax(logits, axis=1) if multi_class else special.expit(logits)
    if np.allclose(probabilities, predictions.outputs, atol=_PROBABILITY_TOLERANCE):
        return logits
    return None


def _log_loss_of_logits(labels: np.ndarray, logits: np.ndarray, weights: np.ndarray, multi_class: bool) -> float:
    """The log loss without scikit-learn, which takes only probabilities and clips them.

    Multi-class logits must have been through `log_softmax`.
    """
    if multi_class:
        losses = -(labels * logits).sum(axis=1)
    else:
        logits_of_truth = np.where(labels, logits, -logits)
        losses = -special.log_expit(logits_of_truth).mean(axis=1)
    return float(np.average(losses, weights=weights))


def _log_loss_of_probabilities(
    labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, multi_class: bool
) -> float:
    # With the chance of the right answer as a binary prediction, one call serves classes and separate labels alike.
    if multi_class:
        chances = (labels * probabilities).sum(axis=1, keepdims=True)
    else:
        chances = np.where(labels, probabilities, 1 - probabilities)
    flat_weights = np.repeat(weights, chances.shape[1])
    flat_chances = np.clip(chances, 0, 1).ravel()
    all_true = np.ones(chances.size)
    return float(metrics.log_loss(all_true, flat_chances, sample_weight=flat_weights, labels=[0, 1]))


def _columns_to_score(labels: np.ndarray, multi_class: bool) -> list[int]:
    """The columns that have both positive and negative rows. It warns of the others."""
    wanted = list(range(labels.shape[1]))
    if multi_class and len(wanted) == 2:
        wanted = [1]  # The two columns have the same AUC.
    columns = [k for k in wanted if 0 < labels[:, k].sum() < len(labels)]
    if not columns:
        warnings.warn("AUC is NaN, because only one class is present in the data.", stacklevel=2)
    elif len(columns) < len(wanted):
        missing = sorted(set(wanted) - set(columns))
        warnings.warn(f"AUC leaves out the classes {missing}, which are always or never present.", stacklevel=2)
    return columns


def _group_auc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> float:
    """The weighted mean AUC of the groups that hold both classes. One sort serves any number of groups."""
    rows = pd.DataFrame(
        {"group": groups, "score": scores, "positive": weights * labels, "negative": weights * (1 - labels)}
    )
    by_score = rows.groupby(["group", "score"], dropna=False).sum()
    # A positive wins against each negative with a lower score, and half wins against each with the same.
    negatives_up_to = by_score["negative"].groupby("group", dropna=False).cumsum()
    negatives_beaten = negatives_up_to - by_score["negative"] / 2
    by_score["wins"] = by_score["positive"] * negatives_beaten

    by_group = by_score.groupby("group", dropna=False).sum()
    by_group = by_group.query("positive > 0 and negative > 0")
    if by_group.empty:
        warnings.warn("The group AUC is NaN, because only one class is present in each group.", stacklevel=2)
        return math.nan
    aucs = by_group["wins"] / (by_group["positive"] * by_group["negative"])
    return float(np.average(aucs, weights=by_group["positive"] + by_group["negative"]))
