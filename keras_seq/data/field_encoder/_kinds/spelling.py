"""Normalises the spelling of categories, and hashes them. Each rule is here for Arrow and for TensorFlow."""

import functools
import unicodedata
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq._backend.tensorflow import tf
from keras_seq._core import missing
from keras_seq._core.types import Tensor
from keras_seq.data.field_encoder import _cells as cells

#: Patterns and replacements that bring the ISO spellings of one time to one.
TIME_RULES = (
    (r"^([0-9]{4}-[0-9]{2}-[0-9]{2})T([0-9]{2}:[0-9]{2})", r"\1 \2"),
    (r"^(([0-9-]{10} )?[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]*[1-9])0+(Z|[-+][0-9:]+)?$", r"\1\3"),
    (r"^(([0-9-]{10} )?[0-9]{2}:[0-9]{2}:[0-9]{2})\.0+(Z|[-+][0-9:]+)?$", r"\1\3"),
    (r"^([0-9-]{10} [0-9:.]+[-+][0-9]{2}):([0-9]{2})$", r"\1\2"),
    (r"^([0-9-]{10}( [0-9:.]+)?)\+0000$", r"\1Z"),
    (r"^([0-9]{4}-[0-9]{2}-[0-9]{2}) 00:00(:00)?(Z|[-+][0-9]{4})?$", r"\1\3"),
)
TIME = r"^([0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{2}:[0-9]{2}:[0-9]{2})"
FLAGS = {"true": "1", "false": "0"}

_SPACE_RULES = ((r"[\x00-\x20]+", " "), (r"^ | $", ""), (cells.WHOLE_WITH_POINT, r"\1"))
_FULL_STOP_RULES = ((r"([^0-9. ])\.$", r"\1"),)
_WORDS = dict.fromkeys(missing.WORDS, "") | FLAGS
_INVISIBLE = "\u200b\ufeff"
_NOT_ASCII = r"[^\x00-\x7f]"
_FIRST_NOT_ASCII = 0x80
# No character from here on has a case or a decomposition.
_LAST_MAPPED = 0x30000
_MIXERS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
_SHIFTS = (30, 27, 31)


def _traced_once(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Makes a function of a vector of text one graph, which all the fields of a SavedModel then share."""

    @functools.cache
    def traced() -> Callable[[Tensor], Tensor]:
        return tf.function(function, input_signature=[tf.TensorSpec((None,), tf.string)], autograph=False)

    return lambda text: traced()(text)


def tidied(text: pa.Array) -> pa.Array:
    """Normalises accents, widths, spaces, times and booleans, and makes a missing value "". Letter case stays."""
    # A look at the bytes shows which rules can be skipped.
    data, _ = cells.characters(text)
    is_ascii = data.max(initial=0) < _FIRST_NOT_ASCII
    if not is_ascii:
        text = _translated(text, _decomposed)
    may_have_spaces = not is_ascii or data.min(initial=255) <= ord(" ")
    if may_have_spaces:
        text = replaced(text, _SPACE_RULES)
    may_have_times = cells.has_character(text, ":") or (data == ord("-")).any()
    if may_have_times:
        is_time = cells.matches(text, TIME)
        text = pc.replace_with_mask(text, pa.array(is_time), replaced(text.filter(is_time), TIME_RULES))
    is_word = cells.is_among(text, list(_WORDS)) & ~cells.is_empty(text)
    if is_word.any():
        words = [_WORDS[word.lower()] for word in text.filter(is_word).to_pylist()]
        text = pc.replace_with_mask(text, pa.array(is_word), pa.array(words, cells.TEXT))
    return text


@_traced_once
def tidied_tensor(text: Tensor) -> Tensor:
    text = _translated_tensor(text, _decomposed)
    text = replaced_tensor(text, _SPACE_RULES)
    is_time = tf.strings.regex_full_match(text, f"(?s){TIME}.*")
    text = tf.cond(
        tf.reduce_any(is_time), lambda: tf.where(is_time, replaced_tensor(text, TIME_RULES), text), lambda: text
    )
    is_word = tf.strings.lower(text)[:, None] == list(_WORDS)
    words = tf.gather(list(_WORDS.values()), tf.argmax(is_word, axis=1))
    return tf.where(tf.reduce_any(is_word, axis=1), words, text)


def lowered(text: pa.Array) -> pa.Array:
    """Tidied text without its letter case, and without a full stop after a word."""
    data, _ = cells.characters(text)
    if data.max(initial=0) >= _FIRST_NOT_ASCII:
        text = _translated(text, _folded)
    if (data == ord(".")).any():
        text = replaced(text, _FULL_STOP_RULES)
    return pc.ascii_lower(text)


@_traced_once
def lowered_tensor(text: Tensor) -> Tensor:
    text = _translated_tensor(text, _folded)
    text = replaced_tensor(text, _FULL_STOP_RULES)
    return tf.strings.lower(text)


def replaced(text: pa.Array, rules: tuple[tuple[str, str], ...]) -> pa.Array:
    """Applies each pattern and its replacement in turn."""
    for pattern, replacement in rules:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def replaced_tensor(text: Tensor, rules: tuple[tuple[str, str], ...]) -> Tensor:
    for pattern, replacement in rules:
        text = tf.strings.regex_replace(text, pattern, replacement)
    return text


def text_tensor(name: str, column: Tensor) -> Tensor:
    """`cells.as_text` in TensorFlow ops."""
    if column.dtype.is_integer or column.dtype.is_bool:
        return tf.strings.as_string(column)
    if column.dtype != tf.string:
        raise ValueError(f"Column {name!r} must be strings or integers. Received: {column.dtype.name}")
    return tf.strings.regex_replace(tf.strings.strip(column), cells.WHOLE_WITH_POINT, r"\1")


def _decomposed(character: str) -> str:
    if character in _INVISIBLE:
        return ""
    if character.isspace():
        return " "
    if unicodedata.decomposition(character).startswith(("<wide>", "<narrow>")):
        return unicodedata.normalize("NFKD", character)
    return unicodedata.normalize("NFD", character)


def _folded(character: str) -> str:
    folded = character.casefold()
    if folded == character:
        return character
    return unicodedata.normalize("NFD", folded)


@functools.cache
def _translation_table(rule: Callable[[str], str]) -> dict[int, str]:
    """A rule's changes by code point. TensorFlow cannot normalise Unicode, so both sides go character by character."""
    results = ((point, rule(chr(point))) for point in range(_FIRST_NOT_ASCII, _LAST_MAPPED))
    return {point: result for point, result in results if result != chr(point)}


def _translated(text: pa.Array, rule: Callable[[str], str]) -> pa.Array:
    """Applies a rule to each character that is not ASCII."""
    is_not_ascii = pc.invert(pc.string_is_ascii(text))
    table = _translation_table(rule)
    words = [word.translate(table) for word in text.filter(is_not_ascii).to_pylist()]
    return pc.replace_with_mask(text, is_not_ascii, pa.array(words, cells.TEXT))


def _translated_tensor(text: Tensor, rule: Callable[[str], str]) -> Tensor:
    points = np.array(list(_translation_table(rule)), np.int32)
    results = list(_translation_table(rule).values())

    def translated() -> Tensor:
        characters = tf.strings.unicode_split(text, "UTF-8")
        given = tf.strings.unicode_decode(text, "UTF-8").values
        places = tf.minimum(tf.searchsorted(points, given), len(points) - 1)
        changed = tf.where(tf.gather(points, places) == given, tf.gather(results, places), characters.values)
        return tf.strings.unsorted_segment_join(changed, characters.value_rowids(), tf.size(text, tf.int64))

    is_not_ascii = tf.strings.regex_full_match(text, f"(?s).*{_NOT_ASCII}.*")
    return tf.reshape(tf.cond(tf.reduce_any(is_not_ascii), translated, lambda: text), [-1])


def hashes(text: pa.Array) -> np.ndarray:
    """A 64-bit hash of each string, which is part of the stored format.

    It is `mix(sum((byte[i] + 1) * mix(i + 1)))` modulo 2**64: a sum, so that NumPy and TensorFlow need no loop.
    """
    data, starts = cells.characters(text)
    lengths = np.diff(starts)
    weights = _mix(np.arange(1, lengths.max(initial=0) + 1, dtype=np.uint64))
    positions = np.arange(len(data)) - np.repeat(starts[:-1], lengths)
    terms = weights[positions] * (data + np.uint16(1))
    running_sums = np.concatenate([np.zeros(1, np.uint64), terms.cumsum()])
    return _mix(np.diff(running_sums[starts]))


def hashes_tensor(text: Tensor) -> Tensor:
    lengths = tf.strings.length(text)
    data = tf.io.decode_raw(tf.strings.reduce_join(text), tf.uint8)
    starts = tf.concat([[0], tf.cumsum(lengths)], 0)
    owners = tf.ragged.row_splits_to_segment_ids(starts, out_type=tf.int32)
    positions = tf.range(tf.size(data)) - tf.gather(starts, owners)
    weights = _mix_tensor(tf.cast(positions + 1, tf.uint64))
    terms = tf.cast(tf.cast(data, tf.int32) + 1, tf.uint64) * weights
    return _mix_tensor(tf.math.unsorted_segment_sum(terms, owners, tf.size(text)))


def _mix(x: np.ndarray) -> np.ndarray:
    """Output number `x` of the SplitMix64 generator (Steele, Lea and Flood 2014)."""
    for multiplier, shift in zip(_MIXERS, _SHIFTS, strict=True):
        x = x * np.uint64(multiplier)
        x = x ^ (x >> np.uint64(shift))
    return x


def _mix_tensor(x: Tensor) -> Tensor:
    for multiplier, shift in zip(_MIXERS, _SHIFTS, strict=True):
        x = x * tf.constant(np.uint64(multiplier))
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, tf.constant(np.uint64(shift))))
    return x
