import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import keras_seq as ks
from keras_seq.estimators import ClickClassifier
from keras_seq.estimators._base import training
from keras_seq.estimators.clicks import _reading
from keras_seq.estimators.clicks._scratch import scratch_folder
from tests.helpers import may_be_given_away, may_learn_nothing, tensorflow_only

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
    monkeypatch.setattr(training, "train", lambda model, batches, held, *_: given.append((batches, held)) or 1)
    return given


@pytest.mark.slow
def test_the_defaults_find_the_tags_and_the_history_and_all_is_stored(ads, tmp_path):
    assert roc_auc_score(Y[2000:], ads.predict_proba(LOG[2000:])[:, 1]) > 0.99
    assert ads.interactions_["fields"][0] == ("item", "seen")
    ads.save(tmp_path / "ads.keras")
    loaded = ks.estimators.load(tmp_path / "ads.keras")
    assert loaded.interactions_.equals(ads.interactions_)
    assert loaded.feature_importances_.equals(ads.feature_importances_)
    LOG[:5].to_csv(tmp_path / "new.csv", index=False)
    np.testing.assert_array_equal(loaded.predict_proba(tmp_path / "new.csv"), ads.predict_proba(LOG[:5]))
    np.testing.assert_allclose(ads.predict_proba(LOG[:1]), ads.predict_proba(LOG[:5])[:1], atol=1e-6)


@may_learn_nothing
@tensorflow_only
def test_a_saved_model_takes_raw_columns(seen, tmp_path):
    import tensorflow as tf

    ads = ClickClassifier(**QUICK).fit(LOG, Y)
    ads.export(tmp_path / "export")
    row = {"item": [float(ITEMS[0])], "seen": [LOG["seen"][0].astype(str).tolist()], "tags": [LOG["tags"][0]]}
    loaded = tf.saved_model.load(tmp_path / "export")
    served = loaded.serve({**row, "day": [str(LOG["day"][0])]})
    np.testing.assert_allclose(served, ads.predict_proba(LOG[:1]), atol=1e-6)


def trained_rows(batches, steps=200):
    return {row.tobytes() for x, _, _ in itertools.islice(batches.as_numpy_iterator(), steps) for row in x}


@may_learn_nothing
@pytest.mark.parametrize("way", ["named", "sorted", "newest first, in a file"])
def test_the_latest_rows_are_held_out_and_then_trained_on(way, seen, capsys, tmp_path):
    log = LOG.assign(y=Y) if way == "named" else LOG.assign(y=Y).sort_values("day", ascending=way == "sorted")
    log.to_parquet(tmp_path / "log.parquet")
    data = (tmp_path / "log.parquet", "y") if "file" in way else (log.drop(columns="y"), log["y"])
    ads = ClickClassifier(["additive"], time="day" if way == "named" else None).fit(*data)
    printed = capsys.readouterr().out
    assert "seen  tokens (40 values" in printed
    assert "Holding out the latest rows." in printed
    (first, held), (second, none) = seen
    latest = {row.tobytes() for row in ads.encoder_.transform(LOG.nlargest(240, "day"))}
    assert trained_rows(held) == latest
    assert not trained_rows(first) & latest
    assert trained_rows(second) >= latest
    assert none is None


@may_learn_nothing
def test_copies_stay_on_one_side_and_rows_that_recur_do_not(seen):
    oversampled = np.tile(np.arange(800), 3)
    assert "copies" in ClickClassifier(**QUICK).fit(LOG.iloc[oversampled], Y[oversampled]).held_out_["how"]
    assert not trained_rows(seen[0][0]) & trained_rows(seen[0][1])
    stores = pd.DataFrame({"store": RNG.integers(300, size=SIZE)}).assign(region=lambda frame: frame["store"] // 9)
    for frame, y in (stores, Y), (stores[["store"]], stores["store"] % 2):
        assert ClickClassifier(**QUICK).fit(frame, y).held_out_["how"] == "rows at random"


@may_learn_nothing
def test_a_column_that_gives_the_label_away_is_named(seen):
    with pytest.warns(UserWarning, match="'bought_at' alone gives the label away"):
        ClickClassifier(**QUICK).fit(LOG.assign(bought_at=LOG["day"].where(Y == "yes")), Y)


def test_noise_with_a_rare_class_is_called_no_better_than_a_constant(capsys):
    with pytest.warns(UserWarning, match="no better than a constant"):
        ads = ClickClassifier(["additive"], random_state=0).fit(LOG[["item"]], RNG.random(SIZE) < 0.04)
    assert "balanced accuracy 0.5000, AUC" in capsys.readouterr().out
    assert ads.held_out_["score"] > 0.9


def test_the_table_of_a_killed_fit_is_deleted_by_the_next_and_a_live_one_is_not(tmp_path):
    with scratch_folder(tmp_path) as live:
        dead = shutil.copytree(live, tmp_path / f"{live.name}-dead")
        with scratch_folder(tmp_path):
            assert (live.exists(), dead.exists()) == (True, False)
    assert list(tmp_path.iterdir()) == []


@may_be_given_away
def test_files_larger_than_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(_reading, "_MAX_BYTES_IN_MEMORY", 0)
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
