"""Each fails if Keras or TensorFlow changes an internal that `_backend.internals` or `fast_path` relies on."""

import threading

import keras
import numpy as np
import pytest

from keras_seq._backend import fast_path, internals
from tests._backend.tiny import X, line
from tests.helpers import numpy, tensorflow_only

pytestmark = pytest.mark.portable


@pytest.mark.parametrize(("marked", "best"), [(True, 3), (False, 1)])
def test_a_marked_metric_is_maximised_by_a_stock_monitor(marked, best):
    metric = keras.metrics.MeanAbsoluteError(name="score")
    stopping = keras.callbacks.EarlyStopping("score", patience=9)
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


def test_forgetting_the_compiled_functions_has_the_model_traced_again():
    scale = {"factor": 1.0}
    model = keras.Sequential([keras.Input((1,)), keras.layers.Lambda(lambda x: x * scale["factor"])])
    model.compile("sgd", "mae")
    assert model.predict_on_batch(X + 1)[0] == model.test_on_batch(X + 1, X) == 1
    scale["factor"] = 2.0
    internals.forget_compiled_functions(model)
    model.reset_metrics()
    assert model.predict_on_batch(X + 1)[0] == model.test_on_batch(X + 1, X) == 2


def test_a_layers_attributes_list_each_container_once():
    layer = keras.layers.Dense(1)
    layer.helpers = [keras.optimizers.SGD()]
    holders = [
        name
        for name, value in internals.attributes_of(layer).items()
        if isinstance(value, list | dict) and any(item is layer.helpers[0] for item in keras.tree.flatten(value))
    ]
    assert holders == ["helpers"]


def test_moving_averages_are_found_inside_a_wrapping_optimizer():
    model = line()
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(use_ema=True))
    optimizer.build(model.trainable_variables)
    pairs = internals.averages_of(optimizer)
    assert [id(weight) for weight, _ in pairs] == [id(weight) for weight in model.trainable_variables]
    assert all("average" in average.name for _, average in pairs)


def test_the_global_seed_generator_is_the_one_that_keras_draws_from():
    generator = internals.ensure_global_seed_generator()
    assert internals.global_seed_generator() is generator
    state = np.array(numpy(generator.state))
    first = numpy(keras.random.normal((3,)))
    generator.state.assign(state)
    np.testing.assert_array_equal(numpy(keras.random.normal((3,))), first)


def test_a_lone_callback_can_keep_its_hooks_in_the_thread_of_fit():
    threads = set()

    class Probe(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            internals.keep_hooks_in_step()

        def on_train_batch_end(self, batch, logs=None):
            threads.add(threading.current_thread())

        on_test_batch_end = on_train_batch_end

    line().fit(X, X, validation_data=(X, X), verbose=0, callbacks=Probe())
    assert threads == {threading.current_thread()}
