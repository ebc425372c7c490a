import numpy as np
import pandas as pd
import pytest
from scipy import special

import keras_seq as ks
from keras_seq._core.fields import Field
from keras_seq.estimators import ClickClassifier
from keras_seq.estimators.clicks import _attribution as attribution
from keras_seq.estimators.clicks._search import search_pairs
from keras_seq.estimators.clicks._table import LabelledRows

RNG = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "site": RNG.choice(["news", "shop", "blog"], 1400),
        "hour": RNG.integers(24, size=1400),
        "price": RNG.random(1400),
        "$noise": RNG.normal(size=1400),
    },
    index=np.arange(1400) + 50,
)
LOGITS = 4 * ((LOG["site"] == "shop") == (LOG["hour"] < 12)) - 2 + 2 * LOG["price"] - 1
Y = RNG.random(1400) < special.expit(LOGITS)


@pytest.fixture(scope="module")
def ads():
    return ClickClassifier(random_state=0, verbose=0).fit(LOG, Y)


def gains_of(x, y):
    fields = {str(i): Field(30) for i in range(x.shape[1])}
    rows = LabelledRows(x, y, np.ones(len(y), "float32"))
    return search_pairs(fields, {name: name for name in fields}, rows, np.arange(len(y)) % 10)


@pytest.mark.parametrize("rows", [6000, 60_000])
def test_the_search_keeps_the_planted_pairs_and_no_noise(rows):
    x, y, planted, _ = ks.datasets.make_clicks(rows, num_pairs=3)
    gains = gains_of(x, y)
    expected = {(str(first), str(second)) for first, second in planted}
    assert set(list(gains)[:3]) == expected
    assert {pair for pair, gain in gains.items() if gain.helps} == expected
    assert not any(gain.helps for gain in gains_of(x, RNG.permutation(y)).values())


def test_interactions_are_of_columns_whatever_their_fields(ads):
    table = ads.interactions_
    assert len(table) == 6
    assert list(table["fields"][table["kept"]]) == [("site", "hour")]
    assert list(table["gate"] > 0) == list(table["kept"])


def test_importances_rank_the_columns(ads):
    saved = ads.feature_importances_
    assert list(saved.index) == list(LOG)
    assert min(saved["site"], saved["hour"]) > saved["price"] > abs(saved["$noise"])


def test_explanations_sum_to_the_logit_and_depend_on_the_row_alone(ads, tmp_path):
    table = ads.explain(LOG[:20])
    assert list(table) == ["(base)", *LOG]
    assert table.index.equals(LOG.index[:20])
    np.testing.assert_allclose(table.sum(axis=1), special.logit(ads.predict_proba(LOG[:20])[:, 1]), atol=1e-4)
    assert np.corrcoef(table["price"], LOG["price"][:20])[0, 1] > 0.8
    ads.save(tmp_path / "ads.keras")
    alone = ks.estimators.load(tmp_path / "ads.keras").explain(LOG.iloc[7].to_dict())
    np.testing.assert_allclose(alone, table[7:8], atol=1e-5)


def test_shapley_values_of_a_sum_are_its_terms_and_a_product_is_shared_equally():
    owners = np.array([0, 0, 1, 2])
    x = RNG.normal(size=(5, 4))
    reference = np.zeros((attribution.REFERENCE_ROWS, 4))
    values, base = attribution.shapley_values(lambda x: 1 + x[:, 0] + x[:, 1] + x[:, 2] * x[:, 3], x, reference, owners)
    half = x[:, 2] * x[:, 3] / 2
    np.testing.assert_allclose(values, np.column_stack([x[:, 0] + x[:, 1], half, half]))
    assert base == 1


def test_each_has_a_plot(ads):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    (panel,) = ks.plots.importances(ads).axes
    assert [bar.get_width() for bar in panel.patches] == sorted(ads.feature_importances_, reverse=True)
    assert panel.get_yticklabels()[-1].get_text() == r"\$noise"
    table = ads.explain(LOG[:2])
    (panel,) = ks.plots.explanation(table, 1).axes
    assert sum(bar.get_width() for bar in panel.patches) == pytest.approx(table.iloc[1, 1:].sum())
    assert ks.plots.interactions(ads.interactions_).axes[0].get_title() == "1 of 6 pairs kept"
    pyplot.close("all")


def test_dicts_are_rows(ads):
    rows = LOG[:3].assign(price=[0.5, None, 0.25])
    records = rows.to_dict("records")
    del records[1]["price"]
    np.testing.assert_allclose(ads.predict_proba(records), ads.predict_proba(rows))
    np.testing.assert_allclose(ads.predict_proba(records[0]), ads.predict_proba(rows[:1]))
    with pytest.raises(ValueError, match="price"):
        ads.predict_proba(records[1])
    with pytest.raises(ValueError, match="one row"):
        ads.predict_proba(rows.to_dict("list"))
