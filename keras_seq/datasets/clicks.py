"""Click logs with planted interactions."""

import math
from typing import NamedTuple

import numpy as np

from keras_seq._core import checks

_RANK = 4


class Clicks(NamedTuple):
    """What `make_clicks` returns."""

    #: int32 `(examples, fields)`.
    x: np.ndarray
    #: int32 0 or 1.
    y: np.ndarray
    #: The planted pairs, then triples, as sorted tuples of field numbers.
    interactions: list[tuple[int, ...]]
    #: The true chance of each click, which no model can beat.
    probabilities: np.ndarray


def make_clicks(
    num_examples: int = 10_000,
    num_fields: int = 10,
    field_size: int = 30,
    num_pairs: int = 5,
    num_triples: int = 0,
    *,
    seed: int | None = 0,
) -> Clicks:
    """Makes clicks that depend on each field alone and on a few planted interactions, and on nothing else.

    Args:
        num_examples: Rows to make.
        num_fields: Columns of ids.
        field_size: Ids in each field. Low ids are more frequent.
        num_pairs, num_triples: Interactions to plant. Each adds a low-rank term with deviation 0.7 to the logit.
        seed: The same seed gives the same data.

    Returns:
        The named tuple `(x, y, interactions, probabilities)`. Train on it with `field_sizes=[field_size] * num_fields`.

    Example:

    >>> x, y, interactions, probabilities = make_clicks(100, num_pairs=2)
    >>> x.shape, len(interactions)
    ((100, 10), 2)
    """
    shape = checks.integer("num_examples", num_examples), checks.integer("num_fields", num_fields)
    rng = np.random.default_rng(seed)
    frequency = np.arange(1, checks.integer("field_size", field_size, 2) + 1) ** -0.5
    frequency /= frequency.sum()

    def effect(ids: np.ndarray, width: int) -> np.ndarray:
        """Centred, so that an interaction holds no effect of lower order."""
        table = rng.normal(size=(field_size, width))
        table -= frequency @ table
        return (table / np.sqrt(frequency @ table**2))[ids]

    planted: list[tuple[int, ...]] = []
    for name, count, order in (("num_pairs", num_pairs, 2), ("num_triples", num_triples, 3)):
        if checks.integer(name, count, 0) > (most := math.comb(num_fields, order)):
            raise ValueError(f"`{name}` must be at most {most} for {num_fields} fields. Received: {name}={count}")
        chosen: set[tuple[int, ...]] = set()
        while len(chosen) < count:
            chosen.add(tuple(sorted(rng.choice(num_fields, order, replace=False).tolist())))
        planted += sorted(chosen)
    x = rng.choice(field_size, shape, p=frequency).astype("int32")
    logit = -1.5 + sum(effect(ids, 1)[:, 0] for ids in x.T) * 0.8 / math.sqrt(num_fields)
    # A field has one vector for each order, shared by all its interactions of that order, as in the model.
    vectors = {(field, len(each)): effect(x[:, field], _RANK) for each in planted for field in each}
    for each in planted:
        logit += np.prod([vectors[field, len(each)] for field in each], axis=0).sum(axis=1) * 0.7 / math.sqrt(_RANK)
    probabilities = 1 / (1 + np.exp(-logit))
    return Clicks(x, (rng.random(num_examples) < probabilities).astype("int32"), planted, probabilities)
