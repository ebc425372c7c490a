import keras
import numpy as np
import pytest
from scipy import special
from sklearn import metrics

import keras_seq as ks
from tests.callbacks.runs import X, Y, make_model

pytestmark = pytest.mark.portable


def logs_for(data, width=1, loss="binary_crossentropy", **options):
    """The logs for a model whose predictions are its inputs."""
    model = keras.Sequential([keras.Input((width,)), keras.layers.Identity()])
    model.compile("sgd", loss)
    callback = ks.callbacks.AUC(data, batch_size=64, **options)
    logs = {}
    callback.set_model(model)
    callback.on_train_begin()
    callback.on_epoch_end(0, logs)
    return logs


@pytest.mark.parametrize("logits", [False, True])
@pytest.mark.parametrize("as_dataset", [False, True])
def test_binary_with_ties_and_weights(logits, as_dataset):
    z = np.random.normal(size=(301, 1)).round(1).astype("float32")
    p = special.expit(z)
    weights = np.random.random(301)
    y = np.random.random(301) < p[:, 0]
    data = (z if logits else p, y, weights)
    logs = logs_for(ks.data.array_dataset(*data, shuffle=True) if as_dataset else data)
    assert logs["val_auc"] == pytest.approx(metrics.roc_auc_score(y, p, sample_weight=weights), abs=1e-12)
    assert logs["val_log_loss"] == pytest.approx(metrics.log_loss(y, p, sample_weight=weights), rel=1e-6)


def test_small_logits_are_known_by_the_loss():
    logs = logs_for((np.array([[0.1], [0.9]]), [0, 1]), loss=keras.losses.BinaryCrossentropy(from_logits=True))
    assert logs["val_log_loss"] == pytest.approx(metrics.log_loss([0, 1], special.expit([0.1, 0.9])))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("one_hot", [False, True])
def test_multi_class(classes, one_hot):
    z = np.random.normal(size=(200, classes)).astype("float32")
    y = np.arange(200) % classes
    p = special.softmax(z, axis=1)
    auc = metrics.roc_auc_score(y, p[:, 1] if classes == 2 else p, multi_class="ovr")
    for outputs in (p, z):
        logs = logs_for((outputs, np.eye(classes)[y] if one_hot else y), classes, "mse")
        assert logs == pytest.approx({"val_auc": auc, "val_log_loss": metrics.log_loss(y, p)}, rel=1e-6)


def test_multi_label():
    p = np.random.random((200, 3)).astype("float32")
    y = np.random.random((200, 3)) < 0.4
    expected = {"val_auc": metrics.roc_auc_score(y, p), "val_log_loss": metrics.log_loss(y.ravel(), p.ravel())}
    assert logs_for((p, y), 3) == pytest.approx(expected, rel=1e-6)


def test_groups():
    p = np.random.random((200, 1)).round(1)
    y = np.random.random(200) < 0.4
    groups = np.random.choice(["a", "b", "c"], 200, p=[0.6, 0.3, 0.1])
    y[groups == "c"] = 0
    aucs = [metrics.roc_auc_score(y[groups == group], p[groups == group]) for group in "ab"]
    sizes = [sum(groups == group) for group in "ab"]
    assert logs_for((p, y), groups=groups)["val_group_auc"] == pytest.approx(np.average(aucs, weights=sizes))
    with pytest.raises(ValueError, match="cannot follow shuffled"):
        ks.callbacks.AUC(ks.data.array_dataset(p, y, shuffle=True), groups=groups)


def test_one_class_and_bad_data():
    with pytest.warns(UserWarning, match="only one class"):
        assert np.isnan(logs_for((np.ones((3, 1)) / 2, [1, 1, 1]))["val_auc"])
    with pytest.raises(ValueError, match=r"from 0 to 1. Received: -1"):
        logs_for((np.ones((2, 1)) / 2, [-1, 1]))
    with pytest.raises(ValueError, match="must have an end"):
        ks.callbacks.AUC(ks.data.array_dataset(X, Y, repeat=True))


@pytest.mark.parametrize("source", ["callback", "metric"])
def test_drives_the_stock_monitors_without_a_mode(tmp_path, source):
    model = make_model()
    model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy", metrics=[ks.metrics.PreciseAUC()])
    monitors = [
        keras.callbacks.EarlyStopping("val_auc", patience=9),
        keras.callbacks.ModelCheckpoint(tmp_path / "m.keras", "val_auc", save_best_only=True),
        keras.callbacks.ReduceLROnPlateau("val_auc", min_delta=0),
    ]
    first = [ks.callbacks.AUC((X, Y), every_epochs=2)] if source == "callback" else []
    logs = model.fit(X, Y, validation_data=(X, Y), epochs=6, verbose=0, callbacks=first + monitors).history
    history = logs["val_auc"]
    assert np.isnan(history).tolist() == [source == "callback", False] * 3
    assert np.nanmax(history) > np.nanmin(history)
    assert [monitor.best for monitor in monitors] == [np.nanmax(history)] * 3
