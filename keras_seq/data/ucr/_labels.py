"""Turns the labels of a file into class numbers or numeric targets."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_seq._core import missing
from keras_seq.data.ucr._cells import UNLABELLED_HINT, Contents, Label, SignalLine, parse_label


def numeric_targets(path: Path, signals: list[SignalLine]) -> np.ndarray:
    targets = []
    for signal in signals:
        target = parse_label(signal.label)
        if isinstance(target, str):
            raise ValueError(f"{path}, line {signal.number}: expected a number as the target, found {target[:30]!r}.")
        targets.append(target)
    return np.array(targets, "float64")


def class_numbers(path: Path, contents: Contents, classes: Sequence[Label] | None) -> tuple[np.ndarray, list[Label]]:
    """Each signal's position in the classes, and the classes: those given, or else those of the file."""
    labels_by_line = {
        signal.number: _as_declared(parse_label(signal.label), contents.declared) for signal in contents.signals
    }
    _check_spellings(path, labels_by_line, contents.declared)
    if classes is None:
        found = set(labels_by_line.values())
        _check_lookalikes(path, found.difference(contents.declared))
        classes = _sorted_classes(found.union(contents.declared))

    positions = {parse_label(label): i for i, label in enumerate(classes)}
    if len(positions) != len(classes):
        raise ValueError(f"`classes` must not repeat a label. Received: classes={classes}")
    for number, label in labels_by_line.items():
        if label not in positions:
            raise ValueError(
                f"{path}, line {number}: the label {label!r} is not one of the classes {list(classes)}."
                f"{UNLABELLED_HINT}"
            )
    return np.array([positions[label] for label in labels_by_line.values()], "int32"), list(classes)


def _sorted_classes(labels: set[Label]) -> list[Label]:
    """Sorts them as numbers if all are numbers, and otherwise as strings."""
    if any(isinstance(label, str) for label in labels):
        return sorted(map(str, labels))
    return sorted(labels)


def _as_declared(label: Label, declared: tuple[Label, ...]) -> Label:
    """The header's spelling of a label that a line has in another letter case."""
    if label in declared:
        return label
    for candidate in declared:
        if str(candidate).lower() == str(label).lower():
            return candidate
    return label


def _check_spellings(path: Path, labels_by_line: dict[int, Label], declared: tuple[Label, ...]) -> None:
    """Refuses a missing label, and two that differ only in letter case."""
    first_spellings: dict[str, Label] = {}
    for number, label in labels_by_line.items():
        lower_case = str(label).lower()
        is_declared_class = label != "" and label in declared
        if lower_case in missing.WORDS and not is_declared_class:
            raise ValueError(f"{path}, line {number}: the label is missing.{UNLABELLED_HINT}")
        first = first_spellings.setdefault(lower_case, label)
        is_one_letter = len(str(label)) == 1  # "a" and "A" may be two classes of handwriting.
        if first != label and not is_one_letter:
            raise ValueError(
                f"{path}, line {number}: the label {label!r} differs only in case from {first!r}. "
                "Spell each class one way."
            )


def _check_lookalikes(path: Path, labels: set[Label]) -> None:
    """Refuses two labels that differ only by a last dot, or by characters that look the same."""
    by_look: dict[str, str] = {}
    for label in sorted(map(str, labels)):
        look = unicodedata.normalize("NFKC", label).rstrip(".\0")
        other = by_look.setdefault(look, label)
        if other != label:
            raise ValueError(
                f"{path}: the labels {other!r} and {label!r} look alike. Spell each class one way, or list both in "
                "`classes` if they are two."
            )
