"""The error for a model that fits the response exactly, whose Bayes factor is infinite.

Its advice is checked before it is given. A breadth-first search fits the models that a smaller
--max-size, or a formula without some terms, would leave.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from clusterbf.engines.common.indices import (
    as_models,
    index_of,
    members,
)
from clusterbf.engines.full.tree import build_tree, rank_and_q
from clusterbf.errors import InputError
from clusterbf.priors.listing import by_size
from clusterbf.priors.space import ModelSpace
from clusterbf.problem.column_limit import column_limit
from clusterbf.problem.problem import Problem

MAX_SEARCH_WORK = 2**33
"""The limit on a search's models times their cubed number of columns: about two seconds."""
_MIN_COLUMNS = 20
"""With fewer columns, a fit is hardly quicker."""


def exact_fit(problem: Problem, model: int) -> InputError:
    """The error for an allowed model that fits exactly, which is given as an index."""
    search = _ExactFitSearch(problem, model)
    message = (
        f"The response {problem.response!r} is fitted exactly by {_names(problem, search.known)}, "
        "so the Bayes factor is infinite."
    )
    culprits = search.culprits()
    take_out = f"take {_names(problem, culprits)} out of the formula"
    if culprits == search.every:
        take_out += ", and put in other candidates"
    if 2 * len(problem.columns) < problem.residual_df:
        return InputError(f"{message} If that is a copy of the response, {take_out}.")
    if cap := search.safe_cap():
        advice = f"try --max-size {cap}, under which no model fits exactly. Or {take_out}"
    else:
        advice = f"{take_out}, or add rows. No cap on the size can help"
    return InputError(
        f"{message} That may be a copy of the response or, with so few rows, chance: {advice}."
    )


def _names(problem: Problem, model: int) -> str:
    return ", ".join(name for j, name in enumerate(problem.terms) if model >> j & 1)


class _ExactFitSearch:
    """`known` is the model that was found, cut down to the terms that its exact fit takes."""

    def __init__(self, problem: Problem, model: int) -> None:
        self.problem, self.every = problem, 2**problem.p - 1
        self.tree = build_tree(problem, np.arange(problem.p), 0)
        for term in 2 * list(reversed(range(problem.p))):
            fewer = model & ~(1 << term)
            if self._spans(fewer) and problem.space.allows(as_models([fewer])).all():
                model = fewer
        self.known = model

    def safe_cap(self) -> int:
        """The largest --max-size that is found to leave no exact fit, or 0."""
        problem = self.problem
        space = replace(problem.space, max_columns=None)
        limit = column_limit(problem.widths, problem.residual_df, None)
        cap = self._clear_sizes(space) if limit is None or space.max_size > limit else 0
        if limit is not None and cap <= limit:
            space = space.limited_to_columns(limit, problem.widths)
            cap = self._clear_sizes(space)
        likely = (np.isfinite(prior.by_size[: cap + 1]).any() for prior in problem.model_priors)
        return cap if all(likely) else 0

    def culprits(self) -> int:
        """Terms without which no model fits exactly: just the copies of y, if that is enough."""
        copies = index_of(j for j in range(self.problem.p) if self._any_exact(np.array([1 << j])))
        few = copies or 1 << self.known.bit_length() - 1
        if self._is_clear(self.every & ~few):
            return few
        kept = 0
        for term in range(self.problem.p):
            kept |= (not self._spans(kept | 1 << term)) << term
        return self.every & ~kept

    def _spans(self, model: int) -> bool:
        """Whether the model leaves nothing of the response, be it saturated or not."""
        return bool(rank_and_q(self.tree, np.array([model]))[1][0] < self.tree.exact_fit)

    def _is_clear(self, terms: int) -> bool:
        """Whether a search finds no exact fit once the formula has only these terms.

        Taking terms out can free others from heredity, and end the limit on columns.
        """
        if not self._spans(terms):
            return True
        problem, given = self.problem, self.problem.space
        held = problem.widths[members(np.array([terms]), problem.p)[0]]
        cap = problem.p if given.max_columns or not given.capped else given.max_size
        space = ModelSpace(((),) * problem.p, "none", cap, exclusive=given.exclusive)
        if given.max_columns and column_limit(held, problem.residual_df, None):
            space = space.limited_to_columns(given.max_columns, problem.widths)
        return not any(self._any_exact(models) for models in self._by_size(space, terms))

    def _clear_sizes(self, space: ModelSpace) -> int:
        """The size up to which all of the space's models have been fitted, and none exactly."""
        size = 0
        for models in self._by_size(space, self.every):
            if self._any_exact(models):
                break
            size += 1
        return size

    def _any_exact(self, models: np.ndarray) -> bool:
        """Whether any of the models fits exactly without being saturated."""
        rank, q = rank_and_q(self.tree, models)
        exact = (q < self.tree.exact_fit) & (rank < self.problem.residual_df)
        return bool(exact.any() or self.known in models)

    def _by_size(self, space: ModelSpace, terms: int) -> Iterator[np.ndarray]:
        """The allowed models of these terms: of size 1, then 2, for as long as they are few."""
        problem = self.problem
        held = np.flatnonzero(members(np.array([terms]), problem.p)[0])
        order = held[np.argsort([bool(space.needs[term]) for term in held], kind="stable")]
        left = max(MAX_SEARCH_WORK // max(len(problem.columns), _MIN_COLUMNS) ** 3, problem.p)
        levels = islice(by_size(space, order), 1, None)
        for count in space.counts[1:]:
            if not count or (left := left - count) < 0:
                return
            yield (1 << order[next(levels)]).sum(axis=1)
