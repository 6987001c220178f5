"""Lazy evaluation: values that are computed when first read, and records that hold them."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

T = TypeVar("T")


class Deferred(Generic[T]):
    """A thunk. Calling it gives the value, which is computed once, whichever threads ask.

    What the computation refers to is then let go. If it fails or is interrupted, the next call
    starts it again. A pickle or a deep copy is of the value itself.
    """

    _value: T

    def __init__(self, compute: Callable[[], T]) -> None:
        self._compute: Callable[[], T] | None = compute
        self._lock = threading.Lock()

    def __call__(self) -> T:
        with self._lock:
            if self._compute is not None:
                self._value, self._compute = self._compute(), None
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return next, (iter([self()]),)


class LazyFields:
    """A base for records, in which a field that was given by `deferred` reads as its value.

    `vars(record)` has the thunks, so that another record can take them over.
    """

    if not TYPE_CHECKING:  # A type checker would take any name for an attribute.

        def __getattribute__(self, name: str) -> Any:
            value = super().__getattribute__(name)
            return value() if isinstance(value, Deferred) else value


def deferred(compute: Callable[[], T]) -> T:
    """For a field of `LazyFields`."""
    return cast(T, Deferred(compute))
