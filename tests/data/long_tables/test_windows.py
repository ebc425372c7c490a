import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import train_test_split

from keras_seq.data import windows_from_table

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("abc")).assign(t=np.arange(60) / 4)


def windows(frame=FRAME):
    return windows_from_table(frame, 6, time="t", stride=3)[0]


@pytest.mark.parametrize("rows", [slice(2, 9), [4, 0], np.arange(19) % 3 == 0, (np.array([5, 1]), Ellipsis)])
def test_some_windows_know_their_places(rows):
    part = windows()[rows]
    assert (part.channels, part.step) == (("a", "b", "c"), 0.25)
    np.testing.assert_allclose(part[:, 0, 0], FRAME["a"][part.origin.starts], rtol=1e-6)


def test_the_origin_lasts_through_copies_arithmetic_and_splits():
    x = windows()
    for same in x.copy(), copy.deepcopy(x), pickle.loads(pickle.dumps(x)), x.astype("float64"), 2 * x - 1:
        assert same.origin.starts.tolist() == x.origin.starts.tolist()
    train, _ = train_test_split(x, random_state=0)
    np.testing.assert_allclose(train[:, 0, 0], FRAME["a"][train.origin.starts], rtol=1e-6)


def test_other_axes_change_what_is_known_or_drop_it():
    x = windows()
    assert x[..., [2, 0]].channels == ("c", "a")
    assert x[:, ::2].step == 0.5
    for other in x.swapaxes(1, 2), x[0], x[None, 0], x.reshape(-1, 3, 6), x.mean(axis=1), x[:, [1, 0]]:
        assert getattr(other, "origin", None) is None
    assert isinstance(x.max(), np.float32)


def test_joined_windows_are_matched_by_name():
    x = windows()
    joined = np.concatenate([x, windows(FRAME[["c", "t", "a", "b"]])])
    np.testing.assert_array_equal(joined[19:], x)
    assert len(joined.origin.starts) == 38
    with pytest.raises(ValueError, match="same columns"):
        np.concatenate([x, x[..., :2]])
    with pytest.raises(ValueError, match="same time step"):
        np.concatenate([x, windows(FRAME.assign(t=FRAME["t"] * 2))])


def test_a_large_offset_keeps_its_digits():
    np.testing.assert_array_equal(windows(FRAME.assign(a=FRAME["a"] + 1e9))[0, :, 0], FRAME["a"][:6] + 1e9)
