"""The syntax of priors, `name` or `name(1/2, key=0.3)`: reading it, and writing numbers in it."""

import re
from fractions import Fraction

from clusterbf.errors import InputError

_CALL = re.compile(r"\s*([^()]*?)\s*(?:\((.*)\))?\s*", re.DOTALL)
_ARGUMENT = re.compile(r"\s*(?:(?:`([^`]*)`|([^=,`(]*(?:\([^=`]*\))?))\s*=)?([^,=]*)(?:,|$)")
_MAX_QUOTED_LENGTH = 400


def split_call(text: str) -> tuple[str, list[float], dict[str, float]]:
    """The lower-case name, the plain arguments and the named ones. Backticks quote a key."""
    call = _CALL.fullmatch(text)
    if call is None:
        raise InputError(
            f"Can't read the prior {shortened(text)!r}: write name or name(arguments)."
        )
    plain: list[float] = []
    named: dict[str, float] = {}
    arguments, at, text = (call[2] or "").strip(), 0, shortened(text)
    while at < len(arguments):
        argument = _ARGUMENT.match(arguments, at)
        if argument is None:
            rest = shortened(arguments[at:].strip())
            raise InputError(f"Can't read {rest!r} in {text!r}: write number or name=number.")
        key = argument[1] or (argument[2] or "").strip()
        if key in named:
            raise InputError(f"{text!r} gives {key!r} twice.")
        if key:
            named[key] = _number(argument[3], text)
        else:
            plain.append(_number(argument[3], text))
        at = argument.end()
    return call[1].casefold().replace("_", "-"), plain, named


def shortened(text: str) -> str:
    """The text, cut short for a message: a prior may have a number for each of very many terms."""
    return text if len(text) <= _MAX_QUOTED_LENGTH else f"{text[: _MAX_QUOTED_LENGTH // 5]}…"


def _number(word: str, text: str) -> float:
    try:
        return float(Fraction(word.strip()))
    except (ValueError, ZeroDivisionError, OverflowError):
        raise InputError(f"{word.strip()!r} in {text!r} is not a finite number.") from None


def bind(
    text: str, keys: tuple[str, ...], plain: list[float], named: dict[str, float]
) -> dict[str, float]:
    """The arguments by name, for a prior that takes `keys` in that order."""
    named = {key.casefold(): value for key, value in named.items()}
    if len(plain) > len(keys) or not set(named) <= set(keys[len(plain) :]):
        raise InputError(f"Can't read {text!r}: it takes {', '.join(keys) or 'no arguments'}.")
    return dict(zip(keys, plain, strict=False)) | named


def spell(value: float) -> str:
    """The shortest text that reads back as `value`."""
    return repr(float(value)).removesuffix(".0")
