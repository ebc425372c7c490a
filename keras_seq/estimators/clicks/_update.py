"""Trains a fitted click model on, with new rows."""

import math
from collections.abc import Mapping

import keras
import numpy as np

from keras_seq._backend.internals import all_layers
from keras_seq._core.fields import Field
from keras_seq.estimators._base import training
from keras_seq.estimators._base.run import Turn
from keras_seq.estimators.clicks._table import LabelledRows
from keras_seq.layers import LabelStatistics
from keras_seq.models._base.clicks import ClickModel
from keras_seq.optimizers import LazyAdam

_RATE = 2e-3
_BATCH_SIZES = (64, 2048)
_STEPS_IN_PASS = 100
_MAX_STEPS_IN_EPOCH = 500
# Adam's steps are as large for one row as for many, so fewer rows than this get a lower rate in proportion.
_ROWS_FOR_FULL_RATE = 2000
# The weights are averaged over about a third of the pass.
_AVERAGES_IN_PASS = 3


def updated(model: keras.Model, fields: Mapping[str, Field], rows: LabelledRows, turn: Turn) -> keras.Model:
    """Returns a copy of `model` with room for the `fields`' new ids, trained for one pass over the rows.

    The statistics count the rows only after that pass, so that no row's label reaches its own features.
    """
    model = _grown(model, fields)
    count = int(np.count_nonzero(rows.weights))
    size = min(count, int(np.clip(count // _STEPS_IN_PASS, *_BATCH_SIZES)))
    steps = math.ceil(rows.rows_in_pass() / size)
    schedule = training.Schedule.of_passes(1, steps, _MAX_STEPS_IN_EPOCH, patience=1)

    ids = keras.Input(model.input_shape[1:], dtype=model.inputs[0].dtype)
    # Normalisation keeps its moments, which a few rows would spoil.
    trainer = keras.Model(ids, model(ids, training=False))
    rate = _RATE * min(1, count / _ROWS_FOR_FULL_RATE)
    optimizer = LazyAdam(rate, average=max(0, 1 - _AVERAGES_IN_PASS / steps))
    trainer.compile(optimizer, "sparse_categorical_crossentropy")
    batches = rows.batches(batch_size=size, seed=turn.seed, **training.ENDLESS)
    training.train(trainer, batches, None, schedule, turn)

    weights = rows.relative_weights()
    for layer in all_layers(model):
        if isinstance(layer, LabelStatistics):
            for block, x in rows.blocks():
                layer.add(x, rows.y[block], weights[block])
    return model


def _grown(model: keras.Model, fields: Mapping[str, Field]) -> keras.Model:
    """Returns a deep copy of `model` with room for new ids. A user's own member treats these as unseen values."""
    copy = type(model).from_config(model.get_config())
    copy.set_weights(model.get_weights())

    def grown_layer(layer: keras.Layer) -> keras.Layer:
        if isinstance(layer, ClickModel | LabelStatistics):
            return layer.grown(fields)
        return layer

    return keras.models.clone_model(copy, clone_function=grown_layer, recursive=True)
