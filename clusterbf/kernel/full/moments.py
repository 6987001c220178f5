"""The recursion that carries model-averaged moments of the coefficients up the tree.

Let t = g/(1 + g) and u = 1 − t. By back substitution in the triangle D^½ U, an included column's
coefficient is linear in those below it:

    β_c = t U[c, 0] − Σ_i U[c, i] β_i + an independent error of variance t σ² / D[c].

So the mean and covariance of (−t, β_1, …, β_c) over a subtree's models follow from those of its two
children, by the law of total covariance. Each subtree keeps its covariance about its own mean, so
no digits are lost however close the fit.

A *state* is a run of rows, with w the models' weights: the means; WEIGHT = Σ w, NOISE = Σ w E[u +
tQ] and WITHIN = Σ w E[t σ²]; the weight with and without each term; and the packed lower triangle
of Σ w times the covariance.
"""

from typing import NamedTuple

import numpy as np

from clusterbf.kernel.common.lanes import (
    Lanes,
    add,
    broadcast,
    inlined,
    load,
    maximum,
    store,
    where,
)
from clusterbf.kernel.full.arrays import TreeRun, start

WEIGHT, NOISE, WITHIN = range(3)
MIN_WEIGHT = 1e-280
"""A weight below this, in its pair's unit, counts as zero."""


class StateRows(NamedTuple):
    """Where the parts of a state start, after its means, and its whole length."""

    sums: int
    terms: int
    covariance: int
    length: int


def state_rows(p: int, columns: int) -> StateRows:
    """The layout of a state for p terms and so many columns."""
    terms = columns + 4
    covariance = terms + 2 * (p + 1)
    end = covariance + (columns + 1) * (columns + 2) // 2
    return StateRows(columns + 1, terms, covariance, end)


_rows = inlined(state_rows)


@inlined
def rows_of(run: TreeRun) -> StateRows:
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
    """Appends a column's coefficient to the state at `at`. That of a dependent column is zero."""
    pivot = load(row, column)
    variance = where(pivot > 0.0, load(states, at + rows.sums + WITHIN) / pivot, 0.0)
    mean = broadcast(0.0)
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
def combine(
    into: np.ndarray, a: int, states: np.ndarray, b: int, rows: StateRows, n: int, m: int
) -> None:
    """Pools state b, of m variables, into state a, of n ≥ m. The variables that b lacks are zero.

    With weights w_a and w_b, and d the difference of the means, the sum of squares gains b's and
    ddᵀ w_a w_b/(w_a + w_b). b's means are overwritten with d.
    """
    first, second = load(into, a + rows.sums), load(states, b + rows.sums)
    inverse = 1.0 / maximum(first + second, MIN_WEIGHT)
    keep, take, between = first * inverse, second * inverse, first * (second * inverse)
    for j in range(3):
        add(into, a + rows.sums + j, load(states, b + rows.sums + j))
    for i in range(n):
        mean = load(into, a + i)
        other = load(states, b + i) if i < m else broadcast(0.0)
        store(into, a + i, keep * mean + take * other)
        store(states, b + i, other - mean)
        scaled = between * (other - mean)
        at = rows.covariance + start(i)
        for j in range(i + 1):
            apart = scaled * load(states, b + j)
            add(into, a + at + j, apart + load(states, b + at + j) if i < m else apart)


@inlined
def add_joint(
    joint: np.ndarray, at: int, both: Lanes, upper_only: Lanes, lower_only: Lanes
) -> None:
    """Adds to the three sums of one pair of terms in `LaneMoments.joint`."""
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
        add_joint(joint, start(depth) + lower, inside, outside, load(states, b + at))
        store(states, a + at, inside + load(states, b + at))
        store(states, a + at + 1, outside + load(states, b + at + 1))
    store(states, a + rows.terms + 2 * depth, load(states, a + rows.sums))
    store(states, a + rows.terms + 2 * depth + 1, load(states, b + rows.sums))
    combine(states, a, states, b, rows, n, m)
