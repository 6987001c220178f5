"""Monte Carlo standard errors, convergence diagnostics, and the stopping rule.

The chains are independent given a round's plan. So with x̄ᵢ the mean of chain i of m, the standard
error of the overall mean is sd(x̄ᵢ)/√m, whatever the autocorrelation within a chain.

Sampling stops once no inclusion probability has an error above the precision, the chains agree, and
the normalising constant has an estimate, after the scans that the precision requires. If it stops
otherwise, a warning says why.
"""

import math

import numpy as np

from clusterbf._util.messages import duration, listed
from clusterbf.engines.mcmc import effort, normalizer
from clusterbf.engines.mcmc.state import CHAINS, ChainMeans, SamplerState
from clusterbf.problem.problem import Problem

MOST_DISAGREEMENTS, LONG_ROUND_SCANS = 4, 256
"""Sampling is given up after so many rounds of so many scans, in which the chains disagree."""
_FEWEST_EFFECTIVE_DRAWS = 7
_LEAST_RANGE, _LEAST_RANGE_IN_SCANS, _CLEAR_RANGE = 0.1, 16, 0.45
_VISIT_SCANS = 2
"""The usual length of a visit to a rare model."""


def standard_errors(by_chain: np.ndarray) -> np.ndarray:
    """Of the mean over the chains, which are the rows."""
    return np.asarray(by_chain.std(axis=0, ddof=1) / math.sqrt(len(by_chain)), float)


def inclusion_errors(means: ChainMeans) -> np.ndarray:
    """(p) the standard errors, with an allowance for visits that no chain happened to make.

    A term that enters only in place of another adds to its estimate only while it is in, so the
    variance between chains can't show a visit that was expected and never made. With λ expected
    visits, each of which adds v to the estimate, the allowance is Poisson's v√λ, up to one visit.
    """
    visit = _VISIT_SCANS / (CHAINS * means.scans)
    return np.asarray(
        np.sqrt(standard_errors(means.inclusion) ** 2 + visit * np.minimum(means.jumps, visit))
    )


def disagreement(inclusion: np.ndarray, scans: int) -> np.ndarray:
    """By term, from (chains, terms) estimates: a ratio that is over 1 if they have not mixed.

    As in R-hat, the variance between chains is compared with the total, which is p(1 − p) for an
    indicator with the mean p. The second over the first is a chain's effective sample size, and
    this is 7 over that. It is 0 unless the estimates range over more than 0.1, and than one
    short visit explains.
    """
    least = max(_LEAST_RANGE, _LEAST_RANGE_IN_SCANS / scans)
    ratio = _FEWEST_EFFECTIVE_DRAWS * _variance_ratio(inclusion, 1e-9)
    return np.asarray(ratio * (np.ptp(inclusion, axis=0) > min(least, _CLEAR_RANGE)))


def unmixed_terms(means: ChainMeans) -> np.ndarray:
    """The active terms on which the chains disagree."""
    return np.asarray(means.active[disagreement(means.inclusion[:, means.active], means.scans) > 1])


def longest_time(means: ChainMeans) -> float:
    """The longest integrated autocorrelation time, in scans, of an active term that is in doubt."""
    return means.scans * float(_variance_ratio(means.inclusion[:, means.active], 0.01).max())


def _variance_ratio(inclusion: np.ndarray, floor: float) -> np.ndarray:
    """The variance between chains over p(1 − p), which counts as at least `floor`."""
    mean = inclusion.mean(axis=0)
    return np.asarray(inclusion.var(axis=0) / np.maximum(mean * (1 - mean), floor))


def stopping_warning(problem: Problem, state: SamplerState, budget: float) -> str | None:
    """None to go on sampling. Otherwise the result's warning, which is empty if all is well."""
    worst, unmixed = inclusion_errors(state.means).max(), unmixed_terms(state.means)
    spent = state.seconds > 0.9 * budget
    if len(unmixed) and (spent or state.disagreements >= MOST_DISAGREEMENTS):
        return (
            f"The chains disagree on {listed([problem.terms[term] for term in unmixed])}: they "
            "stay in different groups of models, so neither the probabilities nor their errors "
            "can be trusted. A smaller --max-size or fewer terms may help."
        )
    if not normalizer.is_estimable(state.means.bridge):
        warning = (
            "The budget ran out before the normalising constant (the sum over all models of Bayes "
            "factor times prior probability) could be estimated. A lower bound stands for it, so "
            "the top models' probabilities are upper bounds."
        )
        return warning if spent else None
    long_enough = spent or state.means.scans >= 0.9 * effort.required_scans(problem)
    if long_enough and not len(unmixed) and worst <= problem.precision:
        return _unvisited_sizes_warning(problem, state)
    if spent:
        return _unvisited_sizes_warning(problem, state) or (
            f"The budget of {duration(budget)} of one core's work ran out with standard "
            f"errors of up to {worst:.2g}, above the --precision of {problem.precision:g}. The "
            "budget grows as --precision falls below 0.001; a smaller --max-size may help too."
        )
    return None


def unfinished_warning(problem: Problem, state: SamplerState) -> str:
    """For the estimate so far of a pair that has more rounds to run."""
    if len(unmixed := unmixed_terms(state.means)):
        return (
            "The run has not finished, and so far the chains disagree on "
            f"{listed([problem.terms[term] for term in unmixed])}, so neither the probabilities "
            "nor their errors can be trusted yet."
        )
    bounds = " The top models' probabilities are upper bounds."
    return (
        "The run has not finished. So far the standard errors are up to "
        f"{inclusion_errors(state.means).max():.2g}, for a --precision of {problem.precision:g}."
    ) + bounds * (not normalizer.is_estimable(state.means.bridge))


def _unvisited_sizes_warning(problem: Problem, state: SamplerState) -> str:
    """Empty unless random large models suggest much mass at sizes that no chain has reached."""
    large = np.flatnonzero(state.plan.size_proposal)
    if not len(large) or state.means.sizes[:, large].any():
        return ""
    log_mass = np.logaddexp.reduce(state.log_mass_by_size[large])
    if log_mass - normalizer.estimate(state.means.bridge)[0] < math.log(problem.precision):
        return ""
    return (
        f"Models of {large[0]} terms or more seem to hold much probability, and no chain reached "
        "them. Rule them out with --max-size, or give a model prior that favours fewer terms."
    )
