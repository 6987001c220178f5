"""Arithmetic on stretches of flat arrays, and random numbers."""

from typing import Any

import numpy as np
from numba import types

from clusterbf.kernel.common.lanes import (
    WIDTH,
    inlined,
    intrinsic,
    lanes_type,
    load,
    spread,
    step,
    store,
    total,
)
from clusterbf.kernel.mcmc.records import RANDOM, Chain


def _address(context: Any, builder: Any, array: Any, values: Any) -> Any:
    data = context.make_array(array)(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), lanes_type.llvm.as_pointer())


@intrinsic
def take(typing: Any, array: Any, index: Any) -> Any:
    """array[index : index + WIDTH], unchecked."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values), align=8)

    return lanes_type(array, types.intp), lower


@intrinsic
def put(typing: Any, array: Any, index: Any, kind: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, values), align=8)

    return types.none(array, types.intp, lanes_type), lower


@step
def dot(a: np.ndarray, i: int, b: np.ndarray, j: int, length: int) -> float:
    sums, whole, rest = spread(0.0), length & -WIDTH, 0.0
    for at in range(0, whole, WIDTH):
        sums += take(a, i + at) * take(b, j + at)
    for at in range(whole, length):
        rest += load(a, i + at) * load(b, j + at)
    return total(sums) + rest


@step
def subtract(a: np.ndarray, i: int, j: int, times: float, length: int) -> None:
    """From the stretch at i, a multiple of that at j."""
    whole = length & -WIDTH
    for at in range(0, whole, WIDTH):
        put(a, i + at, take(a, i + at) - take(a, j + at) * times)
    for at in range(whole, length):
        store(a, i + at, load(a, i + at) - load(a, j + at) * times)


@step
def uniform(chain: Chain) -> float:
    """SplitMix64, of Steele, Lea and Flood (2014)."""
    bits = np.uint64(chain.counts[RANDOM]) + np.uint64(0x9E3779B97F4A7C15)
    chain.counts[RANDOM] = np.int64(bits)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53  # type: ignore[return-value]


@inlined
def whole_lanes(count: int) -> int:
    return count + WIDTH - 1 & -WIDTH
