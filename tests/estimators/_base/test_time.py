"""How `max_minutes` is shared out, on a clock that only the test moves."""

import numpy as np
import pytest
import threadpoolctl

from keras_seq.estimators._base import blas, run, training


@pytest.fixture
def now(monkeypatch):
    seconds = [0.0]
    monkeypatch.setattr(run.time, "monotonic", lambda: seconds[0])
    return seconds


def turns_of_95_seconds(members):
    return run.Run(0, 100 / 60, None, (), verbose=False).turns(dict.fromkeys(members, 1.0))


def test_a_network_leaves_time_to_be_scored(now):
    turn = next(turns_of_95_seconds("a"))
    now[0] = 10
    assert turn.plan_training(compiling_seconds=10) == pytest.approx(91)


def test_a_share_that_compiling_used_up_borrows_from_later_members_which_are_left_out(now):
    turns = turns_of_95_seconds("abcd")
    first = next(turns)
    now[0] = 30
    assert first.plan_training(compiling_seconds=30) == pytest.approx(45)
    now[0] = 63
    assert list(turns) == []


@pytest.mark.parametrize(("seconds", "names"), [(20, "abcd"), (40, "ab"), (50, "a")])
def test_a_member_that_cannot_be_shortened_is_not_followed_by_one_that_would_end_late(now, seconds, names):
    started = ""
    for turn in turns_of_95_seconds("abcd"):
        started += turn.name
        now[0] += seconds
    assert started == names


def test_a_prediction_costs_in_proportion_to_its_rows():
    sizes = []

    def double(batch):
        sizes.append(len(batch))
        return 2 * batch

    x = np.arange(4096 + 200)
    np.testing.assert_array_equal(training.predict(double, x, 128, 4096), 2 * x)
    assert sizes in ([4096, 200], [4096, 256])


def test_blas_gets_its_threads_back_whichever_fit_ends_first():
    def threads():
        return {pool["num_threads"] for pool in blas._thread_pools().select(user_api="blas").info()}

    with threadpoolctl.threadpool_limits(2, "blas"):
        first = blas.one_thread()
        first.__enter__()
        with blas.one_thread():
            first.__exit__(None, None, None)
            assert threads() == {1}
        assert threads() == {2}
