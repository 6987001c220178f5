"""Sixteen floats that move as one number.

`Lanes` is an LLVM vector, so its arithmetic is vector instructions by construction, of whatever
width the processor has: NEON, AVX2 or AVX-512. A row of a (rows, 16) array loads as Lanes, and an
element of a flat array as a float, so one function can serve both.

The only liberty taken with IEEE arithmetic is fusing a multiplication with an addition.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 16
PARTS = 2
ALL_LANES = (1 << WIDTH) - 1

Lanes = Any
"""In annotations: sixteen floats, or one."""

# Without numba's runtime nothing can allocate, and threads share no reference counts.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
step = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=False, **OPTIONS)
inlined = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **OPTIONS)

_REAL, _WORD, _INDEX = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
_FLAGS = ir.VectorType(ir.IntType(1), WIDTH)


class _Vector(types.Type):
    def __init__(self, name: str, llvm: Any) -> None:
        super().__init__(name)
        self.llvm = llvm


_lanes = _Vector("Lanes", ir.VectorType(_REAL, WIDTH))
_part = _Vector("Part", ir.VectorType(_REAL, WIDTH // PARTS))
_mask = _Vector("Mask", _FLAGS)


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, kind.llvm)


def _shuffle(builder: Any, vector: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(picks))(picks))


def _widen(context: Any, builder: Any, kind: Any, value: Any, to: _Vector = _lanes) -> Any:
    if isinstance(kind, _Vector):
        return value
    number = context.cast(builder, value, kind, types.float64)
    return _shuffle(
        builder, builder.insert_element(to.llvm(None), number, _INDEX(0)), [0] * to.llvm.count
    )


def _define(function: Any, emit: Callable[..., Any], result: _Vector | None = None) -> None:
    """Gives a two-argument function a meaning for Lanes, with each other or with a number."""

    @type_callable(function)
    def infer(context: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            return next((result or kind for kind in (_lanes, _part) if kind in (left, right)), None)

        return typer

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        to = _part if _part in signature.args else _lanes
        return emit(builder, *(_widen(context, builder, *pair, to) for pair in pairs))

    for kinds in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *kinds)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


def _extreme(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b)


for _name, _word in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _arithmetic(_word))
    _define(getattr(operator, "i" + _name), _arithmetic(_word))
for _name, _word in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define(getattr(operator, _name), _comparison(_word), _mask)


def _choice(sign: str) -> Any:
    @intrinsic
    def choose(typing: Any, left: Any, right: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            if left == _lanes:
                values = values[0], _widen(context, builder, signature.args[1], values[1])
            return _extreme(sign)(builder, *values)

        return left(left, right if right == _lanes else types.float64), lower

    return choose


smaller, larger = _choice("<"), _choice(">")


def _reduction(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(typing: Any, kind: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            (value,) = values
            while kind == _lanes and (half := value.type.count // 2):
                low, high = list(range(half)), list(range(half, 2 * half))
                value = combine(builder, *(_shuffle(builder, value, part) for part in (low, high)))
            return builder.extract_element(value, _INDEX(0)) if kind == _lanes else value

        return types.float64(kind), lower

    return reduce


total = _reduction(_arithmetic("fadd"))
least, greatest = _reduction(_extreme("<")), _reduction(_extreme(">"))


def _address(
    context: Any, builder: Any, kind: Any, array: Any, index: Any, part: Any = None
) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    row = builder.gep(
        builder.bitcast(data, _lanes.llvm.as_pointer()) if kind.ndim == 2 else data, [index]
    )
    return (
        row if part is None else builder.gep(builder.bitcast(row, _part.llvm.as_pointer()), [part])
    )


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """array[index], unchecked."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=8)

    return (_lanes if array.ndim == 2 else array.dtype)(array, types.intp), lower


@intrinsic
def store(typing: Any, array: Any, index: Any, kind: Any) -> Any:
    """array[index] = value, unchecked."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        value = _widen(context, builder, kind, values[2]) if array.ndim == 2 else values[2]
        builder.store(value, _address(context, builder, array, *values[:2]), align=8)

    return types.none(array, types.intp, kind), lower


@intrinsic
def load_part(typing: Any, array: Any, index: Any, part: Any) -> Any:
    """Some of a row's lanes, for arithmetic that would not fit in the registers whole."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=8)

    return _part(array, types.intp, types.intp), lower


@intrinsic
def store_part(typing: Any, array: Any, index: Any, part: Any, kind: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, array, *values[:3]), align=8)

    return types.none(array, types.intp, types.intp, _part), lower


@intrinsic
def spread(typing: Any, kind: Any) -> Any:
    """One number in every lane."""
    return _lanes(kind), lambda context, builder, _, values: _widen(context, builder, kind, *values)


@intrinsic
def where(typing: Any, condition: Any, yes: Any, no: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if condition == _mask:
            pairs = zip((yes, no), values[1:], strict=True)
            return builder.select(values[0], *(_widen(context, builder, *pair) for pair in pairs))
        return builder.select(*values)

    return (_lanes if condition == _mask else yes)(condition, yes, no), lower


@intrinsic
def to_bits(typing: Any, mask: Any) -> Any:
    """A comparison's outcome as an integer: lane j is bit j, on a little-endian machine."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(WIDTH)), _WORD)

    return types.int64(mask), lower


@intrinsic
def from_bits(typing: Any, bits: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.trunc(values[0], ir.IntType(WIDTH)), _FLAGS)

    return _mask(types.int64), lower


@intrinsic
def out_of_line(typing: Any) -> Any:
    """Keeps the calling function from being inlined, so its loops have the registers to themselves."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.function.attributes.add("noinline")

    return types.none(), lower


def _on_words(emit: Callable[..., Any]) -> Any:
    """An operation on the bit patterns of floats."""

    @intrinsic
    def operate(typing: Any, kind: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            words = ir.VectorType(_WORD, WIDTH) if kind == _lanes else _WORD

            def word(value: int) -> Any:
                return ir.Constant(words, [value] * WIDTH if kind == _lanes else value)

            result = emit(builder, builder.bitcast(values[0], words), word)
            return builder.bitcast(result, values[0].type)

        return kind(kind), lower

    return operate


_ONE, _ROOT_HALF, _TWO_TO_52 = 0x3FF0000000000000, 0x3FE6A09E667F3BCD, 0x4330000000000000
_FRACTION = (1 << 52) - 1

# x = 2^e f with f from √½ to √2. These give f, and 2^52 + 1023 + e.
_fraction = _on_words(
    lambda b, x, word: b.add(b.and_(b.sub(x, word(_ROOT_HALF)), word(_FRACTION)), word(_ROOT_HALF))
)
_exponent = _on_words(
    lambda b, x, word: b.or_(b.lshr(b.add(x, word(_ONE - _ROOT_HALF)), word(52)), word(_TWO_TO_52))
)
# From 2^52 + 1023 + e back to 2^e.
_power_of_two = _on_words(lambda b, x, word: b.shl(x, word(52)))

_BIAS = 2.0**52 + 1023
_LOG_TWO = math.log(2)
_ATANH = tuple(2 / (2 * j + 1) for j in range(10, 0, -1))
_EXP = tuple(1 / math.factorial(j) for j in range(12, -1, -1))
NEGLIGIBLE = -600.0
"""`exp` is zero below this, which keeps slow subnormal numbers out of the sums."""


@inlined
def log(x: Lanes) -> Lanes:
    """log x = e log 2 + 2 atanh((f − 1)/(f + 1)), for a positive and finite x."""
    fraction = _fraction(x)
    z = (fraction - 1.0) / (fraction + 1.0)
    square = z * z
    fourth = square * square
    even, odd = _ATANH[0] * fourth + _ATANH[2], _ATANH[1] * fourth + _ATANH[3]
    for j in range(4, 10, 2):
        even, odd = even * fourth + _ATANH[j], odd * fourth + _ATANH[j + 1]
    return (_exponent(x) - _BIAS) * _LOG_TWO + z * ((even * square + odd) * square + 2.0)


@inlined
def exp(x: Lanes) -> Lanes:
    """exp x = 2^e exp(x − e log 2), for x below 700."""
    bounded = larger(x, NEGLIGIBLE)
    biased = bounded * (1 / _LOG_TWO) + _BIAS
    rest = bounded - (biased - _BIAS) * _LOG_TWO
    square = rest * rest
    even, odd = _EXP[0] * square + _EXP[2], _EXP[1] * square + _EXP[3]
    for j in range(4, 12, 2):
        even, odd = even * square + _EXP[j], odd * square + _EXP[j + 1]
    series = (even * square + _EXP[12]) + odd * rest
    return where(x > NEGLIGIBLE, series * _power_of_two(biased), 0.0)
