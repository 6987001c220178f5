"""Generates unrolled vector code by tracing Python functions.

Arithmetic on a `Value` emits an LLVM instruction into the function that is being compiled. So
Python's own loops and recursion unroll the last levels of the tree, for any widths of their terms,
and the intermediate results stay in registers. The compiler drops whatever is not stored.

So that they fit there, the code works on one *part* of the lanes at a time. No result depends on
the width of a part.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from clusterbf.kernel.common.compiling import emit_stack_alignment
from clusterbf.kernel.common.lanes import WIDTH, shuffle

_WORD = ir.IntType(64)


def _part_width(context: Any) -> int:
    """The lanes in a part: one register of AVX-512 or of AVX2, or two of NEON's 32."""
    _, _, features = context.codegen().magic_tuple()
    return 8 if "+avx512f" in features.split(",") else 4


def _reals(count: int) -> Any:
    return ir.VectorType(ir.DoubleType(), count)


def _arithmetic(name: str, swapped: bool = False) -> Callable[..., "Value"]:
    def operate(self: "Value", other: "Value | float") -> "Value":
        operands = (self.code, _code(other, self.width))[:: -1 if swapped else 1]
        return Value(self.builder, getattr(self.builder, name)(*operands, flags=["contract"]))

    return operate


class Value:
    """A traced vector: a part of the lanes, or a mask over it."""

    def __init__(self, builder: Any, code: Any) -> None:
        self.builder, self.code, self.width = builder, code, code.type.count

    __add__ = __radd__ = _arithmetic("fadd")
    __mul__ = __rmul__ = _arithmetic("fmul")
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", swapped=True)

    def __neg__(self) -> "Value":
        return Value(self.builder, self.builder.fneg(self.code))

    def __gt__(self, other: "Value | float") -> "Value":
        above = self.builder.fcmp_ordered(">", self.code, _code(other, self.width))
        return Value(self.builder, above)

    def minimum(self, other: "Value") -> "Value":
        """The elementwise minimum of values that are not NaN.

        LLVM would turn a comparison and a choice into a masked store, which is slow on AMD's AVX2.
        """
        builder, kind = self.builder, ir.FunctionType(self.code.type, [self.code.type] * 2)
        least = cgutils.get_or_insert_function(
            builder.module, kind, f"llvm.minnum.v{self.width}f64"
        )
        return Value(
            builder, builder.call(least, [self.code, other.code], fastmath=["nnan", "nsz"])
        )

    def choose(self, yes: "Value | float", no: "Value | float") -> "Value":
        """Elementwise selection, with this value as the mask."""
        choices = _code(yes, self.width), _code(no, self.width)
        return Value(self.builder, self.builder.select(self.code, *choices))


def _code(value: Value | float, width: int) -> Any:
    return value.code if isinstance(value, Value) else _reals(width)([float(value)] * width)


class Array:
    """A traced array. A row of lanes reads as a Value, and so does a float, which is broadcast.

    An element of an array of integers reads as an index into other arrays. The index (i, j) stands
    for i + j, where j is a constant: LLVM then knows that stores with one i don't overlap.
    """

    def __init__(self, builder: Any, kind: Any, data: Any, lane: Any, width: int) -> None:
        self.builder, self.kind, self.width = builder, kind, width
        if kind.ndim == 2:
            data = builder.bitcast(builder.gep(data, [lane]), _reals(WIDTH).as_pointer())
        self.data = data

    def _address(self, index: Any) -> Any:
        builder, address = self.builder, self.data
        for step in index if isinstance(index, tuple) else [index]:
            address = builder.gep(address, [_WORD(step) if isinstance(step, int) else step])
        if self.kind.ndim == 1:
            return address
        return builder.bitcast(address, _reals(self.width).as_pointer())

    def __getitem__(self, index: Any) -> Any:
        builder, code = self.builder, self.builder.load(self._address(index), align=8)
        if self.kind.dtype == types.int64:
            return code
        if self.kind.ndim == 1:
            first = builder.insert_element(_reals(self.width)(None), code, _WORD(0))
            code = shuffle(builder, first, [0] * self.width)
        return Value(builder, code)

    def __setitem__(self, index: Any, value: Value | float) -> None:
        self.builder.store(_code(value, self.width), self._address(index), align=8)


def unrolled(write: Callable[..., None]) -> Any:
    """Traces `write(widths, *arrays)`, which compiled code calls as `f(digits, arrays)`.

    `digits` is a constant string: the widths of the terms, from the bottom of the tree up.
    """

    def define(typing: Any, digits: Any, arrays: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
            def array(kind: Any, given: Any) -> Array:
                data = context.make_array(kind)(context, builder, given).data
                return Array(builder, kind, data, lane, width)

            emit_stack_alignment(builder)
            width, given = _part_width(context), cgutils.unpack_tuple(builder, values[1])
            with cgutils.for_range_slice(builder, *map(_WORD, (0, WIDTH, width))) as (lane, _):
                write(tuple(map(int, digits.literal_value)), *map(array, arrays, given))

        if isinstance(digits, types.StringLiteral):
            return types.none(digits, arrays), lower
        return None

    define.__name__ = write.__name__
    return extending.intrinsic(prefer_literal=True)(define)
