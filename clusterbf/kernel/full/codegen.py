"""Generates unrolled vector code by tracing Python functions.

Arithmetic on a `Value` emits an LLVM instruction into the function that is being compiled. So
Python's own loops and recursion unroll the last levels of the tree, for any widths of their terms,
and the intermediate results stay in registers. The compiler drops whatever is not stored.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

from clusterbf.kernel.common.lanes import PARTS, WIDTH

_PART = ir.VectorType(ir.DoubleType(), WIDTH // PARTS)
_WORD = ir.IntType(64)


def _arithmetic(name: str, swapped: bool = False) -> Callable[..., "Value"]:
    def operate(self: "Value", other: "Value | float") -> "Value":
        operands = (self.code, _code(other))[:: -1 if swapped else 1]
        return Value(self.builder, getattr(self.builder, name)(*operands, flags=["contract"]))

    return operate


class Value:
    """A traced vector: one of the PARTS of the lanes, or a mask over it."""

    def __init__(self, builder: Any, code: Any) -> None:
        self.builder, self.code = builder, code

    __add__ = __radd__ = _arithmetic("fadd")
    __mul__ = __rmul__ = _arithmetic("fmul")
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", swapped=True)

    def __neg__(self) -> "Value":
        return Value(self.builder, self.builder.fneg(self.code))

    def __gt__(self, other: "Value | float") -> "Value":
        return Value(self.builder, self.builder.fcmp_ordered(">", self.code, _code(other)))

    def minimum(self, other: "Value") -> "Value":
        """The elementwise minimum."""
        return (other > self).choose(self, other)

    def choose(self, yes: "Value | float", no: "Value | float") -> "Value":
        """Elementwise selection, with this value as the mask."""
        return Value(self.builder, self.builder.select(self.code, _code(yes), _code(no)))


def _code(value: Value | float) -> Any:
    return value.code if isinstance(value, Value) else _PART([float(value)] * _PART.count)


class Array:
    """A traced array. A row of lanes reads as a Value, and so does a float, which is broadcast.

    An element of an array of integers reads as an index into other arrays.
    """

    def __init__(self, builder: Any, kind: Any, data: Any, part: Any) -> None:
        self.builder, self.kind, self.data, self.part = builder, kind, data, part

    def _address(self, index: Any) -> Any:
        builder, index = self.builder, _WORD(index) if isinstance(index, int) else index
        if self.kind.ndim == 1:
            return builder.gep(self.data, [index])
        first = builder.gep(builder.bitcast(self.data, _PART.as_pointer()), [self.part])
        return builder.gep(first, [builder.mul(index, _WORD(PARTS))])

    def __getitem__(self, index: Any) -> Any:
        builder, code = self.builder, self.builder.load(self._address(index), align=8)
        if self.kind.dtype == types.int64:
            return code
        if self.kind.ndim == 1:
            first = builder.insert_element(_PART(None), code, _WORD(0))
            everywhere = ir.VectorType(ir.IntType(32), _PART.count)(None)
            code = builder.shuffle_vector(first, first, everywhere)
        return Value(builder, code)

    def __setitem__(self, index: Any, value: Value | float) -> None:
        self.builder.store(_code(value), self._address(index), align=8)


def unrolled(write: Callable[..., None]) -> Any:
    """Traces `write(widths, *arrays)`, which compiled code calls as `f(digits, part, arrays)`.

    `digits` is a constant string: the widths of the terms, from the bottom of the tree up.
    """

    def define(typing: Any, digits: Any, part: Any, arrays: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
            def array(j: int) -> Array:
                given = builder.extract_value(values[2], j)
                data = context.make_array(arrays[j])(context, builder, given).data
                return Array(builder, arrays[j], data, values[1])

            write(tuple(map(int, digits.literal_value)), *map(array, range(len(arrays))))

        if isinstance(digits, types.StringLiteral):
            return types.none(digits, types.intp, arrays), lower
        return None

    define.__name__ = write.__name__
    return extending.intrinsic(prefer_literal=True)(define)
