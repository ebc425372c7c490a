"""LearningRateDecay, Validate and TimeLimit."""

import keras
import numpy as np
import pytest

from keras_seq.callbacks import LearningRateDecay, TimeLimit, Validate
from tests.callbacks.runs import X, Y, digest, make_model

pytestmark = pytest.mark.portable


def fit(*callbacks, epochs=4, **options):
    model = make_model(**options)
    model.fit(X, Y, batch_size=10, epochs=epochs, shuffle=False, verbose=0, callbacks=list(callbacks))
    return model


@pytest.mark.parametrize(
    ("options", "powers"),
    [
        ({}, [0, 1, 2, 3]),
        ({"every_epochs": 2}, [0, 0, 1, 1]),
        ({"at_epochs": [1, 3]}, [0, 1, 1, 2]),
        ({"every_examples": 25, "batch_size": 10}, [2, 5, 8, 11]),
    ],
)
def test_periods(options, powers):
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1))
    model = fit(LearningRateDecay(0.5, **options), optimizer=optimizer, steps_per_execution=3)
    assert model.history.history["learning_rate"] == pytest.approx([0.1 * 0.5**n for n in powers])


def test_rates_by_optimizer_name():
    def two_optimizers():
        first = keras.optimizers.SGD(0.1, name="a")
        second = keras.optimizers.SGD(0.1, name="b")
        return keras.optimizers.MultiOptimizer(keras.optimizers.OptimizerMap(first, {".*bias": second}))

    history = fit(LearningRateDecay({"b": 0.5}), optimizer=two_optimizers(), epochs=2).history.history
    assert history["learning_rate_a"] + history["learning_rate_b"] == pytest.approx([0.1, 0.1, 0.1, 0.05])
    with pytest.raises(ValueError, match="names the optimizer 'c'"):
        fit(LearningRateDecay({"c": 0.5}), optimizer=two_optimizers())


def test_bad_decay():
    with pytest.raises(ValueError, match="follows a schedule"):
        fit(LearningRateDecay(0.5), optimizer=keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 9)))
    with pytest.raises(ValueError, match="go together"):
        LearningRateDecay(0.5, every_examples=10)
    with pytest.raises(ValueError, match="one period"):
        LearningRateDecay(0.5, 2, at_epochs=[1])


def test_validate_leaves_training_as_it_was():
    validate = Validate((X[:30], Y[:30]), every_steps=14)
    plain = fit(recurrent=True)
    validated = fit(Validate((X, Y), 3, prefix="all_"), validate, recurrent=True)
    assert digest(plain.variables) == digest(validated.variables)
    assert plain.history.history.items() <= validated.history.history.items()
    assert validate.history["step"] == [14, 28]
    first, last = validate.history["val_loss"]
    np.testing.assert_array_equal(validated.history.history["val_loss"], [np.nan, first, first, last])
    assert last == pytest.approx(plain.evaluate(X[:30], Y[:30], verbose=0)[0])


def test_time_limit_stops_in_mid_epoch():
    steps = [int(keras.ops.convert_to_numpy(fit(TimeLimit(minutes)).optimizer.iterations)) for minutes in (0, 10)]
    assert steps == [1, 28]


def test_a_cosine_follows_the_epochs_or_a_clock_that_is_further_on():
    def rates(**options):
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.1), "mse")
        decay = LearningRateDecay("cosine", **options)
        return model.fit(np.ones((2, 1)), np.ones(2), epochs=4, verbose=0, callbacks=[decay]).history["learning_rate"]

    np.testing.assert_allclose(rates(minutes=1e6), 0.05 * (1 + np.cos(np.pi * np.arange(4) / 4)), rtol=1e-5)
    np.testing.assert_allclose(rates(minutes=1e-12), [0.0002] * 4, rtol=1e-5)
