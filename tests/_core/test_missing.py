import numpy as np
import pytest

from keras_seq._core import missing

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("code", [-200, -999, -99.9, 9999, 32767, -3.4e38])
@pytest.mark.parametrize("share", [0.02, 0.3, 0.9])
def test_a_frequent_far_value_is_suspected(code, share):
    rng = np.random.default_rng(0)
    values = np.where(rng.random(2000) < share, code, rng.normal(20, 5, 2000).round(1))
    assert missing.suspected_code(np.append(values, [np.nan, np.inf])) == code
    assert missing.suspected_code(*np.unique(values, return_counts=True)) == code


def test_a_code_is_found_beside_a_wide_range():
    assert missing.suspected_code(np.append(RNG.gamma(1.5, 160, 5000).round(), [-200] * 500)) == -200


@pytest.mark.parametrize(
    "values",
    [
        [],
        [0, 1] * 50,
        [5, 10, 20, 5000] * 50,
        [*RNG.normal(230, 1, 500), *[0] * 100],
        [*RNG.normal(size=500), 1e6],
        np.minimum(RNG.normal(size=500), 1),
        RNG.poisson(3, 5000),
        RNG.lognormal(0, 2, 5000).round(),
    ],
    ids=["empty", "flags", "set points", "switched off", "one spike", "saturated", "counts", "long tail"],
)
def test_ordinary_columns_are_not_suspected(values):
    assert missing.suspected_code(np.array(values)) is None


def test_na_values_are_text_and_numbers():
    assert missing.checked_na_values(None) is None
    assert missing.checked_na_values(-200) == ["-200"]
    assert missing.listed_numbers(missing.checked_na_values(["-200,5", "bad", 9999])) == [-200.5, 9999]
    with pytest.raises(ValueError, match="`na_values` must be a list"):
        missing.checked_na_values({"gas": -200})
