"""The members of `ClickClassifier`."""

import keras

from keras_seq._core.types import Config
from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Fitted
from keras_seq.estimators.clicks._dense import NumbersCommittee, StatisticsCommittee
from keras_seq.estimators.clicks._task import MAX_PAIRED_FIELDS, ClickTask
from keras_seq.estimators.member import Member
from keras_seq.models import AutoDeepFM, AutoFM
from keras_seq.optimizers import LazyAdam

# The weights are averaged over about a third of an epoch.
_AVERAGES_IN_EPOCH = 3


class Factorization(Member[ClickTask]):
    """One of our click models, with `LazyAdam`.

    Args:
        kind, options: The model's class, and its arguments.
        table_l2, smoothness: The penalties, relative to the loss summed over all rows.
        rate: The learning rate.
        steps: The steps in a pass over the rows, unless the batches would be too large.
    """

    def __init__(
        self,
        name: str,
        kind: type[AutoFM],
        options: Config,
        table_l2: float,
        smoothness: float,
        rate: float,
        steps: int,
    ) -> None:
        super().__init__(name)
        self._kind = kind
        self._options = options
        self._table_l2 = table_l2
        self._smoothness = smoothness
        self._rate = rate
        self._steps = steps

    def fit(self, task: ClickTask, turn: Turn) -> Fitted:
        pairs_all_fields = "interactions" not in self._options
        if pairs_all_fields and len(task.fields) > MAX_PAIRED_FIELDS:
            raise ValueError(
                f"The member {self.name!r} has a term for every pair of fields, and takes up to {MAX_PAIRED_FIELDS}. "
                f'This table has {len(task.fields)}. Leave `members` at "auto".'
            )

        def make(rows: int, steps: int) -> keras.Model:
            smoothness = self._smoothness / rows
            model = self._kind(task.fields, **self._options, smoothness=smoothness, logits=True, name="clicks")
            bias = next(weight for weight in model.weights if weight.path == "clicks/bias")
            bias.assign(task.base_logit())
            optimizer = LazyAdam(self._rate, table_l2=self._table_l2 / rows, average=1 - _AVERAGES_IN_EPOCH / steps)
            model.compile(optimizer, metrics=[])
            return model

        return task.train(make, self._steps, turn)


_DEEP: Config = {"gated": False, "cross_layers": 1, "normalization": None}
_PAIRS: Config = {"embedding_dim": 16, "gated": False}
_ADDITIVE: Config = {"interactions": [], "search": False}

#: The settings were chosen on validation rows of the benchmarks' tables.
MEMBERS = {
    member.name: member
    for member in (
        NumbersCommittee("numbers"),
        StatisticsCommittee("statistics"),
        Factorization("deep", AutoDeepFM, _DEEP, table_l2=60, smoothness=30, rate=0.005, steps=64),
        Factorization("search", AutoDeepFM, {}, table_l2=100, smoothness=100, rate=0.005, steps=56),
        Factorization("pairs", AutoFM, _PAIRS, table_l2=15, smoothness=30, rate=0.012, steps=40),
        Factorization("additive", AutoFM, _ADDITIVE, table_l2=2, smoothness=5, rate=0.03, steps=64),
    )
}
