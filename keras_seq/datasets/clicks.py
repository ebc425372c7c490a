"""Click logs with planted interactions."""

import math
from typing import NamedTuple

import numpy as np

from keras_seq._core import checks

# The length of the vectors whose product is an interaction.
_RANK = 4
_BASE_LOGIT = -1.5
# The deviation that all fields together add to the logit by themselves, and that each interaction adds.
_FIELDS_DEVIATION = 0.8
_INTERACTION_DEVIATION = 0.7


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
    checks.integer("num_examples", num_examples)
    checks.integer("num_fields", num_fields)
    checks.integer("field_size", field_size, 2)
    rng = np.random.default_rng(seed)
    pairs = _draw_interactions(rng, "num_pairs", num_pairs, num_fields, order=2)
    triples = _draw_interactions(rng, "num_triples", num_triples, num_fields, order=3)
    interactions = pairs + triples

    frequencies = np.arange(1, field_size + 1) ** -0.5
    frequencies /= frequencies.sum()
    x = rng.choice(field_size, (num_examples, num_fields), p=frequencies).astype("int32")

    logits = _draw_logits(rng, x, frequencies, interactions)
    probabilities = 1 / (1 + np.exp(-logits))
    y = rng.random(num_examples) < probabilities
    return Clicks(x, y.astype("int32"), interactions, probabilities)


def _draw_interactions(
    rng: np.random.Generator, argument: str, count: int, num_fields: int, order: int
) -> list[tuple[int, ...]]:
    """`count` different sets of `order` fields each, sorted."""
    most = math.comb(num_fields, order)
    if checks.integer(argument, count, 0) > most:
        raise ValueError(f"`{argument}` must be at most {most} for {num_fields} fields. Received: {argument}={count}")
    chosen: set[tuple[int, ...]] = set()
    while len(chosen) < count:
        fields = rng.choice(num_fields, order, replace=False)
        chosen.add(tuple(sorted(fields.tolist())))
    return sorted(chosen)


def _draw_logits(
    rng: np.random.Generator, x: np.ndarray, frequencies: np.ndarray, interactions: list[tuple[int, ...]]
) -> np.ndarray:
    """The true logit of each row, from a random effect for each id and random vectors for the interactions."""
    num_fields = x.shape[1]
    field_effects = np.zeros(len(x))
    for ids in x.T:
        field_effects += _draw_embeddings(rng, frequencies, width=1)[ids, 0]
    logits = _BASE_LOGIT + field_effects * _FIELDS_DEVIATION / math.sqrt(num_fields)

    # A field has one vector for each order, shared by all its interactions of that order, as in the model.
    vectors = {}
    for fields in interactions:
        for field in fields:
            embeddings = _draw_embeddings(rng, frequencies, _RANK)
            vectors[field, len(fields)] = embeddings[x[:, field]]
    for fields in interactions:
        products = np.prod([vectors[field, len(fields)] for field in fields], axis=0)
        logits += products.sum(axis=1) * _INTERACTION_DEVIATION / math.sqrt(_RANK)
    return logits


def _draw_embeddings(rng: np.random.Generator, frequencies: np.ndarray, width: int) -> np.ndarray:
    """`(ids, width)`, with mean 0 and deviation 1 over the rows, so that a product holds no effect of lower order."""
    table = rng.normal(size=(len(frequencies), width))
    table -= frequencies @ table
    return table / np.sqrt(frequencies @ table**2)
