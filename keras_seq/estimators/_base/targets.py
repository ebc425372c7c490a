"""Checks labels, targets, weights and groups."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from sklearn.utils import check_array, column_or_1d

from keras_seq._core.types import ArrayLike
from keras_seq.estimators._base import storage

#: None, "balanced", or a weight for some of the labels.
ClassWeight = str | Mapping[object, float] | None


def check_length(name: str, value: np.ndarray, rows: int) -> None:
    if len(value) != rows:
        raise ValueError(f"{name} must have one entry for each of the {rows} examples. Received: {len(value)}")


def class_numbers(name: str, y: ArrayLike, classes: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Returns the position of each label in `classes`, and `classes`, which by default are the sorted labels."""
    labels = column_or_1d(y, warn=True)
    missing = pd.isna(labels)
    if missing.any():
        raise ValueError(f"{name} must have a label for each example. That of example {missing.argmax()} is NaN.")
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise ValueError(f"{name} must hold class labels. That of example {np.isinf(labels).argmax()} is infinity.")
    if classes is None:
        classes = _classes_of(name, labels)
    numbers = pd.Index(classes).get_indexer(labels)
    if (numbers < 0).any():
        label = labels[numbers < 0].tolist()[0]
        raise ValueError(f"{name} has the label {label!r}, which is not one of the classes {classes.tolist()}.")
    return numbers, classes


def _classes_of(name: str, labels: np.ndarray) -> np.ndarray:
    """Returns the sorted distinct labels. Raises unless they are classes of one type that `save` can store."""
    mixes_text_and_numbers = labels.dtype == object and len({isinstance(label, str) for label in labels}) > 1
    if mixes_text_and_numbers:
        raise ValueError(f"{name} must hold labels of one type. Received both text and numbers.")
    classes = np.unique(labels)
    has_fractions = any(isinstance(label, float) and not label.is_integer() for label in classes.tolist())
    if has_fractions:
        raise ValueError(f"Unknown label type: continuous. {name} must hold classes. For numbers, use a regressor.")
    try:
        storage.encoded(classes)
    except TypeError as error:
        raise ValueError(f"{name} must hold labels such as numbers, text or dates. {error}") from None
    return classes


def as_labels(name: str, y: ArrayLike, classes: np.ndarray) -> np.ndarray:
    """Returns the labels to score against. Unseen ones are allowed, but not text for numbers or the reverse."""
    labels = column_or_1d(y, warn=True)
    known = labels[~pd.isna(labels)]
    if len(known) and isinstance(known[0], str) != isinstance(classes[0], str):
        raise ValueError(f"{name} must hold labels like those of `fit`, {classes[:5].tolist()}. Received: {known[0]!r}")
    return labels


def target_names(y: ArrayLike) -> list[Hashable] | None:
    """Returns the names of a table's columns, or that of a Series, or else None."""
    if isinstance(y, pd.DataFrame):
        return list(y.columns)
    if isinstance(y, pd.Series) and y.name is not None:
        return [y.name]
    return None


def numeric_targets(name: str, y: ArrayLike) -> np.ndarray:
    """Returns the targets as finite float64 values, of the shape `(rows,)` or `(rows, outputs)`."""
    return check_array(y, dtype="float64", ensure_2d=False, input_name=name.strip("`"))


def row_weights(name: str, sample_weight: ArrayLike, rows: int) -> np.ndarray:
    """Returns the checked `sample_weight`, or ones if it is None."""
    if sample_weight is None:
        return np.ones(rows)
    weights = np.asarray(sample_weight, "float64")
    if weights.shape != (rows,):
        raise ValueError(f"{name} must have the shape ({rows},). Received: shape {weights.shape}")
    valid = np.isfinite(weights) & (weights >= 0)
    if not valid.all():
        raise ValueError(f"{name} must be finite, and 0 or more. Example {valid.argmin()} has {weights[~valid][0]}.")
    if not weights.any():
        raise ValueError(f"{name} must have a weight above zero. All are zero.")
    return weights


def class_weights(class_weight: ClassWeight, classes: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns a factor for each class. `y` holds class numbers. Raises unless two classes have weight."""
    totals = np.bincount(y, weights, len(classes))
    labels = classes.tolist()
    if class_weight is None:
        factors = np.ones(len(classes))
    elif isinstance(class_weight, str) and class_weight == "balanced":
        factors = np.divide(totals.mean(), totals, out=np.zeros(len(totals)), where=totals > 0)
    elif isinstance(class_weight, Mapping) and _keys_match(class_weight, labels):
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


def _keys_match(class_weight: Mapping[object, float], labels: list[object]) -> bool:
    """Returns whether the dict names only classes, or all of them.

    As in scikit-learn, a dict of all classes may name one that a fold lacks. In any other, that is a misspelling.
    """
    return set(class_weight) <= set(labels) or set(labels) <= set(class_weight)


def group_numbers(groups: ArrayLike, rows: int) -> np.ndarray | None:
    """Numbers the groups from 0, in sorted order."""
    if groups is None:
        return None
    numbers = pd.factorize(column_or_1d(groups), sort=True)[0]
    check_length("`groups`", numbers, rows)
    if (numbers < 0).any():
        raise ValueError(f"`groups` must name a group for each example. That of example {numbers.argmin()} is missing.")
    return numbers
