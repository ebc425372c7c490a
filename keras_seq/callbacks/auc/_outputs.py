"""Chooses one of a model's outputs, and finds what its compiled loss says about it."""

import keras

from keras_seq._core import checks
from keras_seq._core.types import Nest

#: An output's name, its key in a dict, or its position. None if there is only one.
OutputChoice = str | int | None


def select_output(model: keras.Model, nest: Nest, output: OutputChoice) -> Nest:
    """The part of a model's predictions, labels, weights or losses that belongs to `output`."""
    if not isinstance(nest, dict | list | tuple):
        return nest
    if output is None and len(nest) == 1:
        output = 0
    output_names = getattr(model, "output_names", None) or []
    if isinstance(output, int) and 0 <= output < len(nest):
        return _select_by_position(nest, output, output_names)
    if isinstance(nest, dict):
        _check_is_among(output, list(nest))
        return nest[output]
    names = list(output_names or range(len(nest)))
    _check_is_among(output, names)
    return nest[names.index(output)]


def _select_by_position(nest: Nest, position: int, output_names: list[str]) -> Nest:
    if not isinstance(nest, dict):
        return nest[position]
    is_keyed_by_output_names = set(nest) == set(output_names)
    keys = output_names if is_keyed_by_output_names else sorted(nest)
    return nest[keys[position]]


def _check_is_among(output: OutputChoice, names: list[str | int]) -> None:
    if output not in names:
        raise ValueError(
            f"AUC scores one output, and the model has {names}. Choose it with `output`. Received: output={output!r}."
            + checks.suggestion(output, names)
        )


def loss_of(model: keras.Model, output: OutputChoice) -> object:
    """What `compile` was given as the loss of `output`: a `Loss`, a function or a name. None if it has no loss."""
    try:
        return select_output(model, model.loss, output)
    except (ValueError, IndexError):
        return None


def takes_logits(loss: object) -> bool:
    """Whether the loss was made with `from_logits=True`."""
    return isinstance(loss, keras.Loss) and bool(loss.get_config().get("from_logits"))


def is_multi_class(loss: object) -> bool | None:
    """Whether the loss takes its columns as one choice among classes, and not as separate labels. None if unknown."""
    name = str(getattr(loss, "name", loss))
    if "categorical" in name:
        return True
    if "binary" in name:
        return False
    return None
