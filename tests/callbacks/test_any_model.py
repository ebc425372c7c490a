"""The callbacks in models such as those of Keras's own examples."""

import re

import keras
import numpy as np
import pytest
import scipy.sparse
from sklearn.metrics import roc_auc_score

from keras_seq.callbacks import AUC, ETA, LearningRateDecay, Validate
from tests.callbacks import kinds
from tests.callbacks.kinds import X, Y, outcome, train
from tests.helpers import numpy, tensorflow_only

pytestmark = pytest.mark.portable
with_a_gan = pytest.mark.skipif(kinds.adversaries not in kinds.MODELS, reason="this backend has one optimizer a model")


def logistic(optimizer="sgd", **options):
    model = keras.Sequential([keras.Input((6,), **options), keras.layers.Dense(1, "sigmoid")])
    model.compile(optimizer, "binary_crossentropy")
    return model


FLAT = X.reshape(-1, 6)


@pytest.mark.parametrize("swap_first", [False, True])
def test_auc_and_validate_score_the_averaged_weights_and_leave_no_trace(swap_first):
    def fit(*callbacks):
        keras.utils.set_random_seed(0)
        model = logistic(keras.optimizers.SGD(0.5, use_ema=True, ema_momentum=0.8))
        swap = [keras.callbacks.SwapEMAWeights(swap_on_epoch=swap_first)]
        model.fit(FLAT, Y, batch_size=4, epochs=2, validation_data=(FLAT, Y), verbose=0, callbacks=[*swap, *callbacks])
        return model

    scored = fit(AUC((FLAT, Y)), Validate((FLAT, Y), 5, prefix="mid_"))
    for name in "val_log_loss", "mid_loss":
        assert scored.history.history[name] == pytest.approx(scored.history.history["val_loss"], abs=1e-5)
    assert outcome(scored)[0] == outcome(fit())[0]


def test_evaluating_leaves_a_recurrent_state_as_it_was():
    scored = train(kinds.arrays, kinds.stateful, AUC((X, Y), batch_size=4), Validate((X, Y), 3, batch_size=4))
    assert outcome(scored)[0] == outcome(train(kinds.arrays, kinds.stateful))[0]


def test_auc_leaves_out_masked_steps():
    model = keras.Sequential([keras.Input((3, 2)), keras.layers.Masking(), keras.layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy")
    y = (X[..., :1] > 0).astype("float32")
    real = X.any(axis=-1)
    logs = model.fit(X, y, validation_data=(X, y), verbose=0, callbacks=[AUC((X, y))]).history
    assert logs["val_auc"][0] == pytest.approx(roc_auc_score(y[real], model.predict(X, verbose=0)[real]))
    assert logs["val_log_loss"] == pytest.approx(logs["val_loss"], abs=1e-5)


@tensorflow_only
def test_auc_tells_saturated_predictions_apart_by_their_logits():
    model = logistic(keras.optimizers.SGD(0.0))
    x = np.abs(FLAT) * 100 + 20
    model.set_weights([np.ones((6, 1)), np.zeros(1)])
    logs = model.fit(x, Y, validation_data=(x, Y), verbose=0, callbacks=[AUC((x, Y))]).history
    assert logs["val_auc"][0] == pytest.approx(roc_auc_score(Y, x.sum(axis=1)))
    assert logs["val_log_loss"] == pytest.approx(logs["val_loss"], rel=1e-5)


@pytest.mark.parametrize(("as_dict", "output"), [(False, 1), (False, "class"), (True, "class")])
def test_auc_picks_one_of_several_outputs_or_refuses_before_the_first_step(as_dict, output):
    inputs = keras.Input((6,))
    outputs = {name: keras.layers.Dense(1, name=name)(inputs / 99) for name in ("size", "class")}
    y = {"size": FLAT[:, :1], "class": Y}
    loss = {"size": "mse", "class": keras.losses.BinaryCrossentropy(True)}
    if not as_dict:
        outputs = list(outputs.values())
        y = list(y.values())
        loss = list(loss.values())
    model = keras.Model(inputs, outputs)
    model.compile("sgd", loss)
    with pytest.raises(ValueError, match=r"has \[.*'class'.*Choose it with `output`"):
        model.fit(FLAT, y, verbose=0, callbacks=[AUC((FLAT, y))])
    assert numpy(model.optimizer.iterations) == 0
    logs = model.fit(FLAT, y, validation_data=(FLAT, y), verbose=0, callbacks=[AUC((FLAT, y), output=output)]).history
    assert logs["val_log_loss"] == pytest.approx(logs["val_class_loss"], abs=1e-5)


@pytest.mark.skipif(kinds.BACKEND == "torch", reason="Keras has no sparse inputs on this backend")
def test_auc_takes_a_sparse_matrix():
    x = scipy.sparse.coo_matrix(FLAT * (FLAT > 0))
    logs = logistic(sparse=True).fit(x, Y, validation_data=(x, Y), verbose=0, callbacks=[AUC((x, Y))]).history
    assert logs["val_log_loss"] == pytest.approx(logs["val_loss"], abs=1e-5)


@pytest.mark.parametrize("logger", [lambda: AUC((FLAT, Y), 3), lambda: Validate((FLAT, Y), 3)], ids=["AUC", "Validate"])
def test_skipped_epochs_use_up_no_patience(logger):
    model = logistic(keras.optimizers.SGD(0.0))
    name = "val_log_loss" if isinstance(logger(), AUC) else "val_loss"
    monitors = [keras.callbacks.EarlyStopping(name, patience=2), keras.callbacks.ReduceLROnPlateau(name, patience=9)]
    history = model.fit(FLAT, Y, epochs=20, verbose=0, callbacks=[logger(), *monitors]).history
    assert (len(history[name]), len(history["learning_rate"]), monitors[1].wait) == (9, 9, 2)


@with_a_gan
def test_decay_and_eta_follow_a_models_own_optimizers_and_losses(capsys):
    losses = []
    note = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: losses.append(logs["critic_loss"]))
    model = train(kinds.arrays, kinds.adversaries, LearningRateDecay({"critic_optimizer": 0.5}), ETA(window=4), note)
    rates = [numpy(each.learning_rate) for each in (model.forger_optimizer, model.critic_optimizer)]
    assert rates == pytest.approx([0.02 * 0.9**3, 0.04 * 0.45**3])
    assert "learning_rate" not in model.history.history
    last = capsys.readouterr().out.splitlines()[-1]
    assert float(re.search(r"critic_loss ([\d.]+)", last)[1]) == pytest.approx(np.mean(losses[-4:]), abs=1e-3)
    assert f"lr_forger_optimizer {rates[0]:.3g}" in last


@with_a_gan
@pytest.mark.parametrize("callback", [AUC((X, Y)), Validate((X, Y), 3)], ids=["AUC", "Validate"])
def test_a_model_without_call_is_refused_before_the_first_step(callback):
    model, _ = kinds.adversaries()
    with pytest.raises(ValueError, match=r"Give .* a `call`"):
        model.fit(X, Y, verbose=0, callbacks=[callback])
    assert numpy(model.critic_optimizer.iterations) == 0


def test_a_callback_that_is_not_in_a_list_acts_in_step():
    model = logistic(keras.optimizers.SGD(1.0))
    model.fit(
        FLAT, Y, batch_size=2, epochs=2, verbose=0, callbacks=LearningRateDecay(0.5, every_examples=4, batch_size=2)
    )
    assert numpy(model.optimizer.learning_rate) == 0.5**10
