"""Finds the pairs of fields that say more about the label together than apart.

An additive model is fitted first. Each pair then gets one Newton step for each combination of its two values, from nine
tenths of the rows, and is judged by the loss that this saves on the other tenth. This follows FAST (Lou, Caruana,
Gehrke and Hooker, KDD 2013), with held-out rows in place of the training loss.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from keras_seq._core.fields import Field, coarse_ids, first_columns
from keras_seq.estimators.clicks._table import LabelledRows

#: Of more fields, only those that say most on their own are paired.
MAX_FIELDS = 64

_ADDITIVE_BINS = 32
_PAIR_BINS = 8
_SWEEPS = 4
_ADDITIVE_PENALTY = 2.0
_PAIR_PENALTIES = (2.0, 16.0)
# A pair is kept if its gain is this many standard errors above 0.
_LEAST_Z = 3.0
# Rows times pairs, which take about two seconds. The rows are thinned to this, but not below the least.
_MAX_CELLS = 30_000_000
_MIN_ROWS = 20_000


class Gain(NamedTuple):
    """What a field or a pair adds to a model, on held-out rows.

    Attributes:
        loss_saved: The mean log loss, to second order.
        size: The root mean square of what it adds to the logit.
        z: How many standard errors it is from adding nothing.
    """

    loss_saved: float
    size: float
    z: float

    @property
    def helps(self) -> bool:
        return self.loss_saved > 0 and self.z > _LEAST_Z


def search_pairs(
    fields: Mapping[str, Field], column_of: Mapping[str, str], rows: LabelledRows, blocks: np.ndarray
) -> dict[tuple[str, str], Gain]:
    """Returns the gain of each pair of fields from different columns, the greatest first.

    A list of tokens counts as its first token, and a vector is left out. Each of the `blocks` is held out in turn.
    """
    names = [name for name, field in fields.items() if field.kind != "vector"]
    paired = min(len(names), MAX_FIELDS)
    pairs = paired * (paired - 1) // 2
    most_rows = max(_MIN_ROWS, _MAX_CELLS // max(1, pairs))
    stride = 1 + (len(rows) - 1) // most_rows
    chosen = slice(None, None, stride)
    x = np.asarray(rows.x)[chosen]
    columns = first_columns(fields)

    def codes(name: str, bins: int) -> np.ndarray:
        ids = coarse_ids(fields[name], x[:, columns[name]], bins)
        return pd.factorize(ids)[0]

    residuals = _Residuals(rows.y[chosen], rows.weights[chosen], blocks[chosen])
    if len(names) > MAX_FIELDS:
        alone = {name: residuals.gain(codes(name, _PAIR_BINS)).z for name in names}
        strongest = set(sorted(names, key=alone.__getitem__)[-MAX_FIELDS:])
        names = [name for name in names if name in strongest]
    residuals.fit_additive([codes(name, _ADDITIVE_BINS) for name in names])

    coarse = {name: codes(name, _PAIR_BINS) for name in names}
    gains = {}
    for first, second in itertools.combinations(names, 2):
        if column_of[first] != column_of[second]:
            cells = pd.factorize(coarse[first] * len(x) + coarse[second])[0]
            gains[first, second] = residuals.gain(cells)
    return dict(sorted(gains.items(), key=lambda item: -item[1].loss_saved))


def table_of_columns(gains: Mapping[tuple[str, str], Gain], column_of: Mapping[str, str]) -> pd.DataFrame:
    """Returns the table `interactions_`. A pair of columns counts as the best pair of their fields."""
    best: dict[tuple[str, str], Gain] = {}
    helping_first = sorted(gains.items(), key=lambda item: not item[1].helps)
    for (first, second), gain in helping_first:
        best.setdefault((column_of[first], column_of[second]), gain)
    return pd.DataFrame(
        {
            "fields": pd.Series(list(best), dtype=object),
            "loss_saved": np.array([gain.loss_saved for gain in best.values()], float),
            "gate": np.array([gain.size * gain.helps for gain in best.values()], float),
            "kept": np.array([gain.helps for gain in best.values()], bool),
        }
    )


class _Residuals:
    """The slope and the curvature of each row's log loss under the current model, which starts as a constant."""

    def __init__(self, y: np.ndarray, weights: np.ndarray, blocks: np.ndarray) -> None:
        self._y = y.astype("float64")
        self._weights = weights / weights.mean(dtype="float64")
        self._blocks = blocks
        self._block_count = int(blocks.max()) + 1
        rate = (self._weights @ self._y + 0.5) / (len(y) + 1)
        self._set_logits(np.full(len(y), special.logit(rate)))

    def _set_logits(self, logits: np.ndarray) -> None:
        chances = special.expit(logits)
        self._logits = logits
        self._slopes = self._weights * (self._y - chances)
        self._curvatures = self._weights * chances * (1 - chances)

    def fit_additive(self, fields: list[np.ndarray]) -> None:
        """Backfits an effect for each value of each field, with a ridge penalty."""
        effects = [np.zeros(ids.max() + 1) for ids in fields]
        for _ in range(_SWEEPS):
            for ids, effect in zip(fields, effects, strict=True):
                slopes = np.bincount(ids, self._slopes) - _ADDITIVE_PENALTY * effect
                curvatures = np.bincount(ids, self._curvatures) + _ADDITIVE_PENALTY
                # Newton's method can overshoot where the labels are nearly all alike.
                change = np.clip(slopes / curvatures, -1, 1)
                effect += change
                self._set_logits(self._logits + change[ids])

    def gain(self, cells: np.ndarray) -> Gain:
        """Returns the held-out gain from adding an effect for each value in `cells`, with the better penalty."""
        cell_and_block = cells * self._block_count + self._blocks

        def sum_over_other_blocks(values: np.ndarray) -> np.ndarray:
            in_cell = np.bincount(cells, values)[cells]
            in_own_block = np.bincount(cell_and_block, values)[cell_and_block]
            return in_cell - in_own_block

        slopes = sum_over_other_blocks(self._slopes)
        curvatures = sum_over_other_blocks(self._curvatures)
        return max(self._gain_of(slopes / (curvatures + penalty)) for penalty in _PAIR_PENALTIES)

    def _gain_of(self, changes: np.ndarray) -> Gain:
        """Returns the gain from adding `changes` to the rows' logits."""
        products = self._slopes * changes
        squares = changes * changes
        saved = (products.sum() - self._curvatures @ squares / 2) / len(changes)
        # Two rows of a cell are each in the other's change, which doubles the variance.
        error = np.sqrt(2 * (products @ products))
        size = np.sqrt(squares.mean())
        z = products.sum() / max(error, 1e-12)
        return Gain(float(saved), float(size), float(z))
