"""What a kind of estimator supplies to the base, and to its members."""

import abc
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import keras
import numpy as np

from keras_seq._core.types import Config, Shape
from keras_seq.estimators._base.blend import Blend, Scores
from keras_seq.estimators._base.objectives import Objective
from keras_seq.estimators._base.run import Turn

_SQUASHING = (keras.activations.softmax, keras.activations.sigmoid)


class Fitted(NamedTuple):
    """A trained member: an uncompiled model in the form that its task joins, and its held-out scores.

    Attributes:
        importances: If the task measures it, the held-out loss that each column saves.
    """

    model: keras.Model
    scores: Scores
    importances: np.ndarray | None = None


class Task(abc.ABC):
    """The checked data of one `fit`, split.

    A member's model gives *scores* on its last axis: logits for a classifier, and the targets for a regressor.

    Attributes:
        input_shape: What a member's network takes, without the batch axis.
        num_outputs: The scores that it gives.
        classifies: Whether these are logits.
        objective: The truth of all the rows that a member may score.
        groups: The group of each of these rows, if a member that scores only some must be tested group by group.
        how: What is held out, in words.
    """

    input_shape: Shape
    num_outputs: int
    classifies: bool
    objective: Objective
    groups: np.ndarray | None = None
    how: str

    @property
    def output_shape(self) -> Shape:
        """What a member's network gives, without the batch axis."""
        return (self.num_outputs,)

    @abc.abstractmethod
    def usual_members(self) -> list[str]:
        """Returns the names of the members that `"auto"` stands for, in the order in which they are fitted."""

    @abc.abstractmethod
    def network_cost(self) -> float:
        """Returns the cost of a user's network, which sets its share of the time."""

    @abc.abstractmethod
    def fit_network(self, build: Callable[[Self], keras.Model], turn: Turn) -> Fitted:
        """Trains the network that `build` makes, and scores held-out rows with it."""

    @abc.abstractmethod
    def join(self, models: Sequence[keras.Model], blend: Blend) -> keras.Model:
        """Joins the members into one model, from the schema's centred columns to probabilities or centred targets."""

    def learned(self, fitted: Sequence[Fitted], blend: Blend) -> Config:
        """Returns further fitted attributes for the estimator, by name."""
        return {}

    def checked_network(self, model: object, name: str) -> keras.Model:
        """Raises unless a user's model takes and gives what this task has."""
        if not isinstance(model, keras.Model):
            raise TypeError(f"`build` of the member {name!r} must return a keras.Model. Received: {model!r}")
        outputs = model(keras.Input(self.input_shape))
        expected = (None, *self.output_shape)
        if getattr(outputs, "shape", None) != expected:
            raise ValueError(
                f"The member {name!r} must turn {(None, *self.input_shape)} into {expected}. Received: "
                f"{getattr(outputs, 'shape', outputs)}"
            )
        last = _last_layer(model)
        squashes = isinstance(last, keras.layers.Softmax) or getattr(last, "activation", None) in _SQUASHING
        if self.classifies and squashes:
            raise ValueError(
                f"The member {name!r} must give logits. Leave out the activation of its layer {last.name!r}."
            )
        return model


def optimizer_of(model: keras.Model | None, usual: keras.Optimizer) -> keras.Optimizer:
    """Returns the model's optimizer if it has been compiled, and else the `usual` one."""
    if model is not None and model.compiled:
        return model.optimizer
    return usual


def _last_layer(model: keras.Model) -> keras.Layer:
    """Returns the model's last layer, looking inside nested models."""
    last = model
    while isinstance(last, keras.Model) and last.layers:
        last = last.layers[-1]
    return last
