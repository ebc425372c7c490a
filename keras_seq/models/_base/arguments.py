"""A model's constructor arguments, as attributes and as its config."""

from typing import Any, Generic, TypeVar

from keras_seq._core.types import Config

T = TypeVar("T")


class Untracked:
    """Holds what Keras should neither wrap in its tracking types nor save."""

    def __init__(self, value: Config) -> None:
        self.value = value


class Argument(Generic[T]):
    """Shows a checked argument under its name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, owner: type) -> T:
        return model._arguments.value[self._name] if model is not None else self  # type: ignore[return-value]
