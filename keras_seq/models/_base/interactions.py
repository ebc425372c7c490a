"""Turns a click model's `interactions` argument from the names of fields into their positions."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from keras_seq._core import checks
from keras_seq._core.types import FieldName

#: Pairs and triples of fields, by name.
Interactions = Iterable[Sequence[FieldName]]


def as_positions(interactions: Iterable[object], names: list[FieldName]) -> list[tuple[int, ...]]:
    """Each interaction once, as a sorted tuple of positions in `names`.

    Args:
        interactions: Tuples of names, or the table from a model's `interactions()`, of which the kept rows count.
        names: The model's fields.
    """
    if isinstance(interactions, pd.DataFrame):
        interactions = interactions["fields"][interactions["kept"]]
    position_of = {name: position for position, name in enumerate(names)}
    distinct = set()
    for interaction in interactions:
        positions = []
        for name in _checked_interaction(interaction):
            if name not in position_of:
                hint = checks.suggestion(name, names)
                raise ValueError(f"`interactions` names the unknown field {name!r}.{hint} The fields are {names}.")
            positions.append(position_of[name])
        distinct.add(tuple(sorted(positions)))
    return sorted(distinct)


def _checked_interaction(interaction: object) -> list[FieldName]:
    if isinstance(interaction, list | tuple | np.ndarray):
        is_pair_or_triple = len(interaction) in (2, 3)
        if is_pair_or_triple and len(set(interaction)) == len(interaction):
            return list(interaction)
    raise ValueError(f"Each of `interactions` must be a tuple of 2 or 3 different fields. Received: {interaction!r}")
