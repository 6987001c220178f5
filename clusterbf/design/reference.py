"""From the coefficients of sum-to-zero contrasts to those of treatment contrasts.

Models are fitted with sum-to-zero contrasts, and coefficients are reported against each factor's
first level, as R's `lm` does. Both codings span the same space, so X_sum = X_treatment T for a
sparse square T, and β_treatment = T β_sum.

T is built a term at a time. A contrast is its value at the first level, which goes to the term
without that factor, plus its differences at the other levels, which stay. A factor takes contrasts
only where that lower term exists.
"""

from functools import reduce
from itertools import accumulate, compress, product

import numpy as np
from scipy.sparse import csr_array

from clusterbf.design.coding import CodedTerm, Coding, Variable


def against_reference(coding: Coding) -> tuple[list[str], csr_array]:
    """The names of the treatment coefficients, and T, of order c0 + c."""
    coded_terms = coding.fixed_terms + coding.candidates
    edges = [0, *accumulate(map(coding.width, coded_terms))]
    position = {tuple(sorted(i for i, _ in coded)): at for at, coded in enumerate(coded_terms)}
    constant = _stands_for_the_intercept(coding, coded_terms)
    factored = [any(coding.variables[i].levels for i, _ in coded) for coded in coded_terms]
    same = np.flatnonzero(~np.repeat(factored, np.diff(edges)))
    entries = [(np.ones(len(same)), same, same)]

    def add(source: int, values: dict[int, np.ndarray], left: frozenset[int]) -> None:
        """Adds to T the part of the term `source` that falls on the variables in `left`.

        `values` has each variable's coding matrix, as `_by_level` gives it.
        """
        order = [i for i, _ in coded_terms[source]]
        target = position.get(tuple(sorted(left)), constant)
        own = dict(values)
        for i, contrasts in coded_terms[target] if left else []:
            if contrasts and coding.variables[i].levels:
                add(source, values | {i: values[i][:1]}, left - {i})
                values = values | {i: values[i] - values[i][:1]}
                own[i] = values[i][-max(len(values[i]) - 1, 1) :]
        block = reduce(lambda a, b: np.kron(a, b), (own[i] for i in order), np.eye(1))
        block = block.reshape(*(len(own[i]) for i in order), -1)
        kept = [order.index(i) for i, _ in coded_terms[target] if left]
        block = np.moveaxis(block, kept, range(len(kept))).reshape(-1, block.shape[-1])
        block = np.broadcast_to(block, (edges[target + 1] - edges[target], block.shape[1]))
        rows, columns = block.nonzero()
        entries.append((block[rows, columns], rows + edges[target], columns + edges[source]))

    for source, coded in compress(enumerate(coded_terms), factored):
        values = {i: _by_level(coding.variables[i], contrasts) for i, contrasts in coded}
        add(source, values, frozenset(values))
    numbers, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    matrix = csr_array((numbers, (rows, columns)), (edges[-1],) * 2)
    matrix.eliminate_zeros()
    return [name for coded in coded_terms for name in _names(coding, coded)], matrix


def _by_level(variable: Variable, contrasts: bool) -> np.ndarray:
    """The coding matrix: a row for each level, or the identity for a numeric variable."""
    width = len(variable.column_names(contrasts))
    if not (contrasts and variable.levels):
        return np.eye(width)
    rows = np.eye(len(variable.levels), width)
    rows[-1] -= 1
    return rows


def _stands_for_the_intercept(coding: Coding, coded_terms: list[CodedTerm]) -> int:
    """The position of the intercept, or else of the first factor, whose indicators sum to 1."""
    alone = (
        at for at, r in enumerate(coded_terms) if len(r) == 1 and coding.variables[r[0][0]].levels
    )
    return next(alone, 0)


def _names(coding: Coding, coded: CodedTerm) -> list[str]:
    def of(variable: Variable, contrasts: bool) -> list[str]:
        if contrasts and len(variable.levels or ()) > 1:
            return [f"{variable.name}[T.{level}]" for level in (variable.levels or [])[1:]]
        return variable.column_names(contrasts)

    if not coded:
        return list(coding.column_names(coded))
    return [":".join(parts) for parts in product(*(of(coding.variables[i], c) for i, c in coded))]
