"""The shared contract, on an estimator with members that cost next to nothing."""

import dataclasses
import json
import random
import sys
import zipfile
from typing import ClassVar

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.base import RegressorMixin

from keras_seq.data import array_dataset
from keras_seq.estimators import Member, Schema, load
from keras_seq.estimators._base import storage, training
from keras_seq.estimators._base.blend import Scores
from keras_seq.estimators._base.estimator import Estimator
from keras_seq.estimators._base.objectives import Quantities
from keras_seq.estimators._base.task import Fitted, Task

X = np.random.default_rng(0).normal(size=(24, 2)).astype("float32")
Y = X[:, :1] - X[:, 1:]


class Lines(Task):
    objective = Quantities(Y[16:], np.ones(8))
    classifies = False
    how = "the last rows"

    def usual_members(self):
        return ["drawn", "trained"]

    def network_cost(self):
        return 1.0

    def fit_network(self, build, turn):
        model = build(self)
        if turn.name == "trained":
            model.compile(keras.optimizers.SGD(0.3), "mse")
            batches = array_dataset(X[:16], Y[:16], batch_size=4, seed=turn.seed, **training.ENDLESS)
            training.train(model, batches, array_dataset(X[16:], Y[16:]), training.Schedule(4, 14), turn)
        return Fitted(model, Scores(keras.ops.convert_to_numpy(model(X[16:])), np.ones(8, bool)))

    def join(self, models, blend):
        inputs = keras.Input((2,))
        return keras.Model(inputs, blend.apply(models, inputs))


class Plane(Member):
    def build(self, task):
        return keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)], name=self.name)


@dataclasses.dataclass
class Line(RegressorMixin, Estimator):
    _MEMBERS: ClassVar = {name: Plane(name) for name in ("drawn", "trained")}

    members: object = "auto"
    validation_fraction: float = 0.1
    max_minutes: float | None = None
    checkpoint_dir: object = None
    callbacks: tuple = ()
    random_state: int | None = 0
    verbose: int = 0

    def _task(self, *data):
        self.schema_ = Schema(())
        return Lines()


def weights(estimator):
    return np.concatenate([each.ravel() for each in estimator.fit(X, Y).model_.get_weights()]).tolist()


def generators():
    torch = sys.modules["torch"].get_rng_state().tolist() if keras.backend.backend() == "torch" else None
    return random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2], torch


@pytest.mark.portable
def test_a_killed_fit_ends_where_an_unbroken_one_does_and_no_generator_moves(tmp_path, capsys):
    before, unbroken = generators(), Line(verbose=1)
    expected = weights(unbroken)
    assert generators() == before
    assert unbroken.members_["weight"][1] > 0.8
    assert "100% held-out R2" in capsys.readouterr().out
    keras.utils.set_random_seed(1)
    epochs = []

    def note(epoch, logs):
        epochs.append(epoch)
        if len(epochs) == 3:
            raise MemoryError("killed")

    estimator = Line(checkpoint_dir=tmp_path, callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=note)])
    with pytest.raises(MemoryError, match="killed"):
        estimator.fit(X, Y)
    assert weights(estimator) == weights(estimator) == expected
    assert epochs == [0, 1, 2, 2, 3]
    assert "may differ" not in capsys.readouterr().out


def test_other_data_does_not_reuse_a_checkpoint(tmp_path):
    for x in X, X, X + 1:
        Line(["drawn"], checkpoint_dir=tmp_path, random_state=None).fit(x, Y)
    assert len(list(tmp_path.glob("*/drawn.keras"))) == 2


def test_the_seed_decides():
    assert weights(Line(["drawn"])) == weights(Line(["drawn"])) != weights(Line(["drawn"], random_state=1))


def test_with_no_time_one_member_takes_one_step():
    steps = []
    count = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda batch, logs: steps.append(batch))
    estimator = Line(["trained", "drawn"], max_minutes=1e-9, callbacks=[count]).fit(X, Y)
    assert (estimator.members_["name"].tolist(), steps) == (["trained"], [0])


def test_a_member_whose_code_has_changed_is_trained_again(tmp_path):
    def member(activation):
        class Own(Member):
            def build(self, task):
                return keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])

        class Edited(Member):
            def build(self, task):
                return keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, "tanh")])

        return Edited("own") if activation else Own()

    for activation in False, False, True:
        Line([member(activation)], checkpoint_dir=tmp_path).fit(X, Y)
    assert len(list(tmp_path.glob("*/own.keras"))) == 2


def test_a_refused_fit_leaves_the_estimator_as_it_was():
    estimator = Line(["drawn"]).fit(X, Y)
    model = estimator.model_
    with pytest.raises(NotImplementedError, match="must have a method `build"):
        estimator.set_params(members=[Member("empty")]).fit(X, Y)
    assert estimator.model_ is model


@pytest.mark.parametrize(
    "options",
    [
        {"members": "drawn"},
        {"members": []},
        {"members": ["drawn", Plane("drawn")]},
        {"validation_fraction": 1},
        {"max_minutes": 0},
        {"callbacks": [print]},
    ],
    ids=str,
)
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must"):
        Line(**options).fit(X, Y)


def test_a_record_comes_back_as_it_was_and_other_files_are_refused(tmp_path):
    model, path = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]), tmp_path / "a.keras"
    arrays = [np.array(["a", "é"], object), np.array([True]), np.array(["2020-05-01"], "M8[ns]")]
    storage.write(path, model, {"arrays": arrays, "keys": {1: (2, None)}, "frame": pd.DataFrame({"a": ["b"]})})
    record = storage.read(path)[1]
    assert (repr(record["arrays"]), record["keys"]) == (repr(arrays), {1: (2, None)})
    pd.testing.assert_frame_equal(record["frame"], pd.DataFrame({"a": ["b"]}))
    model.save(path)
    with pytest.raises(ValueError, match="holds no estimator"):
        load(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("keras_seq_estimator.json", json.dumps({"version": 3}))
    with pytest.raises(ValueError, match="Upgrade keras_seq"):
        load(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match="is damaged"):
        load(path)
