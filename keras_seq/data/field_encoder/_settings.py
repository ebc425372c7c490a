"""Checks an encoder's arguments, and works out what they mean for each column."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from keras_seq._core import checks
from keras_seq._core.types import Config
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._kinds import Category, Tokens, items
from keras_seq.data.field_encoder._kinds.base import KINDS, ColumnSettings, Kind
from keras_seq.data.field_encoder._kinds.category import check_buckets

#: "auto", or for some columns a kind, or a kind and its option.
Kinds = str | Mapping[str, str | Sequence[str]]

_AUTO = "auto"
_MAX_BINS = 10_000
# With `min_count="auto"`.
_AUTO_MIN_COUNT_TO_GROW = 2


@dataclasses.dataclass(frozen=True)
class EncoderSettings:
    """The arguments of `FieldEncoder`, in types that JSON can hold."""

    min_count: int | str
    num_bins: int
    categorical: list[str]
    hash_buckets: int | None
    kinds: dict[str, str | list[str]]
    max_tokens: int

    @classmethod
    def checked(cls, params: Config) -> Self:
        """The settings for an encoder's `get_params()`. It raises at a bad argument."""
        return cls(
            min_count=_checked_min_count(params["min_count"]),
            num_bins=_integer_between("num_bins", params["num_bins"], 2, _MAX_BINS),
            categorical=_checked_names(params["categorical"]),
            hash_buckets=check_buckets(params["hash_buckets"]),
            kinds=_checked_kinds(params["kinds"]),
            max_tokens=_integer_between("max_tokens", params["max_tokens"], 1, items.MAX_WIDTH),
        )

    @property
    def min_count_to_grow(self) -> int:
        """How often a value must occur in new rows to get an id."""
        if isinstance(self.min_count, int):
            return self.min_count
        return _AUTO_MIN_COUNT_TO_GROW

    def params(self) -> Config:
        """The arguments as the encoder's constructor takes them."""
        return {**dataclasses.asdict(self), "kinds": self.kinds or _AUTO}

    def for_columns(self, names: list[str], owner: str) -> tuple[dict[str, type[Kind]], dict[str, ColumnSettings]]:
        """By the columns' own names: the kinds that the user gave, and the settings of every column."""
        exact = _columns_in("categorical", self.categorical, names, owner)
        kinds: dict[str, type[Kind]] = dict.fromkeys(exact, Category)
        options = {}
        for name, given in zip(_columns_in("kinds", self.kinds, names, owner), self.kinds.values(), strict=True):
            if isinstance(given, list):
                kinds[name] = KINDS[given[0]]
                options[name] = given[1]
            elif given != _AUTO:
                kinds[name] = KINDS[given]
        # The option of tokens names the column whose vocabulary they share, which must then be a category.
        for name, option in options.items():
            if kinds[name] is Tokens:
                (options[name],) = _columns_in("kinds", [option], names, owner)
                kinds.setdefault(options[name], Category)
        shared = ColumnSettings(self.min_count, self.num_bins, self.hash_buckets, self.max_tokens)
        by_column = {
            name: dataclasses.replace(shared, is_named=name in kinds, option=options.get(name), is_exact=name in exact)
            for name in names
        }
        return kinds, by_column

    def named_columns(self, names: list[str], owner: str) -> set[str]:
        """The columns that `kinds` or `categorical` mentions, even as "auto"."""
        kinds, _ = self.for_columns(names, owner)
        return {*kinds, *_columns_in("kinds", self.kinds, names, owner)}


def _checked_min_count(min_count: object) -> int | str:
    if isinstance(min_count, str) and min_count == _AUTO:
        return _AUTO
    return checks.integer("min_count", min_count)


def _integer_between(name: str, value: object, least: int, most: int) -> int:
    number = checks.integer(name, value, least)
    if number > most:
        raise ValueError(f"`{name}` must be at most {most}. Received: {name}={value}")
    return number


def _checked_names(categorical: object) -> list[str]:
    if isinstance(categorical, str):
        return [categorical]
    if not isinstance(categorical, Iterable):
        raise ValueError(f"`categorical` must be a list of column names. Received: categorical={categorical!r}")
    return [str(name) for name in categorical]


def _checked_kinds(kinds: object) -> dict[str, str | list[str]]:
    if isinstance(kinds, str) and kinds == _AUTO:
        return {}
    if not isinstance(kinds, Mapping):
        raise ValueError(f'`kinds` must be "auto", or a dict by column. Received: kinds={kinds!r}')
    words = [_AUTO, *KINDS]
    with_option = [word for word, kind in KINDS.items() if kind.takes_option]
    checked: dict[str, str | list[str]] = {}
    for name, kind in kinds.items():
        if isinstance(kind, list | tuple) and len(kind) == 2 and kind[0] in with_option:
            checked[str(name)] = [kind[0], str(kind[1])]
        elif isinstance(kind, str) and kind in words:
            checked[str(name)] = kind
        else:
            raise ValueError(
                f'Each of `kinds` must be one of {words}, ("tokens", column) or ("date", format). Received: {kind!r} '
                f"for {name!r}.{checks.suggestion(kind, words)}"
            )
    return checked


def _columns_in(argument: str, wanted: Iterable[str], names: list[str], owner: str) -> list[str]:
    """The table's own spelling of each name that an argument gives."""
    try:
        return [names[place] for place in cells.find_columns(wanted, names, owner)]
    except ValueError as error:
        raise ValueError(f"`{argument}` must name columns that are encoded. {error}") from None
