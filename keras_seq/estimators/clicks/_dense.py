"""The members that are dense networks: on numbers, and on the label's statistics for values and pairs of values."""

import dataclasses
import itertools
import math

import keras
import numpy as np
from keras import ops

from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Fitted
from keras_seq.estimators.clicks._committee import NETWORKS, Committee, in_blocks
from keras_seq.estimators.clicks._split import Sample, SplitRows
from keras_seq.estimators.clicks._table import LabelledRows
from keras_seq.estimators.clicks._task import ClickTask
from keras_seq.estimators.member import Member
from keras_seq.layers import FieldFeatures, LabelStatistics

_SAMPLE_BYTES = 1 << 28
# Counting the statistics cannot be cut short. On a busy core, this rate keeps it to a fifth of a time limit.
_BYTES_PER_SECOND_OF_LIMIT = 1 << 22
_MIN_SAMPLE_BYTES = 1 << 26
_NUMBERS_RATE = 5e-3
_STATISTICS_RATE = 2e-3
_MAX_BINS = 6
_MAX_IDS = 64
# A network that knew a rare value could tell a row's label from how the value's statistics change without the row.
_MAX_IDS_BESIDE_STATISTICS = 8
# The soft bins and the one-hot features of all fields together are kept to about these numbers.
_ALL_BINS = 1200
_ALL_FLAGS = 8000
_MAX_PAIRS = 64
_BUCKETS_FOR_EACH = 4
_BUCKET_BITS = (10, 22)


class NumbersCommittee(Member[ClickTask]):
    """A `Committee` on `FieldFeatures`."""

    def fit(self, task: ClickTask, turn: Turn) -> Fitted:
        sample = _sample(task, 0, turn)
        committee = Committee(task, sample, _features(task, _MAX_IDS), 0, _NUMBERS_RATE)
        outcome = committee.train([], [], turn)
        importances = task.importances(lambda x: committee.honest_logits([x]), committee.unseen_rows())
        ids = task.new_input()
        return task.fitted(ids, committee.mean_logit([ids]), outcome, importances, turn.name)


class StatisticsCommittee(Member[ClickTask]):
    """A `Committee` on `FieldFeatures` and `LabelStatistics`. The statistics count all rows, also beyond the sample."""

    def fit(self, task: ClickTask, turn: Turn) -> Fitted:
        groups = _groups(task)
        layer = LabelStatistics(task.fields, groups, _buckets(task, groups))
        num_statistics = 2 * len(groups)
        sample = _sample(task, num_statistics * NETWORKS, turn)
        features = _features(task, _MAX_IDS_BESIDE_STATISTICS)
        committee = Committee(task, sample, features, num_statistics, _STATISTICS_RATE)
        weights = task.split.rows.relative_weights()
        _count_beyond_sample(layer, task.split.rows, weights, sample)
        counted = dataclasses.replace(sample.rows, weights=weights[sample.mask])
        statistics = _count_sample(layer, counted, sample.blocks, committee.held, task.split)

        def read(x: np.ndarray) -> np.ndarray:
            # Every network sees the same statistics for a row that it did not train on.
            found = in_blocks(lambda block: ops.convert_to_numpy(ops.cast(layer(block), "float32")), x)
            return np.broadcast_to(found[:, None], (len(x), *statistics.shape[1:]))

        validation = task.split.validation
        of_validation = [] if validation is None else [read(np.asarray(validation.x))]
        outcome = committee.train([statistics], of_validation, turn)

        all_counts = layer.get_weights()
        if validation is None:
            # The statistics must not know the labels of the rows on which importances are measured.
            unseen = counted.taken(committee.held[:, 0])
            layer.add(unseen.x, unseen.y, -unseen.weights)
        importances = task.importances(lambda x: committee.honest_logits([x, read(x)]), committee.unseen_rows())
        layer.set_weights(all_counts)

        ids = task.new_input()
        for_each = keras.layers.RepeatVector(committee.held.shape[1])(layer(ids))
        return task.fitted(ids, committee.mean_logit([ids, for_each]), outcome, importances, turn.name)


def _count_beyond_sample(layer: LabelStatistics, rows: LabelledRows, weights: np.ndarray, sample: Sample) -> None:
    """Adds the rows that are not in the sample to the layer's counts."""
    for block, x in rows.blocks():
        is_beyond = ~sample.mask[block] & (weights[block] > 0)
        if is_beyond.any():
            layer.add(x[is_beyond], rows.y[block][is_beyond], weights[block][is_beyond])


def _count_sample(
    layer: LabelStatistics, rows: LabelledRows, blocks: np.ndarray, held: np.ndarray, split: SplitRows
) -> np.ndarray:
    """Adds the rows to the layer, and returns their `(rows, networks, features)` statistics.

    A network's statistics leave out all the rows that it is judged on. Otherwise it could learn the totals, and read
    the held-out labels from what their rows' statistics lack.
    """
    if not split.allows_folds:
        shared = layer.fit_transform(rows.x, rows.y, rows.weights, blocks, split.in_order)
        return np.broadcast_to(shared[:, None], (*held.shape, shared.shape[1]))
    statistics = np.empty((*held.shape, 2 * len(layer.groups)), "float32")
    counts_before = layer.get_weights()
    for network, is_held in enumerate(held.T):
        statistics[:, network] = layer.fit_transform(rows.x, rows.y, rows.weights * ~is_held, blocks)
        layer.set_weights(counts_before)
    layer.add(rows.x, rows.y, rows.weights)
    return statistics


def _sample(task: ClickTask, more_columns: int, turn: Turn) -> Sample:
    """Returns as many rows as the memory and the time limit allow, if each has so many further float32 columns."""
    row_bytes = 4 * (task.width + more_columns)
    affordable_bytes = max(_MIN_SAMPLE_BYTES, turn.clock.limit_seconds * _BYTES_PER_SECOND_OF_LIMIT)
    return task.split.sample(int(min(_SAMPLE_BYTES, affordable_bytes)) // row_bytes)


def _features(task: ClickTask, max_ids: int) -> FieldFeatures:
    """Returns the input layer, with fewer bins and one-hot features for each field if the table is wide."""
    kinds = [field.kind for field in task.fields.values()]
    num_bins = min(_MAX_BINS, _ALL_BINS // max(1, kinds.count("number")))
    affordable_ids = max(2, _ALL_FLAGS // max(1, kinds.count("category")))
    return FieldFeatures(task.fields, task.knots, num_bins, min(max_ids, affordable_ids))


def _groups(task: ClickTask) -> list[tuple[str, ...]]:
    """Returns the fields and pairs of fields to keep statistics for.

    These are the categories, or the numbers if there are none, and all their pairs or those that rank first.
    """
    names = task.names_of("category") or task.names_of("number")
    if not names:
        raise ValueError('The member "statistics" needs a column of categories or numbers, and this table has none.')
    if math.comb(len(names), 2) <= _MAX_PAIRS:
        pairs = list(itertools.combinations(names, 2))
    else:
        countable = set(names)
        pairs = [pair for pair in task.pair_gains if countable.issuperset(pair)][:_MAX_PAIRS]
    return [*((name,) for name in names), *pairs]


def _buckets(task: ClickTask, groups: list[tuple[str, ...]]) -> int:
    """Returns the size of the statistics' hash table: a power of two with room for the combinations of values."""
    rows = len(task.split.rows)
    combinations = 0
    for group in groups:
        possible = math.prod(task.fields[name].size for name in group)
        combinations += min(rows, possible)
    bits = np.clip(math.ceil(math.log2(_BUCKETS_FOR_EACH * combinations)), *_BUCKET_BITS)
    return 1 << int(bits)
