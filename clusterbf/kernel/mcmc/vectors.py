"""Vectorised dot products and updates on slices of flat arrays, with no bounds checks."""

from typing import Any

import numpy as np
from numba import types

from clusterbf.kernel.common.lanes import (
    WIDTH,
    broadcast,
    compiled,
    inlined,
    intrinsic,
    lane_sum,
    lanes_type,
    load,
    store,
)


def _address(context: Any, builder: Any, array: Any, values: Any) -> Any:
    data = context.make_array(array)(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), lanes_type.llvm.as_pointer())


@intrinsic
def load_lanes(typing: Any, array: Any, index: Any) -> Any:
    """array[index : index + WIDTH]."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values), align=8)

    return lanes_type(array, types.intp), lower


@intrinsic
def store_lanes(typing: Any, array: Any, index: Any, kind: Any) -> Any:
    """array[index : index + WIDTH] = the lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, values), align=8)

    return types.none(array, types.intp, lanes_type), lower


@compiled
def dot(a: np.ndarray, i: int, b: np.ndarray, j: int, length: int) -> float:
    """a[i : i + length] · b[j : j + length]."""
    sums, whole, rest = broadcast(0.0), length & -WIDTH, 0.0
    for at in range(0, whole, WIDTH):
        sums += load_lanes(a, i + at) * load_lanes(b, j + at)
    for at in range(whole, length):
        rest += load(a, i + at) * load(b, j + at)
    return lane_sum(sums) + rest


@compiled
def subtract(a: np.ndarray, i: int, j: int, times: float, length: int) -> None:
    """a[i : i + length] −= times × a[j : j + length]."""
    whole = length & -WIDTH
    for at in range(0, whole, WIDTH):
        store_lanes(a, i + at, load_lanes(a, i + at) - load_lanes(a, j + at) * times)
    for at in range(whole, length):
        store(a, i + at, load(a, i + at) - load(a, j + at) * times)


@inlined
def padded_to_lanes(count: int) -> int:
    """The count, rounded up to a multiple of WIDTH."""
    return count + WIDTH - 1 & -WIDTH
