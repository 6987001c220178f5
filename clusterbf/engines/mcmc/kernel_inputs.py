"""A target distribution and a schedule of moves, as the records of `clusterbf.kernel.mcmc`."""

import math
import threading

import numpy as np

from clusterbf.engines.common.sizes import most_columns
from clusterbf.engines.common.weight_tables import Table, fit_table, joined, least_q
from clusterbf.engines.mcmc.reference_set import model_keys, reference_size, term_keys
from clusterbf.engines.mcmc.state import MoveSchedule
from clusterbf.engines.mcmc.terms import term_columns
from clusterbf.families.registry import marginal_likelihood_of
from clusterbf.kernel.common.arrays import LOG_WEIGHT
from clusterbf.kernel.common.memory import aligned
from clusterbf.kernel.mcmc.arrays import LEVELS, ModelData, MoveTable, PriorTables
from clusterbf.kernel.mcmc.vectors import padded_to_lanes
from clusterbf.models import Models
from clusterbf.posterior.records import Ranking
from clusterbf.problem.problem import Problem
from clusterbf.problem.rank import exact_q

_EXACT_FIT_LEVEL = 1e-3
"""An exact fit is an error if noise would give one, in any model of its size, less often."""
_FORBIDDEN_SIZE_PENALTY = 1e9
"""In place of a log prior of −∞, for each step to the nearest allowed size. It guides a search."""
_CAPACITY_RATIO = 1.2
"""Capacities come in steps of about this ratio, so that chains share few sets of tables."""


class Columns:
    """The regression as the kernel reads it. Threads and pairs of priors may share it."""

    def __init__(self, problem: Problem) -> None:
        self.data, self._factor = _model_data(problem), problem.regression.factor
        self._whole_gram: np.ndarray | None = None
        self._lock = threading.Lock()

    def gram(self, active: np.ndarray) -> np.ndarray:
        """The cross-products of these columns, in padded rows. Those of all columns are kept."""
        if len(active) < self._factor.shape[1]:
            return _padded_gram(self._factor[:, active])
        with self._lock:
            if self._whole_gram is None:
                self._whole_gram = _padded_gram(self._factor)
            return self._whole_gram


def _padded_gram(columns: np.ndarray) -> np.ndarray:
    count = columns.shape[1]
    gram = aligned(count, padded_to_lanes.py_func(count))
    np.matmul(columns.T, columns, out=gram[:, :count])
    return gram


class Target:
    """The posterior over the models under one pair of priors. Threads may share it."""

    def __init__(self, problem: Problem, pair: int, columns: Columns | None = None) -> None:
        self.problem, self.pair, self.columns = problem, pair, columns or Columns(problem)
        self.prior, self.model_prior = problem.pairs[pair]
        self.marginal, self.data = marginal_likelihood_of(problem), self.columns.data
        self._by_rank: list[Table] = []
        self._by_capacity: dict[int, PriorTables] = {}
        self._lock = threading.Lock()

    def tables(self, columns: int) -> PriorTables:
        """For models of at least so many columns. A rank's table is fitted when first needed."""
        steps = math.ceil(math.log(max(columns, 1), _CAPACITY_RATIO))
        capacity = min(8 * math.ceil(_CAPACITY_RATIO**steps / 8), self.data.max_columns)
        with self._lock:
            if capacity not in self._by_capacity:
                self._by_capacity[capacity] = self._new_tables(capacity)
            return self._by_capacity[capacity]

    def _new_tables(self, capacity: int) -> PriorTables:
        prior, least_squares = self.prior, self.problem.weighed_by_least_squares
        ranks = range(1 + least_squares * min(capacity, self.problem.residual_df))
        self._by_rank += [
            fit_table(prior.hyperprior(k), least_q(self.problem), 1, not prior.uses_effective_size)
            for k in ranks[len(self._by_rank) :]
        ]
        bins, axis, series = joined(self._by_rank[: len(ranks)])
        by_size = self.model_prior.by_size
        dilution = self.model_prior.dilution if least_squares else None  # Else the stage adds it.
        sizes, allowed = np.arange(len(by_size)), np.flatnonzero(np.isfinite(by_size))
        above = np.minimum(np.searchsorted(allowed, sizes), len(allowed) - 1)
        steps = np.minimum(*(np.abs(allowed[near] - sizes) for near in (above, above - 1)))
        return PriorTables(
            capacity=capacity,
            bins=bins.ravel(),
            axis=axis.ravel(),
            series=series[LOG_WEIGHT],
            slope=np.array([prior.slope(k) for k in ranks]),
            by_size=np.where(steps, -_FORBIDDEN_SIZE_PENALTY * steps, by_size),
            log_odds=self.model_prior.log_odds + (dilution.log_odds if dilution else 0),
            dilution=dilution.power if dilution else 0.0,
        )


def _first_columns(problem: Problem) -> np.ndarray:
    """(p + 1) each term's first column, and last that of y."""
    return np.append(0, problem.widths.cumsum())


def _model_data(problem: Problem) -> ModelData:
    regression, space, exact = problem.regression, problem.space, exact_q(problem.regression)
    # With ν residual degrees of freedom, noise gives a Q this small with a probability near
    # Q^(ν/2). Bonferroni's bound over the models of each size gives the ν at which that is rare.
    chance_df = 2 * (space.log_counts - math.log(_EXACT_FIT_LEVEL)) / -math.log(exact)
    return ModelData(
        factor=np.ascontiguousarray(regression.factor.T).ravel(),
        length=len(regression.factor),
        rank_thresholds=np.array(regression.thresholds),
        first_column=_first_columns(problem),
        effective_size=np.bincount(problem.owners, regression.effective_sizes),
        term_keys=term_keys(problem.p),
        mains_at=np.cumsum([0, *map(len, space.needs)], dtype=np.int64),
        mains=np.array([main for each in space.needs for main in each], np.int64),
        excluded_at=np.cumsum([0, *map(len, space.rivals)], dtype=np.int64),
        excluded=np.array([term for each in space.rivals for term in each], np.int64),
        strong_heredity=int(space.strong),
        max_size=space.max_size,
        max_columns=most_columns(problem, space.max_size),
        residual_df=problem.residual_df,
        exact_q=exact,
        exact_fit_rank=problem.residual_df - np.maximum(chance_df, 0),
    )


class PackedSchedule:
    """A schedule and a reference set, which all the chains of a round share.

    The kernel takes the moves sorted by level: its move i is the schedule's move `order[i]`.
    """

    def __init__(self, target: Target, schedule: MoveSchedule, reference: Ranking) -> None:
        problem = target.problem
        self.schedule, self.order = schedule, np.argsort(schedule.levels, kind="stable")
        moves = Models.joined([Models(schedule.active[:, None]), schedule.sets])[self.order]
        self.move_terms = moves.positions[moves.positions >= 0].astype(np.int64)

        y = len(problem.columns)
        active = np.append(term_columns(problem, schedule.active), y)
        active_index = np.full(y + 1, -1)
        active_index[active] = np.arange(len(active))
        gram, owners = target.columns.gram(active), problem.owners[active[:-1]]
        single_term = np.full(gram.shape[1], -1)
        single_term[: len(owners)] = np.where(problem.widths[owners] == 1, owners, -1)

        last_term, simple = moves.positions[:, -1], moves.sum(problem.widths) == 1
        if problem.space.exclusive:
            simple &= ~np.isin(last_term, np.concatenate(problem.space.exclusive))
        keys = model_keys(reference.models, problem.p)
        full = len(reference) >= reference_size(problem)
        self.reference_keys = set(keys.tolist())
        self.table = MoveTable(
            starts=np.append(0, moves.sizes.cumsum()),
            single_column=np.where(simple, _first_columns(problem)[last_term], y),
            level_ends=np.bincount(schedule.levels, minlength=LEVELS).cumsum(),
            active=active,
            span=gram.shape[1],
            gram=gram.ravel(),
            active_index=active_index,
            single_term=single_term,
            proposal=schedule.proposal,
            proposal_cdf=schedule.proposal.cumsum(),
            reference_keys=_hash_table(keys),
            least_score=float(reference.score[-1]) if full else -np.inf,
        )


def _hash_table(keys: np.ndarray) -> np.ndarray:
    """An open-addressed table with linear probing, as the kernel reads it."""
    table = np.zeros(4 << len(keys).bit_length(), np.int64)
    at = keys >> 20
    while len(keys):
        at &= len(table) - 1
        free = table[at] == 0
        table[at[free]] = keys[free]
        unplaced = table[at] != keys
        keys, at = keys[unplaced], at[unplaced] + 1
    return table
