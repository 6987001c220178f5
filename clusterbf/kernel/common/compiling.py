"""Control over how numba and LLVM compile a kernel, and calls to separately compiled stages.

numba optimises a callee again within every caller, so compile time grows with the depth of calls
and with loop unrolling. Most of these tools exist to keep it down.
"""

from typing import Any

from llvmlite import ir
from numba import njit, types

from clusterbf.kernel.common.lanes import OPTIONS, intrinsic

_REORDERING: dict[str, Any] = {"fastmath": {"contract", "reassoc"}, "no_cpython_wrapper": True}
in_any_order = njit(forceinline=False, **OPTIONS | _REORDERING)
"""Decorates a compiled function whose floating-point sums may be reassociated, to vectorise."""
spliced = njit(inline="always", **OPTIONS)
"""Decorates a function with one caller, which numba inlines before it optimises either."""


@intrinsic
def unliteral(typing: Any, constant: Any) -> Any:
    """A constant without its literal type, for which numba would compile a callee anew."""
    kind = types.unliteral(constant)
    return kind(kind), lambda context, builder, _, values: values[0]


@intrinsic
def compact(typing: Any) -> Any:
    """Marks the calling function `noinline` and `optsize`: no unrolling, so it compiles sooner."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.function.attributes.add("noinline")
        builder.function.attributes.add("optsize")

    return types.none(), lower


def emit_stack_alignment(builder: Any) -> None:
    """Aligns the stack of the function that is being built to a cache line.

    LLVM otherwise spills vectors to addresses that are multiples of 16 bytes. Many then straddle
    two cache lines, and in some processes one straddles two pages, which is far slower.
    """
    builder.function.attributes.alignstack = 64


@intrinsic
def align_stack(typing: Any) -> Any:
    """`emit_stack_alignment` for the caller, which needs it if its loops spill `Lanes`."""
    return types.none(), lambda context, builder, *_: emit_stack_alignment(builder)


@intrinsic
def copy_into(typing: Any, record: Any, room: Any) -> Any:
    """Stores a record in an array, whose address can then be given to a stage as a reference.

    Raises a ValueError, and writes nothing, if the array has fewer bytes than the record.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array, needed = context.make_array(room)(context, builder, values[1]), values[0].type
        have, want = builder.mul(array.nitems, array.itemsize), context.get_abi_sizeof(needed)
        with builder.if_then(builder.icmp_signed("<", have, have.type(want)), likely=False):
            message = f"The array is too small for a record of {want} bytes."
            context.call_conv.return_user_exc(builder, ValueError, (message,))
        builder.store(values[0], builder.bitcast(array.data, needed.as_pointer()))

    return types.none(record, room), lower


@intrinsic
def _bytes_of(typing: Any, record: Any) -> Any:
    """The size of a record in memory."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant(types.int64, context.get_abi_sizeof(values[0].type))

    return types.int64(record), lower


def lay_out(record: Any, memory: Any) -> int:
    """Returns the 64-bit words that the record takes, and copies it to `memory` if it fits."""
    words = (_bytes_of(record) + 7) // 8
    if words <= len(memory):
        copy_into(record, memory)
    return words


@intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """Calls the stage at an address that `loading.load_stage` gave. No type is checked."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = [builder.extract_value(values[1], j) for j in range(len(arguments))]
        kind = ir.FunctionType(ir.DoubleType(), [value.type for value in given])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    return types.float64(types.int64, arguments), lower
