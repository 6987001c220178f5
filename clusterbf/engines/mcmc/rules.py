"""A problem, a pair of priors and a scan, as the kernel's arrays."""

import math
import threading

import numpy as np

from clusterbf.engines.common.sizes import most_columns
from clusterbf.engines.common.weight_tables import Table, fit_table, joined, least_q
from clusterbf.engines.mcmc.ranking import keys_of, most_known, term_keys
from clusterbf.engines.mcmc.state import Scan
from clusterbf.engines.mcmc.terms import columns_of, first_columns
from clusterbf.families.registry import (
    marginal_likelihood_of,
)
from clusterbf.kernel.common.arrays import LOG_WEIGHT
from clusterbf.kernel.common.lanes import WIDTH
from clusterbf.kernel.common.memory import aligned
from clusterbf.kernel.mcmc.records import LEVELS, Data, Moves, Priors
from clusterbf.models import Models
from clusterbf.posterior.estimate import Ranking
from clusterbf.problem.problem import Problem
from clusterbf.problem.rank import exact_q

_CHANCE = 1e-3
"""An exact fit is refused if one so close is less likely than this among the models of its size."""
_RULED_OUT = 1e9
"""The penalty for each step from a size that the model prior allows, which leads a search back."""


def whole_lanes(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


class Rules:
    """For one pair. Any number of threads may share them."""

    def __init__(self, problem: Problem, pair: int) -> None:
        self.problem, (self.prior, self.model_prior) = problem, problem.pairs[pair]
        self.pair, self.marginal, self.data = pair, marginal_likelihood_of(problem), _data(problem)
        self._tables: list[Table] = []
        self._priors: dict[int, Priors] = {}
        self._lock = threading.Lock()

    def priors(self, columns: int) -> Priors:
        """With room for so many columns, or more. Tables are fitted only for the ranks met."""
        room = min(
            8 * math.ceil(1.2 ** math.ceil(math.log(max(columns, 1), 1.2)) / 8),
            self.data.max_columns,
        )
        with self._lock:
            if room not in self._priors:
                self._priors[room] = self._make(room)
            return self._priors[room]

    def _make(self, room: int) -> Priors:
        prior, tabled = self.prior, self.problem.likelihood.least_squares
        ranks = range(1 + tabled * min(room, self.problem.residual_df))
        self._tables += [
            fit_table(prior.law(k), least_q(self.problem), 1, not prior.uses_effective_size)
            for k in ranks[len(self._tables) :]
        ]
        bins, axis, series = joined(self._tables[: len(ranks)])
        by_size, dilution = self.model_prior.by_size, self.model_prior.dilution
        sizes, allowed = np.arange(len(by_size)), np.flatnonzero(np.isfinite(by_size))
        above = np.minimum(np.searchsorted(allowed, sizes), len(allowed) - 1)
        steps = np.minimum(*(np.abs(allowed[near] - sizes) for near in (above, above - 1)))
        return Priors(
            room=room,
            bins=bins.ravel(),
            axis=axis.ravel(),
            series=series[LOG_WEIGHT],
            slope=np.array([prior.slope(k) for k in ranks]),
            by_size=np.where(steps, -_RULED_OUT * steps, by_size),
            tilt=self.model_prior.tilt + (dilution.tilt if dilution else 0),
            dilution=dilution.power if dilution else 0.0,
        )


def _data(problem: Problem) -> Data:
    regression, space, exact = problem.regression, problem.space, exact_q(problem.regression)
    # A model of rank k leaves so little of noise with a probability near Q^((n − k0 − k)/2).
    spare = 2 * (space.log_counts - math.log(_CHANCE)) / -math.log(exact)
    return Data(
        factor=np.ascontiguousarray(regression.factor.T).ravel(),
        length=len(regression.factor),
        floors=np.array(regression.thresholds),
        first=first_columns(problem),
        effective=np.bincount(problem.owners, regression.effective_sizes),
        keys=term_keys(problem.p),
        needs_at=np.cumsum([0, *map(len, space.needs)], dtype=np.int64),
        needs=np.array([main for need in space.needs for main in need], np.int64),
        rivals_at=np.cumsum([0, *map(len, space.rivals)], dtype=np.int64),
        rivals=np.array([term for own in space.rivals for term in own], np.int64),
        strong=int(space.strong),
        max_size=space.max_size,
        max_columns=most_columns(problem, space.max_size),
        residual_df=problem.residual_df,
        exact_fit=exact,
        telling=problem.residual_df - np.maximum(spare, 0),
    )


class Prepared:
    """A scan's moves in the kernel's order. `order[i]` is move i's position in the Scan."""

    def __init__(self, problem: Problem, scan: Scan, known: Ranking) -> None:
        self.scan, self.order = scan, np.argsort(scan.levels, kind="stable")
        listed = Models.joined([Models(scan.active[:, None]), scan.sets])[self.order]
        self.moved = listed.positions[listed.positions >= 0].astype(np.int64)
        y, factor = len(problem.columns), problem.regression.factor
        active = np.append(columns_of(problem, scan.active), y)
        place = np.full(y + 1, -1)
        place[active] = np.arange(len(active))
        gram, columns = aligned(len(active), whole_lanes(len(active))), factor[:, active]
        gram[:, : len(active)] = columns.T @ columns
        single = first_columns(problem)[listed.positions[:, -1]]
        plain = listed.sum(problem.widths) == 1
        if problem.space.exclusive:
            plain &= ~np.isin(listed.positions[:, -1], np.concatenate(problem.space.exclusive))
        keys = keys_of(known.models, problem.p)
        self.keys = set(keys.tolist())
        self.moves = Moves(
            at=np.append(0, listed.sizes.cumsum()),
            single=np.where(plain, single, y),
            ends=np.bincount(scan.levels, minlength=LEVELS).cumsum(),
            active=active,
            span=gram.shape[1],
            gram=gram.ravel(),
            place=place,
            chance=scan.chance,
            cumulative=scan.chance.cumsum(),
            known=_hash_table(keys),
            floor=float(known.score[-1]) if len(known) >= most_known(problem) else -np.inf,
        )


def _hash_table(keys: np.ndarray) -> np.ndarray:
    """With linear probing, as the kernel reads it."""
    table = np.zeros(4 << len(keys).bit_length(), np.int64)
    at = keys >> 20
    while len(keys):
        at &= len(table) - 1
        free = table[at] == 0
        table[at[free]] = keys[free]
        left = table[at] != keys
        keys, at = keys[left], at[left] + 1
    return table
