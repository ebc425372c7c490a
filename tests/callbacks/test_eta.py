import re
import types
from unittest import mock

import keras
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import keras_seq as ks
from keras_seq.callbacks.eta import _callback as eta
from keras_seq.callbacks.eta import _display
from tests.callbacks.runs import Stop, X, Y, make_model, train

pytestmark = pytest.mark.portable


@pytest.fixture
def lines(monkeypatch):
    """A list that collects every line that is shown, and a callback class that drives a false clock.

    By that clock a step takes 20 s, compiling 1000 s and a validation batch 10 s.
    """
    shown = []
    clock = types.SimpleNamespace(now=0.0)
    monkeypatch.setattr(eta, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(_display.Display, "show", lambda _, share, parts, final: shown.append(", ".join(parts)))

    class Clock(keras.callbacks.Callback):
        compiled = False

        def on_train_batch_end(self, batch, logs):
            clock.now += 20 if self.compiled else 1020
            self.compiled = True

        def on_test_batch_end(self, batch, logs):
            clock.now += 10

    return shown, Clock


def test_estimate_allows_for_validation_and_leaves_out_compilation(lines):
    shown, clock = lines
    train(None, clock(), ks.callbacks.ETA(), epochs=5)
    # 26 steps and 4 validations of 3 batches are left.
    assert re.fullmatch(
        r"epoch 2/5, step 2/7, 10:40 left, ends .*, loss .*, 0 examples/s, lr 0.03.*, val_loss .*", shown[8]
    )
    assert shown[-1].startswith("epoch 5/5, step 7/7, took 30:50")


def test_estimate_after_a_resume(lines, tmp_path):
    shown, clock = lines
    train(tmp_path, Stop("stop", "train_batch_end", 10), epochs=5)
    train(tmp_path, clock(), ks.callbacks.ETA(), epochs=5)
    assert shown[0].startswith("epoch 2/5, step 4/7, loss")
    assert shown[5].startswith("epoch 3/5, step 2/7, 07:50 left")


def test_loss_and_auc_cover_the_window(lines):
    shown, clock = lines
    model = keras.Sequential([keras.Input((4, 3)), keras.layers.Flatten(), keras.layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.SGD(0.0), "binary_crossentropy", metrics=[ks.metrics.PreciseAUC()])
    model.fit(X[:60], Y[:60], batch_size=10, shuffle=False, verbose=0, callbacks=[clock(), ks.callbacks.ETA(window=2)])
    loss, auc = map(float, re.search(r"loss ([\d.]+), auc ([\d.]+)", shown[-1]).groups())
    assert loss == pytest.approx(model.evaluate(X[40:60], Y[40:60], verbose=0)[0], abs=1e-3)
    assert auc == pytest.approx(roc_auc_score(Y[40:60], model.predict(X[40:60], verbose=0)), abs=1e-4)


def test_a_log_file_gets_few_plain_lines(capsys):
    data = ks.data.array_dataset(X, Y, batch_size=10).filter(lambda x, y: np.True_)
    make_model().fit(data, epochs=3, shuffle=False, verbose=0, callbacks=[ks.callbacks.ETA()])
    output = capsys.readouterr().out
    assert output.splitlines()[0].startswith("epoch 1/3, step 1/?")
    assert output.splitlines()[-1].startswith("100% epoch 3/3, step 7/7")
    assert len(output.splitlines()) < 5
    assert not set(output) & set("\r\x1b")


def pictures_given_to(function):
    contents = [call.args[0] for call in function.call_args_list]
    return [content["image/png"] for content in contents if "image/png" in content]


def test_a_notebook_gets_one_picture_that_is_redrawn(monkeypatch):
    monkeypatch.setattr("IPython.get_ipython", mock.Mock())
    display = mock.Mock()
    monkeypatch.setattr("IPython.display.display", display)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(np.ones((2, 1)), np.ones(2), epochs=2, verbose=0, callbacks=[ks.callbacks.ETA(plot=True)])
    first = pictures_given_to(display)
    last = pictures_given_to(display.return_value.update)
    assert len(first) == len(last) == 1
    assert first != last
