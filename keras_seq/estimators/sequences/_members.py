"""The members for recordings: LSTMs, and a ridge regression on moving averages."""

import numpy as np

from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Fitted
from keras_seq.estimators.member import Member
from keras_seq.estimators.sequences import _blocks as blocks
from keras_seq.estimators.sequences._averages import MovingAverages, averages, fit_ridge
from keras_seq.estimators.sequences._recipes import Recipe, Traits
from keras_seq.estimators.sequences._task import SequenceTask
from keras_seq.models import DelayedLSTM

_MAX_LINEAR_FRAMES = 50_000
_MAX_LINEAR_TARGETS = 1 << 22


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


class Linear(Member[SequenceTask]):
    """A ridge regression on moving averages of the inputs."""

    def cost(self, task: SequenceTask) -> float:
        return 1.0

    def fit(self, task: SequenceTask, turn: Turn) -> Fitted:
        frames = task.frames
        rows = np.flatnonzero(task.usable)
        rows = rows[:: 1 + len(rows) // min(_MAX_LINEAR_FRAMES, _MAX_LINEAR_TARGETS // task.num_outputs)]
        latest_seen = frames.shifted(rows, np.array([task.delay]))[:, 0]
        x = averages(frames.by_recording(frames.x))[latest_seen]
        slopes, intercepts = fit_ridge(x, task.standardised(rows), frames.weights[rows], task.held[rows])

        def layer_of(slopes: np.ndarray, intercept: np.ndarray) -> MovingAverages:
            layer = MovingAverages(task.traits.features, task.num_outputs)
            layer.set_slopes(slopes, intercept)
            return layer

        folds = [task.ensemble([layer]) for layer in map(layer_of, slopes, intercepts)]
        by_fold = np.stack([task.predict_scored(fold) for fold in folds], axis=1)
        return task.fitted([layer_of(slopes.mean(axis=0), intercepts.mean(axis=0))], by_fold, self.name)


MEMBERS = {
    member.name: member
    for member in (
        Lstm("narrow", width=1, dropout=0.0, share=1.0),
        Lstm("wide", width=2, dropout=0.3, share=0.5),
        LongLstm("long", width=1, dropout=0.1, share=0.5),
        Linear("linear"),
    )
}
