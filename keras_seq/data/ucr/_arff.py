"""ARFF as the archives write it: an attribute for each step, or one relational attribute, and then the label."""

import re
from pathlib import Path

from keras_seq.data.ucr._cells import UNLABELLED, Contents, Lines, Row, check_has_values, label_of, values_of

_NUMERIC = ("numeric", "real", "integer")
_ATTRIBUTE = re.compile(r"""\s*@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(.*)""", re.IGNORECASE)
_NAME = re.compile(r"""'[^']*'|"[^"]*"|[^\s,{}][^,{}]*""")
# The channels of a relational attribute are in one pair of quotes, with a backslash and an n between them.
_RELATIONAL = re.compile(r"""\s*(['"])([^'"]*)\1\s*,?(.*)""")


def arff_rows(path: Path, header: Lines, lines: Lines, labelled: bool) -> Contents:
    attributes = [(number, match[1], match[2].strip()) for number, line in header if (match := _ATTRIBUTE.match(line))]
    relational = bool(attributes) and attributes[0][2].lower() == "relational"
    steps = attributes[relational : len(attributes) - labelled]
    for number, name, kind in steps:
        if kind.lower() not in _NUMERIC:
            raise ValueError(
                f"{path}, line {number}: expected a numeric ARFF attribute for each step"
                f"{', and the label last' if labelled else ', and no label'}. Found {name} of type {kind[:30]}."
            )
    if not steps:
        raise ValueError(f"{path}: expected an ARFF `@attribute` line for each step, found none.")
    number, name, kind = attributes[-1]
    has_targets = labelled and kind.lower() in _NUMERIC
    if has_targets and re.sub(r"\d", "", name) == re.sub(r"\d", "", steps[-1][1]):
        raise ValueError(f"{path}, line {number}: the last ARFF attribute, {name}, is named like a step.{UNLABELLED}")
    declared = {label_of(_unquoted(each)) for each in _NAME.findall(kind)} if kind.startswith("{") else None
    rows = []
    for number, line in lines:
        channels, label = _cells(path, number, line, len(steps), relational)
        if bool(label) != labelled or any(len(cells) != len(steps) for cells in channels):
            found = " and ".join(sorted({str(len(cells)) for cells in channels}))
            raise ValueError(
                f"{path}, line {number}: expected {len(steps)} values{' and a label' * labelled} as the ARFF header "
                f"says, found {found} values and then {label[:30]!r}."
            )
        if declared is not None and label_of(label) not in declared:
            raise ValueError(
                f"{path}, line {number}: expected {len(steps)} values and a label from the ARFF header's {kind[:60]}, "
                f"found the label {label[:30]!r}."
            )
        rows.append(check_has_values(path, Row(number, label, [values_of(path, number, each) for each in channels])))
    return Contents(rows, has_targets, tuple(declared or ()))


def _cells(path: Path, number: int, line: str, steps: int, relational: bool) -> tuple[list[list[str]], str]:
    """The cells of each channel, and what follows them."""
    if line.lstrip().startswith("{"):
        raise ValueError(f"{path}, line {number}: sparse ARFF is not read. Save it with every value.")
    if not relational:
        cells = line.split(",", steps)
        return [cells[:steps]], _unquoted("".join(cells[steps:]))
    if not (match := _RELATIONAL.match(line)):
        raise ValueError(f"{path}, line {number}: expected the channels in quotes, as in relational ARFF.")
    return [channel.split(",") for channel in match[2].split("\\n")], _unquoted(match[3])


def _unquoted(text: str) -> str:
    return text.strip().strip("'\"")
