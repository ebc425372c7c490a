"""The split rows of one `fit`, and what all members do with them."""

from collections.abc import Callable, Sequence
from typing import Self

import keras
import numpy as np
from keras import ops

from keras_seq._core.fields import Field
from keras_seq._core.types import Config
from keras_seq.estimators._base import training
from keras_seq.estimators._base.blend import Blend, Scores
from keras_seq.estimators._base.objectives import Classes
from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Fitted, Task, optimizer_of
from keras_seq.estimators.clicks._table import LabelledRows

#: Makes a new compiled model from the encoder's rows to a logit. It is told the training rows, and an epoch's steps.
Maker = Callable[[int, int], keras.Model]

_MAX_PASSES = 30
_PATIENCE = 2
_MIN_STEPS = 20
_MAX_STEPS = 500
_USUAL_STEPS = 64
_VALIDATION_BATCH = 4096
# Of a member's time, where it then trains again on all rows. Finding when to stop takes some epochs more than that.
_SEARCH_SHARE = 0.55
# The padding that makes one logit into a score for each of two classes.
_ZERO_FOR_NO = ((0, 0), (1, 0))


class ClickTask(Task):
    """Takes the rows to train on, those held out, and `everything` if the final model is to train on both.

    Attributes:
        fields: The encoder's `fields_`.
    """

    classifies = True
    num_outputs = 1

    def __init__(
        self,
        fields: dict[str, Field],
        train: LabelledRows,
        held: LabelledRows,
        everything: LabelledRows | None,
        how: str,
    ) -> None:
        self.fields = fields
        self.how = how
        self._train = train
        self._held = held
        self._held_x = np.asarray(held.x)
        self._everything = everything
        self.input_shape = self._held_x.shape[1:]
        self.objective = Classes(held.y.astype("int64"), held.weights)

    def usual_members(self) -> list[str]:
        return ["deep", "search", "pairs"]

    def network_cost(self) -> float:
        return 1.0

    def base_logit(self) -> float:
        """That of the training rows' rate."""
        rate = np.clip(np.average(self._train.y, weights=self._train.weights), 1e-6, 1 - 1e-6)
        return float(np.log(rate / (1 - rate)))

    def fit_network(self, build: Callable[[Self], keras.Model], turn: Turn) -> Fitted:
        def make(rows: int, steps: int) -> keras.Model:
            own = self.checked_network(build(self), turn.name)
            ids = self._input()
            model = keras.Model(ids, own(ids) + self.base_logit())
            optimizer = optimizer_of(own, keras.optimizers.Adam(3e-3))
            model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True))
            return model

        return self.train(make, _USUAL_STEPS, turn)

    def train(self, make: Maker, steps_in_pass: int, turn: Turn) -> Fitted:
        """Stops a model on the held-out rows. Where these are the latest, a second one then trains as long on all."""
        first_turn = turn if self._everything is None else turn.stage("held-out", 0, _SEARCH_SHARE)
        model, passes = self._train_on(self._train, make, steps_in_pass, None, first_turn)
        logits = training.predict(model.predict_on_batch, self._held_x, 256, 4096).astype("float64")
        if self._everything is not None:
            model, _ = self._train_on(
                self._everything, make, steps_in_pass, passes, turn.stage("all", _SEARCH_SHARE, 1)
            )

        # A copy, without the optimizer's state, which is three times the size of the weights.
        trained = type(model).from_config(model.get_config())
        trained.set_weights(model.get_weights())
        ids = self._input()
        member = keras.Model(ids, ops.pad(trained(ids), _ZERO_FOR_NO), name=turn.name)
        return Fitted(member, Scores(np.pad(logits, _ZERO_FOR_NO), np.ones(len(logits), bool)))

    def _train_on(
        self, rows: LabelledRows, make: Maker, steps_in_pass: int, passes: float | None, turn: Turn
    ) -> tuple[keras.Model, float]:
        """Trains for so many `passes`, or else until the held-out loss stops falling. Returns the best passes too."""
        count = int(np.count_nonzero(rows.weights))
        size = min(count, int(np.clip(count // steps_in_pass, 16, 2048)))
        # On disk, rows of weight 0 are read too. A tiny table is read several times in what counts as a pass.
        read = count if isinstance(rows.x, np.ndarray) else len(rows)
        steps = max(_MIN_STEPS, read // size)
        schedule = training.Schedule.of_passes(passes or _MAX_PASSES, steps, _MAX_STEPS, _PATIENCE)
        model = make(count, schedule.steps)
        batches = rows.batches(batch_size=size, seed=turn.seed, **training.ENDLESS)
        validation = None if passes else self._held.batches(batch_size=_VALIDATION_BATCH)
        epochs = training.train(model, batches, validation, schedule, turn)
        return model, epochs * schedule.steps / steps

    def _input(self) -> keras.KerasTensor:
        return keras.Input(self.input_shape, dtype=self._held_x.dtype.name, name="ids")

    def join(self, models: Sequence[keras.Model], blend: Blend) -> keras.Model:
        ids = self._input()
        return keras.Model(ids, ops.softmax(blend.apply(models, ids)), name="click_classifier")

    def learned(self, models: Sequence[keras.Model]) -> Config:
        searches = [model.get_layer("clicks") for model in models if model.name == "search"]
        return {"interactions_": searches[0].interactions()} if searches else {}
