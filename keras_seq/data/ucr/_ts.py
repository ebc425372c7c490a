"""The `.ts` format: a header of `@` lines, then a signal a line, with colons between its channels and its label."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from keras_seq._core.signals import MAX_PADDING
from keras_seq.data.ucr._cells import UNLABELLED, Contents, Lines, Row, check_has_values, label_of, values_of

_PAIR = re.compile(r"\(([^(),]*),([^(),]*)\)")
# A colon inside brackets belongs to a time of day.
_COLON = re.compile(r"\([^()]*\)|(:)")
_JITTER = 0.3


def ts_rows(path: Path, header: Lines, lines: Lines, labelled: bool) -> Contents:
    settings = {key.lower().replace("_", ""): words for key, *words in (line.split() for _, line in header)}

    def says(key: str, word: str) -> bool:
        return [each.lower() for each in settings.get(key, [])[:1]] == [word]

    has_targets = says("@targetlabel", "true")
    has_labels = has_targets or says("@classlabel", "true")
    if labelled and not has_labels and (says("@classlabel", "false") or says("@targetlabel", "false")):
        raise ValueError(f"{path}: expected a .ts file with class labels or targets, but it declares none.{UNLABELLED}")
    if has_labels and not labelled:
        raise ValueError(f"{path}: expected a .ts file without class labels or targets, but it declares them.")
    names = settings.get("@classlabel", [])[1:] if not has_targets else []
    declared = {label_of(name.lower()) for name in names}
    stamped = says("@timestamps", "true")
    rows = []
    stamps = []
    for number, line in lines:
        channels = _split_stamped(line) if stamped else line.split(":")
        label = channels.pop() if labelled else ""
        is_label = label_of(label.lower()) in declared if declared else not re.search(r"\d\s*,\s*[-+.\d]", label)
        if labelled and not (channels and is_label):
            raise ValueError(
                f"{path}, line {number}: expected the line to end in a colon and a label {names[:20] or ''}, "
                f"found {label.strip()[-30:]!r}.{UNLABELLED * (not has_labels)}"
            )
        if stamped:
            times, cells = zip(*(_pairs(path, number, channel) for channel in channels), strict=True)
            stamps.append(times)
        else:
            cells = tuple(channel.split(",") for channel in channels)
        rows.append(check_has_values(path, Row(number, label, [values_of(path, number, each) for each in cells])))
    rows = _on_grid(path, rows, stamps) if stamps else rows
    channels_said = 1 if says("@univariate", "true") else _count(settings, "@dimensions", "@dimension")
    length = None if says("@equallength", "false") else _count(settings, "@serieslength")
    if length is None and says("@equallength", "true") and rows:
        length = max(map(len, rows[0].channels))
    for row in rows:
        _check_size(path, row, channels_said, length)
    return Contents(rows, has_targets, tuple(map(label_of, names)))


def _count(settings: dict[str, list[str]], *keys: str) -> int | None:
    words = [word for key in keys for word in settings.get(key, [])[:1]]
    return int(words[0]) or None if words and re.fullmatch(r"[0-9]{1,18}", words[0]) else None


def _check_size(path: Path, row: Row, channels: int | None, length: int | None) -> None:
    if channels is not None and len(row.channels) != channels:
        raise ValueError(
            f"{path}, line {row.number}: expected {channels} channels as the header says, found {len(row.channels)}."
        )
    for values in row.channels:
        if length is not None and len(values) != length and not np.isnan(values).all():
            raise ValueError(
                f"{path}, line {row.number}: expected {length} values in each channel, found {len(values)}. The line "
                "is damaged, or the header should say `@equalLength false`."
            )


def _split_stamped(line: str) -> list[str]:
    cuts = [-1, *(match.start() for match in _COLON.finditer(line) if match[1]), len(line)]
    return [line[cuts[i] + 1 : cuts[i + 1]] for i in range(len(cuts) - 1)]


def _pairs(path: Path, number: int, channel: str) -> tuple[list[str], list[str]]:
    """A channel's time stamps, and its values."""
    if rest := _PAIR.sub("", channel).strip(", \t?"):
        raise ValueError(f"{path}, line {number}: expected pairs such as (time,value), found {rest[:30]!r}.")
    pairs = _PAIR.findall(channel)
    return [stamp.strip() for stamp, _ in pairs], [value.strip() or "?" for _, value in pairs]


def _on_grid(path: Path, rows: list[Row], stamps: list[tuple[list[str], ...]]) -> list[Row]:
    """Puts each value at its number of steps from its signal's first stamp, with NaN where a stamp is left out."""
    times = [_times(path, row.number, channels) for row, channels in zip(rows, stamps, strict=True)]
    distinct = [np.unique(np.concatenate(channels)) for channels in times]
    gaps = np.concatenate([np.diff(each) for each in distinct])
    step = np.median(gaps[gaps < 1.5 * gaps.min()]) if len(gaps) else 1.0
    placed = []
    for row, channels, ticks in zip(rows, times, distinct, strict=True):
        steps = np.diff(ticks) / step
        if (np.abs(steps - steps.round()) > _JITTER).any() or steps.sum() > MAX_PADDING * len(ticks):
            raise ValueError(
                f"{path}, line {row.number}: the time stamps are not evenly spaced, with few left out. They lie "
                f"{steps.min():.3g} to {steps.max():.3g} of the file's shortest step apart. Resample the signals."
            )
        places = np.append(0, steps.round().cumsum()).astype(int)
        signal = np.full((len(channels), places[-1] + 1), np.nan, "float32")
        for i, (own, values) in enumerate(zip(channels, row.channels, strict=True)):
            if len(np.unique(own)) < len(own):
                raise ValueError(f"{path}, line {row.number}: channel {i + 1} repeats a time stamp.")
            signal[i, places[np.searchsorted(ticks, own)]] = values
        placed.append(row._replace(channels=list(signal)))
    return placed


def _times(path: Path, number: int, channels: tuple[list[str], ...]) -> list[np.ndarray]:
    """Each channel's stamps, as numbers from the signal's first."""
    text = pd.Series([stamp for channel in channels for stamp in channel])
    times = pd.to_numeric(text, errors="coerce")
    if pd.isna(times[0]):
        dates = pd.to_datetime(text, errors="coerce", format="ISO8601", utc=True)
        times = (dates - dates.min()).dt.total_seconds()
    if not (valid := np.isfinite(times)).all():
        raise ValueError(
            f"{path}, line {number}: expected a time stamp that is a number or like 2020-05-01 08:00:00, found "
            f"{text[~valid].iloc[0][:30]!r}."
        )
    return np.split((times - times.min()).to_numpy("float64"), np.cumsum([len(each) for each in channels])[:-1])
