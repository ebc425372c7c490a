import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_seq.estimators._base.holdout import Spans, split_frames, split_rows, split_signals

SPLITTERS = {
    "signals": lambda labels, groups, rng: split_signals(labels, groups, None, 0.2, rng),
    "frames": lambda labels, groups, rng: split_frames(labels, groups, np.zeros(len(labels), int), 0.2, rng),
    "rows": lambda labels, groups, rng: split_rows(labels, groups, None, None, 0.2, rng),
}


@pytest.mark.parametrize("kind", SPLITTERS)
@given(seed=st.integers(0, 999), grouped=st.booleans())
def test_no_group_is_split_and_no_class_is_held_out_whole(kind, seed, grouped):
    rng = np.random.default_rng(seed)
    labels = np.repeat([0, 1, 2], [120, 79, 1])
    groups = rng.integers(40, size=200)
    split = SPLITTERS[kind](labels, groups if grouped else None, rng)
    held = split.parts == 0
    assert set(labels[~split.excluded(held)]) == {0, 1, 2}
    assert 30 <= held.sum() <= 50
    if grouped:
        assert not set(groups[held]) & set(groups[:-1][~held[:-1]])
    elif kind != "frames":
        assert np.bincount(labels[held]).tolist() == [24, 16]


@pytest.mark.parametrize("kind", SPLITTERS)
@given(labels=st.lists(st.integers(0, 3), min_size=2, max_size=40), groups=st.integers(0, 3), seed=st.integers(0, 9))
def test_any_rows_fall_into_two_parts_or_more(kind, labels, groups, seed):
    rng = np.random.default_rng(seed)
    labels = np.unique(labels, return_inverse=True)[1]
    split = SPLITTERS[kind](labels, rng.integers(groups, size=len(labels)) if groups else None, rng)
    assert 0 < split.held_once().sum() < len(labels)


@pytest.mark.parametrize("kind", ["signals", "frames"])
def test_a_class_in_one_group_is_cut_into_unbroken_runs(kind):
    groups = np.arange(600) // 50
    labels = np.where(groups == 4, 2, np.arange(600) % 2)
    split = SPLITTERS[kind](labels, groups, np.random.default_rng(0))
    assert np.count_nonzero(np.diff(split.parts[groups == 4])) == 4
    assert all(len(set(split.parts[groups == group])) == 1 for group in set(groups) - {4})


@given(seed=st.integers(0, 99), stride=st.integers(1, 12))
def test_exactly_the_windows_that_share_a_row_with_held_out_ones_are_not_trained_on(seed, stride):
    rng = np.random.default_rng(seed)
    starts = stride * rng.permutation(200)
    split = split_signals(starts // 70 % 2, None, Spans(starts, starts + 10), 0.1, rng)
    for part in range(10):
        held = split.parts == part
        shares_a_row = np.abs(starts[:, None] - starts[held]).min(axis=1) < 10
        np.testing.assert_array_equal(split.excluded(held), shares_a_row)


def test_a_network_is_judged_by_five_groups_where_they_can_be_spared():
    def held_groups(count):
        groups = np.arange(count).repeat(10)
        split = split_signals(np.arange(10 * count) % 2, groups, None, 0.1, np.random.default_rng(0))
        return len(set(groups[split.held_once()]))

    assert [held_groups(count) for count in (2, 10, 30, 100)] == [1, 2, 6, 10]


@pytest.mark.parametrize("grouped", [False, True])
def test_the_latest_rows(grouped):
    times = np.random.default_rng(0).permutation(120)
    split = split_rows(times % 2, times // 3 if grouped else None, times, None, 0.2, np.random.default_rng(0))
    assert sorted(times[split.parts == 0]) == list(range(96, 120))
