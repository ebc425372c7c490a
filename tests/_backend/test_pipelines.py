"""Each fails if TensorFlow changes what `_backend.pipelines` and `pipeline_traits` read from a pipeline's stages."""

import numpy as np
import pytest

import keras_seq as ks
from keras_seq._backend import pipeline_traits, pipelines
from keras_seq._backend.tensorflow import tf
from tests._backend.tiny import X
from tests.helpers import numpy, tensorflow_only

pytestmark = pytest.mark.portable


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


@tensorflow_only
def test_the_tensors_of_a_pipeline_are_found():
    import tensorflow as tf

    data = tf.data.Dataset.from_tensor_slices([1, 2]).concatenate(tf.data.Dataset.from_tensors(3)).batch(2)
    assert [[numpy(each).tolist() for each in tensors] for tensors in pipelines.tensors_in(data)] == [[[1, 2]], [3]]


def add_noise(x):
    return x + tf.random.uniform(())


PIPELINES = {
    "plain": (lambda data: data.batch(2).repeat(), set()),
    "shuffle": (lambda data: data.repeat(2).shuffle(2), {"shuffles"}),
    "repeated shuffle": (lambda data: data.shuffle(2).repeat(), {"shuffles", "reopens_shuffle"}),
    "cache": (lambda data: data.cache(), {"caches"}),
    "random map": (lambda data: data.map(add_noise), {"has_stateful_function"}),
    "parallel random map": (
        lambda data: data.map(add_noise, num_parallel_calls=2),
        {"has_stateful_function", "has_parallel_stateful_function"},
    ),
    "python": (lambda data: data.map(lambda x: tf.numpy_function(abs, [x], tf.float32)), {"runs_python"}),
    "unordered": (lambda data: data.map(abs, num_parallel_calls=2, deterministic=False), {"may_reorder"}),
}


@tensorflow_only
@pytest.mark.parametrize("name", PIPELINES)
def test_the_traits_of_a_pipeline_are_found(name):
    add_stages, expected = PIPELINES[name]
    traits = pipeline_traits.traits_of(add_stages(tf.data.Dataset.from_tensor_slices(X)))
    assert {trait for trait, is_present in vars(traits).items() if is_present} == expected


def test_a_repeat_is_found():
    data = ks.data.array_dataset(X, batch_size=2)
    assert pipelines.has_repeat(data.repeat(2).map(abs))
    assert not pipelines.has_repeat(data.map(abs))
