"""Functions that turn the text of a flag into its value, for argparse's `type`."""

import argparse
import codecs
import functools
import json
from collections.abc import Callable

from keras_seq._core import checks
from keras_seq._core.types import Json

ValueParser = Callable[[str], object]

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_MAX_SHOWN_CHARACTERS = 80


def _expects(description: str) -> Callable[[ValueParser], ValueParser]:
    """A decorator that replaces a parser's errors by one that says what the flag takes."""

    def decorate(parse: ValueParser) -> ValueParser:
        @functools.wraps(parse)
        def parse_or_explain(text: str) -> object:
            try:
                return parse(text)
            except (ValueError, LookupError, RecursionError):
                shown = text[:_MAX_SHOWN_CHARACTERS]
                raise argparse.ArgumentTypeError(f"expected {description}, found {shown!r}") from None

        return parse_or_explain

    return decorate


@_expects("a whole number, 1 or more")
def positive_int(text: str) -> int:
    return checks.integer("value", int(text))


@_expects("a whole number, 0 or more")
def non_negative_int(text: str) -> int:
    return checks.integer("value", int(text), minimum=0)


@_expects("a number above 0")
def positive_float(text: str) -> float:
    return checks.number("value", float(text), ends="()")


@_expects("a number, 0 or more")
def non_negative_float(text: str) -> float:
    return checks.number("value", float(text))


@_expects("a number from 0 to below 1")
def share_below_one(text: str) -> float:
    return checks.number("value", float(text), 0, 1)


@_expects("a number above 0 and up to 1")
def share_above_zero(text: str) -> float:
    return checks.number("value", float(text), 0, 1, "(]")


@_expects("true or false")
def boolean(text: str) -> bool:
    return _BOOLEANS[text.lower()]


@_expects("JSON")
def json_value(text: str) -> Json:
    return json.loads(text)


@_expects("a number above 0, or dynamic")
def loss_scale(text: str) -> object:
    return text if text == "dynamic" else positive_float(text)


@_expects("a whole number, 0 or more, or auto")
def delay(text: str) -> object:
    return text if text == "auto" else non_negative_int(text)


@_expects("a text encoding, such as cp1252")
def encoding(text: str) -> str:
    codecs.lookup(text)
    return text


def separator(text: str) -> str:
    """A tab is hard to type in a shell, so it can be spelled out."""
    return "\t" if text in ("\\t", "tab") else text


def time_step(text: str) -> float | str:
    """A number, or else a duration that pandas will read."""
    try:
        return float(text)
    except ValueError:
        return text
