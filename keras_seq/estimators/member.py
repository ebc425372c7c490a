"""One of the models that an estimator fits, weighs and joins."""

import re
import types
from typing import Generic, TypeVar

import keras

from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Fitted, Task

TaskKind = TypeVar("TaskKind", bound=Task)


class Member(Generic[TaskKind]):
    """Subclass this and write `build`, to add a Keras model of your own to an estimator's `members`.

    The estimator trains the model with its own loss, stops and weighs it on held-out data, and saves, resumes and
    exports it with the others. To choose the optimizer, compile the model with it.

    | Estimators for | The model takes | It gives |
    |---|---|---|
    | Signals | `(batch, time, channels)`, standardised, with 0 for a gap | `(batch, num_outputs)` |
    | Recordings | The same, of any length | `(batch, time, num_outputs)`, each from the frames up to its own |
    | Click tables | `(batch, columns)` encoded rows, for `FieldEmbedding(task.fields, ...)` | `(batch, 1)` |
    | Forecasts | `(batch, lookback, 1)`: a target's history, centred and scaled | `(batch, horizon)`, scaled alike |

    A classifier's outputs are logits, with no softmax or sigmoid. A regressor's are standardised targets.

    Args:
        name: Its name in `members_`, of letters, digits, `_` and `-`. By default that of the class, in lower case.

    Example:

    >>> class Flat(Member):
    ...     def build(self, task):
    ...         head = keras.layers.Dense(task.num_outputs)
    ...         return keras.Sequential([keras.Input(task.input_shape), keras.layers.Flatten(), head])
    >>> Flat().name
    'flat'
    """

    def __init__(self, name: str | None = None) -> None:
        self._name = name

    @property
    def name(self) -> str:
        """The member's name in `members_`."""
        return getattr(self, "_name", None) or type(self).__name__.lower().strip("_")

    def build(self, task: TaskKind) -> keras.Model:
        """Makes a new, untrained model. It may be called several times in one `fit`.

        Args:
            task: Has `input_shape`, without the batch axis, and `num_outputs`. For a click table it also has the
                encoder's `fields`.
        """
        raise NotImplementedError(f"{type(self).__name__} must have a method `build(self, task)`.")

    def cost(self, task: TaskKind) -> float:
        """Returns the member's share of `max_minutes`, relative to the others'. By default it is a network's."""
        return task.network_cost()

    def fit(self, task: TaskKind, turn: Turn) -> Fitted:
        """Trains what `build` makes, and scores held-out data with it. The estimator calls this."""
        return task.fit_network(self.build, turn)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def check_name(member: Member) -> None:
    """Raises unless the member's name can serve as the name of a file and of a layer."""
    if not isinstance(member.name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", member.name):
        raise ValueError(
            f"A member's name must be a letter, and then letters, digits, _ or -. Received: {member.name!r}"
        )


def fingerprint(member: Member) -> list[object]:
    """Returns a member's settings and code, so that a class edited in a notebook does not find its old checkpoints."""
    methods = []
    for kind in type(member).__mro__:
        if issubclass(kind, Member) and kind is not Member:
            methods += [value for value in vars(kind).values() if isinstance(value, types.FunctionType)]
    return [member.name, vars(member), [_content_of(method.__code__) for method in methods]]


def _content_of(code: types.CodeType) -> list[object]:
    """Returns a function's bytecode, names and constants, without its file and line numbers."""
    constants = []
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            constant = _content_of(constant)
        constants.append(constant)
    return [code.co_code, code.co_names, constants]
