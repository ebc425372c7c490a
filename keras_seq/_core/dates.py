"""Reads dates in any spelling that their column makes unambiguous."""

import datetime
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq._core import missing

#: pandas's name for the formats that start with a year of four digits and hyphens.
ISO = "ISO8601"

# An ISO date with each digit replaced by 0.
_ISO_SHAPE = re.compile(r"0000-00-00([T ]00(:00(:00(\.0+)?)?)?)?")
# A date and time that end in a zone, such as "Z" or "+01:00". It is a string, since pyarrow runs it too.
_ZONE = (
    r"^(?P<clock>.*(?:T[0-9]{4}|[0-9]:[0-9]{2}| [0-9]{1,2}\.[0-9]{2})[0-9:.,]*(?: ?[AaPp][Mm])?) ?"
    r"(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?[-+][0-9]{2}(?::?[0-9]{2})?)$"
)
# The time of day that may follow a date.
_CLOCK = (
    r"(?:(?P<gap>[T_:-]|,? +(?:at +)?)[0-9]{1,2}"
    r"(?:(?P<colon>[:.-])[0-9]{2}(?P<seconds>(?P=colon)[0-9]{2}(?:(?P<point>[.,:])[0-9]{1,9})?)?)?"
    r"(?P<half> ?[AaPp][Mm])?)?"
)
# A date of three parts, such as "13/03/24" or "Wed, 13 March 2024".
_SPELLED = re.compile(
    r"(?:(?P<weekday>[A-Za-z]{3,9})(?P<pause>,? +))?"
    r"(?P<first>[0-9]{1,2}|[0-9]{4}|[A-Za-z]{3,9})(?P<left>[-/.] ?| )"
    r"(?P<second>[0-9]{1,2}|[A-Za-z]{3,9})(?P<right>[-/.,] ?| )"
    r"(?P<third>[0-9]{4}|[0-9]{1,2})" + _CLOCK
)
# Such as "20240313" or "20240313T1800".
_COMPACT = re.compile(r"(?:19|20)[0-9]{6}(?:(?P<gap>[T_ -]?)(?P<clock>(?:[0-9]{2}){1,3})(?P<fraction>\.[0-9]{1,9})?)?")
_COMPACT_WITH_CLOCK = re.compile(r"(?:19|20)[0-9]{6}" + _CLOCK)
_MONTH = re.compile(r"[0-9]{4}(?P<mark>[-/])[0-9]{2}")

#: The orders in which day, month and year are written.
DAY_FIRST = "dmy"
MONTH_FIRST = "mdy"
YEAR_FIRST = "ymd"


class DateError(ValueError):
    """A column's text cannot be read as dates. `position` is that of the cell at fault, from 0."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.position = position


class AmbiguousDates(DateError):
    """Two `formats` fit every cell, and give different dates."""

    formats: tuple[str, ...] = ()


def parse_dates(text: pd.Series, time_format: str | None = None) -> tuple[pd.Series, str]:
    """Reads a column of dates, with NaT for the missing ones.

    Args:
        text: The cells.
        time_format: A format for `pandas.to_datetime`, such as one that an earlier call returned. A cell may still
            differ from it in ways that leave no doubt: it may lack its seconds, say, or be an ISO date.

    Returns:
        The dates, and their format. Text with offsets gives dates in that zone, or in UTC if the offset changes.

    Raises:
        AmbiguousDates: Day and month could be in either order.
        DateError: A cell is no date.

    Example:

    >>> dates, found = parse_dates(pd.Series(["12/03/2024 18.00.00", "13/03/2024 06.30.00"]))
    >>> str(dates[0]), found
    ('2024-03-12 18:00:00', '%d/%m/%Y %H.%M.%S')
    """
    clocks, zones = _split_zones(_trimmed_cells(text))
    dates, found = _parse_clocks(clocks, time_format)
    if zones.notna().any():
        dates = _with_zones(dates, zones)
    return dates.set_axis(text.index).rename(text.name), found


def parse_local_dates(text: pd.Series, time_format: str | None = None) -> tuple[pd.Series, str]:
    """As `parse_dates`, but gives what each cell's own clock showed, whatever its offset."""
    clocks, _ = _split_zones(_trimmed_cells(text))
    dates, found = _parse_clocks(clocks, time_format)
    return dates.set_axis(text.index).rename(text.name), found


def is_date(cell: str) -> bool:
    """Whether this one cell is a date, in any order of day and month."""
    zoned = re.match(_ZONE, cell)
    if zoned:
        cell = zoned["clock"]
    formats = {_format_of(cell, order) for order in (DAY_FIRST, MONTH_FIRST, YEAR_FIRST)} - {None}
    return any(pd.to_datetime(cell, format=each, errors="coerce") is not pd.NaT for each in formats)


def _trimmed_cells(text: pd.Series) -> pa.Array:
    """The trimmed text, with null for a missing cell."""
    cells = pa.chunked_array(pa.array(text.astype("string"), pa.large_string())).combine_chunks()
    cells = pc.utf8_trim_whitespace(cells)
    is_missing = pc.is_in(pc.ascii_lower(cells), pa.array(missing.WORDS_AMONG_NUMBERS, cells.type))
    return pc.if_else(is_missing, None, cells)


def _split_zones(cells: pa.Array) -> tuple[pa.Array, pd.Series]:
    """Splits each cell into its local date and time, and its zone, which may be missing."""
    parts = pc.extract_regex(cells, _ZONE)
    clocks = pc.coalesce(pc.struct_field(parts, "clock"), cells)
    return clocks, pc.struct_field(parts, "zone").to_pandas()


def _with_zones(dates: pd.Series, zones: pd.Series) -> pd.Series:
    """Places local times in their zone, or in UTC if they have several."""
    lacks_zone = dates.notna() & zones.isna()
    if lacks_zone.any():
        position = int(lacks_zone.argmax())
        raise DateError(
            f"The time {dates[position]} has no zone, while others have one, such as {zones.dropna().iloc[0]!r}. "
            "Give all of them a zone, or none.",
            position,
        )
    minutes = {zone: _offset_minutes(zone) for zone in zones.dropna().unique()}
    offsets = zones.map(minutes).fillna(0).to_numpy("int64").astype("timedelta64[m]")
    instants = (dates - offsets).dt.tz_localize("UTC")
    distinct = set(minutes.values())
    if len(distinct) > 1:
        return instants
    offset = datetime.timedelta(minutes=distinct.pop())
    return instants.dt.tz_convert(datetime.timezone(offset))


def _offset_minutes(zone: str) -> int:
    digits = re.sub("[^0-9]", "", zone).ljust(4, "0")
    minutes = 60 * int(digits[:2]) + int(digits[2:])
    if "-" in zone:
        return -minutes
    return minutes


def _parse_clocks(cells: pa.Array, time_format: str | None) -> tuple[pd.Series, str]:
    """Tries each order of day, month and year that is left open, and takes the one that fits all the cells."""
    text = cells.to_pandas()
    if cells.null_count == len(cells):
        return pd.Series(pd.NaT, text.index, "datetime64[ns]"), time_format or ISO
    orders = open_orders(time_format)
    if time_format is not None:
        dates = _to_datetime(text, time_format)
        if dates.count() == text.count():
            return dates, time_format
    elif _may_start_with_short_year(cells):
        orders.append(YEAR_FIRST)

    groups = _group_by_shape(cells, text)
    # Most spellings give the same formats in every order, and are then parsed once.
    choices = dict.fromkeys(_formats_of_groups(groups, order) for order in orders)
    readings = []
    for formats in choices:
        dates = _parse_groups(groups, formats).reindex(text.index)
        readings.append((dates, formats[0]))
    dates, found = max(readings, key=lambda reading: reading[0].count())
    is_unread = text.notna() & dates.isna()
    if is_unread.any() or found is None:
        raise _not_a_date(text, int(is_unread.argmax()), time_format)
    for other, other_format in readings:
        _check_readings_agree(text, dates, found, other, other_format)
    return dates, time_format or found


def _check_readings_agree(
    text: pd.Series, dates: pd.Series, found: str, other: pd.Series, other_format: str | None
) -> None:
    """Raises if another format reads as many cells as the one `found`, but gives other dates."""
    differs = dates.notna() & (other != dates)
    if other.count() != dates.count() or not differs.any():
        return
    position = int(differs.argmax())
    error = AmbiguousDates(
        f"The date {text[position]!r} may be {dates[position]:%d %B %Y} or {other[position]:%d %B %Y}, and no "
        f"other date in its column tells which. Pass time_format={found!r} or time_format={other_format!r}.",
        position,
    )
    error.formats = (found, str(other_format))
    raise error


def _to_datetime(text: pd.Series, time_format: str) -> pd.Series:
    """Parses text whose zones are split off, with NaT where a cell does not fit the format."""
    without_zone = re.sub(r"(?<=%[MSfp]) ?(%[zZ]|Z)$", "", str(time_format))
    is_format = "%" in without_zone or without_zone == ISO
    if not is_format:
        raise ValueError(f"`time_format` must be a format such as '%d/%m/%Y'. Received: time_format={time_format!r}")
    return pd.to_datetime(text, format=without_zone, errors="coerce")


def open_orders(time_format: str | None) -> list[str]:
    """The orders that a cell such as 03/04/24 may have in a column of this format."""
    time_format = time_format or ISO
    order = "".join(re.findall("%([dmyY])", time_format)).lower()
    has_short_year_first = order == YEAR_FIRST and "%y" in time_format
    if order in (DAY_FIRST, MONTH_FIRST) or has_short_year_first:
        return [order]
    return [DAY_FIRST, MONTH_FIRST]


def _may_start_with_short_year(cells: pa.Array) -> bool:
    """Whether 24-03-13 may be in 2024. A column has fewer years than days, so it may if the last part varies more."""
    parts = pc.extract_regex(cells, r"^(?P<first>[0-9]{2})[-/.][0-9]{2}[-/.](?P<last>[0-9]{2})(?:[^0-9]|$)")
    firsts = pc.count_distinct(pc.struct_field(parts, "first")).as_py()
    lasts = pc.count_distinct(pc.struct_field(parts, "last")).as_py()
    return lasts > firsts


def _group_by_shape(cells: pa.Array, text: pd.Series) -> list[pd.Series]:
    """The cells in groups whose digits and letters lie in the same places, so that one format fits each group."""
    _, offsets, data = cells.buffers()
    # Maps each byte to itself, but all digits to "0" and all small letters to "a".
    table = np.arange(256, dtype=np.uint8)
    table[ord("0") : ord("9") + 1] = ord("0")
    table[ord("a") : ord("z") + 1] = ord("a")
    masked = pa.py_buffer(table[np.frombuffer(data, np.uint8)])
    shapes = pa.Array.from_buffers(cells.type, len(cells), [None, offsets, masked], offset=cells.offset)
    codes = shapes.dictionary_encode().indices.to_numpy()
    is_present = text.notna().to_numpy()
    return [group for _, group in text[is_present].groupby(codes[is_present])]


def _formats_of_groups(groups: list[pd.Series], order: str) -> tuple[str | None, ...]:
    return tuple(_format_of(group.iloc[0], order) for group in groups)


def _parse_groups(groups: list[pd.Series], formats: tuple[str | None, ...]) -> pd.Series:
    """The dates of all cells that fit their group's format, under the cells' own index."""
    parts = []
    for group, time_format in zip(groups, formats, strict=True):
        if not time_format:
            continue
        dates = _to_datetime(group, time_format).dropna()
        if len(dates):
            parts.append(dates)
    if not parts:
        return pd.Series([], dtype="datetime64[ns]")
    return pd.concat(parts)


def _format_of(cell: str, order: str) -> str | None:
    """The format of one date. `order` counts only where the spelling leaves it open."""
    if _ISO_SHAPE.fullmatch(re.sub("[0-9]", "0", cell)):
        return ISO
    if match := _COMPACT.fullmatch(cell):
        clock = "%H%M%S"[: len(match["clock"] or "")]
        fraction = ".%f" if match["fraction"] else ""
        return f"%Y%m%d{match['gap'] or ''}{clock}{fraction}"
    if match := _COMPACT_WITH_CLOCK.fullmatch(cell):
        return f"%Y%m%d{_clock_format(match)}"
    if match := _MONTH.fullmatch(cell):
        return f"%Y{match['mark']}%m"
    if match := _SPELLED.fullmatch(cell):
        return _date_format(match, order) + _clock_format(match)
    return None


def _date_format(match: re.Match[str], order: str) -> str:
    """The format of the date in a match of `_SPELLED`. A month's name, or a long year in front, overrides `order`."""
    parts = [match["first"], match["second"], match["third"]]
    if parts[0].isalpha():
        order = MONTH_FIRST
    elif len(parts[0]) == 4:
        order = YEAR_FIRST
    elif parts[1].isalpha():
        order = DAY_FIRST
    first, second, third = map(_directive, order, parts)
    weekday = ""
    if match["weekday"]:
        weekday = _directive("weekday", match["weekday"]) + match["pause"]
    return f"{weekday}{first}{match['left']}{second}{match['right']}{third}"


def _directive(role: str, part: str) -> str:
    """The `strptime` directive for a part of a date whose role is "d", "m", "y" or "weekday"."""
    is_abbreviated = len(part) == 3
    if role == "weekday":
        return "%a" if is_abbreviated else "%A"
    if role == "m" and part.isalpha():
        return "%b" if is_abbreviated else "%B"
    if role == "y" and len(part) == 4:
        return "%Y"
    return f"%{role}"


def _clock_format(match: re.Match[str]) -> str:
    """The format of the time of day in a match of `_CLOCK`, with what separates it from the date."""
    if not match["gap"]:
        return ""
    clock = match["gap"] + ("%I" if match["half"] else "%H")
    if match["colon"]:
        clock += f"{match['colon']}%M"
    if match["seconds"]:
        clock += f"{match['colon']}%S"
    if match["point"]:
        clock += f"{match['point']}%f"
    if match["half"]:
        clock += match["half"][:-2] + "%p"
    return clock


def _not_a_date(text: pd.Series, position: int, time_format: str | None) -> DateError:
    if time_format is not None:
        return DateError(f"{text[position]!r} is not a date in the format time_format={time_format!r}.", position)
    return DateError(
        f"{text[position]!r} is not a date, or is not spelled like the others in its column. Write it like "
        "2024-03-13 18:00, or pass `time_format`, such as '%d/%m/%Y %H:%M'.",
        position,
    )
