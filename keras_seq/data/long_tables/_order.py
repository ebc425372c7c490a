"""Sorts a long table's rows into runs: the rows of one machine, from one start of its clock, in the order of time."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from keras_seq.data.long_tables._grid import MAX_GAP_STEPS, MIN_REPEATED_SHARE

# Where `by` changes this soon, machines report in turn. Longer visits of one subject are separate recordings.
_ROWS_IN_TURN = 10
_MIN_TURNS = 5
# A shuffled table steps back in half of its rows, and one with restarts in a few.
_SHUFFLED_SHARE = 1 / 3
_NEWEST_FIRST_SHARE = 0.9


def untimed_runs(groups: np.ndarray) -> list[np.ndarray]:
    """The positions of each run's rows. `groups` numbers the machines from 0."""
    visits = _split(np.arange(len(groups)), np.diff(groups) != 0)
    are_brief = np.median([len(rows) for rows in visits]) < _ROWS_IN_TURN
    recur = len(visits) >= _MIN_TURNS * (groups.max() + 1)
    if are_brief and recur:
        return _by_group(groups)
    return visits


def timed_runs(groups: np.ndarray, ticks: np.ndarray) -> tuple[list[np.ndarray], bool]:
    """The positions of each run's rows, and whether the table was shuffled, so that its order tells nothing."""
    machines = _by_group(groups)
    moves = np.concatenate([np.diff(ticks[rows]) for rows in machines])
    share_back = int(np.count_nonzero(moves < 0)) / max(1, int(np.count_nonzero(moves)))
    is_newest_first = share_back > _NEWEST_FIRST_SHARE
    is_shuffled = share_back > _SHUFFLED_SHARE and not is_newest_first
    if is_newest_first:
        machines = [rows[::-1] for rows in machines]
    runs = machines
    if not is_shuffled:
        runs = [run for rows in machines for run in _split(rows, _restarts(ticks[rows]))]
    return [rows[np.argsort(ticks[rows], kind="stable")] for rows in runs], is_shuffled


def _restarts(ticks: np.ndarray) -> np.ndarray:
    """Where the clock steps back. A row that is a few steps late, with a stamp of its own, has only been overtaken."""
    moves = np.diff(ticks)
    steps_back = moves < 0
    if not steps_back.any():
        return steps_back
    usual = np.median(np.abs(moves[moves != 0]))
    is_far = moves < -MAX_GAP_STEPS * usual
    was_seen = pd.Series(ticks).duplicated().to_numpy()[1:]
    return steps_back & (is_far | was_seen)


def copies_among_repeats(
    frame: pd.DataFrame, runs: list[np.ndarray], times: pd.Series, is_shuffled: bool, is_settled: bool
) -> np.ndarray:
    """Looks at the rows that repeat the time stamp before them, and marks those that were only written twice.

    Any others are samples of their own, unless it is in doubt which machine or which step they belong to.

    Args:
        frame: The table, without `time` and `by`.
        runs, is_shuffled: From `timed_runs`.
        times: Each row's time.
        is_settled: Whether the user gave a `step`, and so knows that stamps repeat.
    """
    order = np.concatenate(runs)
    stamps = times.iloc[order].reset_index(drop=True)
    is_repeat = (stamps == stamps.shift(fill_value=stamps.iloc[0])).to_numpy().copy()
    is_repeat[np.cumsum([0, *map(len, runs[:-1])])] = False
    is_copy = np.zeros(len(frame), bool)
    if not is_repeat.any():
        return is_copy
    moments = np.cumsum(~is_repeat)
    contents = np.zeros(len(order))
    if len(frame.columns):
        contents = pd.util.hash_pandas_object(frame.iloc[order].astype(str), index=False).to_numpy()
    has_twin = pd.DataFrame({"moment": moments, "content": contents}).duplicated().to_numpy()
    repeat_often = is_repeat.mean() > MIN_REPEATED_SHARE
    # Under a coarse clock, a sensor at rest gives equal rows that are no copies.
    if has_twin[is_repeat].all() or not repeat_often:
        is_copy[order] = has_twin
    if is_copy[order][is_repeat].all():
        return is_copy

    second = int(np.argmax(is_repeat & ~is_copy[order]))
    fault = (
        f"Column {times.name!r}, row {times.index[order[second]]}: the time stamp {stamps[second]} repeats that of row "
        f"{times.index[order[second - 1]]}"
    )
    if repeat_often and not is_settled and (names := _telling_columns(frame.iloc[order], moments)):
        raise ValueError(
            f"{fault}, and the column {names[0]!r} tells such rows apart. If it names machines, pass it as `by`. If it "
            "is part of the time, add it to `time`. If the rows are samples of one machine, give their `step`."
        )
    if is_shuffled:
        raise ValueError(
            f"{fault}, and the table is not in the order of time, so either may come first. Sort the table, or name "
            "the column that tells recordings apart in `by`."
        )
    return is_copy


def _telling_columns(frame: pd.DataFrame, moments: np.ndarray) -> list[Hashable]:
    """Columns with few values, none of which occurs twice at one time."""
    most_values = 2 * np.bincount(moments).max()
    found = []
    for name, column in frame.items():
        codes, values = pd.factorize(column)
        recur = len(values) <= min(most_values, len(column) / 2)
        if recur and not pd.DataFrame({"moment": moments, "value": codes}).duplicated().any():
            found.append(name)
    return found


def _by_group(groups: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(groups, kind="stable")
    return _split(order, np.diff(groups[order]) != 0)


def _split(rows: np.ndarray, is_break: np.ndarray) -> list[np.ndarray]:
    """`is_break` has an entry for each row but the last, which says whether a part ends with it."""
    return np.split(rows, np.flatnonzero(is_break) + 1)
