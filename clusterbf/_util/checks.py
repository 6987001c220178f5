"""Validators of single options, shared by Python, the command line and job files.

Each takes the option's `name` and its value. It returns the value in a canonical form, or raises an
InputError that says what the option takes.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from clusterbf.errors import InputError, unknown

Check = Callable[[str, Any], Any]

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def _refusal(name: str, wanted: str, value: object) -> InputError:
    shown = repr(value)
    if len(shown) > 200 or "\n" in shown:
        shown = f"this {type(value).__name__}"
    return InputError(f"{name} takes {wanted}, not {shown}.")


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _plain(value: Any) -> Any:
    """NumPy's scalars and arrays as Python's."""
    return value.tolist() if type(value).__module__.startswith("numpy") else value


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def anything(name: str, value: Any) -> Any:
    """Accepts any value: for what can be judged only beside the data, or by another library."""
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(_plain(value), bool):
        raise _refusal(name, "true or false", value)
    return bool(value)


def whole(name: str, value: Any, least: int = 1, most: float = float("inf"), also: str = "") -> int:
    """An integer from `least` to `most`. `also` adds to the message what else `name` takes."""
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 100:
        value = int(value)
    if not (_is_number(value) and isinstance(value, Integral) and least <= int(value) <= most):
        end = "up" if most == float("inf") else f"to {most:,}"
        raise _refusal(name, f"a whole number from {least} {end}{also}", value)
    return int(value)


def count(name: str, value: Any) -> int:
    return whole(name, value, least=0)


def whole_or_all(name: str, value: Any) -> int | str:
    every = isinstance(value, str) and value.casefold() == "all"
    return "all" if every else whole(name, value, also=", or 'all'")


def seconds(name: str, value: Any) -> float:
    if not (_is_number(value) and value > 0):
        raise _refusal(name, "a number of seconds above 0", value)
    return float(value)


def small_probability(name: str, value: Any) -> float:
    if not (_is_number(value) and 0 <= value < 1):
        raise _refusal(name, "a probability below 1, such as 1e-9", value)
    return float(value)


def correlation(name: str, value: Any) -> float:
    if not (_is_number(value) and 0 <= value <= 1):
        raise _refusal(name, "a correlation from 0 to 1, such as 0.5", value)
    return float(value)


def sample_size(name: str, value: Any) -> int:
    """An effective sample size may be fractional, and is rounded."""
    if not (_is_number(value) and 3 <= value <= 1e12):
        raise _refusal(name, "a sample size from 3 to 1e12", value)
    return round(float(value))


def power(name: str, value: Any) -> float:
    if not (_is_number(value) and 0 <= value <= 100):
        raise _refusal(name, "a power from 0 to 100, such as 0.5 or 1", value)
    return float(value)


def standard_error(name: str, value: Any) -> float:
    if not (_is_number(value) and 1e-6 <= value <= 0.1):
        raise _refusal(name, "a standard error from 1e-6 to 0.1, such as 0.001", value)
    return float(value)


def seed(name: str, value: Any) -> int:
    return whole(name, value, 0, 2**63 - 1)


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise _refusal(name, "text in quotes", value)
    if "\0" in value:
        raise _refusal(name, "text without a null character", value)
    return value


def text_or_whole(name: str, value: Any) -> str:
    return value if isinstance(value, str) else str(whole(name, value, 0, also=", or text"))


def formula(name: str, value: Any) -> str:
    if hasattr(value, "columns"):
        raise InputError('The formula comes first, and then the data: fit("y ~ a + b", data).')
    return text(name, value)


def texts(name: str, value: Any) -> tuple[str, ...]:
    """One string or several, as a tuple."""
    items = [value] if isinstance(value, str) else _plain(value)
    if _is_collection(items):
        items = list(items)
    if not (isinstance(items, Sequence) and all(isinstance(item, str) for item in items)):
        raise _refusal(name, "text in quotes, or a list of such", value)
    return tuple(items)


def weights(name: str, value: Any) -> Any:
    """A column, an expression or an array, whose length and values are judged beside the table."""
    if isinstance(value, Mapping | Real):
        raise _refusal(name, "a column, an expression, or a list with a number for each row", value)
    return value


def codes(name: str, value: Any) -> tuple[str, ...]:
    """Codes for missing values, each as `CODE` or `COLUMN=CODE`. A mapping has them by column."""

    def each(given: Any) -> list[str]:
        items = list(_plain(given)) if _is_collection(_plain(given)) else [given]
        for item in items:
            if not (_is_number(item) or (isinstance(item, str) and item.split("=")[-1].strip())):
                raise _refusal(name, "a code such as -999, COLUMN=CODE, none, or a list", given)
        return [str(item).strip() for item in items]

    if isinstance(value, Mapping):
        return tuple(f"{column}={code}" for column in value for code in each(value[column]))
    return tuple(each(value))


def model_priors(name: str, value: Any) -> tuple[Any, ...]:
    """A tuple of model priors. A list of numbers is one prior, and any other list is several."""

    def is_one(item: Any) -> bool:
        masses = isinstance(item, Sequence) and len(item) > 0 and all(map(_is_number, item))
        return masses or isinstance(item, str | Mapping)

    items = [_plain(value)] if is_one(_plain(value)) else _plain(value)
    if not (isinstance(items, Sequence) and all(is_one(_plain(item)) for item in items)):
        raise _refusal(name, "a name, a list of masses, a table of terms, or a list of such", value)
    return tuple(map(_plain, items))


def one_of(*choices: str) -> Check:
    """A check that takes one of `choices`, in any letter case."""

    def check(name: str, value: Any) -> str:
        if text(name, value).casefold() not in choices:
            raise InputError(f"{name}: {unknown('choice', value, choices)}")
        return str(value).casefold()

    return check


def location(name: str, value: Any) -> str:
    """A path, or an address."""
    return text(name, os.fspath(value) if isinstance(value, os.PathLike) else value)


def path_or_array(name: str, value: Any) -> Any:
    """A path as text, or numbers in memory, which are judged when they are read."""
    if isinstance(value, Real):
        raise _refusal(name, "the name of a file", value)
    return location(name, value) if isinstance(value, str | os.PathLike) else value


def file_name(name: str, value: Any) -> Path:
    if os.path.basename(location(name, value)) in ("", ".", ".."):
        raise InputError(f"{name} needs the name of a file, such as result.h5.")
    return Path(os.path.expanduser(value))


def separator(name: str, value: Any) -> str:
    mark = _SEPARATORS.get(text(name, value).lower(), value)
    if len(mark) != 1 or mark in '"\r\n' or not mark.isascii():
        raise _refusal(name, "one character, tab or space", value)
    return str(mark)


def decimal_mark(name: str, value: Any) -> str:
    if text(name, value) not in (".", ","):
        raise _refusal(name, "'.' or ','", value)
    return str(value)


def encoding(name: str, value: Any) -> str:
    try:
        "".encode(value)
    except (LookupError, TypeError, ValueError):
        raise _refusal(name, "an encoding such as utf-8, cp1252 or utf-16", value) from None
    return str(value)
