"""Names of fields, and interactions given by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from keras_seq import _checks


def named_sizes(field_sizes: Any) -> dict[Any, int]:
    """A list's fields are named by their positions."""
    if not isinstance(field_sizes, Mapping | list | tuple | np.ndarray) or len(field_sizes) == 0:
        raise ValueError(f"`field_sizes` must be a non-empty dict or list of sizes. Received: {field_sizes!r}")
    items = field_sizes.items() if isinstance(field_sizes, Mapping) else enumerate(field_sizes)
    return {
        name.item() if isinstance(name, np.generic) else name: _checks.integer(f"field_sizes[{name!r}]", size)
        for name, size in items
    }


def numbered(interactions: Any, names: list[Any]) -> list[tuple[int, ...]]:
    """Sorted tuples of field numbers, each once, from tuples of names or from the kept rows of `interactions()`."""
    if isinstance(interactions, pd.DataFrame):
        interactions = interactions["fields"][interactions["kept"]]
    position = {name: i for i, name in enumerate(names)}
    found = set()
    for each in interactions:
        if not isinstance(each, list | tuple | np.ndarray) or len(each) not in (2, 3) or len(set(each)) < len(each):
            raise ValueError(f"Each of `interactions` must be a tuple of 2 or 3 different fields. Received: {each!r}")
        for name in each:
            if name not in position:
                hint = _checks.suggestion(name, names)
                raise ValueError(f"`interactions` names the unknown field {name!r}.{hint} The fields are {names}.")
        found.add(tuple(sorted(position[name] for name in each)))
    return sorted(found)
