"""The split rows of one `fit`, and what all members do with them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_seq._core.types import Config, Tensor
from keras_seq.data import FieldEncoder
from keras_seq.data.field_encoder import _encoder as encoders
from keras_seq.estimators._base import training
from keras_seq.estimators._base.blend import Blend, Scores
from keras_seq.estimators._base.objectives import Classes
from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Fitted, Task, optimizer_of
from keras_seq.estimators.clicks import _search as search
from keras_seq.estimators.clicks._attribution import permutation_importances
from keras_seq.estimators.clicks._split import MAX_SCORED_ROWS, SplitRows
from keras_seq.estimators.clicks._table import LabelledRows

#: Makes a new compiled model from the encoder's rows to a logit. It is told the training rows, and an epoch's steps.
Maker = Callable[[int, int], keras.Model]

#: The most fields that a member with a term for every pair takes.
MAX_PAIRED_FIELDS = 632

_MAX_PASSES = 30
_PATIENCE = 2
_MIN_STEPS = 20
_MAX_STEPS = 500
_USUAL_STEPS = 64
_BATCH_SIZES = (16, 2048)
_USER_NETWORK_RATE = 3e-3
_VALIDATION_BATCH = 4096
# Of a member's time, where it then trains again on all rows. Finding when to stop takes some epochs more than that.
_SEARCH_SHARE = 0.55
# The padding that makes one logit into a score for each of two classes.
_ZERO_FOR_NO = ((0, 0), (1, 0))
_MAX_SEARCHED_ROWS = 200_000
_MAX_SEARCHED_CELLS = 1 << 26
# Statistics add nothing to the one-hot features of a category with so few ids. One with many is a column of ids.
_FEW_VALUES = 8
_MANY_IDS = 256
# Below these numbers of rows, further members add too little to be worth their time.
_FEW_ROWS = 1500
_ROWS_FOR_BOTH = 10_000
_ROWS_FOR_DEEP = 40_000
_MAX_FIELDS_FOR_VECTORS = 128


class HeldLogits(NamedTuple):
    """A member's logits for rows that it did not train on, and the numbers of these, or None for validation data."""

    values: np.ndarray
    rows: np.ndarray | None


class ClickTask(Task):
    """An encoded table, split.

    Attributes:
        fields, knots: The encoder's `fields_` and `knots_`.
        width: The columns of an encoded row.
        pair_gains: What each pair of fields adds to an additive model, the best first.
    """

    classifies = True
    num_outputs = 1

    def __init__(self, encoder: FieldEncoder, split: SplitRows) -> None:
        self.fields = encoder.fields_
        self.knots = encoder.knots_
        self.split = split
        self.how = split.how
        self._encoding = encoders.encoding_of(encoder)
        self._column_of = {field.name: field.column for field in self._encoding.fields}
        self.width = self._encoding.width
        self.input_shape = (self.width,)

        rows = split.rows
        self._train = dataclasses.replace(rows, weights=rows.weights * ~split.is_held)
        self._is_scored = split.is_held
        if split.allows_folds:
            self._is_scored = split.first_parts(MAX_SCORED_ROWS)
        if split.validation is None:
            self._held = rows.taken(split.is_held)
            self.objective = Classes(rows.y[self._is_scored].astype("int64"), rows.weights[self._is_scored])
        else:
            self._held = split.validation
            self.objective = Classes(self._held.y.astype("int64"), self._held.weights)
        # A member that was scored on one part alone must show that it helps by more than chance.
        self.groups = np.arange(len(self.objective.truth))

        sample = split.sample(min(_MAX_SEARCHED_ROWS, _MAX_SEARCHED_CELLS // self.width))
        self.pair_gains = search.search_pairs(self.fields, self._column_of, sample.rows, sample.blocks)

    def names_of(self, kind: str) -> list[str]:
        """Returns the names of the fields of one kind."""
        return [name for name, field in self.fields.items() if field.kind == kind]

    def usual_members(self) -> list[str]:
        sizes = [self.fields[name].size for name in self.names_of("category")]
        has_many_values = max(sizes, default=0) > _FEW_VALUES
        names = ["statistics" if has_many_values else "numbers"]
        rows = np.count_nonzero(self.split.rows.weights)
        if has_many_values and max(sizes) <= _MANY_IDS and rows >= _ROWS_FOR_BOTH:
            names.append("numbers")
        has_lists = bool(self.names_of("tokens"))
        if (rows >= _FEW_ROWS or has_lists) and self._suits_vectors():
            names.append("pairs")
            if rows >= _ROWS_FOR_DEEP or has_lists:
                names.append("deep")
        return names

    def _suits_vectors(self) -> bool:
        """Returns whether embeddings may help: for ids, lists, or useful pairs with too many values to count."""
        if len(self.fields) > _MAX_FIELDS_FOR_VECTORS:
            return False
        sizes = {name: self.fields[name].size for name in self.names_of("category")}
        if self.names_of("tokens") or max(sizes.values(), default=0) > _MANY_IDS:
            return True
        helping = [pair for pair, gain in self.pair_gains.items() if gain.helps]
        return any(sizes.get(first, 0) * sizes.get(second, 0) > _MANY_IDS for first, second in helping)

    def network_cost(self) -> float:
        return 1.0

    def base_logit(self) -> float:
        """Returns the logit of the share of positive labels among the training rows."""
        rate = np.clip(np.average(self._train.y, weights=self._train.weights), 1e-6, 1 - 1e-6)
        return float(np.log(rate / (1 - rate)))

    def fit_network(self, build: Callable[[Self], keras.Model], turn: Turn) -> Fitted:
        def make(rows: int, steps: int) -> keras.Model:
            own = self.checked_network(build(self), turn.name)
            ids = self.new_input()
            model = keras.Model(ids, own(ids) + self.base_logit())
            optimizer = optimizer_of(own, keras.optimizers.Adam(_USER_NETWORK_RATE))
            model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True))
            return model

        return self.train(make, _USUAL_STEPS, turn)

    def train(self, make: Maker, steps_in_pass: int, turn: Turn) -> Fitted:
        """Stops a model on the held-out rows. Where these are the latest, a second one then trains as long on all."""
        split = self.split
        first_turn = turn
        if split.ends_on_all:
            first_turn = turn.stage("held-out", 0, _SEARCH_SHARE)
        model, passes = self._train_on(self._train, make, steps_in_pass, None, first_turn)

        def logits_of(x: np.ndarray) -> np.ndarray:
            return training.predict(model.predict_on_batch, x, _VALIDATION_BATCH, _VALIDATION_BATCH)[:, 0]

        held_rows = None
        if split.validation is None:
            held_rows = np.flatnonzero(split.is_held)
        logits = HeldLogits(logits_of(np.asarray(self._held.x)), held_rows)
        importances = self.importances(logits_of, self._held)
        # A second model that the time limit stopped early would be worse than the first.
        if split.ends_on_all and turn.clock.has_time_for_another():
            model, _ = self._train_on(split.rows, make, steps_in_pass, passes, turn.stage("all", _SEARCH_SHARE, 1))

        # A copy, without the optimizer's state, which is three times the size of the weights.
        trained = type(model).from_config(model.get_config())
        trained.set_weights(model.get_weights())
        ids = self.new_input()
        return self.fitted(ids, trained(ids), logits, importances, turn.name)

    def _train_on(
        self, rows: LabelledRows, make: Maker, steps_in_pass: int, passes: float | None, turn: Turn
    ) -> tuple[keras.Model, float]:
        """Trains for so many `passes`, or else until the held-out loss stops falling. Returns the best passes too."""
        count = int(np.count_nonzero(rows.weights))
        size = min(count, int(np.clip(count // steps_in_pass, *_BATCH_SIZES)))
        # A tiny table is read several times in what counts as a pass.
        steps = max(_MIN_STEPS, rows.rows_in_pass() // size)
        schedule = training.Schedule.of_passes(passes or _MAX_PASSES, steps, _MAX_STEPS, _PATIENCE)
        model = make(count, schedule.steps)
        batches = rows.batches(batch_size=size, seed=turn.seed, **training.ENDLESS)
        validation = None
        if not passes:
            validation = self._held.batches(batch_size=_VALIDATION_BATCH)
        epochs = training.train(model, batches, validation, schedule, turn)
        return model, epochs * schedule.steps / steps

    def new_input(self) -> keras.KerasTensor:
        return keras.Input(self.input_shape, dtype=self._encoding.dtype, name="ids")

    def importances(self, logits_of: Callable[[np.ndarray], np.ndarray], rows: LabelledRows) -> np.ndarray:
        """Returns the permutation importance of each column. The model must not have trained on `rows`."""
        return permutation_importances(logits_of, rows, self._encoding.column_numbers())

    def fitted(self, ids: Tensor, logit: Tensor, held: HeldLogits, importances: np.ndarray, name: str) -> Fitted:
        """Wraps the graph from `ids` to the `(batch, 1)` `logit` as a trained member with a score for each class."""
        model = keras.Model(ids, ops.pad(logit, _ZERO_FOR_NO), name=name)
        values = held.values.astype("float64")
        is_scored = np.ones(len(values), bool)
        if held.rows is not None:
            values = values[self._is_scored[held.rows]]
            is_scored = np.isin(np.flatnonzero(self._is_scored), held.rows)
        return Fitted(model, Scores(np.pad(values[:, None], _ZERO_FOR_NO), is_scored), importances)

    def join(self, models: Sequence[keras.Model], blend: Blend) -> keras.Model:
        ids = self.new_input()
        return keras.Model(ids, ops.softmax(blend.apply(models, ids)), name="click_classifier")

    def learned(self, fitted: Sequence[Fitted], blend: Blend) -> Config:
        importances = np.zeros(len(self._encoding.columns))
        for member, weight in zip(fitted, blend.weights, strict=True):
            if member.importances is not None:
                importances += weight * member.importances
        return {
            "interactions_": search.table_of_columns(self.pair_gains, self._column_of),
            "feature_importances_": pd.Series(importances, list(self._encoding.columns), name="loss_saved"),
        }
