import numpy as np
import pytest
from scipy.special import softmax

from keras_seq.estimators._base.blend import fit_blend


def labelled(rows):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (rows, 3))
    return logits, (rng.random((rows, 1)) > softmax(logits, axis=1).cumsum(axis=1)).sum(axis=1), rng


def test_it_finds_the_temperature_and_the_member_that_knows():
    logits, y, rng = labelled(3000)
    blend = fit_blend([logits / 5, rng.normal(size=logits.shape)], y, np.ones(3000), classifies=True)
    np.testing.assert_allclose(blend.factors, [5, 0], atol=0.3)
    assert blend.scores[0] == pytest.approx(np.mean(logits.argmax(axis=1) == y))


def test_few_rows_leave_the_weights_nearer_to_equal():
    logits, y, rng = labelled(3000)
    members = np.array([logits, logits + rng.normal(0, 1, logits.shape)])
    few, many = (fit_blend(members[:, :n], y[:n], np.ones(n), True).weights[0] for n in (10, 3000))
    assert abs(few - 0.5) < 0.25
    assert many > 0.85


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_numbers_are_weighed_by_their_precision_in_any_unit(unit):
    y, first, second = np.random.default_rng(0).normal(size=(3, 4000, 1)) * unit
    blend = fit_blend([y + first, y + 2 * second], y, np.ones(4000), classifies=False)
    np.testing.assert_allclose(blend.factors, [0.8, 0.2], atol=0.03)
