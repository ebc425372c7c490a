"""What a column seems to be, judged by a sample of its distinct values."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._kinds import dates, lists

_SAMPLE = 5000
_MOSTLY = 0.9
_OTHER_DATE = r"^[0-9]{1,2}[-/. ]([0-9]{1,2}|\pL{3,9})[-/. ]([0-9]{2}|[0-9]{4})([T ][0-9]{1,2}:.*)?$"
_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|code|zip|zipcode|postcode|sku|key)|(user|item|ad)id)(:.*)?$|[a-z]I[dD]$")


class Guess(NamedTuple):
    #: "tokens", "vector", "date", or else "auto": a number or a category, as the counts of all rows will show.
    kind: str
    separator: str | None = None


def guess(name: str, values: pa.Array, kind: str) -> Guess | None:
    """`kind` is the user's word, or "auto". None if all the values are missing."""
    if cells.is_list(values.type):
        if not len(values.flatten()):
            return None
        return Guess(_list_kind(name, values.drop_null()[:_SAMPLE], None) if kind == "auto" else kind)
    if values.null_count == len(values):
        return None
    if cells.is_numeric(values) or dates.is_temporal(values):
        return Guess("date" if kind == "auto" and dates.is_temporal(values) else kind)
    text = cells.as_text(name, values[:_SAMPLE])
    numbers, other = cells.as_numbers(name, text)
    text = text.filter((other | ~np.isnan(numbers)) & ~cells.matches(text, r"^\[\s*\]$"))
    if not len(text):
        return None
    if _share(text, lists.BRACKETED) >= _MOSTLY:
        return Guess(_list_kind(name, text, None) if kind == "auto" else kind)
    separators = [each for each in lists.SEPARATORS if _share(text, re.escape(each))]
    if kind != "auto":
        return Guess(kind, next(iter(separators), lists.SEPARATORS[0]))
    return _text_kind(name, text, separators)


def _text_kind(name: str, text: pa.Array, separators: list[str]) -> Guess:
    if _share(text, dates.ISO) >= _MOSTLY:
        return Guess("date")
    if _share(text, _OTHER_DATE) >= _MOSTLY:
        warnings.warn(
            f"Column {name!r} holds dates such as {text[0].as_py()!r}, whose spelling leaves the order of day and "
            "month open. Each counts as a category. To use their weekday and the like, convert them with "
            "`pd.to_datetime` and its `format`.",
            stacklevel=2,
        )
    elif _share(text, cells.DISPLAYED) < _MOSTLY:
        for separator in separators:
            kind, items = _list_kind(name, text, separator), lists.Items(name, text, separator)
            # Tokens recur in other cells. Only a bar is hardly ever anything but a separator.
            recur = len(items.values) < len(text) / 2 or len(items.values) < len(items.codes) / 10
            if np.mean(items.lengths > 1) > 0.1 and (kind == "vector" or separator == "|" or recur):
                return Guess(kind, separator)
    return Guess("auto")


def _list_kind(name: str, values: pa.Array, separator: str | None) -> str:
    """Vectors have one length and fractions, or else the same number twice in a cell, as a row of flags has."""
    items = lists.Items(name, values, separator)
    numbers, other = cells.as_numbers(name, items.values)
    lengths = items.lengths[items.lengths > 0]
    if other.any() or not len(lengths):
        return "tokens"
    has_fractions = bool(np.any(numbers % 1 > 0))
    is_flags = lengths.min() == lengths.max() > 2 * len(numbers) and len(numbers) <= 3
    return "vector" if is_flags or (has_fractions and np.mean(lengths == np.median(lengths)) >= _MOSTLY) else "tokens"


def _share(text: pa.Array, pattern: str) -> float:
    return float(cells.matches(text, pattern).mean())


def looks_like_ids(name: str, values: np.ndarray, counts: np.ndarray) -> bool:
    """Whether these whole numbers are named as ids are, fill a wide range, or are few and far between yet recur."""
    span, recur = values[-1] - values[0] + 1, counts.sum() >= 3 * len(values)
    fills_its_range = len(values) >= max(400, 0.9 * span)
    is_scattered = np.median(np.diff(values)) >= 1000 and np.mean(values % 10 == 0) < 0.5 and np.median(counts) >= 3
    return bool(_ID_NAME.search(name) or (recur and (fills_its_range or is_scattered)))
