"""An interrupted run ends where an unbroken one does."""

import contextlib
import signal

import keras
import numpy as np
import pytest

import keras_seq as ks
from keras_seq.data._loading import dataset as loading
from tests.callbacks import runs
from tests.callbacks.runs import Stop, X, Y, make_model, outcome, train
from tests.helpers import run_python, tensorflow_only, thorough

pytestmark = pytest.mark.portable


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unbroken")
    return outcome(train(directory), directory)


def stopped(directory, stop, **options):
    """Trains until `Stop(*stop)` breaks the run off, and expects the exception that this leads to."""
    expected = {"stop": contextlib.nullcontext(), "crash": pytest.raises(ZeroDivisionError, match="crash")}
    with expected.get(stop[0], pytest.raises(KeyboardInterrupt)):
        train(directory, Stop(*stop), **options)


def test_checkpoint_does_not_change_a_run(unbroken):
    assert outcome(train(None)).items() <= unbroken.items()


@pytest.mark.parametrize(
    ("stop", "reverse"),
    [
        (("stop", "train_batch_end", 10), False),
        thorough(("stop", "train_batch_end", 13), True),
        thorough(("stop", "train_batch_end", 14), False),
        thorough(("stop", "epoch_end", 2), True),
        (("SIGINT", "train_batch_begin", 3), True),
        (("SIGINT", "test_batch_end", 5), False),
        thorough(("raise", "train_batch_end", 17), True),
        (("crash", "epoch_end", 3), False),
    ],
    ids=str,
)
def test_stop_and_run_again(tmp_path, unbroken, stop, reverse):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    stopped(tmp_path, stop, reverse=reverse)
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers
    # Another seed shows that nothing, the loaders' own seeds included, depends on starting alike.
    assert outcome(train(tmp_path, model=make_model(seed=1), reverse=not reverse), tmp_path) == unbroken


def test_the_same_objects_run_again_and_again(tmp_path):
    results = []
    for name, minutes in (("whole", 10), ("pieces", 0)):
        model = make_model()
        data = ks.data.array_dataset(X, Y, batch_size=32, shuffle=True, seed=0)
        valid = (X[:20], Y[:20])
        callbacks = [ks.callbacks.TimeLimit(minutes), ks.callbacks.LearningRateDecay(0.5), ks.callbacks.AUC(valid)]
        validate = ks.callbacks.Validate(valid, 2)
        callbacks += [ks.callbacks.Checkpoint(tmp_path / name, track=[data]), validate]
        for _ in range(7):
            model.fit(data.map(lambda x, y: (2 * x, y)), epochs=2, shuffle=False, verbose=0, callbacks=callbacks)
        results.append((outcome(model), validate.history))
    assert results[0] == results[1]
    assert len(model.fit(data, epochs=2, shuffle=False, verbose=0).epoch) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("per_execution", "options"), [thorough(1, {"steps_per_epoch": 5}), thorough(3, {}), (2, {"steps_per_epoch": 5})]
)
def test_steps_per_epoch_and_per_execution(tmp_path, per_execution, options):
    def model():
        return make_model(steps_per_execution=per_execution)

    def data():
        # JAX stacks the batches of an execution, so they must be alike.
        return ks.data.array_dataset(X[:56], Y[:56], batch_size=8, shuffle=True, seed=1, repeat=bool(options))

    expected = outcome(train(tmp_path / "a", model=model(), data=data(), **options), tmp_path / "a")
    for stop in [("stop", "train_batch_end", 4), ("stop", "epoch_end", 2), ("stop", "train_batch_end", 2)]:
        stopped(tmp_path / "b", stop, model=model(), data=data(), **options)
    assert outcome(train(tmp_path / "b", model=model(), data=data(), **options), tmp_path / "b") == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["unknown length", thorough("arrays"), thorough("rebatched"), thorough("loss scaling")]
)
def test_other_data_and_optimizers(tmp_path, capsys, kind):
    def options():
        loader = ks.data.array_dataset(X, Y, batch_size=8, shuffle=True, seed=0)
        if kind == "loss scaling":
            inner = keras.optimizers.SGD(0.1, 0.9, use_ema=True)
            return {"model": make_model(optimizer=keras.optimizers.LossScaleOptimizer(inner, dynamic_growth_steps=4))}
        if kind == "arrays":
            return {"data": X, "y": Y, "batch_size": 8}
        return {"data": loader.take(6) if kind == "rebatched" else loader.unbatch().batch(10)}

    expected = outcome(train(tmp_path / "a", **options()))
    stopped(tmp_path / "b", ("stop", "train_batch_end", 11), **options())
    assert outcome(train(tmp_path / "b", **options())) == expected
    assert "cannot be restored" not in capsys.readouterr().out


def test_a_finished_run_says_so_and_carries_on_with_more_epochs(tmp_path, capsys, unbroken):
    first = outcome(train(tmp_path, epochs=2))
    assert outcome(train(tmp_path, Stop("crash", "train_batch_end", 1), epochs=2)) == first
    assert "is finished after 2 epochs" in capsys.readouterr().out
    assert outcome(train(tmp_path), tmp_path) == unbroken


def test_an_early_stop_is_the_end(tmp_path, capsys):
    model = train(tmp_path, epochs=50, patience=1)
    assert len(model.history.epoch) < 50
    assert outcome(train(tmp_path, Stop("crash", "train_batch_end", 1), epochs=50, patience=1)) == outcome(model)
    assert "stopped early" in capsys.readouterr().out


def test_skipped_batches_are_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "_MAX_BLOCK_BATCHES", 1)
    stopped(tmp_path, ("stop", "train_batch_end", 30), data=ks.data.array_dataset(X, Y, batch_size=2), epochs=1)
    starts, block = [], loading._Readers.block

    def spy(self, position):
        reads_training_data = self._stop == 70
        if reads_training_data:
            starts.append(position[2])
        return block(self, position)

    monkeypatch.setattr(loading._Readers, "block", spy)
    model = make_model()
    data = ks.data.array_dataset(X, Y, batch_size=2)
    train(tmp_path, model=model, data=data, epochs=1)
    assert sorted(set(starts))[-6:] == [58, 60, 62, 64, 66, 68]
    # The epoch's first batch is compared with the saved run's, and the loader reads a few ahead.
    assert not set(starts) & set(range(20, 58))


def test_anything_can_be_tracked(tmp_path):
    class Thing:
        state = None

        def get_state(self):
            return self.state

        def set_state(self, state):
            self.state = state

    before = Thing()
    after = Thing()
    before.state = {1: ("é", None, [2.5, float("inf")]), "array": np.arange(3, dtype="int8"), "scalar": np.float32(0.1)}
    train(tmp_path, epochs=1, checkpoint={"track": [before]})
    train(tmp_path, epochs=1, checkpoint={"track": [after]})
    assert repr(after.state) == repr(before.state)


@pytest.mark.slow
@pytest.mark.parametrize(
    "stops",
    [
        [("SIGKILL", "save", 5)],
        thorough([("SIGKILL", "save", 5), ("SIGTERM", "test_batch_end", 2)]),
        thorough(
            [
                ("SIGKILL", "train_batch_end", 5),
                ("TimeLimit",),
                ("SIGINT", "train_batch_end", 2),
                ("SIGKILL", "epoch_end", 1),
            ]
        ),
    ],
    ids=["save", "save and validation", "steps and epochs"],
)
def test_killed_processes(tmp_path, stops):
    """A recurrent model is stopped in each way, one after another, each time in a new process."""
    for stop in stops:
        run_python(runs.__file__, tmp_path / "broken", *stop, returncode=-getattr(signal, stop[0], 0))
    resumed = run_python(runs.__file__, tmp_path / "broken")
    model = train(tmp_path / "whole", model=make_model(recurrent=True))
    assert "resuming" in resumed
    assert resumed.splitlines()[-1] == str(outcome(model, tmp_path / "whole"))
    assert not list((tmp_path / "broken").glob(".keras_seq-partial*"))


@tensorflow_only
def test_an_unbuilt_model_resumes(tmp_path):
    def model():
        keras.utils.set_random_seed(0)
        unbuilt = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])
        unbuilt.compile("adam", "mse")
        return unbuilt

    expected = outcome(train(tmp_path / "a", model=model()))
    stopped(tmp_path / "b", ("stop", "train_batch_end", 3), model=model())
    assert outcome(train(tmp_path / "b", model=model())) == expected
