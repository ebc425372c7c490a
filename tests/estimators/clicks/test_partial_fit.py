import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import keras_seq as ks
from keras_seq.estimators import ClickClassifier

pytestmark = pytest.mark.portable

RNG = np.random.default_rng(0)


def day(rows, first_ad):
    """Each day has other ads, of which the even ones are liked."""
    ads = first_ad + RNG.integers(30, size=rows)
    frame = pd.DataFrame({"ad": [f"ad{each}" for each in ads], "price": RNG.random(rows)})
    return frame, np.where((ads % 2 == 0) == (RNG.random(rows) < 0.9), "yes", "no")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("ads") / "ads.keras"
    ClickClassifier(["statistics", "pairs"], random_state=0, verbose=0).partial_fit(*day(600, 0)).save(path)
    return path


def auc(ads, frame, y):
    return roc_auc_score(y, ads.predict_proba(frame)[:, 1])


@pytest.mark.filterwarnings("ignore:.*unlike the data")
@pytest.mark.parametrize("form", ["table", "file"])
def test_a_loaded_estimator_learns_new_values_and_keeps_the_old(form, saved, tmp_path):
    ads = ks.estimators.load(saved)
    tomorrow = day(400, 30)
    assert auc(ads, *tomorrow) < 0.6
    frame, y = day(600, 30)
    frame.assign(y=y).to_csv(tmp_path / "today.csv", index=False)
    ads.partial_fit(*((frame, y) if form == "table" else (tmp_path / "today.csv", "y")))
    ads.save(tmp_path / "again.keras")
    ads = ks.estimators.load(tmp_path / "again.keras")
    assert auc(ads, *tomorrow) > 0.85
    assert auc(ads, *day(400, 0)) > 0.85
    assert ads.explain(frame[:1]).shape == (1, 3)


def test_one_row_changes_little_and_a_refused_call_nothing(saved):
    ads = ks.estimators.load(saved)
    frame, y = day(50, 0)
    before = ads.predict_proba(frame)
    with pytest.raises(ValueError, match="maybe"):
        ads.partial_fit(day(50, 30)[0], ["maybe"] * 50)
    assert ads.encoder_.fields_["ad"].size == 32
    np.testing.assert_array_equal(ads.predict_proba(frame), before)
    np.testing.assert_allclose(ads.partial_fit(frame[:1], y[:1]).predict_proba(frame), before, atol=0.1)
