"""Checks labels, targets, weights and groups, and holds rows out."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.utils import check_array, column_or_1d

from keras_seq._core.types import ArrayLike

#: None, "balanced", or a weight for some of the labels.
ClassWeight = str | Mapping[object, float] | None


def check_length(name: str, value: np.ndarray, rows: int) -> None:
    if len(value) != rows:
        raise ValueError(f"{name} must have one entry for each of the {rows} examples. Received: {len(value)}")


def class_numbers(name: str, y: ArrayLike, classes: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The position of each label in `classes`, and `classes`, which by default are the sorted labels."""
    labels = column_or_1d(y, warn=True)
    if (missing := pd.isna(labels)).any():
        raise ValueError(f"{name} must have a label for each example. That of example {missing.argmax()} is NaN.")
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise ValueError(f"{name} must hold class labels. That of example {np.isinf(labels).argmax()} is infinity.")
    if classes is None:
        if labels.dtype == object and len({isinstance(label, str) for label in labels}) > 1:
            raise ValueError(f"{name} must hold labels of one type. Received both text and numbers.")
        classes = np.unique(labels)
        if any(isinstance(label, float) and not label.is_integer() for label in classes.tolist()):
            raise ValueError(f"Unknown label type: continuous. {name} must hold classes. For numbers, use a regressor.")
    numbers = pd.Index(classes).get_indexer(labels)
    if (numbers < 0).any():
        label = labels[numbers < 0].tolist()[0]
        raise ValueError(f"{name} has the label {label!r}, which is not one of the classes {classes.tolist()}.")
    return numbers, classes


def numeric_targets(name: str, y: ArrayLike) -> np.ndarray:
    """float64 `(rows,)` or `(rows, outputs)`, all finite."""
    return check_array(y, dtype="float64", ensure_2d=False, input_name=name.strip("`"))


def row_weights(name: str, sample_weight: ArrayLike, rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(rows)
    weights = np.asarray(sample_weight, "float64")
    if weights.shape != (rows,):
        raise ValueError(f"{name} must have the shape ({rows},). Received: shape {weights.shape}")
    if not (valid := np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"{name} must be finite, and 0 or more. Example {valid.argmin()} has {weights[~valid][0]}.")
    if not weights.any():
        raise ValueError(f"{name} must have a weight above zero. All are zero.")
    return weights


def class_weights(class_weight: ClassWeight, classes: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A factor for each class. `y` holds class numbers. Raises unless two classes have weight."""
    totals, labels = np.bincount(y, weights, len(classes)), classes.tolist()
    if class_weight is None:
        factors = np.ones(len(classes))
    elif isinstance(class_weight, str) and class_weight == "balanced":
        factors = np.divide(totals.mean(), totals, out=np.zeros(len(totals)), where=totals > 0)
    elif isinstance(class_weight, Mapping) and set(class_weight) <= set(labels):
        factors = row_weights("`class_weight`", [class_weight.get(label, 1) for label in labels], len(labels))
    else:
        raise ValueError(
            f'`class_weight` must be None, "balanced", or a dict whose keys are among the classes {labels}. '
            f"Received: class_weight={class_weight!r}"
        )
    if np.count_nonzero(factors * totals) < 2:
        only = labels[np.argmax(factors * totals)]
        raise ValueError(f"A classifier needs examples of two classes or more. `y` has one class only: {only!r}.")
    return factors


def group_numbers(groups: ArrayLike, rows: int) -> np.ndarray | None:
    if groups is None:
        return None
    numbers = pd.factorize(column_or_1d(groups), sort=True)[0]
    check_length("`groups`", numbers, rows)
    if (numbers < 0).any():
        raise ValueError(f"`groups` must name a group for each example. That of example {numbers.argmin()} is missing.")
    return numbers


def hold_out(count: int, labels: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """A mask of about `count` rows: whole groups, or else each class in proportion.

    `labels` are class numbers, or all 0. A class keeps a row outside the mask wherever that can be.
    """
    sizes, order = np.bincount(labels), rng.permutation(len(labels))
    if groups is None:
        ranks = pd.Series(labels[order]).groupby(labels[order]).cumcount().to_numpy()
        size = sizes[labels[order]]
        places = np.where(ranks + 1 < size, (ranks + 0.5) / size, np.inf)
        count = max(1, min(count, np.isfinite(places).sum()))
        return np.isin(np.arange(len(labels)), order[np.argsort(places, kind="stable")[:count]])
    members = list(pd.Series(groups).groupby(groups).indices.values())
    held, taken = np.zeros(len(labels), bool), 0
    for rows in (members[i] for i in rng.permutation(len(members))):
        left = sizes - np.bincount(labels[rows], minlength=len(sizes))
        if taken + len(rows) / 2 <= count and left[labels[rows]].all():
            held[rows], sizes, taken = True, left, taken + len(rows)
    if not taken:
        held[min(members, key=len)] = True
    return held
