"""Checkpoint hands back only the model that was asked for."""

import os
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_seq as ks
from keras_seq._core import digests
from keras_seq.callbacks import Checkpoint
from keras_seq.callbacks.checkpoint import _digests, _folder, _format
from tests.callbacks.kinds import X, Y
from tests.helpers import tensorflow_only, thorough

pytestmark = pytest.mark.portable

ONE_ROW_CHANGED = X + (np.arange(len(X)) == 13)[:, None, None]


def build(loss="binary_crossentropy", rate=0.1, momentum=0.5, l2=0.0, **options):
    keras.utils.set_random_seed(0)
    head = keras.layers.Dense(1, "sigmoid", kernel_regularizer=keras.regularizers.L2(l2))
    model = keras.Sequential([keras.Input((3, 2)), keras.layers.Flatten(), head])
    model.compile(keras.optimizers.SGD(rate, momentum), loss, **options)
    return model


def fit(model, *callbacks, **options):
    options = {"x": X, "y": Y, "epochs": 1, "shuffle": False, **options}
    return model.fit(**options, verbose=0, callbacks=list(callbacks)).history


def scaled_error(factor):
    return lambda y, prediction: factor * keras.losses.mean_squared_error(y, prediction)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    fit(build(), Checkpoint(folder))
    return folder


@pytest.mark.parametrize(
    ("compiled", "given", "words"),
    [
        ({}, {"x": ONE_ROW_CHANGED}, "values have changed"),
        ({}, {"sample_weight": Y + 1}, "values have changed"),
        ({}, {"batch_size": 5}, "batch size"),
        ({}, {"validation_data": (X, Y)}, "validation data has changed"),
        ({"loss": "mse"}, {}, "the loss has changed"),
        ({"loss_weights": 2.0}, {}, "the loss has changed"),
        ({"l2": 0.1}, {}, "the loss has changed"),
        ({"momentum": 0.9}, {}, "optimizer's settings have changed"),
        ({"rate": 0.2}, {}, "learning rate has changed"),
    ],
)
def test_a_finished_run_refuses_another_task_and_changes_nothing(finished, compiled, given, words):
    model = build(**compiled)
    weights = model.get_weights()
    files = {path: path.read_bytes() for path in finished.iterdir()}
    with pytest.raises(ValueError, match=f"nothing left to train.*{words}.*Raise `epochs`.*resume=False"):
        fit(model, Checkpoint(finished), **given)
    np.testing.assert_equal(model.get_weights(), weights)
    assert float(model.optimizer.learning_rate.numpy()) == pytest.approx(compiled.get("rate", 0.1))
    assert {path: path.read_bytes() for path in finished.iterdir()} == files


@pytest.mark.parametrize("make", [keras.losses.Huber, scaled_error])
def test_a_loss_is_known_by_its_settings(tmp_path, make):
    trained = fit(build(make(1.0)), Checkpoint(tmp_path))
    assert fit(build(make(1.0)), Checkpoint(tmp_path)) == trained
    with pytest.raises(ValueError, match="the loss has changed"):
        fit(build(make(2.0)), Checkpoint(tmp_path))


def slices(x):
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices((x, Y)).batch(4)


def generator(x):
    return ((x[::-1][6:10], Y[:4]) for _ in range(3))


@tensorflow_only
@pytest.mark.filterwarnings("ignore:Your input ran out of data")
@pytest.mark.parametrize("make", [slices, thorough(generator)])
def test_a_finished_run_refuses_other_data_of_any_kind(tmp_path, make):
    trained = fit(build(), Checkpoint(tmp_path), x=make(X), y=None)
    assert fit(build(), Checkpoint(tmp_path), x=make(X), y=None) == trained
    with pytest.raises(ValueError, match="nothing left to train"):
        fit(build(), Checkpoint(tmp_path), x=make(ONE_ROW_CHANGED.astype("float32")), y=None)


def test_an_earlier_fit_of_a_script_is_passed_over_only_for_its_own_data(tmp_path):
    model = build()
    fit(model, Checkpoint(tmp_path))
    fit(model, Checkpoint(tmp_path), initial_epoch=1, epochs=2)
    with pytest.raises(ValueError, match="values have changed"):
        fit(build(), Checkpoint(tmp_path), x=-X)


def test_other_data_gets_a_whole_epoch_where_the_old_was_stopped_in_one(tmp_path):
    stopper = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: setattr(stopper.model, "stop_training", batch >= 3)
    )
    fit(build(), stopper, Checkpoint(tmp_path), batch_size=4)
    model = build()
    fit(model, stopper, Checkpoint(tmp_path), x=X[:8], y=Y[:8], batch_size=4)
    assert int(model.optimizer.iterations.numpy()) == 4 + 2


def test_every_value_is_digested(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_PIECE_VALUES", 64)
    x = np.zeros((3000, 2, 1), "uint8")
    labels = np.zeros(3000, int)
    found = []
    for name in ("before", "after"):
        ks.data.write_fixed_length(tmp_path / name, x, labels)
        windows = ks.data.window_dataset(x[:, 1], labels, 2, stride=100)
        kinds = [x, ks.data.array_dataset(x), ks.data.fixed_length_dataset(tmp_path / name, (2, 1)), windows]
        found.append([_digests.content_digests(data) for data in kinds])
        x[2911, 1] = 1
    assert all(before != after for before, after in zip(*found, strict=True))


@tensorflow_only
def test_every_record_and_the_choice_of_label_are_digested(tmp_path):
    for name, last in {"old": 0, "new": 1}.items():
        ks.data.write_tfrecords(tmp_path / name, ({"a": 0, "b": last * (n == 99)} for n in range(100)))
    choices = [("old", "a"), ("old", "b"), ("new", "b")]
    found = [_digests.content_digests(ks.data.tfrecord_dataset(tmp_path / name, label))[0] for name, label in choices]
    assert len(set(found)) == 3


def test_sampled_digests_of_the_older_format_are_not_taken_for_other_data(tmp_path, monkeypatch):
    monkeypatch.setattr(_digests, "_SAMPLE_BYTES", 200)
    trained = fit(build(), Checkpoint(tmp_path), validation_data=(X, Y))
    folder = _folder.CheckpointFolder(tmp_path)
    state = folder.load()
    older = {key: state["given"][key] for key in ("steps", "loaders", "arrays", "seeds", "class_weight")}
    older |= {"content": [state["given"]["sample"]], "validation": [_digests.sample_digest((X, Y))]}
    assert older["content"] != state["given"]["content"]
    with monkeypatch.context() as patch:
        patch.setattr(_format, "VERSION", 2)
        folder.save({**state, "given": older}, keep=1)
    assert fit(build(), Checkpoint(tmp_path), validation_data=(X, Y)) == trained
    with pytest.raises(ValueError, match="values have changed"):
        fit(build(), Checkpoint(tmp_path), x=-X, validation_data=(X, Y))


def test_best_starts_again_with_new_data(tmp_path):
    def script(y, epochs):
        model = build(rate=0.5)
        stopping = keras.callbacks.EarlyStopping(patience=9, restore_best_weights=True)
        checkpoint = Checkpoint(tmp_path, monitor="val_loss")
        return model, fit(model, stopping, checkpoint, y=y, validation_data=(X, y), epochs=epochs)["val_loss"]

    easy = (X[:, 0, 0] > 0).astype("float32")
    script(easy, 4)
    model, losses = script(1 - easy, 6)
    assert min(losses[:4]) < min(losses[4:])
    assert model.evaluate(X, 1 - easy, verbose=0) == pytest.approx(min(losses[4:]))
    model = build()
    Checkpoint(tmp_path).restore(model, "best")
    assert model.evaluate(X, 1 - easy, verbose=0) == pytest.approx(min(losses[4:]))
    assert (tmp_path / "earlier-1/best.keras").exists()
    with pytest.raises(ValueError, match="chosen by 'val_loss', not 'loss'"):
        Checkpoint(tmp_path, monitor="loss").restore(model, "best")


@pytest.mark.parametrize(
    ("kind", "name", "best"), [(keras.metrics.AUC, "prc", 3), (keras.metrics.MeanAbsoluteError, "inaccuracy", 1)]
)
def test_the_direction_is_the_metrics_own(tmp_path, kind, name, best):
    scores = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update({name: [2, 3, 1, 2][epoch]}))
    fit(build(metrics=[kind(name=name)]), scores, Checkpoint(tmp_path, monitor=name), epochs=4)
    assert _folder.CheckpointFolder(tmp_path).load()["progress"]["best"] == {name: best}


@pytest.mark.parametrize(
    ("monitor", "words"),
    [("los", "Did you mean 'loss'"), ("val_loss", "no `validation_data`"), ("true_positives", 'Pass mode="max"')],
)
def test_a_monitor_that_cannot_choose_is_refused_in_the_first_epoch(tmp_path, monitor, words):
    model = build(metrics=[keras.metrics.TruePositives(name="true_positives")])
    with pytest.raises(ValueError, match=words):
        fit(model, Checkpoint(tmp_path, monitor=monitor), epochs=3)
    assert model.history.epoch == [0]


def test_a_history_that_is_held_open_is_written_later(tmp_path, monkeypatch, capsys):
    refusals = [PermissionError, PermissionError]

    def replace(source, target):
        if Path(target).name == "history.csv" and refusals:
            raise refusals.pop()
        os.replace(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    fit(build(), Checkpoint(tmp_path), epochs=3)
    assert capsys.readouterr().out.count("holds history.csv open") == 1
    assert len((tmp_path / "history.csv").read_text().splitlines()) == 4
