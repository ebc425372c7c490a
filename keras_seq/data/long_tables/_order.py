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
    num_groups = groups.max() + 1
    are_brief = np.median([len(rows) for rows in visits]) < _ROWS_IN_TURN
    recur = len(visits) >= _MIN_TURNS * num_groups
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
    """Marks where the clock restarts. A row that is a few steps late, with a stamp of its own, was only overtaken."""
    moves = np.diff(ticks)
    steps_back = moves < 0
    if not steps_back.any():
        return steps_back
    usual = np.median(np.abs(moves[moves != 0]))
    is_far = moves < -MAX_GAP_STEPS * usual
    was_seen = pd.Series(ticks).duplicated().to_numpy()[1:]
    return steps_back & (is_far | was_seen)


def find_copies(
    frame: pd.DataFrame, runs: list[np.ndarray], times: pd.Series, is_shuffled: bool, has_step: bool
) -> np.ndarray:
    """Marks the rows that were written twice, with the same time stamp and the same values.

    Other rows that repeat a stamp are samples of their own. It raises if their machine or their order is in doubt.

    Args:
        frame: The table, without `time` and `by`.
        runs, is_shuffled: From `timed_runs`.
        times: Each row's time.
        has_step: Whether the user gave a `step`, and so knows that stamps repeat.
    """
    order = np.concatenate(runs)
    is_repeat = _repeats_stamp_before(times.iloc[order], runs)
    is_copy = np.zeros(len(frame), bool)
    if not is_repeat.any():
        return is_copy

    sorted_frame = frame.iloc[order]
    moments = np.cumsum(~is_repeat)
    has_twin = _repeats_within_moment(moments, _row_hashes(sorted_frame))
    repeat_often = is_repeat.mean() > MIN_REPEATED_SHARE
    # Under a coarse clock, a sensor at rest gives equal rows that are no copies.
    if has_twin[is_repeat].all() or not repeat_often:
        is_copy[order] = has_twin
    is_other_repeat = is_repeat & ~is_copy[order]
    if not is_other_repeat.any():
        return is_copy

    place = int(np.argmax(is_other_repeat))
    fault = _describe_repeat(times, order[place], order[place - 1])
    if repeat_often and not has_step:
        names = _columns_that_tell_apart(sorted_frame, moments)
        if names:
            raise ValueError(
                f"{fault}, and the column {names[0]!r} tells such rows apart. If it names machines, pass it as `by`. "
                "If it is part of the time, add it to `time`. If the rows are samples of one machine, give their "
                "`step`."
            )
    if is_shuffled:
        raise ValueError(
            f"{fault}, and the table is not in the order of time, so either may come first. Sort the table, or name "
            "the column that tells recordings apart in `by`."
        )
    return is_copy


def _repeats_stamp_before(stamps: pd.Series, runs: list[np.ndarray]) -> np.ndarray:
    """For the stamps of all runs end to end, marks those that equal the one before in the same run."""
    stamps = stamps.reset_index(drop=True)
    previous = stamps.shift(fill_value=stamps.iloc[0])
    is_repeat = (stamps == previous).to_numpy().copy()
    run_starts = np.cumsum([0, *map(len, runs[:-1])])
    is_repeat[run_starts] = False
    return is_repeat


def _row_hashes(frame: pd.DataFrame) -> np.ndarray:
    if not len(frame.columns):
        return np.zeros(len(frame))
    return pd.util.hash_pandas_object(frame.astype(str), index=False).to_numpy()


def _repeats_within_moment(moments: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Marks the values that an earlier row of the same moment has. Rows with the same stamp share a moment."""
    return pd.DataFrame({"moment": moments, "value": values}).duplicated().to_numpy()


def _describe_repeat(times: pd.Series, row: int, earlier_row: int) -> str:
    return (
        f"Column {times.name!r}, row {times.index[row]}: the time stamp {times.iloc[row]} repeats that of row "
        f"{times.index[earlier_row]}"
    )


def _columns_that_tell_apart(frame: pd.DataFrame, moments: np.ndarray) -> list[Hashable]:
    """The columns that may name machines: they have few values, none of which occurs twice at one moment."""
    most_values = 2 * np.bincount(moments).max()
    found = []
    for name, column in frame.items():
        codes, values = pd.factorize(column)
        recur = len(values) <= min(most_values, len(column) / 2)
        if recur and not _repeats_within_moment(moments, codes).any():
            found.append(name)
    return found


def _by_group(groups: np.ndarray) -> list[np.ndarray]:
    """The positions of each group's rows."""
    order = np.argsort(groups, kind="stable")
    return _split(order, np.diff(groups[order]) != 0)


def _split(rows: np.ndarray, is_break: np.ndarray) -> list[np.ndarray]:
    """Cuts `rows` into parts. `is_break` says for each row but the last whether a part ends with it."""
    return np.split(rows, np.flatnonzero(is_break) + 1)
