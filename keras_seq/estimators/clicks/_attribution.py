"""What each column is worth to a model: over held-out rows, and in one row's logit.

`owners` has the number of the table's column that each column of an encoded row comes from.
"""

from collections.abc import Callable

import keras
import numpy as np

from keras_seq.estimators._base import training
from keras_seq.estimators.clicks._table import LabelledRows

#: From encoded rows to `(rows,)` logits.
Predictor = Callable[[np.ndarray], np.ndarray]

#: The number of reference rows that explanations start from.
REFERENCE_ROWS = 32

# To measure importances, a model predicts about this many rows, or in a wide table this many cells.
_PREDICTED_ROWS = 16_000
_PREDICTED_CELLS = 50_000_000
_SHUFFLED_ROWS = (16, 2000)
# To explain a row, a model predicts about this many.
_PREDICTED_FOR_A_ROW = 1024
_BATCH = 1024
_CELLS_AT_ONCE = 1 << 22


def predictor_of(model: keras.Model) -> Predictor:
    """Returns a function for the logits before the softmax, which stay exact where a probability rounds to 1."""
    scores = keras.Model(model.input, model.operations[-1].input)

    def logits_of(x: np.ndarray) -> np.ndarray:
        both = training.predict(scores.predict_on_batch, x, _BATCH, _BATCH).astype("float64")
        return both[:, 1] - both[:, 0]

    return logits_of


def permutation_importances(logits_of: Predictor, rows: LabelledRows, owners: np.ndarray) -> np.ndarray:
    """Returns, for each column, how much the mean log loss rises when its values are shuffled among the rows."""
    rng = np.random.default_rng(0)
    columns = owners.max() + 1
    predicted_rows = min(_PREDICTED_ROWS, _PREDICTED_CELLS // len(owners))
    count = int(np.clip(predicted_rows // columns, *_SHUFFLED_ROWS))
    # Few rows are each taken several times, with other values.
    chosen = np.resize(rng.permutation(len(rows)), count)
    x = np.asarray(rows.x)[chosen]
    donors = x[rng.permutation(count)]
    signs = np.where(rows.y[chosen] > 0, 1.0, -1.0)

    # The last variant has no column shuffled.
    is_shuffled = np.arange(columns + 1)[:, None] == owners
    losses = []
    for masks in _in_pieces(is_shuffled, x.size):
        variants = np.where(masks[:, None], donors, x)
        logits = logits_of(variants.reshape(-1, len(owners))).reshape(len(masks), count)
        row_losses = np.logaddexp(0, -signs * logits)
        losses.append(np.average(row_losses, axis=1, weights=rows.weights[chosen]))
    *shuffled, whole = np.concatenate(losses)
    return np.array(shuffled) - whole


def reference_rows(x: np.ndarray, owners: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns typical rows. Each column is drawn on its own, so that none is a row of the user's table.

    The draws are evenly spaced over the column's sorted values, which makes a few of them representative.
    """
    places = ((np.arange(REFERENCE_ROWS) + 0.5) * len(x) / REFERENCE_ROWS).astype("int64")
    reference = np.empty((REFERENCE_ROWS, len(owners)), x.dtype)
    for column in range(owners.max() + 1):
        own = np.flatnonzero(owners == column)
        drawn = np.argsort(x[:, own[0]], kind="stable")[rng.permutation(places)]
        reference[:, own] = x[np.ix_(drawn, own)]
    return reference


def shapley_values(
    logits_of: Predictor, x: np.ndarray, reference: np.ndarray, owners: np.ndarray
) -> tuple[np.ndarray, float]:
    """Returns what each column adds to each row's logit, and the base logit that they add to.

    A reference row is turned into the row one column at a time, in a random order, and each column is credited with the
    change that it makes (Štrumbelj and Kononenko 2014). The orders are fixed, so a row always gets the same values.
    """
    rng = np.random.default_rng(0)
    columns = owners.max() + 1
    paths = int(np.clip(_PREDICTED_FOR_A_ROW // columns, 2, len(reference)))
    reference = reference[:paths]
    ranks = _column_orders(columns, paths, rng)
    # `(paths, steps, width)`: which cells are the row's own after each step.
    is_own = ranks[:, None, owners] <= np.arange(columns)[:, None]
    starts = logits_of(reference)

    values = [np.empty((0, columns))]
    for rows in _in_pieces(x, is_own.size):
        mixed = np.where(is_own, rows[:, None, None], reference[:, None])
        logits = logits_of(mixed.reshape(-1, len(owners))).reshape(len(rows), paths, columns)
        first_logits = np.broadcast_to(starts[:, None], (len(rows), paths, 1))
        changes = np.diff(logits, axis=2, prepend=first_logits)
        values.append(np.take_along_axis(changes, ranks[None], axis=2).mean(axis=1))
    return np.concatenate(values), float(starts.mean())


def _column_orders(columns: int, paths: int, rng: np.random.Generator) -> np.ndarray:
    """Returns `(paths, columns)` random ranks of the columns.

    Each order is followed by its reverse, so that either of two columns comes first equally often.
    """
    orders = []
    for _ in range((paths + 1) // 2):
        order = rng.permutation(columns)
        orders += [order, columns - 1 - order]
    return np.array(orders[:paths])


def _in_pieces(items: np.ndarray, cells_for_each: int) -> list[np.ndarray]:
    """Cuts `items` into pieces that are small enough to predict at once."""
    size = max(1, _CELLS_AT_ONCE // cells_for_each)
    return [items[start : start + size] for start in range(0, len(items), size)]
