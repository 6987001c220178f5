"""Vectorised log and exp: range reduction on the bits of a float, then a polynomial.

The polynomials are Taylor series shortened by Chebyshev economisation, and evaluated by Estrin's
scheme. Both functions take one float or a vector of lanes, and are good to a few units in the last
place.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numpy.polynomial import Chebyshev, Polynomial

from clusterbf.kernel.common.lanes import (
    WIDTH,
    Lanes,
    inlined,
    intrinsic,
    lanes_type,
    maximum,
    where,
)

_WORD = ir.IntType(64)


def _on_words(emit: Callable[..., Any]) -> Any:
    """Defines an operation on the IEEE 754 bit patterns of floats, from code that emits LLVM."""

    @intrinsic
    def operate(typing: Any, kind: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            words = ir.VectorType(_WORD, WIDTH) if kind == lanes_type else _WORD

            def word(value: int) -> Any:
                return ir.Constant(words, [value] * WIDTH if kind == lanes_type else value)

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


def _economised(taylor: list[float], low: float, high: float, terms: int) -> tuple[float, ...]:
    """Chebyshev economisation of a power series on [low, high]. The lowest power comes first."""
    series = Polynomial(taylor).convert((low, high), Chebyshev).truncate(terms)
    return tuple(map(float, series.convert(kind=Polynomial).coef.real))


_BIAS = 2.0**52 + 1023
_LOG_TWO = math.log(2)
# (2 atanh(z)/z − 2)/z² as a function of z², and exp.
_ATANH = _economised([2 / (2 * j + 3) for j in range(14)], 0, (3 - math.sqrt(8)) ** 2, 7)
_EXP = _economised([1 / math.factorial(j) for j in range(18)], -_LOG_TWO / 2, _LOG_TWO / 2, 12)
NEGLIGIBLE = -600.0
"""`exp` returns zero below this, which keeps slow subnormal numbers out of the sums."""


@inlined
def _cubic(c: tuple[float, ...], first: int, x: Lanes, square: Lanes) -> Lanes:
    """c[first] + … + c[first + 3]·x³ by Estrin's scheme, whose chains of dependency are short."""
    return (c[first + 3] * x + c[first + 2]) * square + (c[first + 1] * x + c[first])


@inlined
def log(x: Lanes) -> Lanes:
    """log x = e log 2 + 2 atanh((f − 1)/(f + 1)), for a positive and finite x."""
    fraction = _fraction(x)
    z = (fraction - 1.0) / (fraction + 1.0)
    square = z * z
    fourth = square * square
    high = _ATANH[6] * fourth + (_ATANH[5] * square + _ATANH[4])
    series = high * (fourth * fourth) + _cubic(_ATANH, 0, square, fourth)
    return series * (z * square) + ((_exponent(x) - _BIAS) * _LOG_TWO + (z + z))


@inlined
def exp(x: Lanes) -> Lanes:
    """exp x = 2^e exp(x − e log 2), for x below 700."""
    bounded = maximum(x, NEGLIGIBLE)
    biased = bounded * (1 / _LOG_TWO) + _BIAS
    rest = bounded - (biased - _BIAS) * _LOG_TWO
    square = rest * rest
    fourth = square * square
    high = _cubic(_EXP, 8, rest, square) * fourth + _cubic(_EXP, 4, rest, square)
    series = high * fourth + _cubic(_EXP, 0, rest, square)
    return series * where(x > NEGLIGIBLE, _power_of_two(biased), 0.0)
