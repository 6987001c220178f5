"""Piecewise polynomials on geometrically spaced bins, indexed by the bits of a float.

The bit pattern of a positive float rises with its value. So the bits above the last `shift` number
its bin, one of 2^(52 − shift) in each octave, and the rest give its offset z within the bin, from
−½ to ½. No logarithm or search is needed. Each lane reads a bin of its own.

Nothing is checked: the caller keeps its points within the table.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from clusterbf.kernel.common.lanes import (
    WIDTH,
    Lanes,
    inlined,
    intrinsic,
    lanes_type,
    load,
    shuffle,
)

BIN_TERMS = 8
"""The coefficients of each bin's polynomial, which fill one cache line."""
_WORD = ir.IntType(64)
_FOUR = ir.VectorType(ir.DoubleType(), 4)


@intrinsic
def _bits(typing: Any, kind: Any) -> Any:
    return types.int64(kind), lambda context, builder, _, values: builder.bitcast(*values, _WORD)


@intrinsic
def _offset_in_bin(typing: Any, kind: Any, shift: Any) -> Any:
    """z + 3/2: the point's last `shift` bits, as the fraction of a float from 1 to 2."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = ir.VectorType(_WORD, WIDTH)
        by = builder.insert_element(words(None), builder.sub(_WORD(64), values[1]), _WORD(0))
        last = builder.shl(builder.bitcast(values[0], words), shuffle(builder, by, [0] * WIDTH))
        fraction = builder.lshr(last, words([12] * WIDTH))
        return builder.bitcast(builder.or_(fraction, words([0x3FF << 52] * WIDTH)), values[0].type)

    return lanes_type(lanes_type, types.int64), lower


@intrinsic
def _four_terms(typing: Any, series: Any, points: Any, first: Any, shift: Any, half: Any) -> Any:
    """Gathers half of the coefficients of each lane's bin, by plain loads and 4 × 4 transposes."""
    result = types.UniTuple(lanes_type, 4)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fours = context.make_array(series)(context, builder, values[0]).data
        words = context.make_array(points)(context, builder, values[1]).data
        offset = builder.add(builder.shl(values[2], _WORD(1)), values[4])
        fours = builder.gep(builder.bitcast(fours, _FOUR.as_pointer()), [offset])

        def of_lanes(lanes: range) -> Any:
            if len(lanes) > 1:
                low, high = lanes[: len(lanes) // 2], lanes[len(lanes) // 2 :]
                return shuffle(builder, of_lanes(low), [*range(4 * len(lanes))], of_lanes(high))
            at = builder.gep(builder.bitcast(words, _WORD.as_pointer()), [_WORD(lanes[0])])
            index = builder.shl(builder.lshr(builder.load(at), values[3]), _WORD(1))
            return builder.load(builder.gep(fours, [index]), align=8)

        def weave(a: Any, b: Any, run: int) -> list[Any]:
            """Alternate runs from a and b: the even-numbered ones, and then the odd."""
            picks = [j - run + WIDTH if j & run else j for j in range(WIDTH)]
            return [shuffle(builder, a, [j + odd for j in picks], b) for odd in (0, run)]

        a, b, c, d = (of_lanes(range(lane, WIDTH, 4)) for lane in range(4))
        (even, odd), (next_even, next_odd) = weave(a, b, 1), weave(c, d, 1)
        (c0, c2), (c1, c3) = weave(even, next_even, 2), weave(odd, next_odd, 2)
        return context.make_tuple(builder, result, [c0, c1, c2, c3])

    return result(series, points, types.int64, types.int64, types.int64), lower


@inlined
def interpolate(series: np.ndarray, first: int, shift: int, points: np.ndarray, row: int) -> Lanes:
    """The values at points[row]. Bin j's coefficients, highest first, are series[first + j]."""
    z = _offset_in_bin(load(points, row), shift) - 1.5
    a, b, c, d = _four_terms(series, points[row], first, shift, 0)
    high = ((a * z + b) * z + c) * z + d
    a, b, c, d = _four_terms(series, points[row], first, shift, 1)
    square = z * z
    return high * (square * square) + (((a * z + b) * z + c) * z + d)


@intrinsic
def _from_bits(typing: Any, kind: Any) -> Any:
    return types.float64(types.int64), lambda context, builder, _, values: builder.bitcast(
        *values, ir.DoubleType()
    )


@intrinsic
def _term(typing: Any, series: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(series)(context, builder, values[0]).data
        return builder.load(builder.gep(data, [values[1]]))

    return types.float64(series, types.int64), lower


@inlined
def interpolate_one(series: np.ndarray, first: int, shift: int, point: float) -> float:
    """The value at one point. The series are taken as flat, whatever their shape."""
    z = _from_bits((_bits(point) << 52 - shift) & (1 << 52) - 1 | 0x3FF << 52) - 1.5
    at, square = (first + (_bits(point) >> shift)) * BIN_TERMS, z * z
    high = (_term(series, at) * z + _term(series, at + 1)) * square
    high += _term(series, at + 2) * z + _term(series, at + 3)
    low = (_term(series, at + 4) * z + _term(series, at + 5)) * square
    low += _term(series, at + 6) * z + _term(series, at + 7)
    return high * (square * square) + low
