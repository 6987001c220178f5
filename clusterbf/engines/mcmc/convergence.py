"""Monte Carlo standard errors, convergence diagnostics, and the stopping rule.

The chains are independent given a round's plan. So with x̄ᵢ the mean of chain i of m, the standard
error of the overall mean is sd(x̄ᵢ)/√m, whatever the autocorrelation within a chain.

Sampling stops once no inclusion probability has an error above the precision, the chains agree, and
the normalising constant has an estimate. If it stops otherwise, a warning says why.
"""

import math

import numpy as np

from clusterbf._util.messages import duration, listed
from clusterbf.engines.mcmc import normalizer
from clusterbf.engines.mcmc.state import SamplerState
from clusterbf.problem.problem import Problem

MOST_DISAGREEMENTS = 4
"""Sampling is given up after so many rounds in which the chains disagree."""
_FEWEST_EFFECTIVE_DRAWS, _LEAST_RANGE = 7, 0.1


def standard_errors(by_chain: np.ndarray) -> np.ndarray:
    """Of the mean over the chains, which are the rows."""
    return np.asarray(by_chain.std(axis=0, ddof=1) / math.sqrt(len(by_chain)), float)


def disagree(inclusion: np.ndarray) -> np.ndarray:
    """Flags the terms on which the chains have not mixed, from their (chains, terms) estimates.

    As in R-hat, the variance between chains is compared with the total, which is p(1 − p) for an
    indicator with the mean p. Their ratio is a chain's effective sample size. A term is flagged if
    that is under 7, and its estimates also range over more than 0.1.
    """
    mean = inclusion.mean(axis=0)
    few = _FEWEST_EFFECTIVE_DRAWS * inclusion.var(axis=0) > mean * (1 - mean)
    return np.asarray(few & (np.ptp(inclusion, axis=0) > _LEAST_RANGE))


def stopping_warning(
    problem: Problem, state: SamplerState, unmixed: np.ndarray, budget: float
) -> str | None:
    """None to go on sampling. Otherwise the warning for the result, which is empty if all is well.

    `unmixed` lists the terms on which the last round's chains disagree.
    """
    worst = standard_errors(state.means.inclusion).max()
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
    if not len(unmixed) and worst <= problem.precision:
        return _unvisited_sizes_warning(problem, state)
    if spent:
        return _unvisited_sizes_warning(problem, state) or (
            f"The budget of {duration(budget)} of one core's work ran out with standard "
            f"errors of up to {worst:.2g}, above the --precision of {problem.precision:g}. The "
            "budget grows as --precision falls below 0.001; a smaller --max-size may help too."
        )
    return None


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
