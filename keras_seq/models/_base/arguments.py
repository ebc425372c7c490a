"""Keeps a model's constructor arguments out of Keras's tracking, and shows them as attributes."""

from typing import Generic, TypeVar

import keras

from keras_seq._core.types import Config

T = TypeVar("T")


class Untracked:
    """Hides a dict from Keras, which would wrap it in its tracking types and save the layers in it."""

    def __init__(self, value: Config) -> None:
        self.value = value


class Argument(Generic[T]):
    """A descriptor for a constructor argument: with `delay = Argument[int]()`, `model.delay` is the checked `delay`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: keras.Model | None, owner: type) -> T:
        if model is None:  # It was looked up on the class, as `help` does.
            return self  # type: ignore[return-value]
        return model._arguments.value[self._name]
