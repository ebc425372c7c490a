"""ARFF as the archives write it: an attribute for each step, or one relational attribute, and then the label."""

import re
from pathlib import Path
from typing import NamedTuple

from keras_seq.data.ucr._cells import UNLABELLED_HINT, Contents, Label, Lines, parse_label, parse_signal

_ATTRIBUTE = re.compile(r"""\s*@attribute\s+(?P<name>'[^']*'|"[^"]*"|[^\s{]+)\s*(?P<type>.*)""", re.IGNORECASE)
_CLASS_NAME = re.compile(r"""'[^']*'|"[^"]*"|[^\s,{}][^,{}]*""")
# The channels of a relational attribute are in one pair of quotes, with a backslash and an n between them.
_RELATIONAL_LINE = re.compile(r"""\s*(['"])(?P<channels>[^'"]*)\1\s*,?(?P<label>.*)""")


class _Attribute(NamedTuple):
    line_number: int
    name: str
    type: str

    @property
    def is_numeric(self) -> bool:
        return self.type.lower() in ("numeric", "real", "integer")


def read_arff(path: Path, header: Lines, lines: Lines, labelled: bool) -> Contents:
    """Reads the signals, and checks each against the header."""
    attributes = _attributes_in(header)
    is_relational = bool(attributes) and attributes[0].type.lower() == "relational"
    steps = _step_attributes(path, attributes, is_relational, labelled)
    last = attributes[-1]
    has_targets = labelled and last.is_numeric
    if has_targets and _without_digits(last.name) == _without_digits(steps[-1].name):
        raise ValueError(
            f"{path}, line {last.line_number}: the last ARFF attribute, {last.name}, is named like a step."
            f"{UNLABELLED_HINT}"
        )
    classes = _declared_classes(last)

    signals = []
    for number, line in lines:
        channels, label = _split_line(path, number, line, len(steps), is_relational)
        _check_cell_counts(path, number, channels, label, len(steps), labelled)
        if classes is not None and parse_label(label) not in classes:
            raise ValueError(
                f"{path}, line {number}: expected {len(steps)} values and a label from the ARFF header's "
                f"{last.type[:60]}, found the label {label[:30]!r}."
            )
        signals.append(parse_signal(path, number, label, channels))
    return Contents(signals, has_targets, tuple(classes or ()))


def _attributes_in(header: Lines) -> list[_Attribute]:
    attributes = []
    for number, line in header:
        if match := _ATTRIBUTE.match(line):
            attributes.append(_Attribute(number, match["name"], match["type"].strip()))
    return attributes


def _step_attributes(path: Path, attributes: list[_Attribute], is_relational: bool, labelled: bool) -> list[_Attribute]:
    """The attributes that stand for time steps, which must be numeric."""
    steps = attributes
    if is_relational:
        steps = steps[1:]
    if labelled:
        steps = steps[:-1]
    if not steps:
        raise ValueError(f"{path}: expected an ARFF `@attribute` line for each step, found none.")
    for step in steps:
        if not step.is_numeric:
            ending = "the label last" if labelled else "no label"
            raise ValueError(
                f"{path}, line {step.line_number}: expected a numeric ARFF attribute for each step, and {ending}. "
                f"Found {step.name} of type {step.type[:30]}."
            )
    return steps


def _declared_classes(attribute: _Attribute) -> set[Label] | None:
    """The classes of a nominal attribute such as `{a,b}`. None for any other type."""
    if not attribute.type.startswith("{"):
        return None
    return {parse_label(_unquoted(name)) for name in _CLASS_NAME.findall(attribute.type)}


def _split_line(path: Path, number: int, line: str, steps: int, is_relational: bool) -> tuple[list[list[str]], str]:
    """The cells of each channel, and the label that follows them, which may be empty."""
    if line.lstrip().startswith("{"):
        raise ValueError(f"{path}, line {number}: sparse ARFF is not read. Save it with every value.")
    if not is_relational:
        cells = line.split(",", steps)
        return [cells[:steps]], _unquoted("".join(cells[steps:]))
    match = _RELATIONAL_LINE.match(line)
    if not match:
        raise ValueError(f"{path}, line {number}: expected the channels in quotes, as in relational ARFF.")
    channels = [channel.split(",") for channel in match["channels"].split("\\n")]
    return channels, _unquoted(match["label"])


def _check_cell_counts(
    path: Path, number: int, channels: list[list[str]], label: str, steps: int, labelled: bool
) -> None:
    counts = {len(cells) for cells in channels}
    if counts == {steps} and bool(label) == labelled:
        return
    expected = f"{steps} values"
    if labelled:
        expected += " and a label"
    found = " and ".join(sorted(map(str, counts)))
    raise ValueError(
        f"{path}, line {number}: expected {expected} as the ARFF header says, found {found} values and then "
        f"{label[:30]!r}."
    )


def _without_digits(name: str) -> str:
    return re.sub(r"\d", "", name)


def _unquoted(text: str) -> str:
    return text.strip().strip("'\"")
