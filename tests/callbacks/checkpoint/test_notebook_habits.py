"""Cells that run again, runs that change, and runs that fail."""

import gc
import signal
import sys

import filelock
import keras
import numpy as np
import pytest

import keras_seq as ks
from keras_seq.callbacks import Checkpoint
from tests.callbacks.kinds import Batches, X, Y, outcome
from tests.callbacks.runs import Stop
from tests.helpers import numpy, tensorflow_only

pytestmark = pytest.mark.portable


def build(rate=0.1, frozen=False, **options):
    keras.utils.set_random_seed(0)
    first = keras.layers.Dense(2, trainable=not frozen)
    model = keras.Sequential([keras.Input((3, 2)), keras.layers.Flatten(), first, keras.layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.SGD(rate, momentum=0.5), "binary_crossentropy", **options)
    return model


def fit(model, *callbacks, x=X, **options):
    return model.fit(x, Y, **{"batch_size": 4, "epochs": 2, **options}, verbose=0, callbacks=list(callbacks))


def fine_tuning(checkpoint, *stop):
    """A script that trains with a frozen layer, and then with all. `checkpoint` is a list of one or none."""
    model = build(frozen=True)
    first = fit(model, *checkpoint)
    model.layers[1].trainable = True
    model.compile(keras.optimizers.SGD(0.01, momentum=0.5), "binary_crossentropy")
    fit(model, *stop, *checkpoint, initial_epoch=first.epoch[-1] + 1, epochs=4)
    return first.history, outcome(model)


def test_a_script_that_unfreezes_and_fits_again_resumes_in_its_second_fit(tmp_path):
    with pytest.raises(KeyboardInterrupt, match=r"^$"):
        fine_tuning([Checkpoint(tmp_path)], Stop("SIGINT", "train_batch_end", 7))
    assert fine_tuning([Checkpoint(tmp_path)]) == fine_tuning([])
    assert len((tmp_path / "history.csv").read_text().splitlines()) == 5


def test_unfreezing_in_a_new_model_carries_on_from_the_saved_weights(tmp_path, capsys):
    frozen = build(frozen=True)
    fit(frozen, Checkpoint(tmp_path))
    model = build(0.0)
    assert fit(model, Checkpoint(tmp_path), epochs=3).epoch == [2]
    np.testing.assert_equal(model.get_weights(), frozen.get_weights())
    assert "trainable has changed" in capsys.readouterr().out


def test_initial_epoch_past_the_checkpoint_keeps_the_newer_weights(tmp_path):
    def script(*checkpoint):
        model = build()
        fit(model, *checkpoint, epochs=1)
        fit(model, initial_epoch=1)
        fit(model, *checkpoint, initial_epoch=2, epochs=3)
        return outcome(model)

    assert script(Checkpoint(tmp_path)) == script()


def test_a_refusal_changes_nothing(tmp_path):
    fit(build(), Checkpoint(tmp_path), epochs=1)
    model = build()
    model.compile(keras.optimizers.SGD(0.1, use_ema=True), "binary_crossentropy")
    before = [np.ones_like(weight) for weight in model.get_weights()]
    model.set_weights(before)
    with pytest.raises(ValueError, match="different model"):
        fit(model, Checkpoint(tmp_path))
    np.testing.assert_equal(model.get_weights(), before)
    assert numpy(model.optimizer.iterations) == 0


def test_another_learning_rate_is_taken_up_and_a_decayed_one_is_not_mistaken_for_it(tmp_path, capsys):
    def rates(model, epochs, *more):
        history = fit(
            model, ks.callbacks.LearningRateDecay(0.5), *more, Checkpoint(tmp_path, every_epochs=2), epochs=epochs
        )
        return history.history["learning_rate"]

    model = build()
    with pytest.raises(ZeroDivisionError, match="crash"):
        rates(model, 4, Stop("crash", "train_batch_end", 17))
    assert rates(model, 4) == pytest.approx([0.1, 0.05, 0.025, 0.0125])
    assert "learning rate" not in capsys.readouterr().out
    assert rates(build(0.8), 5)[-1] == pytest.approx(0.8)
    assert "is now 0.8" in capsys.readouterr().out
    assert rates(build(0.8), 6)[-1] == pytest.approx(0.4)


@tensorflow_only
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"x": X + (np.arange(20) == 13)[:, None, None]}, "values have changed"),
        ({"batch_size": 5}, "batch size"),
        ({"class_weight": {0: 1, 1: 2}}, "`class_weight` has changed"),
        ({"validation_data": (X[:4], Y[:4])}, "validation data has changed"),
    ],
)
def test_other_data_is_named(tmp_path, capsys, change, words):
    fit(build(), Checkpoint(tmp_path), epochs=1)
    assert fit(build(), Checkpoint(tmp_path), **change).epoch[-1] == 1
    assert words in capsys.readouterr().out


@tensorflow_only
@pytest.mark.parametrize(("x", "seed", "words"), [(X, 1, "`seed` has changed"), (X[::-1], 0, "values have changed")])
def test_another_loader_is_named(tmp_path, capsys, x, seed, words):
    for epochs, data in (1, {"x": X, "seed": 0}), (2, {"x": x, "seed": seed}):
        loader = ks.data.array_dataset(y=Y, shuffle=True, **data)
        build().fit(loader, epochs=epochs, shuffle=False, verbose=0, callbacks=[Checkpoint(tmp_path)])
    assert words in capsys.readouterr().out


class Patient(keras.callbacks.Callback):
    """Stops by a count of its own, which Checkpoint cannot save."""

    def on_train_begin(self, logs=None):
        self.wait = 0

    def on_epoch_end(self, epoch, logs=None):
        self.wait += 1
        self.model.stop_training = self.wait == 2


class GoodEnough(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.stop_training = logs["loss"] < 5


class GoodEnoughStep(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        self.model.stop_training = batch >= 2


@pytest.mark.parametrize("stopper", [Patient, GoodEnough, GoodEnoughStep])
def test_a_run_that_stopped_itself_stays_stopped(tmp_path, stopper):
    first = build()
    again = build()
    for model in first, again:
        fit(model, stopper(), Checkpoint(tmp_path), epochs=9)
    assert outcome(again) == outcome(first)


@tensorflow_only
def test_a_run_that_a_timer_stopped_carries_on(tmp_path):
    class Timer(keras.callbacks.Callback):
        late_from = 0

        def on_epoch_end(self, epoch, logs=None):
            self.model.stop_training = epoch >= self.late_from

    fit(build(), Timer(), Checkpoint(tmp_path), epochs=9)
    Timer.late_from = 1
    history = fit(build(), Timer(), Checkpoint(tmp_path), epochs=9)
    assert history.epoch == [0, 1]


@tensorflow_only
def test_state_that_cannot_be_saved_is_named(tmp_path, capsys):
    for epochs in 1, 2:
        fit(build(), Patient(), Checkpoint(tmp_path), epochs=epochs)
    assert "the attributes of Patient change" in capsys.readouterr().out


@tensorflow_only
def test_a_metric_that_keras_has_renamed_is_followed(tmp_path):
    for name, epochs in ("auc", 1), ("auc_1", 4):
        model = build(0.02, metrics=[keras.metrics.AUC(name=name)])
        history = fit(model, Checkpoint(tmp_path, monitor="val_auc"), validation_data=(X, Y), epochs=epochs).history
    assert len(history["val_auc_1"]) == 4
    Checkpoint(tmp_path).restore(model, "best")
    assert model.evaluate(X, Y, verbose=0)[1] == max(history["val_auc_1"]) > history["val_auc_1"][0]


class Failing(Batches):
    def __getitem__(self, index):
        if self.read >= 9:
            raise ZeroDivisionError("division by zero")
        return super().__getitem__(index)


@pytest.mark.parametrize(
    "mistake",
    [
        {"validation_data": (X[:, :2], Y)},
        {"validation_data": (X, Y[:3])},
        {"validation_data": (X, Y), "validation_freq": "often"},
        {"x": Failing, "y": None},
    ],
    ids=["in validation", "before validation", "in fit itself", "in the data"],
)
def test_any_exception_frees_the_lock_and_the_signals(tmp_path, mistake):
    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), sys.gettrace()
    options = {"x": X, "y": Y, **mistake}
    if options["x"] is Failing:
        options["x"] = Failing()
    model = build()
    with pytest.raises(Exception, match=r"shape|cardinality|validation_freq|division"):
        model.fit(**options, epochs=3, verbose=0, callbacks=[Checkpoint(tmp_path)])
    assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), sys.gettrace()) == before
    assert "evaluate" not in vars(model)
    with filelock.FileLock(tmp_path / ".keras_seq.lock", timeout=0) as lock:
        assert lock.is_locked


@tensorflow_only
def test_no_iterator_outlives_fit(tmp_path):
    import tensorflow as tf

    def iterators():
        return sum(isinstance(each, tf.data.Iterator) for each in gc.get_objects() if "Iterator" in type(each).__name__)

    before = iterators()
    for epochs in 1, 2:
        fit(build(), Checkpoint(tmp_path), epochs=epochs)
    assert iterators() <= before
