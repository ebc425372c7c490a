"""The contract that every estimator keeps."""

import abc
import copy
import numbers
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import joblib
import keras
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from keras_seq._core import checks
from keras_seq._core.files import local_path
from keras_seq._core.types import ArrayLike, Config, PathLike
from keras_seq.estimators._base import storage
from keras_seq.estimators._base.blend import fit_blend
from keras_seq.estimators._base.run import Run, Turn, generators_kept
from keras_seq.estimators._base.task import Task
from keras_seq.models._base import converters

#: `(X, y)` or `(X, y, sample_weight)`.
Validation = Sequence[ArrayLike] | None


class Estimator(BaseEstimator, abc.ABC):
    """Fits members in turn, weighs them on held-out rows, and joins them into one Keras model.

    A subclass stores the shared arguments in its constructor, names its members, and supplies `_task` and its own
    `predict`. What it learns goes into attributes whose names end in an underscore, and `save` stores all of those.
    """

    _MEMBERS: ClassVar[Sequence[str]]

    members: str | Sequence[str]
    validation_fraction: float
    max_minutes: float | None
    checkpoint_dir: PathLike | None
    callbacks: Sequence[keras.callbacks.Callback]
    random_state: int | np.random.RandomState | None
    verbose: int

    @abc.abstractmethod
    def _task(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike, groups: ArrayLike, validation: Validation, seed: int
    ) -> Task:
        """Checks and splits the data, and sets attributes such as `classes_`."""

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike = None,
        groups: ArrayLike = None,
        validation_data: Validation = None,
    ) -> Self:
        """Trains the members, and sets `model_` and `members_`.

        Args:
            X, y: The training data.
            sample_weight: How much each example counts.
            groups: Each example's subject, machine or the like. No group lies on both sides of an inner split.
            validation_data: `(X, y)` or `(X, y, sample_weight)` to stop and weigh the members on, in place of an inner
                split. Nothing trains on it.
        """
        self._check_arguments(y, validation_data)
        for name in self._learned():
            delattr(self, name)
        data = X, y, sample_weight, groups, validation_data
        with generators_kept():
            run = self._run(data)
            task = self._task(*data, run.seed)
            fitted = {name: _member(task, name, turn) for name, turn in run.turns(task.costs)}
            models, records = zip(*fitted.values(), strict=True)
            blend = fit_blend([record["scores"] for record in records], task.truth, task.weights, is_classifier(self))
            self.model_ = task.join(models, blend)
            self._set_state(task.learned(models))
        columns = {"name": list(fitted), "score": blend.scores, "loss": blend.losses, "weight": blend.weights}
        self.members_ = pd.DataFrame({**columns, "seconds": [record["seconds"] for record in records]})
        run.finish(f"held-out {'accuracy' if blend.classifies else 'R2'} {blend.score:.4f}")
        return self

    def save(self, path: PathLike) -> None:
        """Writes one `.keras` file, which `load` opens as an estimator and `keras.saving.load_model` as `model_`.

        The `callbacks` are left out, and so is a `random_state` that is not a number.
        """
        check_is_fitted(self)
        arguments = {**self.get_params(deep=False), "callbacks": ()}
        if not isinstance(self.random_state, numbers.Integral):
            arguments["random_state"] = None
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("keras_seq."))
        arguments = {name: arguments[name] for name in ours().get_params(deep=False) if name in arguments}
        storage.write(path, self.model_, {"class": ours.__name__, "arguments": arguments, "state": self._get_state()})

    def export(self, path: PathLike, format: str = "tf_saved_model", **kwargs: Any) -> None:
        """Writes `model_` as a SavedModel, or with `format` `"onnx"` or `"litert"` as one file.

        A classifier's columns are in the order of `classes_`. The other arguments are those of the models' `export`.
        """
        check_is_fitted(self)
        options = {"verbose": bool(self.verbose), **kwargs}
        if format in converters.FORMATS:
            converters.convert(self.model_, path, format, **options)
        else:
            self.model_.export(os.fspath(path), format=format, **options)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _learned(self) -> list[str]:
        return [name for name in vars(self) if name.endswith("_") and not name.endswith("__")]

    def _get_state(self) -> Config:
        """What `save` stores besides the model, in the types that `storage.write` takes."""
        return {name: getattr(self, name) for name in self._learned() if name != "model_"}

    def _set_state(self, state: Config) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    def _check_arguments(self, y: ArrayLike, validation: Validation) -> None:
        names = self.members if isinstance(self.members, list | tuple) else []
        is_auto = isinstance(self.members, str) and self.members == "auto"
        if not is_auto and not (names and len(set(names)) == len(names) and set(names) <= set(self._MEMBERS)):
            raise ValueError(
                f'`members` must be "auto", or a list of different names from {list(self._MEMBERS)}. '
                f"Received: members={self.members!r}"
            )
        checks.number("validation_fraction", self.validation_fraction, 0, 1, "()")
        if self.max_minutes is not None:
            checks.number("max_minutes", self.max_minutes, ends="(]")
        if not isinstance(self.checkpoint_dir, str | os.PathLike | None):
            raise ValueError(f"`checkpoint_dir` must be a path. Received: checkpoint_dir={self.checkpoint_dir!r}")
        if self.checkpoint_dir is not None:
            local_path("checkpoint_dir", self.checkpoint_dir)
        is_list = isinstance(self.callbacks, list | tuple)
        if not is_list or not all(isinstance(each, keras.callbacks.Callback) for each in self.callbacks):
            raise ValueError(f"`callbacks` must be a list of Keras callbacks. Received: callbacks={self.callbacks!r}")
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if validation is not None and not (isinstance(validation, list | tuple) and len(validation) in (2, 3)):
            raise ValueError(
                f"`validation_data` must be (X, y) or (X, y, sample_weight). Received: {type(validation).__name__}"
            )

    def _run(self, data: tuple[ArrayLike, ...]) -> Run:
        # A copy, so that neither the user's generator nor NumPy's global one moves.
        seed = int(copy.deepcopy(check_random_state(self.random_state)).randint(1 << 31))
        folder = None
        if self.checkpoint_dir is not None:
            # Each fold of a search, and each change to the data, gets a folder of its own.
            ignored = ("callbacks", "checkpoint_dir", "verbose")
            arguments = {name: value for name, value in self.get_params(deep=False).items() if name not in ignored}
            digest = joblib.hash([type(self).__name__, arguments, data])
            folder = Path(self.checkpoint_dir).expanduser() / f"fit-{digest[:16]}"
            seed = int(digest[:7], 16) if self.random_state is None else seed
        return Run(seed, self.max_minutes, folder, self.callbacks, bool(self.verbose))


def load(path: PathLike) -> Estimator:
    """Opens the file that an estimator's `save` wrote, on any backend.

    Returns:
        A fitted estimator of the class that saved it.
    """
    model, record = storage.read(path)
    kinds = {kind.__name__: kind for kind in _subclasses(Estimator) if kind.__module__.startswith("keras_seq.")}
    if record.get("class") not in kinds:
        raise ValueError(f"{path} holds no estimator that this release knows. Its class is {record.get('class')!r}.")
    estimator = kinds[record["class"]](**record["arguments"])
    estimator.model_ = model
    estimator._set_state(record["state"])
    return estimator


def _subclasses(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [each for child in children for each in [child, *_subclasses(child)]]


def _member(task: Task, name: str, turn: Turn) -> tuple[keras.Model, Config]:
    """A member's model, with its held-out scores and its seconds. One that an earlier run finished is read back."""
    path = turn.folder and turn.folder.parent / f"{name}.keras"
    if path and path.exists():
        return storage.read(path)
    model, scores = task.fit_member(name, turn)
    if not np.isfinite(scores).all():
        raise ValueError(f"The member {name!r} gave values that are not finite. Look for extreme values in the data.")
    record = {"scores": scores, "seconds": time.monotonic() - turn.start}
    if path:
        storage.write(path, model, record)
    return model, record
