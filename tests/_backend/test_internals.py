"""Each fails if Keras or TensorFlow changes an internal that `keras_seq._backend` relies on."""

from unittest import mock

import keras
import numpy as np
import pytest

import keras_seq as ks
from keras_seq._backend import epochs, fast_path, internals, pipelines
from keras_seq._backend.fit_loop import FitLoop
from tests.helpers import numpy, tensorflow_only

pytestmark = pytest.mark.portable

X = np.zeros((4, 1), "float32")


def line(**options):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.0), "mae", **options)
    return model


@pytest.mark.parametrize(("marked", "best"), [(True, 3), (False, 1)])
def test_a_marked_metric_is_maximised_by_a_stock_monitor(marked, best):
    metric, stopping = keras.metrics.MeanAbsoluteError(name="score"), keras.callbacks.EarlyStopping("score", patience=9)
    if marked:
        internals.mark_as_maximised(metric)
    scores = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(score=[2, 3, 1][epoch]))
    line(metrics=[metric]).fit(X, X, epochs=3, verbose=0, callbacks=[scores, stopping])
    assert stopping.best == best


@tensorflow_only
def test_clipping_by_value_keeps_a_gradient_sparse():
    import tensorflow as tf

    seen = []

    class Probe(internals.SparseValueClipping, keras.optimizers.SGD):
        def update_step(self, gradient, variable, learning_rate):
            seen.append(gradient)

    gradient = tf.IndexedSlices(tf.constant([[5.0, -0.1]]), tf.constant([2]), tf.constant([4, 2]))
    Probe(clipvalue=0.5).apply([gradient], [keras.Variable(np.zeros((4, 2), "float32"))])
    assert (numpy(seen[0].indices).tolist(), numpy(seen[0].values).tolist()) == ([2], [[0.5, np.float32(-0.1)]])


def test_an_optimizer_is_recorded_under_its_public_name():
    config = internals.with_public_optimizers([keras.optimizers.serialize(keras.optimizers.Adam())])
    assert config[0]["module"] == "keras.optimizers"


def test_a_callback_finds_its_fellows_inside_a_hook_and_none_outside():
    seen, other = [], keras.callbacks.TerminateOnNaN()
    probe = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.extend(internals.fellow_callbacks(probe)))
    line().fit(X, X, verbose=0, callbacks=[probe, other])
    assert seen[:2] == [probe, other]
    assert internals.fellow_callbacks(probe) == []


def test_a_loader_is_found_through_stages_that_keep_its_batches():
    data = ks.data.array_dataset(X, batch_size=2)
    loader = pipelines.loader_of(data)
    assert (loader.description.size, loader.description.batches) == (4, 2)
    for dataset in data.map(abs), data.map(abs, num_parallel_calls=2), data.prefetch(1).repeat():
        assert pipelines.loader_of(dataset) is loader
    assert pipelines.loader_of(data.shuffle(2)) is None
    assert pipelines.loaders_in(data.shuffle(2)) == [loader]


def test_the_position_is_put_back_also_after_an_error():
    data = ks.data.array_dataset(np.arange(6), batch_size=2, shuffle=True)
    position = pipelines.loader_of(data).position
    position.seek(3, 1)
    with pytest.raises(ZeroDivisionError, match="division"), pipelines.unmoved(data.shuffle(2)):
        len(list(data)) / 0
    assert (position.next_pass, position.next_batch) == (3, 1)


def test_fit_can_be_found_and_started_in_mid_epoch():
    y, seen, listener = np.array([0, 1, 2, 6], "float32"), [], mock.Mock()

    class Probe(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.loop = FitLoop.current()
            assert self.loop.data is X
            assert self.loop.is_running()
            self.loop.start_at_epoch(2)
            tap = epochs.Tap(self.loop.epoch_iterator, listener)
            next(iterator := tap.open())
            tap.carry_on({"seen": 1, "batches": 4, "live": True}, iterator, 0, is_open=False)

        def on_epoch_end(self, epoch, logs=None):
            seen.append((epoch, logs["loss"]))

    model, probe = line(), Probe()
    model.fit(X, y, batch_size=1, epochs=3, steps_per_epoch=2, shuffle=False, verbose=0, callbacks=[probe])
    assert seen == [(2, y[1:3].mean())]
    assert (int(model.optimizer.iterations.numpy()), probe.loop.is_running()) == (2, False)
    assert FitLoop.current() is None
    assert [call.args[0] for call in listener.hear.call_args_list] == ["begin", "step", "step", "end"]


@tensorflow_only
@pytest.mark.parametrize("saver", ["keras", "tensorflow"])
def test_a_trace_that_will_be_saved_takes_the_portable_path(tmp_path, saver):
    import tensorflow as tf

    seen = []
    model = keras.Sequential(
        [keras.Input((1,)), keras.layers.Lambda(lambda x: seen.append(fast_path.choose("float32")) or x)]
    )
    serve = tf.function(lambda x: model(x), input_signature=[tf.TensorSpec((None, 1))], autograph=False)
    serve(X)
    assert set(seen) == {fast_path.Path.XLA}
    if saver == "keras":
        model.export(str(tmp_path), verbose=False)
    else:
        tf.saved_model.save(model, str(tmp_path), signatures=serve)
    assert seen[-1] is fast_path.Path.PORTABLE


def test_metrics_directions_and_loss_weights_are_found():
    model = line(metrics=["mse", keras.metrics.AUC(name="prc")], loss_weights=2.0)
    model.test_on_batch(X, X)
    modes = {metric.name: internals.mode_of(metric) for metric in internals.all_metrics(model)}
    assert modes == {"loss": None, "mse": "min", "prc": "max"}
    assert internals.loss_weights_of(model) == 2.0


@tensorflow_only
def test_the_tensors_of_a_pipeline_are_found():
    import tensorflow as tf

    data = tf.data.Dataset.from_tensor_slices([1, 2]).concatenate(tf.data.Dataset.from_tensors(3)).batch(2)
    assert [[numpy(each).tolist() for each in tensors] for tensors in pipelines.tensors_in(data)] == [[[1, 2]], [3]]
