"""The members for signals: a ridge head on each bank of features, and `Conv1DLSTM`."""

import abc
import contextlib

import keras
import numpy as np

from keras_seq.estimators._base import blas
from keras_seq.estimators._base.blend import Scores
from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Fitted
from keras_seq.estimators.member import Member
from keras_seq.estimators.signals import _ridge as ridge
from keras_seq.estimators.signals._examples import Examples
from keras_seq.estimators.signals._features import Features
from keras_seq.estimators.signals._task import SignalTask, as_inputs
from keras_seq.layers import KernelBank
from keras_seq.models import Conv1DLSTM

_BLOCK = 1024
_ROWS_FOR_ONE_THREAD = 1000
# For classes, a huge penalty would leave only the commonest class, where calibration can keep the order.
_MAX_PENALTY_FOR_CLASSES = 10
# The share of its time in which a head reads blocks. The rest is for solving, and for reading held-out parts again.
_READING_SHARE = 0.75


class Network(Member[SignalTask]):
    """`Conv1DLSTM`."""

    def fit(self, task: SignalTask, turn: Turn) -> Fitted:
        network = Conv1DLSTM(task.input_shape, task.num_outputs, logits=True)
        network.adapt(task.sample.x)
        return task.train(network, turn)


class _BankWithHead(Member[SignalTask], abc.ABC):
    """Ridge regression on the features of a bank.

    Args:
        cost: Its rough share of the time.
        softness: In deviations: how far from its mean a feature still counts nearly in full.
    """

    def __init__(self, name: str, cost: float, softness: float) -> None:
        super().__init__(name)
        self._cost = cost
        self._softness = softness

    @abc.abstractmethod
    def bank(self, task: SignalTask, seed: int) -> keras.Layer:
        """A new bank, not yet adapted."""

    def cost(self, task: SignalTask) -> float:
        return self._cost

    def fit(self, task: SignalTask, turn: Turn) -> Fitted:
        bank = self.bank(task, turn.seed)
        bank.adapt(task.sample.x)
        signals, static = task.inputs()
        features = Features(signals, bank(signals), self._softness, task.examples.static)
        penalties = ridge.PENALTIES
        if task.classifies:
            penalties = penalties[penalties <= _MAX_PENALTY_FOR_CLASSES]
        solve = _solve_for_few if task.are_few else _solve_for_many
        # Threads speed up a large factorisation only on idle cores, which a time limit cannot count on.
        wants_threads = len(task.examples) > _ROWS_FOR_ONE_THREAD and not turn.has_deadline
        with contextlib.nullcontext() if wants_threads else blas.one_thread():
            fit = solve(task, features, penalties, turn)

        head = keras.layers.Dense(task.num_outputs, kernel_initializer="zeros", dtype=keras.config.floatx())
        model = keras.Model(as_inputs(signals, static), head(features.as_tensor(static)), name=self.name)
        head.set_weights([fit.kernel * task.scale, fit.bias * task.scale + task.level])
        return Fitted(model, Scores(fit.held_out * task.scale + task.level, np.ones(len(task.held), bool)))


class Kernels(_BankWithHead):
    """`KernelBank`, on the signals or on their `differences`."""

    def __init__(self, name: str, differences: int) -> None:
        super().__init__(name, cost=1.0, softness=2.0)
        self._differences = differences

    def bank(self, task: SignalTask, seed: int) -> keras.Layer:
        return KernelBank(96 if task.are_few else 48, differences=self._differences, seed=seed)


class Quantiles(_BankWithHead):
    """`IntervalQuantiles`."""

    def __init__(self, name: str, softness: float) -> None:
        super().__init__(name, cost=0.6, softness=softness)

    def bank(self, task: SignalTask, seed: int) -> keras.Layer:
        return task.quantile_bank()


def _solve_for_few(task: SignalTask, features: Features, penalties: np.ndarray, turn: Turn) -> ridge.Fit:
    """Leaves out each unit of the split in turn."""
    examples = task.examples
    rows = features(examples, turn.report)
    fit = ridge.leave_out_in_turn(rows, task.standardised(examples), examples.weights, task.split, penalties)
    if task.places is None:
        return ridge.Fit(fit.kernel, fit.bias, features(task.held) @ fit.kernel + fit.bias)
    return ridge.Fit(fit.kernel, fit.bias, fit.held_out[task.places])


def _solve_for_many(task: SignalTask, features: Features, penalties: np.ndarray, turn: Turn) -> ridge.Fit:
    """Adds up blocks of signals until they end or the time does. Each held-out part is then taken out of the sums."""
    held = task.held
    parts = np.zeros(len(held), int) if task.places is None else task.split.parts[task.places]
    reads_twice = len(np.unique(parts)) > 1
    everything = ridge.Sums()
    count = 0
    while count < len(task.examples):
        _add(everything, task, features, task.examples[count : count + _BLOCK])
        count += _BLOCK
        turn.report(max(count / len(task.examples), turn.time_used()) / (1 + reads_twice))
        if turn.time_used() > _READING_SHARE / (1 + reads_twice):
            break

    held_out = np.empty((len(held), task.num_outputs))
    for part in np.unique(parts):
        left_out = ridge.Sums()
        if task.places is not None:
            is_excluded = task.split.excluded(task.split.parts == part)
            _add(left_out, task, features, task.examples[np.flatnonzero(is_excluded[:count])])
        own = held[parts == part]
        rest = everything.without(left_out)
        penalty, held_out[parts == part] = rest.best(features(own), task.standardised(own), own.weights, penalties)
        penalties = np.array([penalty])  # The first part chooses it for all.
    return ridge.Fit(*everything.solve(penalty), held_out)


def _add(sums: ridge.Sums, task: SignalTask, features: Features, examples: Examples) -> None:
    for start in range(0, len(examples), _BLOCK):
        block = examples[start : start + _BLOCK]
        sums.add(features(block), task.standardised(block), block.weights)


MEMBERS = {
    member.name: member
    for member in (
        Kernels("kernels", differences=0),
        Kernels("differences", differences=1),
        Quantiles("quantiles", softness=0.7),
        Quantiles("linear_quantiles", softness=30.0),
        Network("network"),
    )
}
