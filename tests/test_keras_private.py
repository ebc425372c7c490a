"""Each fails if Keras or TensorFlow changes an internal that `keras_seq._keras_private` relies on."""

import keras
import numpy as np
import pytest

from keras_seq import _keras_private as private
from tests.helpers import tensorflow_only

pytestmark = pytest.mark.portable


def test_a_metric_has_a_direction():
    assert keras.metrics.AUC()._direction == "up"


def test_clipping_has_the_hook_that_is_overridden():
    assert callable(keras.optimizers.Optimizer._clip_gradients)


def test_an_optimizer_is_recorded_under_its_public_name():
    config = private.with_public_optimizers([keras.optimizers.serialize(keras.optimizers.Adam())])
    assert config[0]["module"] == "keras.optimizers"


def test_a_pipeline_can_be_walked_back():
    import tensorflow as tf

    source = tf.data.Dataset.range(4)
    for dataset in source.map(tf.abs), source.map(tf.abs, num_parallel_calls=2), source.prefetch(1), source.repeat():
        assert private.keeps_positions(dataset)
        assert private.upstream(dataset) == [source]
    assert not private.keeps_positions(source.shuffle(2))


def test_fit_can_be_found_and_started_in_mid_epoch():
    x, y, seen = np.zeros((4, 1), "float32"), np.array([0, 1, 2, 6], "float32"), []

    class Probe(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.loop = private.FitLoop.current()
            assert self.loop.data is x
            assert self in self.loop.callbacks
            assert self.loop.is_running()
            self.loop.start_at_epoch(2)
            self.loop.skip_steps(0, 0, 1)

        def on_epoch_end(self, epoch, logs=None):
            seen.append((epoch, logs["loss"]))

    model, probe = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]), Probe()
    model.compile(keras.optimizers.SGD(0.0), "mae")
    model.fit(x, y, batch_size=1, epochs=3, steps_per_epoch=2, shuffle=False, verbose=0, callbacks=[probe])
    assert seen == [(2, y[1:3].mean())]
    assert (int(model.optimizer.iterations.numpy()), probe.loop.is_running()) == (2, False)
    assert private.FitLoop.current() is None


@tensorflow_only
def test_an_export_is_noticed(tmp_path):
    seen = []
    model = keras.Sequential(
        [keras.Input((1,)), keras.layers.Lambda(lambda x: seen.append(private.is_exporting()) or x)]
    )
    assert not any(seen)
    model.export(str(tmp_path), verbose=False)
    assert seen[-1]
