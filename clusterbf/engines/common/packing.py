"""Dataclasses and named tuples to and from the nested dictionaries that a checkpoint stores.

Checkpoints are private to a release, so their layout simply follows the classes' annotations. A
field may be a number, a string, an array, a Problem, another such class, a `tuple[X, ...]` or an `X
| None`. HDF5 has neither lists nor None, so the last two become groups of numbered members.
"""

from functools import cache
from types import NoneType
from typing import TYPE_CHECKING, Any, TypeVar, get_args, get_origin

import numpy as np

from clusterbf._util.hdf import Nested, as_list, numbered
from clusterbf.problem.problem import Problem
from clusterbf.store.version3.problem import pack_problem, unpack_problem

if TYPE_CHECKING:
    from cattrs import Converter

T = TypeVar("T")


def pack(value: object) -> Nested:
    """The arrays are shared with `value`, and not copied."""
    return _converter().unstructure(value)


def unpack(packed: Nested, kind: type[T]) -> T:
    """The inverse of `pack`, for a value of this class."""
    return _converter().structure(packed, kind)


@cache
def _converter() -> "Converter":
    """cattrs is imported here, so that a run with no checkpoints does not wait for it."""
    from cattrs import Converter, cols

    converter = Converter(detailed_validation=False)

    def pack_items(kind: Any, items: Any) -> Nested:
        return numbered(converter.unstructure(item, _item_type(kind)) for item in items)

    def unpack_items(group: Nested, kind: Any) -> tuple[Any, ...]:
        return tuple(converter.structure(item, _item_type(kind)) for item in as_list(group))

    converter.register_structure_hook(np.ndarray, lambda array, _: np.asarray(array))
    converter.register_unstructure_hook(Problem, lambda problem: pack_problem(problem))
    converter.register_structure_hook(Problem, lambda group, _: unpack_problem(group))
    converter.register_unstructure_hook_factory(
        cols.is_namedtuple, cols.namedtuple_dict_unstructure_factory
    )
    converter.register_structure_hook_factory(
        cols.is_namedtuple, cols.namedtuple_dict_structure_factory
    )
    converter.register_unstructure_hook_factory(
        _is_sequence, lambda kind: lambda items: pack_items(kind, items)
    )
    converter.register_structure_hook_func(_is_sequence, unpack_items)
    converter.register_unstructure_hook_factory(
        _is_optional, lambda kind: lambda item: pack_items(kind, [] if item is None else [item])
    )
    converter.register_structure_hook_func(
        _is_optional, lambda group, kind: next(iter(unpack_items(group, kind)), None)
    )
    return converter


def _is_sequence(kind: Any) -> bool:
    return get_origin(kind) is tuple and get_args(kind)[1:] == (...,)


def _is_optional(kind: Any) -> bool:
    return get_origin(kind) is not tuple and get_args(kind)[1:] == (NoneType,)


def _item_type(kind: Any) -> Any:
    return get_args(kind)[0]
