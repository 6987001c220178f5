"""Hints to the compiler."""

from typing import Any

from llvmlite import ir
from numba import njit, types

from clusterbf.kernel.common.lanes import OPTIONS, intrinsic

_REORDERING: dict[str, Any] = {"fastmath": {"contract", "reassoc"}, "no_cpython_wrapper": True}
in_any_order = njit(forceinline=False, **OPTIONS | _REORDERING)
"""Like `step`, but a sum over a flat array may be reordered into vector instructions."""
spliced = njit(inline="always", **OPTIONS)
"""For a function with one caller. Each level of real calls optimises all below it once more."""


@intrinsic
def variable(typing: Any, constant: Any) -> Any:
    """numba would compile a function anew for each constant that it is given."""
    kind = types.unliteral(constant)
    return kind(kind), lambda context, builder, _, values: values[0]


@intrinsic
def compact(typing: Any) -> Any:
    """Like `out_of_line`, and the caller's loops are not unrolled, so that it compiles sooner."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.function.attributes.add("noinline")
        builder.function.attributes.add("optsize")

    return types.none(), lower


@intrinsic
def copy_into(typing: Any, record: Any, room: Any) -> Any:
    """Writes a record into an array, whose address can then be given to a stage as a reference."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(room)(context, builder, values[1]).data
        builder.store(values[0], builder.bitcast(data, values[0].type.as_pointer()))

    return types.none(record, room), lower


@intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """Calls a stage at the address that `loading.load_stage` gave. No type is checked."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = [builder.extract_value(values[1], j) for j in range(len(arguments))]
        kind = ir.FunctionType(ir.DoubleType(), [value.type for value in given])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    return types.float64(types.int64, arguments), lower
