"""With anybody's data and anybody's model, an interrupted run ends where one with no Checkpoint does."""

import contextlib
import itertools

import keras
import numpy as np
import pytest

import keras_seq as ks
from keras_seq._backend import epochs
from keras_seq.callbacks import Checkpoint
from tests.callbacks import kinds
from tests.callbacks.kinds import X, Y, outcome, train
from tests.callbacks.runs import Stop
from tests.helpers import tensorflow_only, thorough

pytestmark = pytest.mark.portable

IN_A_STEP = ("SIGINT", "train_batch_end", 7)
IN_VALIDATION = ("SIGINT", "test_batch_end", 3)
AT_AN_END = ("SIGINT", "epoch_end", 2)


def resumed(folder, data, model, *stops):
    """Runs the script until each of the stops in turn, and then to its end. Returns the model."""
    for stop in stops:
        with pytest.raises(KeyboardInterrupt, match=r"^$"):
            train(data, model, Stop(*stop), Checkpoint(folder))
    return train(data, model, Checkpoint(folder))


def crossed():
    """Every pair. Each kind of data and of model is in CI at least once, and `make thorough` runs the other pairs."""
    for i, data in enumerate(kinds.DATA):
        for j, model in enumerate(kinds.MODELS):
            stops = [IN_A_STEP, AT_AN_END]
            if model is not kinds.adversaries:  # That one has no validation.
                stops.append(IN_VALIDATION)
            stop = stops[(i + i // 3 + j) % len(stops)]
            is_in_ci = i % len(kinds.MODELS) == j
            marks = [] if is_in_ci else [pytest.mark.thorough]
            yield pytest.param(data, model, stop, marks=marks, id=f"{data.__name__}-{model.__name__}")


@pytest.mark.parametrize(("data", "model", "stop"), list(crossed()))
def test_every_kind_of_data_with_every_kind_of_model(tmp_path, capsys, data, model, stop):
    assert outcome(resumed(tmp_path, data, model, stop)) == outcome(train(data, model))
    said = capsys.readouterr().out
    assert "data order" in said
    assert "may differ" not in said


@pytest.mark.thorough
@pytest.mark.parametrize("data", kinds.DATA)
def test_every_kind_of_stop_in_one_run(tmp_path, data):
    stops = (
        ("SIGINT", "train_batch_end", 2),
        ("SIGINT", "test_batch_end", 1),
        ("SIGINT", "train_batch_end", 4),
        ("SIGINT", "epoch_end", 1),
    )
    assert outcome(resumed(tmp_path, data, kinds.normalised, *stops)) == outcome(train(data, kinds.normalised))


class Noisy(kinds.Batches):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(3)

    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + self.rng.normal(size=x.shape).astype("float32"), y

    def on_epoch_end(self):
        self.rng.shuffle(self.rows)


def own_generator():
    return {"x": Noisy()}


def shuffled_validation():
    return {**kinds.arrays(), "validation_data": kinds.random_map()["x"], "validation_batch_size": None}


def two_passes():
    return {"x": kinds.loader()["x"].repeat(2), "shuffle": False}


def part_of_a_pass():
    return {
        "x": kinds._examples().shuffle(20).batch(2).prefetch(1).unbatch().batch(4).repeat(3),
        "shuffle": False,
        "steps_per_epoch": 4,
    }


@pytest.mark.parametrize("data", [own_generator, shuffled_validation, thorough(two_passes), thorough(part_of_a_pass)])
@pytest.mark.parametrize("stop", [IN_A_STEP, thorough(IN_VALIDATION), thorough(AT_AN_END)], ids=lambda stop: stop[1])
def test_harder_data(tmp_path, capsys, data, stop):
    assert outcome(resumed(tmp_path, data, kinds.masked, stop)) == outcome(train(data, kinds.masked))
    assert "may differ" not in capsys.readouterr().out


def test_earlier_epochs_are_not_read_again(tmp_path):
    train(kinds.py_dataset, kinds.masked, Checkpoint(tmp_path), epochs=9)
    data = kinds.Batches()
    train(lambda: {"x": data}, kinds.masked, Checkpoint(tmp_path), epochs=10)
    assert data.read < 4 * kinds.STEPS


def parallel_random_map():
    import tensorflow as tf

    data = kinds._examples().batch(4).map(lambda x, y: (x * tf.random.uniform(()), y), num_parallel_calls=2)
    return {"x": data, "shuffle": False}


EVER_NEW_SEEDS = itertools.count()


def unseeded():
    np.random.seed(next(EVER_NEW_SEEDS))
    return kinds.py_dataset()


@tensorflow_only
@pytest.mark.parametrize(("data", "cause"), [(parallel_random_map, "a parallel `map`"), (unseeded, "set_random_seed")])
def test_what_cannot_be_exact_resumes_at_the_right_step_and_says_why(tmp_path, capsys, data, cause):
    assert int(resumed(tmp_path, data, kinds.masked, IN_A_STEP).optimizer.iterations) == 15
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "may differ" in line]
    assert cause in line


@tensorflow_only
def test_random_ops_in_the_model_are_named(tmp_path, capsys):
    import tensorflow as tf

    def model():
        return kinds._stack(keras.layers.Flatten(), keras.layers.Lambda(lambda x: x + tf.random.normal(()))), []

    resumed(tmp_path, kinds.arrays, model, AT_AN_END)
    assert "draws from `tf.random`" in capsys.readouterr().out


def test_the_global_generators_and_the_files_of_stock_callbacks(tmp_path):
    import random

    def script(folder, *more):
        folder.mkdir(exist_ok=True)
        drawn = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda _, logs: logs.update(luck=random.random() + np.random.rand())
        )
        saver = keras.callbacks.ModelCheckpoint(
            folder / "{epoch}-{batch}.weights.h5", save_weights_only=True, save_freq=4
        )
        loggers = [keras.callbacks.CSVLogger(folder / f"{append}.csv", append=append) for append in (False, True)]
        board = keras.callbacks.TensorBoard(folder / "board", write_graph=False)
        try:
            train(kinds.arrays, kinds.masked, drawn, saver, *loggers, board, *more, epochs=4)
        finally:
            if any(isinstance(callback, Stop) for callback in more):
                for writer in (*loggers, board):
                    writer.on_train_end()  # Keras leaves their files open after an exception.
        logs = [path.read_text() for path in sorted(folder.glob("*.csv"))]
        return logs, sorted(path.name for path in folder.glob("*.h5")), board._global_train_batch

    with pytest.raises(ZeroDivisionError, match="crash"):
        script(
            tmp_path / "a",
            Stop("crash", "train_batch_end", 12),
            Checkpoint(tmp_path / "run", every_epochs=None, every_steps=7),
        )
    assert script(tmp_path / "a", Checkpoint(tmp_path / "run")) == script(tmp_path / "b")


def test_a_log_that_other_runs_share_keeps_their_rows(tmp_path):
    for folder in "a", "b", "a":
        train(
            kinds.arrays,
            kinds.masked,
            keras.callbacks.CSVLogger(tmp_path / "log", append=True),
            Checkpoint(tmp_path / folder),
            epochs=1,
        )
    assert len((tmp_path / "log").read_text().splitlines()) == 3


@pytest.mark.skipif(kinds.BACKEND != "torch", reason="needs the PyTorch backend")
def test_an_optimizer_of_pytorchs_and_no_compiled_one(tmp_path):
    import torch

    class Native(keras.Sequential):
        def train_step(self, batch):
            self.native.zero_grad()
            loss = ((self(batch[0]) - batch[1]) ** 2).mean()
            loss.backward()
            self.native.step()
            return {"loss": loss}

    def model():
        native = Native([keras.Input((3, 2)), keras.layers.Flatten(), keras.layers.Dense(1)])
        native.compile(None, "mse")
        native.native = torch.optim.Adam(native.parameters(), 0.1)
        return native, []

    whole = train(kinds.arrays, model)
    assert whole.history.history["learning_rate"] == pytest.approx([0.1, 0.09, 0.081])
    assert outcome(resumed(tmp_path, kinds.arrays, model, IN_A_STEP)) == outcome(whole)


@pytest.mark.parametrize("model", [kinds.two_heads, *kinds.MODELS[5:]])
def test_the_best_of_a_model_that_keras_cannot_save(tmp_path, model):
    monitor = "critic_loss" if model is kinds.adversaries else "loss"
    seen = []
    note = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: seen.append([np.array(w) for w in note.model.get_weights()])
    )
    checkpoint = Checkpoint(tmp_path, monitor=monitor, mode="max")
    trained = train(kinds.arrays, model, note, checkpoint)
    checkpoint.restore(trained, "best")
    np.testing.assert_equal(trained.get_weights(), seen[np.argmax(trained.history.history[monitor])])


@tensorflow_only
@pytest.mark.parametrize("which", ["last", "best"])
def test_a_restored_model_predicts_as_the_saved_one_without_adapt(tmp_path, which):
    words = np.array(["a b", "b c", "c c", "d"] * 2, object)
    numbers = 50 + 10 * X[:8, 0]

    def model(adapted):
        text = keras.Input((), dtype="string")
        number = keras.Input((2,))
        vectorization = keras.layers.TextVectorization(8, output_mode="tf_idf", pad_to_max_tokens=True)
        normalization = keras.layers.Normalization()
        vectorization.adapt(words if adapted else words[:1])
        if adapted:
            normalization.adapt(numbers)
        joined = keras.layers.concatenate([vectorization(text), normalization(number)])
        return keras.Model([text, number], keras.layers.Dense(1)(joined))

    trained = model(adapted=True)
    other = model(adapted=False)
    trained.compile(keras.optimizers.SGD(0.1, use_ema=which == "last"), "mse")
    trained.fit([words, numbers], Y[:8], batch_size=2, verbose=0, callbacks=[Checkpoint(tmp_path, monitor="loss")])
    other.predict([words, numbers], verbose=0)
    Checkpoint(tmp_path).restore(other, which)
    expected = trained.predict([words, numbers], verbose=0)
    np.testing.assert_array_equal(other.predict([words, numbers], verbose=0), expected)


def test_a_keras_that_we_do_not_know_resumes_by_epoch(tmp_path, monkeypatch):
    monkeypatch.setattr(epochs, "_REQUIRED_ATTRIBUTES", ("renamed",))
    with (
        pytest.warns(UserWarning, match="only between epochs") as caught,
        pytest.raises(KeyboardInterrupt, match=r"^$"),
    ):
        train(kinds.loader, kinds.masked, Stop(*IN_A_STEP), ks.callbacks.ETA(), Checkpoint(tmp_path, every_steps=1))
    assert [each.category for each in caught].count(UserWarning) == 1
    with pytest.warns(UserWarning, match="only between epochs"):
        assert outcome(train(kinds.loader, kinds.masked, Checkpoint(tmp_path))) == outcome(
            train(kinds.loader, kinds.masked)
        )


@tensorflow_only
def test_batches_of_varying_length_are_traced_as_in_an_unbroken_run(tmp_path):
    traced = []

    def model():
        traced.clear()
        spy = keras.layers.Lambda(lambda x: traced.append(tuple(x.shape)) or x, output_shape=(None, 2))
        stack = keras.Sequential(
            [keras.Input((None, 2)), spy, keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(1)]
        )
        stack.compile("sgd", "mse")
        return stack, []

    def data():
        sizes = [(4, 3), (4, 2), (4, 1), (2, 3)] * 4
        return {
            "x": ((X[:n, :t], Y[:n]) for n, t in sizes[::-1]),
            "steps_per_epoch": 4,
            "shuffle": False,
            "validation_data": None,
        }

    with contextlib.suppress(KeyboardInterrupt):
        train(data, model, Stop(*IN_A_STEP), Checkpoint(tmp_path))
    unbroken = list(dict.fromkeys(traced))
    train(data, model, Checkpoint(tmp_path))
    assert list(dict.fromkeys(traced)) == unbroken == [(2, 3, 2), (None, None, 2)]
