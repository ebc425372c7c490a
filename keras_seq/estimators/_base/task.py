"""What a kind of estimator supplies to the base."""

import abc
from collections.abc import Sequence

import keras
import numpy as np

from keras_seq._core.types import Config
from keras_seq.estimators._base.blend import Blend
from keras_seq.estimators._base.run import Turn


class Task(abc.ABC):
    """The checked data of one `fit`, split, with the recipes of the members.

    A member's model gives *scores* on its last axis: logits for a classifier, at any temperature, and the targets
    themselves for a regressor.

    Attributes:
        costs: The members to try, in order, each with its rough share of the time.
        truth: For the held-out rows, `(rows,)` class numbers or `(rows, outputs)` targets.
        weights: `(rows,)` weights of those rows.
    """

    costs: dict[str, float]
    truth: np.ndarray
    weights: np.ndarray

    @abc.abstractmethod
    def fit_member(self, name: str, turn: Turn) -> tuple[keras.Model, np.ndarray]:
        """An uncompiled model called `name`, and the `(rows, outputs)` scores of rows that it did not train on."""

    @abc.abstractmethod
    def join(self, models: Sequence[keras.Model], blend: Blend) -> keras.Model:
        """The final model, which gives the probabilities or targets that `blend` makes of the members' scores."""

    def learned(self, models: Sequence[keras.Model]) -> Config:
        """More attributes for the estimator, from all the members."""
        return {}
