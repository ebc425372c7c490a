import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from keras_seq.estimators._base.holdout import Spans, Split
from keras_seq.estimators.signals import _ridge as ridge


def problem(seed, width):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(1, 1, (12, width)), rng.uniform(0.2, 3, 12)
    return x, x[:, :2] + rng.normal(5, 1, (12, 2)), weights / weights.mean()


def spread(x, weights):
    return np.average(np.square(x - np.average(x, 0, weights)).sum(axis=1), weights=weights) * weights.mean()


@settings(max_examples=8)
@given(seed=st.integers(0, 99), width=st.sampled_from([3, 30]), grouped=st.booleans(), reach=st.integers(1, 2))
def test_leaving_out_equals_refitting(seed, width, grouped, reach):
    x, y, weights = problem(seed, width)
    groups = np.arange(12) % 7 if grouped else np.arange(12)
    split = Split("", groups, groups, spans=Spans(np.arange(12), np.arange(12) + reach))
    fit = ridge.leave_out_in_turn(x, y, weights, split, np.array([0.1]))
    peer = Ridge(0.1 * spread(x, weights))
    np.testing.assert_allclose(x @ fit.kernel + fit.bias, peer.fit(x, y, weights).predict(x), atol=1e-4)
    for out in (groups == group for group in set(groups)):
        far = np.abs(np.arange(12)[:, None] - np.flatnonzero(out)).min(axis=1) >= reach
        expected = peer.fit(x[far], y[far], weights[far]).predict(x[out])
        np.testing.assert_allclose(fit.held_out[out], expected, atol=1e-4)


def test_sums_of_blocks_equal_one_fit():
    x, y, weights = problem(0, 5)
    sums, held = ridge.Sums(), ridge.Sums()
    for block in slice(4), slice(4, 12):
        sums.add(x[block], y[block], weights[block])
    held.add(x[9:], y[9:], weights[9:])
    penalty, held_out = sums.without(held).best(x[9:], y[9:], weights[9:], np.array([0.01, 0.1, 1]))
    peers = [Ridge(each * spread(x[:9], weights[:9])).fit(x[:9], y[:9], weights[:9]) for each in (0.01, 0.1, 1)]
    peer = min(peers, key=lambda each: weights[9:] @ np.square(each.predict(x[9:]) - y[9:]).sum(axis=1))
    np.testing.assert_allclose(held_out, peer.predict(x[9:]))
    kernel, bias = sums.solve(penalty)
    np.testing.assert_allclose(x @ kernel + bias, Ridge(penalty * spread(x, weights)).fit(x, y, weights).predict(x))


@given(lowest=st.sampled_from(ridge.PENALTIES))
def test_the_walk_finds_the_bottom_of_a_valley(lowest):
    def attempt(penalty):
        return ridge._Attempt(np.log(penalty / lowest) ** 2, penalty, None, None)

    assert ridge._least(attempt, ridge.PENALTIES, exhaustive=False).penalty == lowest
