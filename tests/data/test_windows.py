import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_seq.data import window_dataset


def counting(*lengths):
    """Frame `t` of sequence `i` holds 1000 i + t."""
    return [1000 * i + np.arange(length, dtype="float32")[:, None] for i, length in enumerate(lengths)]


def one_pass(dataset):
    """All windows of a pass: the first feature of the inputs and of the targets, and the weights."""
    x, y, weights = (np.concatenate(part) for part in zip(*dataset.as_numpy_iterator(), strict=True))
    return x[..., 0], y[..., 0], weights


def test_every_start_is_drawn_about_equally_often_and_no_window_crosses():
    inputs = counting(5, 12, 8)
    dataset = window_dataset(inputs, [-x for x in inputs], 5, stride=1, warmup=2, shuffle=True, seed=0, repeat=True)
    x, y, weights = one_pass(dataset.take(500))
    starts, counts = np.unique(x[:, 0], return_counts=True)
    assert starts.tolist() == [0, *range(1000, 1008), *range(2000, 2004)]
    np.testing.assert_allclose(counts, 500, rtol=0.15)
    assert (np.diff(x) == 1).all()
    assert (y == -x).all()
    assert (weights == [0, 0, 1, 1, 1]).all()


@settings(max_examples=12)
@given(lengths=st.lists(st.integers(4, 30), min_size=1, max_size=3), warmup=st.integers(0, 3), data=st.data())
def test_fixed_windows_score_every_frame_once(lengths, warmup, data):
    inputs = counting(*lengths)
    lookahead = data.draw(st.integers(0, 2))
    stride = data.draw(st.none() | st.integers(1, 6 - warmup - lookahead))
    dataset = window_dataset(inputs, inputs, 6, stride, warmup, short="pad", lookahead=lookahead, batch_size=4)
    first = one_pass(dataset)
    _, y, weights = first
    assert y[weights == 1].tolist() == np.concatenate([x[warmup:, 0] for x in inputs]).tolist()
    assert not weights[:, :warmup].any()
    np.testing.assert_equal(one_pass(dataset), first)


@pytest.mark.parametrize("shuffle", [False, True])
def test_lookahead_leaves_the_end_unscored_except_where_the_sequence_ends(shuffle):
    inputs = counting(8)
    x, _, weights = one_pass(window_dataset(inputs, inputs, 5, lookahead=2, shuffle=shuffle, repeat=True).take(20))
    assert weights[:, :3].all()
    assert set(zip(x[:, -1] == 7, weights[:, 3], weights[:, 4], strict=True)) == {(True, 1, 1), (False, 0, 0)}


def test_a_shuffled_epoch_is_new_and_about_as_large_as_the_data():
    inputs = counting(500, 300)
    dataset = window_dataset(inputs, inputs, 10, shuffle=True, seed=1)
    first = one_pass(dataset)[0]
    second = one_pass(dataset)[0]
    assert first.size == 800
    assert not np.array_equal(first, second)


def test_short_sequences_can_be_skipped():
    inputs = counting(2, 4)
    assert one_pass(window_dataset(inputs, inputs, 4, short="skip"))[0].tolist() == [[1000, 1001, 1002, 1003]]


def test_overlapping_windows_are_not_copied_and_the_arrays_are_not_changed():
    frames = np.broadcast_to(np.int8(1), (10**6, 8))  # Its windows would fill 32 GB, and it cannot be written to.
    dataset = window_dataset(frames, frames, 1000, stride=1, batch_size=2)
    assert len(dataset) == 499_501
    assert next(dataset.as_numpy_iterator())[0].shape == (2, 1000, 8)


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        (counting(9, 7), {}, "Sequence 1 has 8 frames in `inputs`, but 7"),
        (counting(9), {}, "2 sequences, but `targets` has 1"),
        (counting(9, 8), {"length": 9}, "Sequence 1 has 8 frames, fewer than length=9"),
        ([np.full(9, np.nan), np.full(8, np.nan)], {}, "All are missing"),
        ([np.full(9, np.inf), np.zeros(8)], {}, "Sequence 0 of `targets` must be finite"),
        (counting(9, 8), {"warmup": 4}, "`warmup` must be less"),
        (counting(9, 8), {"warmup": 2, "lookahead": 2}, "no frame would be scored"),
    ],
)
def test_bad_input(targets, options, message):
    with pytest.raises(ValueError, match=message):
        window_dataset(counting(9, 8), targets, **{"length": 4, **options})


def test_a_long_stride_leaves_frames_out():
    inputs = counting(20)
    x, _, weights = one_pass(window_dataset(inputs, inputs, 3, stride=7, warmup=1))
    assert (x[:, 0].tolist(), weights.tolist()) == ([0, 7, 14], [[0, 1, 1]] * 3)


def test_a_frame_without_targets_weighs_nothing():
    targets = np.array([[1, 2], [np.nan, 3], [np.nan, np.nan], [4, 5]])
    assert one_pass(window_dataset(np.arange(4), targets, 4))[2].tolist() == [[1, 1, 0, 1]]


LOG = pd.DataFrame({"run": [*"bbbaaa"], "x": range(6), "on": [True, False] * 3, "y": pd.array([1, None, 3, 4, 5, 6])})


def test_tables_are_recordings():
    runs = LOG.drop(columns="y").groupby("run")
    parts = [LOG[3:], LOG[:3]]
    for inputs in runs, runs[["x", "on"]], [parts[0][["x", "on"]], parts[1][["on", "x"]]]:
        x, y, _ = next(window_dataset(inputs, LOG.groupby("run")["y"], 3).as_numpy_iterator())
        assert x.tolist() == [[[3, 0], [4, 1], [5, 0]], [[0, 1], [1, 0], [2, 1]]]
        np.testing.assert_array_equal(y[..., 0], [[4, 5, 6], [1, np.nan, 3]])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (LOG, "column 'run' holds text"),
        (LOG[["x"]].assign(at=pd.date_range("2026-01-01", periods=6)), "column 'at' holds dates"),
        ([LOG[["x"]], LOG[["on"]]], r"Sequence 1 of `inputs` must have the columns \['x'\]"),
    ],
)
def test_a_column_that_cannot_be_used_is_named(inputs, message):
    with pytest.raises(ValueError, match=message):
        window_dataset(inputs, LOG["x"], 3)


@pytest.mark.parametrize("stride", [2, 6])
def test_every_frame_with_a_target_is_scored_equally_often_and_by_its_weight(stride):
    frames = [np.arange(100.0), 100 + np.arange(3.0)]
    targets = [np.where((x > 20) & (x < 70), np.nan, x) for x in frames]
    weights = [1 + x % 3 for x in frames]
    options = {"lookahead": 1, "sample_weight": weights, "every_frame": True, "shuffle": True, "batch_size": 1000}
    x, y, found = next(window_dataset(frames, targets, 10, stride, 3, "pad", **options).as_numpy_iterator())
    totals = np.bincount(x.ravel().astype(int), found.ravel())
    expected = np.concatenate(weights) * ~np.isnan(np.concatenate(targets)) * 6 / stride
    np.testing.assert_array_equal(totals, expected)
    np.testing.assert_array_equal(y[found > 0], x[found > 0])
    assert found.any(axis=1).all()
    has_warmed_up = (found[:, :3] == 0).all(axis=1)
    assert (has_warmed_up | np.isin(x[:, 0, 0], [0, 100])).all()
