"""The contract that every estimator keeps."""

import abc
import contextlib
import copy
import inspect
import numbers
import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import joblib
import keras
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from keras_seq._core import checks
from keras_seq._core.dataframes import as_pandas
from keras_seq._core.files import local_path
from keras_seq._core.types import ArrayLike, Config, PathLike
from keras_seq.estimators import saving
from keras_seq.estimators._base import exports, intervals, offsets, older, report, storage
from keras_seq.estimators._base.blend import Scores, fit_blend
from keras_seq.estimators._base.objectives import Quantities
from keras_seq.estimators._base.run import Run, Turn, generators_kept
from keras_seq.estimators._base.task import Fitted, Task
from keras_seq.estimators.member import Member, check_name, fingerprint
from keras_seq.estimators.schema import Column, Schema

#: `(X, y)` or `(X, y, sample_weight)`.
Validation = Sequence[ArrayLike] | None
#: "auto", or a list of names and `Member`s, among which "auto" stands for the usual ones.
Members = str | Sequence[str | Member]


class Given(NamedTuple):
    """Data as the user gave it, and what errors call each of its parts."""

    X: ArrayLike
    y: ArrayLike = None
    sample_weight: ArrayLike = None
    static: ArrayLike = None
    groups: ArrayLike = None
    is_validation: bool = False

    def name(self, part: str) -> str:
        """Returns what an error calls one of the fields, such as `y` or `validation_data[1]`."""
        if self.is_validation:
            return f"validation_data[{self._fields.index(part)}]"
        return part


class Estimator(BaseEstimator, abc.ABC):
    """Fits members in turn, weighs them on held-out rows, and joins them into one Keras model.

    A subclass stores the shared arguments in its constructor, lists its members, and supplies `_task` and its own
    `predict`. What it learns goes into attributes whose names end in an underscore, and `save` stores all of those.
    """

    _MEMBERS: ClassVar[Mapping[str, Member]]
    _VALIDATION_PARTS: ClassVar[tuple[str, ...]] = ("X", "y", "sample_weight")

    members: Members
    validation_fraction: float
    max_minutes: float | None
    checkpoint_dir: PathLike | None
    callbacks: Sequence[keras.callbacks.Callback]
    random_state: int | np.random.RandomState | None
    verbose: int

    schema_: Schema
    model_: keras.Model

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        is_ours_and_public = cls.__module__.startswith("keras_seq.") and not cls.__name__.startswith("_")
        if is_ours_and_public:
            saving.CLASSES[cls.__name__] = cls

    @abc.abstractmethod
    def _task(self, training: Given, validation: Given | None, run: Run, cleanup: contextlib.ExitStack) -> Task:
        """Checks and splits the data, and sets `schema_` and attributes such as `classes_`.

        What is put on `cleanup` is closed when `fit` ends.
        """

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike = None,
        groups: ArrayLike = None,
        validation_data: Validation = None,
    ) -> Self:
        """Trains the members, and sets `model_`, `schema_`, `members_` and `held_out_`.

        Args:
            X, y: The training data, as the class describes it.
            sample_weight: How much each example counts.
            groups: Each example's subject, machine or the like. Whole groups are then held out.
            validation_data: `(X, y)` or `(X, y, sample_weight)` to stop and weigh the members on, in place of an inner
                split. Nothing trains on it.
        """
        return self._fit(Given(X, y, sample_weight, None, groups), validation_data)

    def _fit(self, training: Given, validation_data: Validation) -> Self:
        """Fits a copy and then takes over its state, so that a refused or interrupted `fit` changes nothing."""
        self._check_arguments(training.y, validation_data)
        training = Given(*map(as_pandas, training[:-1]))
        validation = None
        if validation_data is not None:
            validation = Given(*map(as_pandas, validation_data))._replace(is_validation=True)
        fresh = copy.copy(self)
        for name in fresh._learned():
            delattr(fresh, name)
        with generators_kept(), contextlib.ExitStack() as cleanup:
            run = fresh._run(training, validation)
            task = fresh._task(training, validation, run, cleanup)
            if self.verbose:
                print(f"Holding out {task.how}.")
            fresh._fit_members(task, run)
        self.__dict__ = fresh.__dict__
        run.finish(report.summary(self.held_out_, task.classifies))
        report.warn_if_no_better_than_constant(self.held_out_)
        return self

    def _fit_members(self, task: Task, run: Run) -> None:
        """Trains the members, blends them, and sets the fitted attributes."""
        members = self._chosen_members(task)
        fitted: list[Fitted] = []
        rows = []
        for turn in run.turns({name: member.cost(task) for name, member in members.items()}):
            result, seconds = _fit_or_read_back(members[turn.name], task, turn)
            fitted.append(result)
            figures = report.member_figures(result.scores, task.objective)
            rows.append({"name": turn.name, **figures, "seconds": seconds})
        models = [each.model for each in fitted]
        blend = fit_blend([each.scores for each in fitted], task.objective, task.groups)
        centred_model = task.join(models, blend)
        self.model_ = offsets.for_raw_values(centred_model, *self._offsets())
        self.members_ = pd.DataFrame(rows)
        self.members_.insert(self.members_.columns.get_loc("seconds"), "weight", blend.weights)
        self.held_out_ = report.blend_figures(blend.scores, task.objective, task.how)
        if isinstance(task.objective, Quantities):
            self._errors_ = intervals.held_out_errors(blend.scores, task.objective)
        self.__dict__.update(task.learned(fitted, blend))

    def _chosen_members(self, task: Task) -> dict[str, Member]:
        """Resolves the argument `members` to `Member` objects by name, in the order in which they are fitted."""
        entries = [self.members] if isinstance(self.members, str) else self.members
        chosen = {}
        for entry in entries:
            if isinstance(entry, Member):
                chosen[entry.name] = entry
            elif entry == "auto":
                chosen.update({name: self._MEMBERS[name] for name in task.usual_members()})
            else:
                chosen[entry] = self._MEMBERS[entry]
        return chosen

    def _offsets(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Returns what is subtracted from each input of `model_`, and what is added to its output."""
        return offsets.of_schema(self.schema_)

    def _columns_beyond_float32(self) -> list[Column]:
        """Returns the inputs and outputs of `model_` that need more digits than an export's float32 has."""
        columns = (*self.schema_.columns, *self.schema_.static, *self.schema_.targets)
        return [column for column in columns if column.offset and not column.left_out]

    def _can_export(self) -> bool:
        return not self._columns_beyond_float32()

    def _half_widths(self, coverage: float) -> np.ndarray:
        """Returns half the width of a regressor's prediction interval, for each output."""
        check_is_fitted(self)
        return intervals.half_widths(getattr(self, "_errors_", None), coverage)

    def _centred_model(self) -> keras.Model:
        """Returns the part of `model_` that works on inputs and targets without their offsets."""
        if self.schema_.has_offsets:
            return offsets.centred_part(self.model_)
        return self.model_

    def save(self, path: PathLike) -> None:
        """Writes one `.keras` file, which `load` opens as an estimator and `keras.saving.load_model` as `model_`.

        The `callbacks` are left out, and so is a `random_state` that is not a number. Of a `Member` of your own, the
        file has the trained model and the name.
        """
        check_is_fitted(self)
        ours = next(kind for kind in type(self).__mro__ if kind in saving.CLASSES.values())
        record = {"class": ours.__name__, "arguments": self._saved_arguments(ours), "state": self._get_state()}
        storage.write(path, self.model_, record)

    def _saved_arguments(self, ours: type) -> Config:
        """Returns the arguments in a form that a file can hold. Those that a user's subclass adds are left out."""
        arguments = {**self.get_params(deep=False), "callbacks": ()}
        if not isinstance(self.random_state, numbers.Integral):
            arguments["random_state"] = None
        if any(isinstance(each, Member) for each in self.members):
            arguments["members"] = [getattr(each, "name", each) for each in self.members]
        return {name: arguments[name] for name in inspect.signature(ours).parameters if name in arguments}

    def export(self, path: PathLike, format: str = "tf_saved_model", **kwargs: Any) -> None:
        """Writes `model_` as a SavedModel, or with `format` `"onnx"` or `"litert"` as one file.

        It carries `schema_.to_json()`, which says which input and which output is which. The other arguments are those
        of the models' `export`.
        """
        check_is_fitted(self)
        exports.refuse_offsets(self._columns_beyond_float32())
        options = {"verbose": bool(self.verbose), **kwargs}
        exports.write(self.model_, self._notes(), path, format, options)

    def _notes(self) -> str:
        """Returns the JSON that an export carries."""
        return self.schema_.to_json()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the estimator in the format of `save`, so as to name no class that a later release may move."""
        kind: str | type = type(self)
        if kind in saving.CLASSES.values():
            kind = type(self).__name__
        attributes = {name: value for name, value in vars(self).items() if name not in self._learned()}
        if not self.__sklearn_is_fitted__():
            return saving.from_pickle, (kind, attributes, None)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "estimator.keras")
            storage.write(path, self.model_, {"state": self._get_state()})
            return saving.from_pickle, (kind, attributes, path.read_bytes())

    def __setstate__(self, state: Config) -> None:
        """Opens a pickle of release 0.2. Later ones go through `saving.from_pickle`."""
        self._set_state({name: value for name, value in state.items() if name != "_sklearn_version"})

    def _learned(self) -> list[str]:
        """Returns the names of the attributes that `fit` has set."""
        return [name for name in vars(self) if name.endswith("_") and not name.endswith("__")]

    def _get_state(self) -> Config:
        """Returns what `save` stores besides the model, in the types that `storage.write` takes."""
        learned = {name: getattr(self, name) for name in self._learned()}
        return {name: value for name, value in learned.items() if not isinstance(value, keras.Model)}

    def _set_state(self, state: Config) -> None:
        self.__dict__.update(older.with_schema(state))

    def _check_arguments(self, y: ArrayLike, validation: Validation) -> None:
        self._check_members()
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
        if validation is not None:
            self._check_validation_data(validation)

    def _check_validation_data(self, validation: object) -> None:
        is_whole = isinstance(validation, list | tuple) and 2 <= len(validation) <= len(self._VALIDATION_PARTS)
        if not is_whole:
            raise ValueError(
                f"`validation_data` must be (X, y), or up to ({', '.join(self._VALIDATION_PARTS)}). Received: "
                f"{type(validation).__name__}"
            )

    def _check_members(self) -> None:
        if isinstance(self.members, str) and self.members == "auto":
            return
        entries = self.members if isinstance(self.members, list | tuple) else []
        own = [entry for entry in entries if isinstance(entry, Member)]
        for member in own:
            check_name(member)
        known = ["auto", *self._MEMBERS]
        valid_names = [entry for entry in entries if isinstance(entry, str) and entry in known]
        valid_names += [member.name for member in own if member.name not in known]
        has_invalid_or_repeated = len(set(valid_names)) < len(entries)
        if not entries or has_invalid_or_repeated:
            raise ValueError(
                f'`members` must be "auto", or a list of different names from {known} and of `Member` objects with '
                f"other names. A Keras model goes into the `build` of a `Member`. Received: members={self.members!r}"
            )

    def _identity(self, training: Given, validation: Given | None) -> list[object]:
        """Returns all that decides the model. Its hash names the checkpoints' folder, so other data gets another."""
        ignored = ("callbacks", "checkpoint_dir", "verbose")
        arguments = {name: value for name, value in self.get_params(deep=False).items() if name not in ignored}
        if not isinstance(self.members, str):
            arguments["members"] = [fingerprint(each) if isinstance(each, Member) else each for each in self.members]
        return [type(self).__name__, arguments, tuple(training), tuple(validation or ())]

    def _seed(self) -> int:
        # A copy, so that neither the user's generator nor NumPy's global one moves.
        generator = copy.deepcopy(check_random_state(self.random_state))
        return int(generator.randint(1 << 31))

    def _run(self, training: Given, validation: Given | None) -> Run:
        seed = self._seed()
        folder = None
        if self.checkpoint_dir is not None:
            digest = joblib.hash(self._identity(training, validation))
            folder = Path(self.checkpoint_dir).expanduser() / f"fit-{digest[:16]}"
            if self.random_state is None:
                # A resumed fit must split the data as the interrupted one did.
                seed = int(digest[:7], 16)
        return Run(seed, self.max_minutes, folder, self.callbacks, bool(self.verbose))


def _fit_or_read_back(member: Member, task: Task, turn: Turn) -> tuple[Fitted, float]:
    """Returns a trained member, and the seconds that it took. One that an earlier run finished is read back."""
    path = turn.folder and turn.folder.parent / f"{turn.name}.keras"
    if path and path.exists():
        model, record = storage.read(path)
        scores = Scores(record["scores"], record["is_scored"])
        return Fitted(model, scores, record.get("importances")), record["seconds"]
    fitted = member.fit(task, turn)
    if not np.isfinite(fitted.scores.values).all():
        raise ValueError(
            f"The member {turn.name!r} gave values that are not finite. Look for extreme values in the data."
        )
    seconds = time.monotonic() - turn.start
    if path:
        record = {
            "scores": fitted.scores.values,
            "is_scored": fitted.scores.is_scored,
            "seconds": seconds,
            "importances": fitted.importances,
        }
        storage.write(path, fitted.model, record)
    return fitted, seconds
