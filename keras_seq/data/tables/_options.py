"""Checks the arguments that say how to read a table's files."""

import codecs
import dataclasses
from collections.abc import Iterable

import numpy as np

from keras_seq._core import checks


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The arguments of `encode_table` that describe a file."""

    names: list[str] | None = None
    sep: str | None = None
    skip_rows: int = 0
    decimal: str = "."
    encoding: str = "utf-8"
    na_values: list[str] | None = None

    def __post_init__(self) -> None:
        sep = self.sep
        is_character = isinstance(sep, str) and len(sep) == 1 and sep.isascii() and sep not in '"\r\n\0'
        if sep is not None and not is_character:
            raise ValueError(f"`sep` must be one ASCII character, such as ';', '\\t' or ' '. Received: sep={sep!r}")
        checks.integer("skip_rows", self.skip_rows, 0)
        checks.choice("decimal", self.decimal, [".", ","])
        try:
            codecs.lookup(self.encoding)
        except (LookupError, TypeError):
            raise ValueError(f"`encoding` must name a text encoding. Received: encoding={self.encoding!r}") from None


def column_names(argument: str, value: Iterable[object]) -> list[str]:
    """Checks an argument that is one column's name or a list of them."""
    if isinstance(value, str):
        return [value]
    if not np.iterable(value):
        raise ValueError(f"`{argument}` must be a list of column names. Received: {argument}={value!r}")
    return [str(name) for name in value]
