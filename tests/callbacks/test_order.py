"""The place of our callbacks in the list does not change the result."""

import keras
import pytest

import keras_seq as ks
from tests.callbacks.kinds import X, Y
from tests.helpers import weights_digest

pytestmark = pytest.mark.portable


def outcome(folder, ours_first, checkpoint):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3, 2)), keras.layers.Flatten(), keras.layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.SGD(0.4), "binary_crossentropy")
    ours = [
        ks.callbacks.AUC((X, 1 - Y)),
        ks.callbacks.Validate((X, 1 - Y), every_steps=1),
        ks.callbacks.LearningRateDecay(0.5),
        *([ks.callbacks.Checkpoint(folder / "run")] if checkpoint else []),
    ]
    stock = [
        keras.callbacks.EarlyStopping("val_auc", patience=3, min_delta=1, restore_best_weights=True),
        keras.callbacks.ReduceLROnPlateau("val_loss", factor=0.1, patience=2, min_delta=9),
        keras.callbacks.CSVLogger(folder / "log.csv"),
    ]
    callbacks = ours + stock if ours_first else stock + ours[::-1]
    history = model.fit(X, Y, epochs=9, shuffle=False, verbose=0, callbacks=callbacks).history
    return history, weights_digest(model.weights), (folder / "log.csv").read_text()


@pytest.mark.parametrize("checkpoint", [False, True])
def test_first_or_last(tmp_path_factory, checkpoint):
    first = outcome(tmp_path_factory.mktemp("run"), ours_first=True, checkpoint=checkpoint)
    last = outcome(tmp_path_factory.mktemp("run"), ours_first=False, checkpoint=checkpoint)
    assert first == last
    history, _, log = first
    assert history["learning_rate"] == pytest.approx([0.4, 0.2, 0.1, 0.005])
    assert "val_auc" in log
