"""Picks the task of `fit` from the first rows of all its files, where they leave no doubt."""

from typing import NoReturn

import numpy as np
import pandas as pd

from keras_seq.cli._logs import feature_names, label_of_file, located
from keras_seq.cli._table_settings import Fit
from keras_seq.data.long_tables import _columns, _times
from keras_seq.data.tables._frame import read_frame
from keras_seq.data.tables._table import Table

# Of all files together. Each gets its share, and at least the smaller number.
_ROWS = 200_000
_MIN_ROWS = 2_000
# In a recording, a column is correlated at least so much with its last value, by so many standard errors.
_MIN_CORRELATION = 0.3
_MIN_ERRORS = 3
# There, too, the label changes at most this share as often as it would in shuffled rows.
_MAX_CHANGES = 0.25
_DATE_SAMPLE_ROWS = 1000
_LABEL = "\0label"


def choose_task(tables: list[Table], flags: Fit) -> str:
    """One of `TASKS`. Raises, and asks for `--task`, if the files could be read in more than one way."""
    features, label = _first_rows(tables, flags)
    is_quantity = len(flags.labels) > 1 or _is_quantity(label, flags)
    if flags.window:
        return "signal_regressor" if is_quantity else "signal_classifier"

    text = [name for name, column in features.items() if _is_words(column)]
    numeric = [column for _, column in features.items() if not _columns.is_text(column)]
    numbers = [_columns.as_floats(_columns.parse_numbers(column)[0]) for column in numeric]
    has_two_classes = not is_quantity and label.nunique() <= 2
    if text and not has_two_classes:
        first = features[text[0]]
        example = first[_columns.parse_numbers(first)[1]].iloc[0]
        raise ValueError(
            f"{tables[0].path} has columns of text, such as {example!r} in {text[0]!r}, and a label with "
            f"{label.nunique()} values. A table of separate rows needs a label with two. If this is a recording, name "
            f"{text} in --time, --by or --drop. Numbers must have no units or thousands marks."
        )
    if is_quantity:
        is_sorted = label.dropna().is_monotonic_increasing or label.dropna().is_monotonic_decreasing
        if is_sorted and not _columns.has_few_levels(label) and not flags.times and not _are_smooth(numbers, None):
            _ask("Its rows are sorted by the label, so they may not be in the order of time", "sequence_regressor")
        return "sequence_regressor"

    codes = pd.factorize(label)[0]
    are_smooth = _are_smooth(numbers, codes)
    is_recording = are_smooth and _come_in_runs(codes)
    if not has_two_classes:
        if not is_recording and not flags.times:
            _ask(
                "Its rows do not seem to follow each other in time, and a table of separate rows needs a label with "
                "two values",
                "sequence_classifier",
            )
        return "sequence_classifier"
    if is_recording and not text:
        return "sequence_classifier"
    has_signs_of_order = are_smooth or flags.times or flags.bys
    if not is_recording and (text or not has_signs_of_order):
        return "click_classifier"
    _ask("Its rows may be separate events, or the steps of a recording", "click_classifier", "sequence_classifier")


def _ask(doubt: str, *tasks: str) -> NoReturn:
    raise ValueError(f"The data leaves the task open. {doubt}. Pass {' or '.join(f'--task {each}' for each in tasks)}.")


def _first_rows(tables: list[Table], flags: Fit) -> tuple[pd.DataFrame, pd.Series]:
    """The features and the label."""
    names = feature_names(tables[0], flags)
    if not names:
        raise ValueError(f"{tables[0].path} has no column left to predict from. Its columns are {tables[0].names}.")
    parts = []
    for table in tables:
        part = read_frame(table, [*names, *flags.labels[:1]], most_rows=max(_MIN_ROWS, _ROWS // len(tables)))
        if flags.label_from_name:
            part[_LABEL] = label_of_file(table, flags.label_from_name)
        else:
            label = part.pop(flags.labels[0])
            if not _columns.is_text(label):
                with located(table):
                    label = _columns.as_channel(label, [])
            part[_LABEL] = label
        parts.append(part)
    frame = pd.concat(parts, ignore_index=True)
    label = frame.pop(_LABEL)
    if label.dtype.kind not in "biuf":  # Spellings of one class are settled, or refused, when it is read in earnest.
        label = label.astype(str).str.strip().str.casefold().where(label.notna())
    return frame, label


def _is_quantity(label: pd.Series, flags: Fit) -> bool:
    if _columns.is_quantity(label):
        return True
    if label.dtype.kind in "iuf" and not _columns.has_few_levels(label):
        kind = "signal" if flags.window else "sequence"
        doubt = f"Its label has {label.nunique()} whole numbers that change seldom, which may be classes or amounts"
        _ask(doubt, f"{kind}_classifier", f"{kind}_regressor")
    return False


def _is_words(column: pd.Series) -> bool:
    return _columns.is_text(column) and not _times.looks_like_times(column.dropna()[:_DATE_SAMPLE_ROWS])


def _are_smooth(columns: list[np.ndarray], classes: np.ndarray | None) -> bool:
    """Whether most columns follow their last value, beyond what the classes explain. Counters have no say."""
    votes = []
    for values in columns:
        series = pd.Series(values)
        if classes is not None:
            series = series - series.groupby(classes).transform("mean")
        rest = (series - series.mean()).dropna().to_numpy()
        if rest.any() and not pd.Series(values).is_monotonic_increasing:
            correlation = rest[1:] @ rest[:-1] / (rest @ rest)
            votes.append(abs(correlation) > max(_MIN_CORRELATION, _MIN_ERRORS / np.sqrt(len(rest))))
    return bool(votes) and bool(np.mean(votes) >= 0.5)


def _come_in_runs(classes: np.ndarray) -> bool:
    known = classes[classes >= 0]
    if len(known) < 2:
        return False
    shares = np.bincount(known) / len(known)
    return bool(np.mean(known[1:] != known[:-1]) <= _MAX_CHANGES * (1 - shares @ shares))
