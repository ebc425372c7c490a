"""Each fails if Keras changes the inside of `fit`, on which `_backend.fit_loop`, `epochs` and `tracing` rely."""

import sys
from unittest import mock

import keras
import numpy as np
import pytest

from keras_seq._backend import epochs, tracing
from keras_seq._backend.fit_loop import FitLoop, StepInterceptor, result_of_skipped_step
from tests._backend.tiny import X, line
from tests.helpers import numpy, tensorflow_only

pytestmark = pytest.mark.portable


class AtTrainBegin(keras.callbacks.Callback):
    """Calls `action` with the running `fit`, and keeps that as `loop` and what it returns as `result`."""

    def __init__(self, action):
        super().__init__()
        self.action = action

    def on_train_begin(self, logs=None):
        self.loop = FitLoop.current()
        self.result = self.action(self.loop)


def test_the_arguments_of_fit_are_found():
    arguments = {
        "y": X + 1,
        "sample_weight": np.ones(4),
        "validation_data": (X, X),
        "batch_size": 2,
        "shuffle": False,
        "initial_epoch": 1,
    }
    probe = AtTrainBegin(FitLoop.is_running)
    line().fit(X, **arguments, epochs=2, verbose=0, callbacks=[probe])
    assert probe.loop.data is X
    assert all(getattr(probe.loop, name) is value for name, value in arguments.items())
    assert probe.result
    assert not probe.loop.is_running()
    assert FitLoop.current() is None


def test_fit_can_be_started_in_mid_data():
    y = np.array([0, 1, 2, 6], "float32")
    listener = mock.Mock()

    def start_at_second_batch(loop):
        loop.start_at_epoch(2)
        tap = epochs.EpochTap(loop.epoch_iterator, listener)
        iterator = tap.new_iterator()
        next(iterator)
        tap.carry_on({"seen": 1, "batches": 4, "live": True}, iterator, 0, is_epoch_open=False)

    model = line()
    probe = AtTrainBegin(start_at_second_batch)
    history = model.fit(X, y, batch_size=1, epochs=3, steps_per_epoch=2, shuffle=False, verbose=0, callbacks=[probe])
    assert history.epoch == [2]
    assert history.history["loss"] == [y[1:3].mean()]
    assert numpy(model.optimizer.iterations) == 2
    heard = [name for name, _, _ in listener.method_calls if name != "after_read"]
    assert heard == ["before_epoch_begin", "before_execution", "before_execution", "before_epoch_end"]


def test_a_callback_that_hooks_are_routed_through_begins_last_and_then_hears_alone():
    calls = []

    def recorder(name):
        return keras.callbacks.LambdaCallback(
            on_train_begin=lambda *_: calls.append(f"{name} begins"),
            on_epoch_end=lambda *_: calls.append(f"{name} ends an epoch"),
        )

    router = AtTrainBegin(lambda loop: loop.route_hooks_through(recorder("added")))
    line().fit(X, X, verbose=0, callbacks=[router, recorder("listed")])
    assert calls == ["listed begins", "added begins", "added ends an epoch"]


def test_steps_and_the_validation_of_fit_pass_through_the_interceptor():
    calls = []

    def skip_first_step(train_function, *arguments):
        calls.append("step")
        if len(calls) == 1:
            return result_of_skipped_step({"loss": 0.0}, arguments)
        return train_function(*arguments)

    def note_validation(evaluate, *arguments, **options):
        calls.append("validation")
        return evaluate(*arguments, **options)

    model = line()
    probe = AtTrainBegin(lambda loop: StepInterceptor(loop, skip_first_step, note_validation))
    evaluator = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: model.evaluate(X, X, verbose=0))
    model.fit(X, X, batch_size=2, validation_data=(X, X), verbose=0, callbacks=[probe, evaluator])
    assert calls == ["step", "step", "validation"]
    assert numpy(model.optimizer.iterations) == 1

    probe.result.close()
    model.fit(X, X, validation_data=(X, X), verbose=0)
    assert len(calls) == 3


def test_stopping_in_validation_ends_it_and_the_training():
    validated_batches = []
    probe = AtTrainBegin(lambda loop: None)

    def stop(batch, logs):
        assert epochs.can_tap(probe.loop.validation_iterator())
        validated_batches.append(batch)
        probe.loop.stop()

    stopper = keras.callbacks.LambdaCallback(on_test_batch_end=stop)
    history = line().fit(X, X, batch_size=1, epochs=2, validation_data=(X, X), verbose=0, callbacks=[probe, stopper])
    assert validated_batches == [0]
    assert history.epoch == [0]


@pytest.mark.skipif(sys.gettrace() is not None, reason="watching gives way to a debugger")
def test_an_exception_in_fit_itself_is_noticed():
    exits = []

    def on_exit():
        exits.append(True)
        probe.loop.close()

    probe = AtTrainBegin(lambda loop: loop.watch(on_exit))
    with pytest.raises(ValueError, match="validation_freq"):
        line().fit(X, X, validation_data=(X, X), validation_freq="often", verbose=0, callbacks=[probe])
    assert exits == [True]
    assert sys.gettrace() is None


@tensorflow_only
@pytest.mark.parametrize("run_eagerly", [False, True])
def test_tracing_the_step_makes_the_variables_and_trains_nothing(run_eagerly):
    import tensorflow as tf

    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("adam", "mae", run_eagerly=run_eagerly)
    spec = (tf.TensorSpec((None, 1)), tf.TensorSpec((None, 1)))
    tracing.trace_train_step(model, spec, [tracing.shapes_of((X, X))])
    assert model.built
    assert model.optimizer.built
    assert numpy(model.optimizer.iterations) == 0
