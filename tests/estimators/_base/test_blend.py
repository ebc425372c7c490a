import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from keras_seq.estimators._base.blend import Scores, fit_blend
from keras_seq.estimators._base.objectives import Classes, Quantities


def blend_of(members, objective):
    return fit_blend([Scores(each, np.ones(len(each), bool)) for each in members], objective)


def labelled(rows):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (rows, 3))
    return logits, (rng.random((rows, 1)) > softmax(logits, axis=1).cumsum(axis=1)).sum(axis=1), rng


def test_it_finds_the_temperature_and_the_member_that_knows():
    logits, y, rng = labelled(3000)
    blend = blend_of([logits / 5, rng.normal(size=logits.shape)], Classes(y, np.ones(3000)))
    np.testing.assert_allclose(blend.factors, [5, 0], atol=0.3)
    np.testing.assert_allclose(blend.scores.values, logits, atol=0.5)


def test_few_rows_leave_the_weights_nearer_to_equal():
    logits, y, rng = labelled(3000)
    members = np.array([logits, logits + rng.normal(0, 1, logits.shape)])
    few, many = (blend_of(members[:, :n], Classes(y[:n], np.ones(n))).weights[0] for n in (10, 3000))
    assert abs(few - 0.5) < 0.25
    assert many > 0.85


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_numbers_are_weighed_by_their_precision_in_any_unit(unit):
    y, first, second = np.random.default_rng(0).normal(size=(3, 4000, 1)) * unit
    blend = blend_of([y + first, y + 2 * second], Quantities(y, np.ones(4000)))
    np.testing.assert_allclose(blend.factors, [0.8, 0.2], atol=0.03)


@pytest.mark.parametrize(("helped_groups", "joins"), [(5, True), (1, False)])
def test_a_member_that_few_groups_scored_joins_only_if_it_helps_most_of_them(helped_groups, joins):
    logits, y, rng = labelled(4000)
    groups = np.arange(4000) // 200
    noisy = logits + rng.normal(0, 2, logits.shape)
    partial = np.where(groups[:, None] < helped_groups, 3 * logits, noisy)[:1000]
    members = [Scores(noisy, groups >= 0), Scores(partial, groups < 5)]
    blend = fit_blend(members, Classes(y, np.ones(4000)), groups)
    assert (blend.weights[1] > 0.5) if joins else (blend.weights.tolist() == [1, 0])
    assert len(blend.scores.values) == (1000 if joins else 4000)


def test_figures_equal_those_of_scikit_learn():
    logits, y, rng = labelled(300)
    logits, y, weights = logits[:, :2], y % 2, rng.uniform(0.1, 2, 300)
    chances = softmax(logits, axis=1)
    assert Classes(y, weights).figures(logits) == pytest.approx(
        {
            "score": metrics.accuracy_score(y, logits.argmax(axis=1), sample_weight=weights),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, logits.argmax(axis=1), sample_weight=weights),
            "auc": metrics.roc_auc_score(y, chances[:, 1], sample_weight=weights),
            "loss": metrics.log_loss(y, chances, sample_weight=weights),
        }
    )
    truth = logits + rng.normal(size=logits.shape)
    expected = {
        "score": metrics.r2_score(truth[:200], logits[:200], sample_weight=weights[:200]),
        "loss": metrics.root_mean_squared_error(truth[:200], logits[:200], sample_weight=weights[:200]),
    }
    truth[200:] = np.nan
    assert Quantities(truth, weights).figures(logits) == pytest.approx(expected)
