"""The `.ts` format: a header of `@` lines, then a signal a line, with colons between its channels and its label."""

import re
from pathlib import Path

import numpy as np

from keras_seq.data.ucr import _stamps
from keras_seq.data.ucr._cells import UNLABELLED_HINT, Contents, Lines, SignalLine, parse_label, parse_signal

_LIST_OF_NUMBERS = re.compile(r"\d\s*,\s*[-+.\d]")
_COUNT = re.compile(r"[0-9]{1,18}")


class _Header:
    """The `@` lines. Their keys count without letter case and underscores."""

    def __init__(self, lines: Lines) -> None:
        self._words: dict[str, list[str]] = {}
        for _, line in lines:
            key, *words = line.split()
            self._words[key.lower().replace("_", "")] = words
        self.has_targets = self.says("@targetlabel", "true")
        self.has_labels = self.has_targets or self.says("@classlabel", "true")
        self.class_names: list[str] = []
        if not self.has_targets:
            self.class_names = self._words.get("@classlabel", [])[1:]
        self._lower_case_classes = {parse_label(name.lower()) for name in self.class_names}

    def says(self, key: str, word: str) -> bool:
        words = self._words.get(key)
        if not words:
            return False
        return words[0].lower() == word

    def may_be_label(self, text: str) -> bool:
        """Whether the end of a line is a declared class or, if none are declared, at least no channel."""
        if self._lower_case_classes:
            return parse_label(text.lower()) in self._lower_case_classes
        return not _LIST_OF_NUMBERS.search(text)

    def num_channels(self) -> int | None:
        if self.says("@univariate", "true"):
            return 1
        if self._words.get("@dimensions"):
            return self._count("@dimensions")
        return self._count("@dimension")

    def length(self, first: SignalLine) -> int | None:
        """The length that every channel must have, if any. Without a number, the first signal sets it."""
        if self.says("@equallength", "false"):
            return None
        length = self._count("@serieslength")
        if length is None and self.says("@equallength", "true"):
            return max(map(len, first.channels))
        return length

    def _count(self, key: str) -> int | None:
        """The positive number that follows `key`, if there is one."""
        words = self._words.get(key)
        if not words or not _COUNT.fullmatch(words[0]):
            return None
        return int(words[0]) or None


def read_ts(path: Path, header_lines: Lines, lines: Lines, labelled: bool) -> Contents:
    """Reads the signals, and checks each against the header."""
    header = _Header(header_lines)
    _check_labelling(path, header, labelled)
    if header.says("@timestamps", "true"):
        signals = _read_stamped(path, header, lines, labelled)
    else:
        signals = _read_plain(path, header, lines, labelled)
    num_channels = header.num_channels()
    length = header.length(signals[0])
    for signal in signals:
        _check_size(path, signal, num_channels, length)
    return Contents(signals, header.has_targets, tuple(map(parse_label, header.class_names)))


def _check_labelling(path: Path, header: _Header, labelled: bool) -> None:
    """Raises if the header contradicts the argument `labelled`."""
    denies_labels = header.says("@classlabel", "false") or header.says("@targetlabel", "false")
    if labelled and denies_labels and not header.has_labels:
        raise ValueError(
            f"{path}: expected a .ts file with class labels or targets, but it declares none.{UNLABELLED_HINT}"
        )
    if header.has_labels and not labelled:
        raise ValueError(f"{path}: expected a .ts file without class labels or targets, but it declares them.")


def _read_plain(path: Path, header: _Header, lines: Lines, labelled: bool) -> list[SignalLine]:
    signals = []
    for number, line in lines:
        channels, label = _take_label(path, number, header, line.split(":"), labelled)
        signals.append(parse_signal(path, number, label, [channel.split(",") for channel in channels]))
    return signals


def _read_stamped(path: Path, header: _Header, lines: Lines, labelled: bool) -> list[SignalLine]:
    signals = []
    stamps = []
    for number, line in lines:
        channels, label = _take_label(path, number, header, _stamps.split_at_colons(line), labelled)
        pairs = [_stamps.stamps_and_cells(path, number, channel) for channel in channels]
        stamps.append([channel_stamps for channel_stamps, _ in pairs])
        signals.append(parse_signal(path, number, label, [cells for _, cells in pairs]))
    return _stamps.put_on_grid(path, signals, stamps)


def _take_label(path: Path, number: int, header: _Header, parts: list[str], labelled: bool) -> tuple[list[str], str]:
    """Divides the parts of a line into its channels and its label."""
    if not labelled:
        return parts, ""
    *channels, label = parts
    if not channels or not header.may_be_label(label):
        classes = header.class_names[:20] or ""
        hint = "" if header.has_labels else UNLABELLED_HINT
        raise ValueError(
            f"{path}, line {number}: expected the line to end in a colon and a label {classes}, "
            f"found {label.strip()[-30:]!r}.{hint}"
        )
    return channels, label


def _check_size(path: Path, signal: SignalLine, num_channels: int | None, length: int | None) -> None:
    if num_channels is not None and len(signal.channels) != num_channels:
        raise ValueError(
            f"{path}, line {signal.number}: expected {num_channels} channels as the header says, found "
            f"{len(signal.channels)}."
        )
    if length is None:
        return
    for values in signal.channels:
        if len(values) != length and not np.isnan(values).all():
            raise ValueError(
                f"{path}, line {signal.number}: expected {length} values in each channel, found {len(values)}. The "
                "line is damaged, or the header should say `@equalLength false`."
            )
