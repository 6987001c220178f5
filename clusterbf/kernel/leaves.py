"""The last four levels of the tree, written out so that their triangles stay in registers.

A row is a tuple (U[c, 0], …, U[c, c − 1], D[c]), and y is the least Q. `into_n` rotates a row x of
a given weight into n columns, as `triangle.exclude` does. `last_n` stores Q for the 2^n ways to
decide n columns, from the leaf `at` up.
"""

from typing import NamedTuple

import numpy as np

from clusterbf.kernel.lanes import PARTS, Lanes, inlined, load, load_part, store_part

Row = tuple[Lanes, ...]
WRITTEN_OUT = 4


class Out(NamedTuple):
    q: np.ndarray
    place: np.ndarray
    part: int


@inlined
def rotation(weight: Lanes, x: Lanes, pivot: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Gentleman's rotation, with no square root: the new pivot, and what it keeps and takes."""
    pull = weight * x
    grown = pivot + pull * x
    inverse = 1.0 / grown
    return grown, pivot * inverse, pull * inverse


@inlined
def into_one(y: Lanes, one: Row, weight: Lanes, x: Row) -> tuple[Lanes, Row]:
    pivot, keep, take = rotation(weight, x[1], one[1])
    rest = x[0] - x[1] * one[0]
    return y + weight * keep * rest * rest, (keep * one[0] + take * x[0], pivot)


@inlined
def into_two(y: Lanes, one: Row, two: Row, weight: Lanes, x: Row) -> tuple[Lanes, Row, Row]:
    pivot, keep, take = rotation(weight, x[2], two[2])
    y, one = into_one(y, one, weight * keep, (x[0] - x[2] * two[0], x[1] - x[2] * two[1]))
    return y, one, (keep * two[0] + take * x[0], keep * two[1] + take * x[1], pivot)


@inlined
def into_three(y: Lanes, one: Row, two: Row, three: Row, x: Row) -> tuple[Lanes, Row, Row, Row]:
    pivot, keep, take = rotation(x[4], x[3], three[3])
    rest = x[0] - x[3] * three[0], x[1] - x[3] * three[1], x[2] - x[3] * three[2]
    mixed = keep * three[0] + take * x[0], keep * three[1] + take * x[1]
    y, one, two = into_two(y, one, two, x[4] * keep, rest)
    return y, one, two, (mixed[0], mixed[1], keep * three[2] + take * x[2], pivot)


@inlined
def last_two(out: Out, at: int, y: Lanes, one: Row, two: Row) -> None:
    """Leaving out the last undecided columns needs no rotation: each adds D U[c, 0]² to Q."""
    without_one = y + one[1] * one[0] * one[0]
    rest = two[0] - two[1] * one[0]
    weight = two[2] * one[1] / (one[1] + two[2] * two[1] * two[1])
    store_part(out.q, load(out.place, at + 3), out.part, y)
    store_part(out.q, load(out.place, at + 2), out.part, without_one)
    store_part(out.q, load(out.place, at + 1), out.part, y + weight * rest * rest)
    store_part(out.q, load(out.place, at), out.part, without_one + two[2] * two[0] * two[0])


@inlined
def last_three(out: Out, at: int, y: Lanes, one: Row, two: Row, three: Row) -> None:
    without = into_two(y, one, two, three[3], three)
    last_two(out, at + 4, y, one, two)
    last_two(out, at, *without)


@inlined
def last_four(q: np.ndarray, place: np.ndarray, at: int, triangle: np.ndarray) -> None:
    for part in range(PARTS):

        def entry(index: int) -> Lanes:
            return load_part(triangle, index, part)  # noqa: B023

        y, one, two = entry(0), (entry(1), entry(2)), (entry(3), entry(4), entry(5))
        three = entry(6), entry(7), entry(8), entry(9)
        four = entry(10), entry(11), entry(12), entry(13), entry(14)
        without = into_three(y, one, two, three, four)
        last_three(Out(q, place, part), at + 8, y, one, two, three)
        last_three(Out(q, place, part), at, *without)
