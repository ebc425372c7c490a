"""Decides the fields of an older encoder that was pickled with only its counts, by the rules of its release."""

import numpy as np
import pyarrow as pa

from keras_seq._core.fields import FIRST
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._kinds import Category, Number, Tokens, Vector, clock, number, spelling
from keras_seq.data.field_encoder._kinds.base import Kind
from keras_seq.data.field_encoder._kinds.counts import Counted, joined, summed
from keras_seq.data.field_encoder._kinds.date import parts_for
from keras_seq.data.field_encoder._kinds.tokens import width_for
from keras_seq.data.field_encoder._older.fields import Bins, ExactCategory, ListedNumbers, UnixDate
from keras_seq.data.field_encoder._older.stand_ins import PickledObject
from keras_seq.data.field_encoder._settings import EncoderSettings


def fields_from_tallies(tallies: list[PickledObject], settings: EncoderSettings) -> list[Kind]:
    """The fields of an encoder that was pickled straight after `partial_fit`, when it had only its counts."""
    fields: list[Kind] = []
    for tally in tallies:
        fields += _column_fields(tally, settings)
    _, by_column = settings.for_columns([tally.name for tally in tallies], "The pickle")
    return Tokens.settle(fields, by_column)


def _column_fields(tally: PickledObject, settings: EncoderSettings) -> list[Kind]:
    """The fields of one column. Its tally may have `parts`: one for its kind, and then any for its whole cells."""
    parts = getattr(tally, "parts", [tally])
    if not parts:  # The column has had no value.
        empty = ExactCategory(tally.name, [])
        if tally.kind == "tokens":
            return [Tokens(tally.name, empty, settings.max_tokens, separator=None)]
        return [empty]
    first, *wholes = parts
    decide = _DECIDERS[type(first).__name__]
    fields = decide(first, settings)
    return fields + [_category(whole, settings).as_part("whole") for whole in wholes]


def _is_numeric(tally: PickledObject) -> bool:
    are_ids = tally.rows["code"] and not tally.rows["fraction"]
    return tally.numbers is not None and bool(tally.rows["number"]) and not tally.rows["other"] and not are_ids


def _text_totals(tally: PickledObject) -> Counted:
    if tally.text is None:
        raise ValueError(f"Column {tally.name!r} began as numbers, but later holds text. Fit the encoder again.")
    return summed(*joined([(tally.text.values, tally.text.counts), *tally.text.waiting]))


def _category(tally: PickledObject, settings: EncoderSettings) -> Category:
    if tally.hashed:
        return ExactCategory(tally.name, buckets=tally.hash_buckets)
    values, counts = _text_totals(tally)
    if tally.hash_buckets is not None and len(values) > tally.hash_buckets:
        return ExactCategory(tally.name, buckets=tally.hash_buckets)
    if cells.matches(values, spelling.TIME).any():  # Of several spellings of one time, the first stands for all.
        table = pa.table({"usual": spelling.replaced(values, spelling.TIME_RULES), "value": values, "count": counts})
        totals = table.group_by("usual", use_threads=False).aggregate([("value", "min"), ("count", "sum")])
        values = totals["value_min"].combine_chunks()
        counts = totals["count_sum"].to_numpy()
    return ExactCategory(tally.name, values.filter(counts >= settings.min_count).sort())


def _one_id_fields(tally: PickledObject, settings: EncoderSettings) -> list[Kind]:
    """The one field of a column that got a single id: a category, a list of numbers, or bins."""
    if not _is_numeric(tally):
        return [_category(tally, settings)]
    values = tally.numbers.values
    counts = tally.numbers.counts
    if len(values) <= settings.num_bins and not tally.numbers.dropped_bits:
        return [ListedNumbers(tally.name, values[counts >= settings.min_count])]
    return [Bins(tally.name, _quantile_edges(values, counts, settings))]


def _quantile_edges(values: np.ndarray, counts: np.ndarray, settings: EncoderSettings) -> np.ndarray:
    """Edges for bins of equal weight, in which a value that would fill several bins weighs as much as one."""
    most = min(settings.num_bins, len(values))
    largest = np.sort(counts)[::-1][:most]
    rest = counts.sum() - np.cumsum(largest) + largest
    for bins in range(most, 0, -1):
        weight = (rest[:bins] / np.arange(bins, 0, -1)).min()
        if weight >= settings.min_count:
            break
    capped = np.minimum(counts, weight)
    bin_numbers = (np.cumsum(capped) - capped / 2) // weight
    cuts = np.flatnonzero(np.diff(bin_numbers))
    halfway = values[cuts] / 2 + values[cuts + 1] / 2
    # Between neighbouring floats, halfway may round down to the lower one.
    return np.unique(np.maximum(halfway, np.nextafter(values[cuts], np.inf)))


def _knot_fields(tally: PickledObject, settings: EncoderSettings) -> list[Kind]:
    knots = number.quantile_knots(tally.numbers.values, tally.numbers.counts, settings.num_bins)
    if not len(knots):
        return [Number(tally.name, [0])]
    return [Number(tally.name, knots)]


def _scalar_fields(tally: PickledObject, settings: EncoderSettings) -> list[Kind]:
    """A category or a number. Whole numbers that recur also get a code."""
    if not _is_numeric(tally):
        return [_category(tally, settings)]
    fields = _knot_fields(tally, settings)
    has_few_values = len(tally.numbers.values) <= min(settings.num_bins, number.FEW_VALUES)
    if tally.rows["fraction"] or has_few_values or (tally.text is None and not tally.hashed):
        return fields
    code = _category(tally, settings)
    is_listed = code.buckets is None
    is_mostly_distinct = is_listed and len(_text_totals(tally)[0]) > number.MOSTLY_DISTINCT * tally.rows["number"]
    if code.size == FIRST or is_mostly_distinct:
        return fields
    return [*fields, code.as_part("code")]


def _date_fields(tally: PickledObject, settings: EncoderSettings) -> list[Kind]:
    days = max(0, tally.last - tally.first) / clock.DAY
    parts = parts_for(days, tally.has_hours, {"hour": 0, "weekday": 0, "day": 59, "month": 365})
    return [UnixDate(tally.name, part, tally.unix).as_part(part) for part in parts]


def _vector_fields(tally: PickledObject, settings: EncoderSettings) -> list[Kind]:
    return [Vector.from_sums(tally.name, tally.origin, tally.sums, tally.separator)]


def _token_fields(tally: PickledObject, settings: EncoderSettings) -> list[Kind]:
    width = width_for(tally.longest, tally.max_tokens)
    return [Tokens(tally.name, _category(tally.tokens, settings), width, tally.separator)]


# By the name of a pickled tally's class.
_DECIDERS = {
    "Tally": _one_id_fields,
    "_Numbers": _knot_fields,
    "_Scalars": _scalar_fields,
    "_Dates": _date_fields,
    "_Vectors": _vector_fields,
    "TokenTally": _token_fields,
}
