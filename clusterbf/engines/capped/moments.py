"""The second pass of a capped enumeration, which averages the coefficients exactly.

It knows the normalising constant and the best model, and sums each model's moments about that
model's posterior mean c. With δ = E[β | model] − c, and expectations over a chunk's models,

    E[β] = c + E[δ],    Var[β] = E[δδᵀ + Var[β | model]] − E[δ]E[δ]ᵀ.

δ is of the order of the posterior's own spread, so a close fit loses no digits.
"""

import numpy as np

from clusterbf.engines.capped.layout import ragged
from clusterbf.engines.capped.plan import CappedPlan
from clusterbf.engines.common.enumerator import FirstPass
from clusterbf.engines.common.partial import MixtureMoments, summed_sets
from clusterbf.kernel.capped.arrays import NO_TERM, CentredMoments
from clusterbf.models import ABSENT, Models
from clusterbf.problem.least_squares import fit_models
from clusterbf.problem.problem import Problem


def new_moments(plan: CappedPlan, first_pass: FirstPass | None) -> CentredMoments:
    """The kernel's sums, at zero. In the first pass they have no pairs."""
    problem, order = plan.problem, plan.order
    log_normalizer, best = first_pass or (np.zeros(0), np.zeros((0, 0), int))
    pairs = len(best)
    c, terms = (len(problem.columns), problem.p + best.shape[1]) if pairs else (0, 0)
    first_member, members = ragged(order, summed_sets(problem) if pairs else ())
    centre = [_posterior_mean(problem, pair, Models(best[[pair]])) for pair in range(pairs)]
    return CentredMoments(
        log_normalizer=np.array(log_normalizer),
        centre=np.reshape(centre, (pairs, c)),
        best=np.append(np.argsort(order), NO_TERM)[best],
        first_member=first_member,
        members=members,
        mass=np.zeros(pairs),
        noise=np.zeros(pairs),
        shift=np.zeros((pairs, c)),
        second=np.zeros((pairs, c, c)),
        joint=np.zeros((pairs, terms, terms)),
        sets=np.zeros((pairs, len(first_member) - 1, 2)),
    )


def _posterior_mean(problem: Problem, pair: int, model: Models) -> np.ndarray:
    """E[β | model] = (1 − E[u]) β̂ for one model, with zeros for the columns that it lacks."""
    (fit,), prior = fit_models(problem, model), problem.pairs[pair][0]
    u, _ = prior.shrinkage(fit.rank, fit.q, problem.effective_size(model))
    mean = np.zeros(len(problem.columns))
    mean[fit.columns[0]] = (1 - u) * fit.estimate[0]
    return mean


def read_moments(problem: Problem, first_pass: FirstPass, sums: CentredMoments) -> MixtureMoments:
    """The moments conditional on the models that were summed.

    P(i is in and j is out) is P(i) − P(i and j), which would cancel where j is nearly certain. Such
    a term is in the best model, and for those the kernel sums it directly.
    """
    p, unit = problem.p, 1 / np.where(sums.mass > 0, sums.mass, np.inf)
    shift, joint = sums.shift * unit[:, None], _symmetric(sums.joint, unit)
    covariance = _symmetric(sums.second, unit)
    covariance -= shift[:, :, None] * shift[:, None]
    both, inclusion = joint[:, :p, :p], joint[:, range(p), range(p)]
    only = inclusion[..., None] - both
    only[:, range(p), range(p)] = 1 - inclusion
    np.maximum(only, 0, out=only)
    for pair, place in zip(*np.nonzero(first_pass.best != ABSENT), strict=True):
        term, out = first_pass.best[pair, place], p + place
        only[pair, :, term], only[pair, term, term] = joint[pair, out, :p], joint[pair, out, out]
    with np.errstate(divide="ignore"):
        log_mass = first_pass.log_normalizer + np.log(sums.mass)
    mean, sets = sums.centre + shift, sums.sets * unit[:, None, None]
    return MixtureMoments(log_mass, mean, covariance, sums.noise * unit, both, only, sets)


def _symmetric(halves: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Each pair's matrix times its unit, from one with each term in only [a, b] or [b, a]."""
    whole, diagonal = halves + halves.swapaxes(1, 2), range(halves.shape[1])
    whole[:, diagonal, diagonal] /= 2
    whole *= unit[:, None, None]
    return whole
