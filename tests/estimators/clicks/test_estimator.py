import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import check_estimator

import keras_seq as ks
from keras_seq.estimators import ClickClassifier
from keras_seq.estimators._base import training
from keras_seq.estimators.clicks import _estimator
from keras_seq.estimators.clicks._rows import Rows, split
from tests.helpers import tensorflow_only

RNG, SIZE = np.random.default_rng(0), 2400
ITEMS, TASTES = RNG.integers(40, size=SIZE), RNG.integers(2, size=SIZE)
LOG = pd.DataFrame(
    {
        "item": ITEMS,
        "seen": [2 * RNG.integers(20, size=RNG.integers(1, 4)) + taste for taste in TASTES],
        "tags": ["|".join(RNG.choice(list("abcdef"), 2, replace=False)) for _ in range(SIZE)],
        "day": pd.Timestamp("2024-03-01") + pd.to_timedelta(RNG.permutation(SIZE), "h"),
    }
)
SUITS, TAGGED = ITEMS % 2 == TASTES, LOG["tags"].str.contains("a").to_numpy()
Y = np.where(SUITS | TAGGED, "yes", "no")
QUICK = {"members": ["pairs"], "random_state": 0, "verbose": 0}


@pytest.fixture(scope="module")
def ads():
    return ClickClassifier(random_state=0, verbose=0).fit(LOG[:2000], Y[:2000])


@pytest.fixture
def seen(monkeypatch):
    """Skips training, and lists what each member would have been given."""
    given = []
    monkeypatch.setattr(training, "train", lambda model, batches, held, *_: given.append((batches, held)))
    return given


@pytest.mark.slow
def test_the_defaults_find_the_tags_and_the_history_and_all_is_stored(ads, tmp_path):
    assert roc_auc_score(Y[2000:], ads.predict_proba(LOG[2000:])[:, 1]) > 0.99
    assert {name.partition(".")[0] for name in ads.interactions_["fields"][0]} == {"item", "seen"}
    ads.save(tmp_path / "ads.keras")
    loaded = ks.estimators.load(tmp_path / "ads.keras")
    assert loaded.interactions_.equals(ads.interactions_)
    LOG[:5].to_csv(tmp_path / "new.csv", index=False)
    np.testing.assert_array_equal(loaded.predict_proba(tmp_path / "new.csv"), ads.predict_proba(LOG[:5]))
    np.testing.assert_allclose(ads.predict_proba(LOG[:1]), ads.predict_proba(LOG[:5])[:1], atol=1e-6)


@tensorflow_only
def test_a_saved_model_takes_raw_columns(seen, tmp_path):
    import tensorflow as tf

    ads = ClickClassifier(**QUICK).fit(LOG, Y)
    ads.export(tmp_path / "export")
    row = {"item": [float(ITEMS[0])], "seen": [LOG["seen"][0].astype(str).tolist()], "tags": [LOG["tags"][0]]}
    loaded = tf.saved_model.load(tmp_path / "export")
    served = loaded.serve({**row, "day": [str(LOG["day"][0])]})
    np.testing.assert_allclose(served, ads.predict_proba(LOG[:1]), atol=1e-6)


def test_it_says_what_it_took_each_column_to_be_and_holds_out_the_latest_rows(seen, capsys):
    ads = ClickClassifier(["additive"], time="day").fit(LOG, Y)
    assert "seen  tokens (40 values" in capsys.readouterr().out
    ((batches, held),) = seen
    np.testing.assert_array_equal(held[0], ads.encoder_.transform(LOG.nlargest(240, "day").sort_index()))
    assert len(batches) == (SIZE - 240) // batches.batch_size


@pytest.mark.parametrize("times", [None, np.arange(100)[::-1]])
def test_no_group_lies_on_both_sides(times):
    groups = np.arange(100) // 3
    train, held = split(Rows(groups[:, None], groups % 2, np.ones(100)), 0.2, times, groups, RNG)
    assert not set(held.x[:, 0]) & set(groups[train.weights > 0])
    assert len(held.y) + train.weights.sum() == 100
    assert 18 <= len(held.y) <= 22


def test_files_larger_than_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(_estimator, "_MAX_BYTES_IN_MEMORY", 0)
    table = LOG.assign(y=np.where(TAGGED, 1, -1), shown=1 + ITEMS % 2, note="x").sort_values("y")
    table[:1000].to_csv(tmp_path / "a.csv", index=False)
    table[1000:].to_parquet(tmp_path / "b.parquet")
    options = {"time": "day", "read_options": {"drop": ["note"]}, "checkpoint_dir": tmp_path / "run"}
    ads = ClickClassifier(["additive"], **options, verbose=0)
    ads.fit([tmp_path / "a.csv", tmp_path / "b.parquet"], "y", sample_weight="shown", groups="item")
    assert list(ads.feature_names_in_) == list(LOG)
    assert ads.predict(LOG).tolist() == table["y"].sort_index().tolist()
    assert [path.name[:4] for path in (tmp_path / "run").iterdir()] == ["fit-"]


@pytest.mark.parametrize(
    ("options", "x", "y", "message"),
    [
        ({}, LOG, ITEMS % 3, "Only binary classification"),
        ({}, LOG, ["no"] * SIZE, "one class only"),
        ({}, LOG, Y[1:], "one entry for each"),
        ({}, LOG, "y", r"frame\.pop"),
        ({"time": "days"}, LOG, Y, "`time` must name a column.*Did you mean 'day'"),
        ({"time": "day"}, LOG.assign(day=LOG["day"].where(ITEMS > 0)), Y, "Each row needs its time"),
        ({"read_options": {"seperator": ";"}}, LOG, Y, "`read_options` must be one of"),
    ],
)
def test_mistakes(options, x, y, message):
    with pytest.raises(ValueError, match=message):
        ClickClassifier(**QUICK, **options).fit(x, y)


@pytest.mark.thorough
@pytest.mark.portable
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    results = check_estimator(ClickClassifier(["additive"], verbose=0), on_fail=None)
    failed = {each["check_name"]: repr(each["exception"])[:300] for each in results if each["status"] == "failed"}
    # Repeating a row changes the batches and the split, so it is not the same as weighing it.
    assert "Comparing the output" in failed.pop("check_sample_weight_equivalence_on_dense_data")
    assert failed == {}
