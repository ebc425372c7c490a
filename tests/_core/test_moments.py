from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from keras_seq._core import moments


@given(st.lists(st.integers(0, 9), min_size=1, max_size=6), st.sampled_from([0, 1e6]), st.integers(0, 99))
def test_equals_numpy_however_the_rows_and_gaps_fall(lengths, offset, seed):
    rng = np.random.default_rng(seed)
    arrays = [np.where(rng.random((1, 3)) < 0.4, np.nan, rng.normal(offset, 2, (n, 3))) for n in lengths]
    arrays.append(rng.normal(offset, 2, (2, 3)))
    with mock.patch.object(moments, "_BLOCK_VALUES", 6):
        found = moments.Moments("x", arrays, 3)
    whole = np.concatenate(arrays)
    np.testing.assert_allclose(found.mean, np.nanmean(whole, axis=0), rtol=1e-9)
    np.testing.assert_allclose(found.deviation, np.nanstd(whole, axis=0), rtol=1e-6)
    np.testing.assert_array_equal([found.minimum, found.maximum], [np.nanmin(whole, axis=0), np.nanmax(whole, axis=0)])
