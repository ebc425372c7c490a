"""The smallest model that `fit` can train, and its data."""

import keras
import numpy as np

X = np.zeros((4, 1), "float32")


def line(**compile_options):
    """A linear model that does not learn."""
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.0), "mae", **compile_options)
    return model
