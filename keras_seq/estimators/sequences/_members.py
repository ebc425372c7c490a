"""The members for recordings that are networks: LSTMs, and learned linear filters."""

import numpy as np

from keras_seq._core.types import Config
from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Fitted
from keras_seq.estimators.member import Member
from keras_seq.estimators.sequences import _blocks as blocks
from keras_seq.estimators.sequences._linear import AveragesRidge, LagsRidge
from keras_seq.estimators.sequences._recipes import Recipe, Traits
from keras_seq.estimators.sequences._task import SequenceTask
from keras_seq.models import DelayedLSTM, StateSpace

# For a system that never forgets, the slowest poles start with a time constant of this many recordings.
_LONG_MEMORY = 10
# The long LSTM's warm-up is this many times the usual one, within these bounds.
_LONG_WARMUP_FACTOR = 4
_LONG_WARMUPS = (128, 512)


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
        outputs = task.train(wide, recipe, range(recipe.folds), turn)

        by_fold = outputs.reshape(-1, recipe.folds, task.num_outputs)
        mean = blocks.summed(blocks.block_of(wide), [1 / recipe.folds] * recipe.folds)
        return task.fitted([_lstm_of(mean, task.delay, 0.0)], by_fold, self.name)

    def _warmup(self, traits: Traits) -> int:
        return traits.warmup

    def _first_memory(self, traits: Traits, recipe: Recipe) -> int | None:
        """Returns the longest time scale that the forget gates start with, or None for Keras's usual start."""
        if traits.is_short_and_clean:
            return None
        return recipe.warmup or recipe.scored


class LongLstm(Lstm):
    """An LSTM with a longer window, for a memory that the linear filters have missed."""

    def _warmup(self, traits: Traits) -> int:
        return int(np.clip(_LONG_WARMUP_FACTOR * traits.warmup, *_LONG_WARMUPS))

    def _first_memory(self, traits: Traits, recipe: Recipe) -> int | None:
        return recipe.warmup or recipe.scored


def _lstm_of(block: blocks.Block, delay: int, dropout: float) -> DelayedLSTM:
    """Builds a model of the block's sizes, with its weights."""
    model = DelayedLSTM(len(block.kernel), len(block.head_bias), len(block.head), delay, dropout)
    blocks.set_block(model, block)
    return model


class Filters(Member[SequenceTask]):
    """A `StateSpace`: layers of learned linear filters. It suits targets with little noise."""

    def cost(self, task: SequenceTask) -> float:
        return task.traits.filter_recipe().cost()

    def fit(self, task: SequenceTask, turn: Turn) -> Fitted:
        traits = task.traits
        recipe = traits.filter_recipe()
        channels = int(np.clip(2 * traits.outputs, 4, 16))
        options: Config = {"depth": 3, "memory": max(4, traits.warmup / 5)}
        if traits.integrates:
            options = {"depth": 2, "memory": traits.longest * _LONG_MEMORY}
        elif traits.is_short_and_clean:
            options["depth"] = 2
        part = StateSpace(traits.features, traits.outputs, recipe.units, channels=channels, poles=8, **options)
        outputs = task.train(task.ensemble([part]), recipe, [0], turn)
        return task.fitted([part], outputs[:, None], self.name)


MEMBERS = {
    member.name: member
    for member in (
        Lstm("narrow", width=1, dropout=0.0, share=1.0),
        Lstm("wide", width=2, dropout=0.3, share=0.5),
        LongLstm("long", width=1, dropout=0.1, share=0.5),
        Filters("state_space"),
        AveragesRidge("linear"),
        LagsRidge("lags"),
    )
}
