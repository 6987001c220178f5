"""Posterior moments, carried up the tree.

Given t = g/(1 + g), an included column's coefficient is linear in those below it:

    β_c = t U[c, 0] − Σ_i U[c, i] β_i + noise of variance t σ² / D[c].

So the mean and covariance of (−t, β_1, …, β_c) over a subtree's models follow from those of its
two children. Each is kept about its own mean, so no digits are lost however close the fit.

A *state* is a run of rows: the means; WEIGHT, NOISE = Σ w E[u + tQ] and SPREAD = Σ w E[t σ²];
the weight with and without each term; and the packed triangle of w times the covariance.
"""

from typing import NamedTuple

import numpy as np

from clusterbf.kernel.common.arrays import Run, start
from clusterbf.kernel.common.lanes import Lanes, add, inlined, larger, load, spread, store, where

WEIGHT, NOISE, SPREAD = range(3)
TINY = 1e-280
"""A weight below this, in its pair's unit, counts as none."""


class StateRows(NamedTuple):
    """Where the parts of a state start, after its means, and its whole length."""

    sums: int
    terms: int
    covariance: int
    length: int


def state_rows(p: int, columns: int) -> StateRows:
    terms = columns + 4
    covariance = terms + 2 * (p + 1)
    end = covariance + (columns + 1) * (columns + 2) // 2
    return StateRows(columns + 1, terms, covariance, end)


_rows = inlined(state_rows)


@inlined
def rows_of(run: Run) -> StateRows:
    return _rows(len(run.tree.edge) - 1, run.moments.columns)


@inlined
def apply_covariance(states: np.ndarray, at: int, i: int, vector: np.ndarray, n: int) -> Lanes:
    """Row i of the packed n × n covariance at `at`, times a vector."""
    result = load(states, at + start(i)) * load(vector, 0)
    for j in range(1, n):
        result += load(states, at + (start(i) + j if j <= i else start(j) + i)) * load(vector, j)
    return result


@inlined
def extend(states: np.ndarray, at: int, rows: StateRows, row: np.ndarray, column: int) -> None:
    """Adds a column's coefficient to a state. One with no pivot is zero."""
    pivot = load(row, column)
    variance = where(pivot > 0.0, load(states, at + rows.sums + SPREAD) / pivot, 0.0)
    mean = spread(0.0)
    covariance = at + rows.covariance
    for i in range(column):
        u = load(row, i)
        mean -= u * load(states, at + i)
        product = apply_covariance(states, covariance, i, row, column)
        store(states, covariance + start(column) + i, 0.0 - product)
        variance += u * product
    store(states, at + column, mean)
    store(states, covariance + start(column) + column, variance)


@inlined
def mix(
    into: np.ndarray, a: int, states: np.ndarray, b: int, rows: StateRows, n: int, m: int
) -> None:
    """Mixes state b, of m variables, into state a, of n ≥ m. The variables that b lacks are zero.

    b's means are overwritten with the differences.
    """
    first, second = load(into, a + rows.sums), load(states, b + rows.sums)
    inverse = 1.0 / larger(first + second, TINY)
    keep, take, tension = first * inverse, second * inverse, first * (second * inverse)
    for j in range(3):
        add(into, a + rows.sums + j, load(states, b + rows.sums + j))
    for i in range(n):
        mean = load(into, a + i)
        other = load(states, b + i) if i < m else spread(0.0)
        store(into, a + i, keep * mean + take * other)
        store(states, b + i, other - mean)
        pull = tension * (other - mean)
        at = rows.covariance + start(i)
        for j in range(i + 1):
            apart = pull * load(states, b + j)
            add(into, a + at + j, apart + load(states, b + at + j) if i < m else apart)


@inlined
def cross(joint: np.ndarray, at: int, both: Lanes, upper_only: Lanes, lower_only: Lanes) -> None:
    add(joint, 3 * at, both)
    add(joint, 3 * at + 1, upper_only)
    add(joint, 3 * at + 2, lower_only)


@inlined
def join(
    states: np.ndarray, a: int, rows: StateRows, joint: np.ndarray, depth: int, n: int, m: int
) -> None:
    """Makes a node's state from those of its included child, at a, and its excluded one, next.

    They have n and m variables.
    """
    b = a + rows.length
    for lower in range(1, depth):
        at = rows.terms + 2 * lower
        inside, outside = load(states, a + at), load(states, a + at + 1)
        cross(joint, start(depth) + lower, inside, outside, load(states, b + at))
        store(states, a + at, inside + load(states, b + at))
        store(states, a + at + 1, outside + load(states, b + at + 1))
    store(states, a + rows.terms + 2 * depth, load(states, a + rows.sums))
    store(states, a + rows.terms + 2 * depth + 1, load(states, b + rows.sums))
    mix(states, a, states, b, rows, n, m)
