"""Argument checks, worded alike across the package."""

import difflib
import importlib
import math
import numbers
from collections.abc import Collection, Iterable
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")


def integer(name: str, value: object, minimum: int = 1) -> int:
    """Returns `value` as an int, or raises unless it is a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"`{name}` must be an integer, {minimum} or more. Received: {name}={value!r}")
    return int(value)


def number(name: str, value: object, low: float = 0, high: float = math.inf, ends: str = "[)") -> float:
    """Returns `value` as a float, or raises unless it lies in the interval, whose brackets are `ends`."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        x = float(value)
        is_high_enough = x > low or (x == low and ends[0] == "[")
        is_low_enough = x < high or (x == high and ends[1] == "]")
        if is_high_enough and is_low_enough:
            return x
    raise ValueError(f"`{name}` must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}. Received: {name}={value!r}")


def choice(name: str, value: T, options: Collection[object]) -> T:
    """Returns `value`, or raises unless it is one of `options`."""
    if value not in list(options):
        raise ValueError(f"`{name}` must be one of {list(options)}. Received: {name}={value!r}")
    return value


def suggestion(word: object, known: Iterable[object]) -> str:
    """A "Did you mean ...?" to append to a message, with a space in front. It is empty if none of `known` is near."""
    by_lower_case = {str(option).lower(): option for option in known}
    near = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    if not near:
        return ""
    return f" Did you mean {by_lower_case[near[0]]!r}?"


def format_version(path: object, found: object, supported: int) -> None:
    """Refuses a file whose format this release does not know."""
    if not isinstance(found, numbers.Integral) or int(found) < 1:
        raise ValueError(f"{path} has no valid format version. Expected 1 to {supported}, found {found!r}.")
    if int(found) > supported:
        raise ValueError(
            f"{path} has format version {found}, and this release reads up to version {supported}. Upgrade keras_seq."
        )


def extra(module: str, name: str, purpose: str) -> ModuleType:
    """Imports an optional dependency, which the extra of this `name` installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'{purpose} needs the package {error.name}. Install it with: pip install "keras_seq[{name}]"',
            name=error.name,
        ) from None


def quantiles(name: str, value: object) -> tuple[float, ...]:
    """Returns `value` as a tuple, or raises unless it is one or more rising levels between 0 and 1."""
    if not isinstance(value, Iterable) or isinstance(value, str):
        raise ValueError(f"`{name}` must be a list of levels, such as (0.1, 0.9). Received: {name}={value!r}")
    levels = tuple(number(name, each, 0, 1, "()") for each in value)
    if not levels or list(levels) != sorted(set(levels)):
        raise ValueError(f"`{name}` must be one or more rising levels, such as (0.1, 0.9). Received: {name}={value!r}")
    return levels
