"""The members for recordings: LSTMs, learned linear filters, and a ridge regression on moving averages."""

import numpy as np

from keras_seq._core.types import Config
from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Fitted
from keras_seq.estimators.member import Member
from keras_seq.estimators.sequences import _blocks as blocks
from keras_seq.estimators.sequences._averages import DECAYS, MovingAverages, averages, fit_ridge
from keras_seq.estimators.sequences._recipes import Recipe, Traits
from keras_seq.estimators.sequences._sums import RunningSums, sums
from keras_seq.estimators.sequences._task import SequenceTask
from keras_seq.models import DelayedLSTM, StateSpace
from keras_seq.models.frame_ensemble import CausalNetwork

_MAX_LINEAR_FRAMES = 50_000
_MAX_LINEAR_TARGETS = 1 << 22
# For a system that never forgets, the slowest poles start with a time constant of this many recordings.
_LONG_MEMORY = 10


class Lstm(Member[SequenceTask]):
    """An LSTM for each fold. They train as the blocks of one wide `DelayedLSTM`, which takes little longer than one.

    Args:
        width: Multiplies the usual number of units.
        dropout: Its rate, if the targets are noisy.
        share: Multiplies the usual number of steps.
    """

    def __init__(self, name: str, width: int, dropout: float, share: float) -> None:
        super().__init__(name)
        self._width = width
        self._dropout = dropout
        self._share = share

    def recipe(self, traits: Traits) -> Recipe:
        return traits.recipe(self._width, self._warmup(traits), self._dropout, self._share)

    def cost(self, task: SequenceTask) -> float:
        return self.recipe(task.traits).cost()

    def fit(self, task: SequenceTask, turn: Turn) -> Fitted:
        recipe = self.recipe(task.traits)
        rng = np.random.default_rng(turn.seed)
        shape = task.traits.features, recipe.units, task.num_outputs
        memory = self._first_memory(task.traits, recipe)
        starts = [blocks.random_block(*shape, memory, rng) for _ in range(recipe.folds)]
        wide = _lstm_of(blocks.side_by_side(starts), task.delay, recipe.dropout)
        if recipe.folds > 1:
            blocks.keep_apart(wide)
        task.train(wide, recipe, range(recipe.folds), turn)

        by_fold = task.predict_scored(wide).reshape(-1, recipe.folds, task.num_outputs)
        mean = blocks.summed(blocks.block_of(wide), [1 / recipe.folds] * recipe.folds)
        return task.fitted([_lstm_of(mean, task.delay, 0.0)], by_fold, self.name)

    def _warmup(self, traits: Traits) -> int:
        return traits.warmup

    def _first_memory(self, traits: Traits, recipe: Recipe) -> int | None:
        """The longest time scale that the forget gates start with, or None for Keras's usual start."""
        if traits.is_short_and_clean:
            return None
        return recipe.warmup or recipe.scored


class LongLstm(Lstm):
    """With a window for a memory that linear filters have missed."""

    def _warmup(self, traits: Traits) -> int:
        return int(np.clip(4 * traits.warmup, 128, 512))

    def _first_memory(self, traits: Traits, recipe: Recipe) -> int | None:
        return recipe.warmup or recipe.scored


def _lstm_of(block: blocks.Block, delay: int, dropout: float) -> DelayedLSTM:
    model = DelayedLSTM(len(block.kernel), len(block.head_bias), len(block.head), delay, dropout)
    blocks.set_block(model, block)
    return model


class Filters(Member[SequenceTask]):
    """A `StateSpace` for each fold."""

    def cost(self, task: SequenceTask) -> float:
        return task.traits.filter_recipe().cost()

    def fit(self, task: SequenceTask, turn: Turn) -> Fitted:
        traits = task.traits
        recipe = traits.filter_recipe()
        channels = int(np.clip(2 * traits.outputs, 4, 16))
        options: Config = {"depth": 3, "memory": max(4, traits.warmup / 8)}
        if traits.integrates:
            options = {"depth": 2, "memory": traits.longest * _LONG_MEMORY}

        def trained(fold: int, stage: Turn) -> CausalNetwork:
            part = StateSpace(traits.features, traits.outputs, recipe.units, channels=channels, poles=8, **options)
            task.train(task.ensemble([part]), recipe, [fold], stage)
            return part

        return task.fit_each_fold(trained, turn)


class Linear(Member[SequenceTask]):
    """A ridge regression on moving averages of the inputs, and on their running sums if the system integrates."""

    def cost(self, task: SequenceTask) -> float:
        return 1.0

    def fit(self, task: SequenceTask, turn: Turn) -> Fitted:
        frames = task.frames
        rows = np.flatnonzero(task.usable)
        rows = rows[:: 1 + len(rows) // min(_MAX_LINEAR_FRAMES, _MAX_LINEAR_TARGETS // task.num_outputs)]
        latest_seen = frames.shifted(rows, np.array([task.delay]))[:, 0]
        x = averages(frames.by_recording(frames.x))[latest_seen]
        scales = np.ones(x.shape[1])
        if task.traits.integrates:
            totals = sums(frames.by_recording(frames.x))[latest_seen]
            x = np.column_stack([x, totals])
            scales = np.concatenate([scales, np.maximum(totals.std(axis=0), 1)])
        slopes, intercepts = fit_ridge(x / scales, task.standardised(rows), frames.weights[rows], task.held[rows])
        slopes /= scales[:, None]

        folds = [task.ensemble(_linear_layers(task.traits, *fold)) for fold in zip(slopes, intercepts, strict=True)]
        by_fold = np.stack([task.predict_scored(fold) for fold in folds], axis=1)
        mean = _linear_layers(task.traits, slopes.mean(axis=0), intercepts.mean(axis=0))
        return task.fitted(mean, by_fold, self.name)


def _linear_layers(traits: Traits, slopes: np.ndarray, intercept: np.ndarray) -> list[CausalNetwork]:
    """Layers whose mean is the regression."""
    recent = MovingAverages(traits.features, traits.outputs)
    if not traits.integrates:
        recent.set_slopes(slopes, intercept)
        return [recent]
    of_averages, of_sums = np.split(2 * slopes, [len(DECAYS) * traits.features])
    recent.set_slopes(of_averages, 2 * intercept)
    running = RunningSums(traits.features, traits.outputs)
    running.set_slopes(of_sums)
    return [recent, running]


MEMBERS = {
    member.name: member
    for member in (
        Lstm("narrow", width=1, dropout=0.0, share=1.0),
        Lstm("wide", width=2, dropout=0.3, share=0.5),
        LongLstm("long", width=1, dropout=0.1, share=0.5),
        Filters("state_space"),
        Linear("linear"),
    )
}
