"""Independence Metropolis-Hastings moves between the best small models and far larger ones.

With more terms than rows, the largest models fit anything and have Bayes factors near 1. They are
so many that together they can outweigh the good small ones, while the sizes in between have next to
no mass, so that no local move crosses them. The search estimates the mass of each size from random
models. Where the large sizes matter, the chains also jump between two sets:

- the small models of the reference set, proposed in proportion to their weights w, whose sum is W;
- the large models. A size s is proposed with probability q(s), and then s terms uniformly.

A jump to the large model γ is accepted with probability min(1, r), and one from it with min(1,
1/r):

    r = w(γ) C(p, s)/(q(s) W).
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from clusterbf.engines.mcmc import effort
from clusterbf.engines.mcmc.normalizer import umbrella_scores
from clusterbf.engines.mcmc.state import RoundPlan
from clusterbf.engines.mcmc.terms import term_columns
from clusterbf.models import Models
from clusterbf.problem.minimum_norm import triangle_of
from clusterbf.problem.problem import Problem
from clusterbf.problem.rank import exact_q

if TYPE_CHECKING:
    from clusterbf.engines.mcmc.chain import Chain  # It imports numba, which planning doesn't need.

_MOST_FLOPS = 4e9
_SIZES_EVALUATED = 12
"""From each end of the range of sizes. The others are interpolated."""
_NEGLIGIBLE_ODDS = 0.01
"""As a share of the precision."""
FEWEST_STEPS, FEWEST_SCANS_BETWEEN = 16, 8
_STEP_SECONDS = 1e-4
_FEWEST_VISITORS = 3


class IndependenceSampler:
    """The move for one round, under an umbrella of this stiffness."""

    def __init__(self, plan: RoundPlan, stiffness: float) -> None:
        self._plan, self._stiffness = plan, stiffness
        self._small = plan.reference[plan.size_proposal[plan.reference.models.sizes] == 0]
        scores = umbrella_scores(self._small, plan.centre, stiffness)
        self._log_total = np.logaddexp.reduce(scores)
        self._small_cdf = np.exp(scores - self._log_total).cumsum()
        self._size_cdf = plan.size_proposal.cumsum()

    def step(self, chain: "Chain") -> None:
        """Proposes a jump, if the chain's last run ended in either set."""
        if not len(self._small):
            return
        problem, rng = chain.problem, chain.rng
        here, log_uniform = chain.model, -rng.exponential()
        if self._plan.size_proposal[len(here)]:
            if log_uniform < -self._log_ratio(chain):
                there = self._small.models.positions[_draw(self._small_cdf, rng)]
                chain.model = there[there >= 0].astype(np.int64)
        elif chain.in_reference_set:
            chain.model = np.sort(rng.choice(problem.p, _draw(self._size_cdf, rng), replace=False))
            if allowed := problem.space.allows(Models(chain.model[None]))[0]:
                chain.run(0)
            if not (allowed and log_uniform < self._log_ratio(chain)):
                chain.model = here

    def _log_ratio(self, chain: "Chain") -> float:
        """log r for the chain's model, which is a large one."""
        plan, size = self._plan, len(chain.model)
        distance = len(set(chain.model.tolist()) ^ set(plan.centre.tolist()))
        models = math.comb(chain.problem.p, size)
        log_proposal = math.log(plan.size_proposal[size]) - math.log(models)
        return float(chain.score - self._stiffness * distance - log_proposal - self._log_total)


def _draw(cdf: np.ndarray, rng: np.random.Generator) -> int:
    return int(np.searchsorted(cdf, rng.random() * cdf[-1], "right"))


def largest_size(problem: Problem, pair: int, best: Models) -> int:
    """The largest size that matters unless its random models are far better than the `best` one.

    Far better is by 0.3/ε in log B, for the precision ε.
    """
    model_prior = problem.pairs[pair][1]
    least = model_prior.log_probability(best)[0] - 0.3 / problem.precision
    return int(np.flatnonzero(model_prior.dimension > math.exp(min(least, 0))).max(initial=0))


def affordable(problem: Problem, size: int) -> int:
    """How many of the searches call `random_log_masses`, up to this size."""
    length = len(problem.regression.factor)
    most = max(_MOST_FLOPS / length / min(length, size + 1) ** 2, 2)
    return round(min(most, 2 * effort.thoroughness(problem) ** 2 - 1))


def random_log_masses(
    problem: Problem, pair: int, size: int, rng: np.random.Generator
) -> np.ndarray:
    """By size s: log P(s) + log B of one random model, a one-draw estimate of log Σ B·P there.

    The models are nested, so one QR factorisation fits them all. Only least squares can interpolate
    any response at no cost in evidence, so for other families the masses are taken as 0.
    """
    space, factor = problem.space, problem.regression.factor
    log_b = np.full(space.max_size + 1, -np.inf)
    if not problem.likelihood.least_squares:
        return log_b
    prior, model_prior = problem.pairs[pair]
    terms = rng.permutation(problem.p)[:size]
    most = min(space.max_columns or problem.residual_df, math.sqrt(_MOST_FLOPS / len(factor)))
    terms = terms[problem.widths[terms].cumsum() <= most]
    if len(terms):
        columns = term_columns(problem, terms)
        squares = triangle_of(factor[:, np.append(columns, -1)])[::-1, -1] ** 2
        ends = np.geomspace(1, len(terms), _SIZES_EVALUATED).astype(int)
        sizes = np.union1d(ends, len(terms) + 1 - ends)
        ranks = problem.widths[terms].cumsum()[sizes - 1]
        q = np.append(squares.cumsum()[::-1], 0)[ranks].clip(exact_q(problem.regression), 1)
        effective = problem.regression.effective_sizes[columns].cumsum()[ranks - 1] / ranks
        every = np.arange(1, len(terms) + 1)
        log_b[every] = np.interp(every, sizes, prior.log_bayes_factor(ranks, q, effective))
    with np.errstate(divide="ignore"):
        return log_b + np.log(model_prior.dimension)


def _first_large(best_size: int) -> int:
    """A size is large if it is over twice that of the best model, plus five."""
    return 2 * best_size + 6


def large_size_odds(log_odds: np.ndarray, best_size: int, precision: float) -> np.ndarray:
    """By size: the rough posterior odds of each large size. Empty if they are negligible."""
    large = np.arange(len(log_odds)) >= _first_large(best_size)
    odds = np.exp(np.where(large, np.minimum(log_odds, 100), -np.inf))
    return odds if odds.sum() > _NEGLIGIBLE_ODDS * precision else np.zeros(0)


def reached_locally(odds: np.ndarray, sizes: np.ndarray, best_size: int) -> bool:
    """Whether the chains get to the large sizes by those between, and find about their mass there.

    `sizes` (chains, sizes) has the share of each chain's scans that ended at each.
    """
    first = _first_large(best_size)
    visitors = np.count_nonzero(sizes[:, best_size:first], axis=0)
    found = sizes[:, first - 1 :].sum(axis=1).mean()
    return bool((visitors >= _FEWEST_VISITORS).all() and odds.sum() < 10 * found)


def seconds_a_scan(odds: float, precision: float, scans: float) -> float:
    """The cost of the moves, if all the chains make so many scans together."""
    return _STEP_SECONDS * min(steps_needed(odds, precision) / scans, 1 / FEWEST_SCANS_BETWEEN)


def steps_needed(odds: float, precision: float) -> int:
    """Over all chains. With fewer, the long stays among large models would dominate the errors."""
    return math.ceil(20 * min(odds, 1) / precision**2)


def size_proposal(odds: np.ndarray) -> np.ndarray:
    """q(s) ∝ √odds, which is flatter than the odds, as those come from few models."""
    weights = np.sqrt(odds) * (odds > 1e-4 * odds.max(initial=0))
    return np.asarray(weights / (weights.sum() or 1))
