"""The members of `ClickClassifier`, and how each is trained."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from keras_seq._core.fields import Field
from keras_seq._core.types import Config
from keras_seq.estimators._base import training
from keras_seq.estimators._base.blend import Blend
from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Task
from keras_seq.estimators.clicks._rows import Rows
from keras_seq.models import AutoDeepFM, AutoFM
from keras_seq.optimizers import LazyAdam


class Recipe(NamedTuple):
    """`table_l2` and `smoothness` stand against the summed loss. `options` are those of the model."""

    table_l2: float
    smoothness: float
    rate: float
    options: Config
    #: In a pass, unless the batches would be too large.
    steps: int


RECIPES = {
    "deep": Recipe(60, 30, 0.005, {"gated": False, "cross_layers": 1, "normalization": None}, 64),
    "search": Recipe(100, 100, 0.005, {"normalization": "batch"}, 56),
    "pairs": Recipe(15, 30, 0.012, {"embedding_dim": 16, "gated": False}, 40),
    "additive": Recipe(2, 5, 0.03, {"interactions": [], "search": False}, 64),
}
_USUAL = ("deep", "search", "pairs")

_MAX_PASSES, _PATIENCE = 30, 2
# float32 tells no probability from 1 that is much nearer to it.
_SURE = 1e-7


class ClickTask(Task):
    def __init__(self, fields: dict[str, Field], train: Rows, held: Rows, members: str | Sequence[str]) -> None:
        self._fields, self._train, self._held = fields, train, held
        self._size = int(np.count_nonzero(train.weights))
        self.truth, self.weights = held.y.astype(int), held.weights.astype("float64")
        self.costs = dict.fromkeys(_USUAL if members == "auto" else members, 1.0)

    def fit_member(self, name: str, turn: Turn) -> tuple[keras.Model, np.ndarray]:
        recipe, held = RECIPES[name], self._held
        batches = self._train.batches(int(np.clip(self._size // recipe.steps, 16, 2048)), turn.seed)
        kind = AutoDeepFM if "normalization" in recipe.options else AutoFM
        model = kind(self._fields, **recipe.options, smoothness=recipe.smoothness / self._size, name="clicks")
        rate = np.clip(np.average(self._train.y, weights=self._train.weights), 1e-6, 1 - 1e-6)
        next(each for each in model.weights if each.path == "clicks/bias").assign(np.log(rate / (1 - rate)))
        average = 1 - 3 / len(batches)
        model.compile(LazyAdam(recipe.rate, table_l2=recipe.table_l2 / self._size, average=average), metrics=[])
        validation = held.x, held.y.astype("float32"), (held.weights / held.weights.mean()).astype("float32")
        training.train(model, batches, validation, batches.epochs_for(_MAX_PASSES), turn, _PATIENCE)
        chances = np.clip(training.predict(model.predict_on_batch, held.x, 256, 4096), _SURE, 1 - _SURE)

        # A copy, without the optimizer's state, which is three times the size of the weights.
        trained = kind.from_config(model.get_config())
        trained.set_weights(model.get_weights())
        rows = self._input()
        chance = ops.clip(trained(rows), _SURE, 1 - _SURE)
        member = keras.Model(rows, ops.log(ops.concatenate([1 - chance, chance], axis=1)), name=name)
        return member, np.log(np.concatenate([1 - chances, chances], axis=1))

    def _input(self) -> keras.KerasTensor:
        x = np.asarray(self._held.x)
        return keras.Input(x.shape[1:], dtype=x.dtype.name, name="ids")

    def join(self, models: Sequence[keras.Model], blend: Blend) -> keras.Model:
        rows = self._input()
        return keras.Model(rows, blend.apply(models, rows), name="click_classifier")

    def learned(self, models: Sequence[keras.Model]) -> Config:
        searches = [model.get_layer("clicks") for model in models if model.name == "search"]
        return {"interactions_": searches[0].interactions()} if searches else {}
