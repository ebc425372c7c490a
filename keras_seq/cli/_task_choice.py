"""Picks the task of `fit` from the first rows of all its files, where they leave no doubt."""

from typing import NoReturn

import numpy as np
import pandas as pd

from keras_seq.cli._log_file import errors_located_in, feature_names, label_of_file
from keras_seq.cli._table_settings import FitSettings
from keras_seq.data.long_tables import _columns, _times
from keras_seq.data.tables._frame import read_frame
from keras_seq.data.tables._table import Table

# The files share these rows equally, but each gets at least the smaller number.
_SAMPLE_ROWS = 200_000
_MIN_SAMPLE_ROWS_PER_FILE = 2_000
_DATE_SAMPLE_ROWS = 1000
# A column is smooth if its correlation with its previous value is above this, and above so many standard errors.
_MIN_CORRELATION = 0.3
_MIN_STANDARD_ERRORS = 3
# The classes of a recording change at most this share as often as they would in shuffled rows.
_MAX_SHARE_OF_CHANGES = 0.25
# A name that no column of the user's has.
_LABEL_COLUMN = "\0label"


def choose_task(tables: list[Table], flags: FitSettings) -> str:
    """One of `TASKS`. Raises, and asks for `--task`, if the files could be read in more than one way."""
    features, label = _read_sample(tables, flags)
    is_quantity = len(flags.labels) > 1 or _is_quantity(label, flags)
    if flags.window:
        return "signal_regressor" if is_quantity else "signal_classifier"

    text_columns = [name for name, column in features.items() if _is_text_but_not_times(column)]
    has_two_classes = not is_quantity and label.nunique() <= 2
    if text_columns and not has_two_classes:
        _refuse_text(tables[0], features[text_columns], label)

    numbers = _numeric_columns(features)
    if is_quantity:
        return _task_for_a_quantity(numbers, label, flags)
    classes, _ = pd.factorize(label)
    if has_two_classes:
        return _task_for_two_classes(numbers, classes, bool(text_columns), flags)
    return _task_for_many_classes(numbers, classes, flags)


def _task_for_a_quantity(numbers: list[np.ndarray], label: pd.Series, flags: FitSettings) -> str:
    known = label.dropna()
    is_monotonic = known.is_monotonic_increasing or known.is_monotonic_decreasing
    may_be_sorted_by_label = is_monotonic and not _columns.has_few_levels(label)
    if may_be_sorted_by_label and not flags.time_columns and not _are_smooth(numbers, classes=None):
        _ask_for_task("Its rows are sorted by the label, so they may not be in the order of time", "sequence_regressor")
    return "sequence_regressor"


def _task_for_two_classes(numbers: list[np.ndarray], classes: np.ndarray, has_text: bool, flags: FitSettings) -> str:
    are_smooth = _are_smooth(numbers, classes)
    is_recording = are_smooth and _change_seldom(classes)
    if is_recording and not has_text:
        return "sequence_classifier"
    has_signs_of_order = are_smooth or flags.time_columns or flags.by_columns
    if not is_recording and (has_text or not has_signs_of_order):
        return "click_classifier"
    doubt = "Its rows may be separate events, or the steps of a recording"
    _ask_for_task(doubt, "click_classifier", "sequence_classifier")


def _task_for_many_classes(numbers: list[np.ndarray], classes: np.ndarray, flags: FitSettings) -> str:
    is_recording = _are_smooth(numbers, classes) and _change_seldom(classes)
    if not is_recording and not flags.time_columns:
        doubt = (
            "Its rows do not seem to follow each other in time, and a table of separate rows needs a label with "
            "two values"
        )
        _ask_for_task(doubt, "sequence_classifier")
    return "sequence_classifier"


def _ask_for_task(doubt: str, *tasks: str) -> NoReturn:
    choices = " or ".join(f"--task {task}" for task in tasks)
    raise ValueError(f"The data leaves the task open. {doubt}. Pass {choices}.")


def _refuse_text(table: Table, text: pd.DataFrame, label: pd.Series) -> NoReturn:
    """Only the click classifier takes columns of text, and it needs a label with two values."""
    names = list(text)
    first_column = text[names[0]]
    _, is_not_a_number = _columns.parse_numbers(first_column)
    example = first_column[is_not_a_number].iloc[0]
    raise ValueError(
        f"{table.path} has columns of text, such as {example!r} in {names[0]!r}, and a label with "
        f"{label.nunique()} values. A table of separate rows needs a label with two. If this is a recording, name "
        f"{names} in --time, --by or --drop. Numbers must have no units or thousands marks."
    )


def _read_sample(tables: list[Table], flags: FitSettings) -> tuple[pd.DataFrame, pd.Series]:
    """The features and the label of the first rows of every file."""
    names = feature_names(tables[0], flags)
    if not names:
        raise ValueError(f"{tables[0].path} has no column left to predict from. Its columns are {tables[0].names}.")
    rows_per_file = max(_MIN_SAMPLE_ROWS_PER_FILE, _SAMPLE_ROWS // len(tables))
    samples = [_read_first_rows(table, names, rows_per_file, flags) for table in tables]
    features = pd.concat(samples, ignore_index=True)
    label = features.pop(_LABEL_COLUMN)
    if label.dtype.kind not in "biuf":
        # Two spellings of a class count as one here. They are settled, or refused, when the files are read in full.
        one_spelling = label.astype(str).str.strip().str.casefold()
        label = one_spelling.where(label.notna())
    return features, label


def _read_first_rows(table: Table, names: list[str], num_rows: int, flags: FitSettings) -> pd.DataFrame:
    """The columns with these names, and the first label as `_LABEL_COLUMN`."""
    frame = read_frame(table, [*names, *flags.labels[:1]], most_rows=num_rows)
    if flags.label_from_name:
        frame[_LABEL_COLUMN] = label_of_file(table, flags.label_from_name)
        return frame
    label = frame.pop(flags.labels[0])
    if not _columns.is_text(label):
        with errors_located_in(table):
            label = _columns.as_channel(label, [])
    frame[_LABEL_COLUMN] = label
    return frame


def _is_quantity(label: pd.Series, flags: FitSettings) -> bool:
    """Whether the label is an amount and not a class. Raises if it could be either."""
    if _columns.is_quantity(label):
        return True
    if label.dtype.kind in "iuf" and not _columns.has_few_levels(label):
        kind = "signal" if flags.window else "sequence"
        doubt = f"Its label has {label.nunique()} whole numbers that change seldom, which may be classes or amounts"
        _ask_for_task(doubt, f"{kind}_classifier", f"{kind}_regressor")
    return False


def _is_text_but_not_times(column: pd.Series) -> bool:
    return _columns.is_text(column) and not _times.looks_like_times(column.dropna()[:_DATE_SAMPLE_ROWS])


def _numeric_columns(features: pd.DataFrame) -> list[np.ndarray]:
    columns = []
    for _, column in features.items():
        if not _columns.is_text(column):
            numbers, _ = _columns.parse_numbers(column)
            columns.append(_columns.as_floats(numbers))
    return columns


def _are_smooth(columns: list[np.ndarray], classes: np.ndarray | None) -> bool:
    """Whether at least half of the columns are autocorrelated, beyond what the classes explain.

    Constant columns and counters are not counted.
    """
    votes = []
    for values in columns:
        column = pd.Series(values)
        residuals = _residuals(column, classes)
        is_counter = column.is_monotonic_increasing
        if residuals.any() and not is_counter:
            votes.append(_is_autocorrelated(residuals))
    return bool(votes) and bool(np.mean(votes) >= 0.5)


def _residuals(column: pd.Series, classes: np.ndarray | None) -> np.ndarray:
    """The known values less the mean of their class, centred on 0."""
    if classes is not None:
        column = column - column.groupby(classes).transform("mean")
    centred = column - column.mean()
    return centred.dropna().to_numpy()


def _is_autocorrelated(centred: np.ndarray) -> bool:
    correlation = centred[1:] @ centred[:-1] / (centred @ centred)
    significant = _MIN_STANDARD_ERRORS / np.sqrt(len(centred))
    return abs(correlation) > max(_MIN_CORRELATION, significant)


def _change_seldom(classes: np.ndarray) -> bool:
    """Whether the class changes from row to row far less often than it would in shuffled rows. -1 is no class."""
    known = classes[classes >= 0]
    if len(known) < 2:
        return False
    shares = np.bincount(known) / len(known)
    change_rate_if_shuffled = 1 - shares @ shares
    change_rate = np.mean(known[1:] != known[:-1])
    return bool(change_rate <= _MAX_SHARE_OF_CHANGES * change_rate_if_shuffled)
