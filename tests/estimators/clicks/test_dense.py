"""The members "numbers" and "statistics"."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from keras_seq.data import FieldEncoder
from keras_seq.estimators import ClickClassifier
from keras_seq.estimators.clicks import _dense, _reading
from tests.helpers import may_learn_nothing, tensorflow_only

RNG = np.random.default_rng(0)
STATISTICS = {"members": ["statistics"], "random_state": 0, "verbose": 0}


def ids(rows, **sizes):
    return pd.DataFrame({name: [f"{name}{i}" for i in RNG.integers(size, size=rows)] for name, size in sizes.items()})


def liked(rows):
    """The label follows the combination of a shop and an item, and neither alone."""
    frame = ids(rows, shop=12, item=12).assign(price=RNG.random(rows))
    numbers = [frame[name].str[4:].astype(int) for name in ("shop", "item")]
    return frame, np.where((numbers[0] + numbers[1]) % 2 == (RNG.random(rows) < 0.95), "yes", "no")


@pytest.mark.portable
def test_numbers_learns_a_ratio():
    size, shape = RNG.normal(size=(1400, 1)), RNG.normal(size=(1400, 2))
    frame = pd.DataFrame(np.exp(size + 0.3 * shape), columns=["a", "b"])
    y = shape[:, 0] > shape[:, 1]
    ads = ClickClassifier(random_state=0, verbose=0).fit(frame[:1000], y[:1000])
    assert list(ads.members_["name"]) == ["numbers"]
    assert ads.held_out_["rows"] == 1000
    assert roc_auc_score(y[1000:], ads.predict_proba(frame[1000:])[:, 1]) > 0.99


@may_learn_nothing
@pytest.mark.parametrize("table", ["common ids", "rare ids", "copies", "by time"])
def test_no_label_of_noise_reaches_its_own_features(table):
    frame = ids(3000, a=6, b=40, c=300) if table == "common ids" else ids(3000, a=1500, b=800, c=30)
    y = RNG.random(3000) < 0.4
    if table == "copies":
        copied = RNG.permutation(np.tile(np.arange(1500), 2))
        frame, y = frame.iloc[copied], y[copied]
    time = "at" if table == "by time" else None
    ads = ClickClassifier(**STATISTICS, time=time).fit(frame.assign(at=RNG.random(3000)) if time else frame, y)
    assert abs(ads.held_out_["auc"] - 0.5) < (0.1 if time else 0.045)
    assert ads.held_out_["loss"] > ads.held_out_["constant_loss"] - 0.01
    assert ads.feature_importances_.max() < 0.01


@may_learn_nothing
def test_the_totals_of_small_categories_give_no_held_out_label_away():
    """With totals that include the held-out rows, these networks reach an AUC of 0.69 on this noise."""
    rng = np.random.default_rng(2)
    sizes = {"a": 4, "b": 5, "c": 6, "d": 40, "e": 3}
    frame = pd.DataFrame({name: [f"{name}{i}" for i in rng.integers(size, size=1500)] for name, size in sizes.items()})
    ads = ClickClassifier(["statistics"], random_state=2, verbose=0).fit(frame, rng.random(1500) < 0.4)
    assert ads.held_out_["auc"] < 0.545


def test_the_statistics_count_the_rows_of_a_file_that_lie_beyond_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(_reading, "_MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(_dense, "_SAMPLE_BYTES", 40_000)
    frame, y = liked(4000)
    frame.assign(y=y).to_csv(tmp_path / "log.csv", index=False)
    ads = ClickClassifier(**STATISTICS).fit(tmp_path / "log.csv", "y")
    assert ads.held_out_["rows"] < 1300
    assert ads.held_out_["auc"] > 0.9
    (layer,) = [each for each in ads.model_.get_layer("statistics").layers if hasattr(each, "totals")]
    np.testing.assert_allclose(layer.get_weights()[-1], [4000, np.sum(y == "yes")])


@pytest.mark.slow
@tensorflow_only
@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_an_export_has_all_that_a_server_needs(format, tmp_path):
    frame, y = liked(1000)
    ads = ClickClassifier(["numbers", "statistics"], random_state=0, verbose=0).fit(frame, y)
    path = tmp_path / f"ads.{format.replace('litert', 'tflite')}"
    ads.export(path, format)
    x = ads.encoder_.transform(frame[:1])
    if format == "onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        notes = json.loads(session.get_modelmeta().custom_metadata_map["keras_seq"])
        (tmp_path / "encoder.json").write_text(json.dumps(notes["encoder"]))
        np.testing.assert_array_equal(FieldEncoder.load(tmp_path / "encoder.json").transform(frame[:1]), x)
        assert notes["classes"] == ["no", "yes"]
        (served,) = session.run(None, {"ids": x})
    else:
        assert b"shop11" in path.read_bytes()
        runner = pytest.importorskip("ai_edge_litert.interpreter").Interpreter(str(path)).get_signature_runner()
        (served,) = runner(ids=x).values()
    np.testing.assert_allclose(served, ads.predict_proba(frame[:1]), atol=1e-5)


@pytest.mark.slow
@pytest.mark.thorough
def test_two_thousand_columns_fit_and_a_member_that_cannot_take_them_says_so():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 2000)).astype("float32"))
    y = frame.iloc[:, :200].sum(axis=1) > 0
    assert ClickClassifier(random_state=0, verbose=0).fit(frame, y).held_out_["auc"] > 0.6
    with pytest.raises(ValueError, match=r'takes up to 632.*has 2000.*Leave `members` at "auto"'):
        ClickClassifier(["pairs"], verbose=0).fit(frame, y)
