import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from keras_seq.estimators._base.targets import class_weights, hold_out


@given(seed=st.integers(0, 99), grouped=st.booleans())
def test_holding_out_splits_no_group_and_takes_no_whole_class(seed, grouped):
    rng = np.random.default_rng(seed)
    labels, groups = np.repeat([0, 1, 2], [60, 39, 1]), rng.integers(20, size=100)
    held = hold_out(20, labels, groups if grouped else None, rng)
    assert set(labels[~held]) == {0, 1, 2}
    if grouped:
        assert not set(groups[held]) & set(groups[~held])
        assert 14 <= held.sum() <= 26
    else:
        assert np.bincount(labels[held]).tolist() == [12, 8]


def test_class_weights():
    data = np.array(["a", "b"]), np.array([0, 0, 1]), np.array([1, 2, 1])
    np.testing.assert_allclose(class_weights("balanced", *data), [2 / 3, 2])
    assert class_weights({"b": 5}, *data).tolist() == [1, 5]
