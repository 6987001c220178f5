"""A SIMD vector type for numba: sixteen float64 lanes.

`Lanes` is an LLVM vector, so its arithmetic compiles to vector instructions of whatever width the
processor has: NEON, AVX2 or AVX-512. A row of a (rows, 16) array loads as Lanes, and an element of
a flat array as a float, so one function can serve both. A comparison gives a mask, which converts
to and from an integer with a bit for each lane.

The only liberty taken with IEEE arithmetic is the fused multiply-add.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.extending import lower_builtin, models, register_model, type_callable

WIDTH = 16
ALL_LANES = (1 << WIDTH) - 1

Lanes = Any
"""In annotations: a vector of sixteen floats, or one float."""

# Without numba's runtime nothing can allocate, and threads share no reference counts.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_INTERNAL: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **OPTIONS}
compiled = njit(forceinline=False, **_INTERNAL)
"""Decorates a function that only compiled code calls."""
inlined = njit(forceinline=True, **_INTERNAL)
"""Decorates such a function for LLVM to inline always."""
intrinsic: Any = extending.intrinsic
"""numba's own annotation has callers pass the first argument, which the compiler supplies."""

_REAL, _WORD, _INDEX = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
_FLAGS = ir.VectorType(ir.IntType(1), WIDTH)


class _Vector(types.Type):
    def __init__(self, name: str, llvm: Any) -> None:
        super().__init__(name)
        self.llvm = llvm


lanes_type = _Vector("Lanes", ir.VectorType(_REAL, WIDTH))
_mask = _Vector("Mask", _FLAGS)


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, kind.llvm)


def shuffle(builder: Any, vector: Any, picks: list[int], second: Any = None) -> Any:
    """Emits LLVM's `shufflevector`: the elements `picks` of `vector` followed by `second`."""
    mask = ir.VectorType(_INDEX, len(picks))(picks)
    return builder.shuffle_vector(vector, vector if second is None else second, mask)


def _widen(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Emits the broadcast of a scalar to all lanes. A vector stays as it is."""
    if isinstance(kind, _Vector):
        return value
    number = context.cast(builder, value, kind, types.float64)
    return shuffle(
        builder, builder.insert_element(lanes_type.llvm(None), number, _INDEX(0)), [0] * WIDTH
    )


def _define(function: Any, emit: Callable[..., Any], result: _Vector | None = None) -> None:
    """Overloads a binary operator for two vectors, or for a vector and a scalar."""

    @type_callable(function)
    def infer(context: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            return (result or lanes_type) if lanes_type in (left, right) else None

        return typer

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return emit(builder, *(_widen(context, builder, *pair) for pair in pairs))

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
    """Defines the elementwise minimum or maximum. It is the second argument if either is NaN."""

    @intrinsic
    def choose(typing: Any, left: Any, right: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            if left == lanes_type:
                values = values[0], _widen(context, builder, signature.args[1], values[1])
            return _extreme(sign)(builder, *values)

        return left(left, right if right == lanes_type else types.float64), lower

    return choose


minimum, maximum = _choice("<"), _choice(">")


def _reduction(combine: Callable[..., Any]) -> Any:
    """Defines a horizontal reduction of the lanes to one float, by repeated halving."""

    @intrinsic
    def reduce(typing: Any, kind: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            (value,) = values
            while kind == lanes_type and (half := value.type.count // 2):
                low, high = list(range(half)), list(range(half, 2 * half))
                value = combine(builder, *(shuffle(builder, value, part) for part in (low, high)))
            return builder.extract_element(value, _INDEX(0)) if kind == lanes_type else value

        return types.float64(kind), lower

    return reduce


lane_sum = _reduction(_arithmetic("fadd"))
lane_min, lane_max = _reduction(_extreme("<")), _reduction(_extreme(">"))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(
        builder.bitcast(data, lanes_type.llvm.as_pointer()) if kind.ndim == 2 else data, [index]
    )


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """array[index], unchecked."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=8)

    return (lanes_type if array.ndim == 2 else array.dtype)(array, types.intp), lower


@intrinsic
def store(typing: Any, array: Any, index: Any, kind: Any) -> Any:
    """array[index] = value, unchecked."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        value = _widen(context, builder, kind, values[2]) if array.ndim == 2 else values[2]
        builder.store(value, _address(context, builder, array, *values[:2]), align=8)

    return types.none(array, types.intp, kind), lower


@intrinsic
def flat(typing: Any, array: Any) -> Any:
    """The numbers of a (rows, 16) array one by one, for `load` and `store` alone."""
    kind = array.copy(ndim=1)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(kind)(context, builder)
        view.data = context.make_array(array)(context, builder, values[0]).data
        return view._getvalue()

    return kind(array), lower


@inlined
def add(array: Any, index: int, value: Lanes) -> None:
    """array[index] += value, unchecked."""
    store(array, index, load(array, index) + value)


@intrinsic
def broadcast(typing: Any, kind: Any) -> Any:
    """Broadcasts a scalar to all lanes."""
    return lanes_type(kind), lambda context, builder, _, values: _widen(
        context, builder, kind, *values
    )


@intrinsic
def where(typing: Any, condition: Any, yes: Any, no: Any) -> Any:
    """Elementwise selection by a mask, as in `numpy.where`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if condition == _mask:
            pairs = zip((yes, no), values[1:], strict=True)
            return builder.select(values[0], *(_widen(context, builder, *pair) for pair in pairs))
        return builder.select(*values)

    return (lanes_type if condition == _mask else yes)(condition, yes, no), lower


@intrinsic
def to_bits(typing: Any, mask: Any) -> Any:
    """A mask as an integer: lane j is bit j, on a little-endian machine."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(WIDTH)), _WORD)

    return types.int64(mask), lower


@intrinsic
def from_bits(typing: Any, bits: Any) -> Any:
    """The mask whose lane j is bit j of an integer."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.trunc(values[0], ir.IntType(WIDTH)), _FLAGS)

    return _mask(types.int64), lower


@intrinsic
def out_of_line(typing: Any) -> Any:
    """Keeps the caller from being inlined, so that its loops have the registers to themselves."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.function.attributes.add("noinline")

    return types.none(), lower
