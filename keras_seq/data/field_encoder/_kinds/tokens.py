"""Lists of tokens, such as tags, words or a history of items."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq._backend.tensorflow import tf
from keras_seq._core import checks
from keras_seq._core.fields import MISSING, PADDING
from keras_seq._core.types import Config, Tensor
from keras_seq.data.field_encoder._column import ColumnValues
from keras_seq.data.field_encoder._kinds import base, items, spelling
from keras_seq.data.field_encoder._kinds.base import ColumnSettings, Kind, LookupTables, Tally, TensorSpec, register
from keras_seq.data.field_encoder._kinds.category import Category, CategoryTally, check_exact
from keras_seq.data.field_encoder._kinds.counts import Counted
from keras_seq.data.field_encoder._kinds.items import Items

# Whole cells of tokens get a category of their own too, if each occurs this often on average.
_RECURRING = 10
# Tokens are taken for a column's values if there are this many, and the two sets have this share in common.
_MIN_SHARED = 30
_MIN_OVERLAP = 0.7


@register
class Tokens(Kind):
    """Gives the ids of a list's last `width` tokens. An empty list is one missing token.

    Args:
        vocabulary: Gives a token its id.
        separator: What stands between the tokens in text, or None if it was fitted on lists.
        shares: The name of the field that is its `vocabulary`, if that is not its own.
    """

    word = "tokens"
    role = "tokens"
    rank = 30
    takes_option = True

    def __init__(
        self, name: str, vocabulary: Category, width: int, separator: str | None, shares: str | None = None
    ) -> None:
        super().__init__(name)
        if not isinstance(vocabulary, Category):
            raise ValueError(f"expected the vocabulary of {name!r} to be a category")
        self.vocabulary = vocabulary
        self.size = vocabulary.size
        self.width = checks.choice("width", width, range(1, items.MAX_WIDTH + 1))
        self.separator = checks.choice("separator", separator, [None, *items.SEPARATORS])
        self.shares = shares

    @classmethod
    def guess(cls, column: ColumnValues) -> bool:
        return items.holds_items(column)

    @classmethod
    def new_tally(cls, column: ColumnValues, settings: ColumnSettings) -> Tally:
        separator = items.separator_of(column, settings.is_named)
        recur = len(column.rows) >= _RECURRING * len(column.values)
        counts_wholes = recur and separator is not None and not settings.is_named
        return _TokenTally(column.name, settings, separator, counts_wholes)

    def encode(self, column: ColumnValues) -> np.ndarray:
        tokens = column.once(Items, self.separator)
        with tokens.located():
            # Even a `Code` reads tokens as text, since any of them may be a word.
            ids = Category.encode(self.vocabulary, tokens.column)[tokens.column.rows]
        is_present = ids != MISSING
        return self._last_ids_padded(ids[is_present], tokens.owners[is_present], len(column.values))

    def _last_ids_padded(self, ids: np.ndarray, owners: np.ndarray, num_lists: int) -> np.ndarray:
        """`(num_lists, width)`, from the ids of all lists end to end, and the number of each id's list."""
        lengths = np.bincount(owners, minlength=num_lists)
        first_kept = np.cumsum(lengths) - np.minimum(lengths, self.width)
        places = np.arange(len(ids)) - first_kept[owners]
        is_kept = places >= 0
        codes = np.full((num_lists, self.width), PADDING, np.int32)
        codes[:, 0] = MISSING
        codes[owners[is_kept], places[is_kept]] = ids[is_kept]
        return codes

    def encode_cell(self, cell: object) -> Sequence[float] | None:
        if isinstance(cell, str) and cell[:1].isalnum():
            cell = cell.split(self.separator or items.SEPARATORS[0])
        if not isinstance(cell, list | tuple):
            return None
        ids = []
        for token in cell:
            found = Category.encode_cell(self.vocabulary, token)
            if found is None:
                return None
            if found != MISSING:
                ids.append(found)
        kept = ids[-self.width :] or [MISSING]
        return kept + [PADDING] * (self.width - len(kept))

    def input_spec(self) -> TensorSpec:
        if self.separator is None:
            return tf.TensorSpec((None, None), tf.string)
        return tf.TensorSpec((None,), tf.string)

    def lookups(self) -> dict[str, tuple[pa.Array, np.ndarray]]:
        return self.vocabulary.lookups()

    def encode_tensor(self, column: Tensor, tables: LookupTables) -> Tensor:
        if self.separator is None:
            tokens = tf.RaggedTensor.from_tensor(column)
        else:
            tokens = items.split_tensor(self.column, spelling.text_tensor(self.column, column), self.separator)
        ids = self.vocabulary.ids_of_tensor(spelling.text_tensor(self.column, tokens.values), tables)
        known = tf.ragged.boolean_mask(tokens.with_values(ids), tokens.with_values(ids != MISSING))
        codes = known[:, -self.width :].to_tensor(PADDING, shape=[None, self.width])
        first = tf.where(codes[:, :1] == PADDING, MISSING, codes[:, :1])
        return tf.concat([first, codes[:, 1:]], axis=1)

    def unknown(self, column: ColumnValues) -> Counted:
        tokens = column.once(Items, self.separator)
        return self.vocabulary.unknown_text(tokens.column.text, tokens.counts(column))

    def extended(self, values: pa.Array) -> Kind:
        return self._with_vocabulary(self.vocabulary.extended(values), None)

    @classmethod
    def settle(cls, fields: list[Kind], settings: Mapping[str, ColumnSettings]) -> list[Kind]:
        """Gives one vocabulary to each list of tokens and the column whose values they are."""
        by_name = {field.name: field for field in fields}
        for tokens in fields:
            if not isinstance(tokens, Tokens):
                continue
            own_settings = settings[tokens.column]
            name = own_settings.option
            if not own_settings.is_named:
                name = tokens._guess_owner(fields)
            if name is None:
                continue
            owner = by_name.get(name)
            if not isinstance(owner, Category):
                raise ValueError(f'Tokens can only share a column of the kind "category", which {name!r} is not.')
            by_name[name] = _merged_vocabulary(owner, tokens.vocabulary)
            by_name[tokens.name] = tokens._with_vocabulary(owner, name)
        return base.linked(list(by_name.values()))

    def _guess_owner(self, fields: list[Kind]) -> str | None:
        """The name of the one category, if any, that has mostly the same values as these tokens."""
        values = self.vocabulary.values
        if len(values) < _MIN_SHARED:
            return None
        owners = []
        for field in fields:
            if isinstance(field, Category) and field.column != self.column:
                common = pc.sum(pc.is_in(values, field.values)).as_py()
                union = len(values) + len(field.values) - common
                if common >= _MIN_OVERLAP * union:
                    owners.append(field.name)
        return owners[0] if len(owners) == 1 else None

    def linked(self, fields: Mapping[str, Kind]) -> Kind:
        if self.shares is None:
            return self
        owner = fields[self.shares]
        if not isinstance(owner, Category):
            raise ValueError(f"expected {self.shares!r} to be a category")
        return self._with_vocabulary(owner, self.shares)

    def _with_vocabulary(self, vocabulary: Category, shares: str | None) -> "Tokens":
        return Tokens(self.name, vocabulary, self.width, self.separator, shares).replacing(self)

    def get_config(self) -> Config:
        config: Config = {"width": self.width, "separator": self.separator, "shares": self.shares}
        if self.shares is None:
            config["vocabulary"] = base.to_saved(self.vocabulary)
        return config

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """A field that shares a vocabulary gets an empty one here, which `linked` replaces."""
        vocabulary: Kind = Category("", [])
        if config["shares"] is None:
            vocabulary = base.from_saved(config["vocabulary"])
        return super().from_config({**config, "vocabulary": vocabulary})

    def digested(self) -> bytes:
        return f"{self.width} {self.vocabulary.digest}".encode()

    def summary(self) -> str:
        owner = "" if self.shares is None else f", shared with {self.shares}"
        return f"tokens ({self.vocabulary.describe_size()}{owner}; the last {self.width} of a list)"


def _merged_vocabulary(owner: Category, tokens: Category) -> Category:
    """The category `owner`, with the values of `tokens` too. It is hashed if either of them is."""
    if owner.buckets is not None:
        return owner
    if tokens.buckets is not None:
        return owner.rebuilt(buckets=tokens.buckets)
    values = pa.concat_arrays([owner.values, owner.spelled(tokens.values)])
    return owner.rebuilt(values.unique().sort())


def width_for(longest: int, max_tokens: int) -> int:
    """The width of a field of tokens, which leaves room for lists half as long again as the longest so far."""
    return min(max_tokens, longest + longest // 2 + 1)


class _TokenTally(Tally):
    """Counts the tokens of a column, and with `counts_wholes` also its whole cells."""

    def __init__(self, name: str, settings: ColumnSettings, separator: str | None, counts_wholes: bool) -> None:
        self._name = name
        self._max_tokens = settings.max_tokens
        self._separator = separator
        self._tokens = CategoryTally(name, settings)
        self._wholes = CategoryTally(name, settings) if counts_wholes else None
        self._longest = 0

    def check(self, column: ColumnValues) -> None:
        tokens = column.once(Items, self._separator)
        with tokens.located():
            check_exact(tokens.column)
        if self._wholes is not None:
            self._wholes.check(column)

    def add(self, column: ColumnValues) -> None:
        tokens = column.once(Items, self._separator)
        self._tokens.add_text(tokens.column.text, tokens.counts(column))
        self._longest = max(self._longest, int(tokens.lengths.max(initial=0)))
        if self._wholes is not None:
            self._wholes.add(column)

    def fields(self) -> list[Kind]:
        width = width_for(self._longest or self._max_tokens, self._max_tokens)
        fields: list[Kind] = [Tokens(self._name, self._tokens.category(), width, self._separator)]
        if self._wholes is not None:
            fields.append(self._wholes.category().as_part("whole"))
        return fields
