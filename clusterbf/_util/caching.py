"""A cache for functions of one immutable object, which does not keep that object alive."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

Key = TypeVar("Key")
Value = TypeVar("Value")


def weak_cache(function: Callable[[Key], Value]) -> Callable[[Key], Value]:
    """Keeps each value for as long as its argument lives. The value must not refer to that."""
    known: WeakKeyDictionary[Key, Value] = WeakKeyDictionary()

    @wraps(function)
    def cached(key: Key) -> Value:
        return known[key] if key in known else known.setdefault(key, function(key))

    return cached
