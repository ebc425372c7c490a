"""Keeps the saved history and Keras's `History` callback in step. A "row" is an epoch's logs, plus its `epoch`."""

import re

import keras
from keras.callbacks import Callback

from keras_seq._core.types import Logs


def logs_of(row: Logs) -> Logs:
    """The logs that a row was made from."""
    return {name: value for name, value in row.items() if name != "epoch"}


def show_in_keras_history(rows: list[Logs], callbacks: list[Callback]) -> None:
    """Fills the `History` that `fit` returns with these rows, as if it had trained their epochs."""
    for history in _keras_histories(callbacks):
        history.epoch = []
        history.history = {}
        for row in rows:
            history.on_epoch_end(row["epoch"], logs_of(row))


def follow_renamed_metrics(rows: list[Logs], callbacks: list[Callback], logs: Logs) -> None:
    """Renames values in the earlier epochs to what `logs` calls them. In a cell that runs again, `auc` is `auc_1`."""
    if not rows:
        return
    last_row = rows[-1]
    tables = [*rows, *(history.history for history in _keras_histories(callbacks))]
    vanished_names = [name for name in logs_of(last_row) if name not in logs]
    for old_name in vanished_names:
        new_name = find_renamed(old_name, [name for name in logs if name not in last_row])
        if not new_name:
            continue
        for table in tables:
            if old_name in table:
                table[new_name] = table.pop(old_name)


def find_renamed(name: str, candidates: list[str]) -> str | None:
    """The one candidate that differs from `name` only in the number that Keras appends, or None."""
    alike = [candidate for candidate in candidates if _without_number(candidate) == _without_number(name)]
    return alike[0] if len(alike) == 1 else None


def _without_number(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def _keras_histories(callbacks: list[Callback]) -> list[keras.callbacks.History]:
    return [callback for callback in callbacks if isinstance(callback, keras.callbacks.History)]
