"""The sampler's state between rounds, the plan that it sends to the chains, and their output.

All of it is plain data, which is pickled for workers and written to checkpoints. A model's *score*
is log B + log P(model). Costs in seconds are counted work at nominal rates, and never clock time.
"""

from dataclasses import dataclass

import numpy as np

from clusterbf.models import Models
from clusterbf.posterior.records import Ranking

CHAINS, SEARCHES = 64, 16
"""For each pair of priors: the chains, and the searches of round 0."""
FIRST_KEPT_ROUND = 3
"""The first round whose output enters the estimates. The search and the warm-up come before."""
DRAWS_PER_CHAIN = 256
"""The evenly spaced models that a chain keeps from a round."""


@dataclass(frozen=True)
class MoveSchedule:
    """A transition kernel: a systematic scan of Gibbs steps, and then some Metropolis steps.

    active            the terms that the scan flips one at a time, ascending
    sets              sets of active terms, each of which it also flips as a block
    levels            for the terms and then the sets: level l is tried in one scan of 2^l
    proposal          (p) the probability that a Metropolis step proposes to add each term
    metropolis_steps  their mean number after a scan. They alone move the inactive terms
    """

    active: np.ndarray
    sets: Models
    levels: np.ndarray
    proposal: np.ndarray
    metropolis_steps: float


@dataclass(frozen=True)
class RoundPlan:
    """What each chain of one pair of priors does in a round.

    scans               none, once the pair is done
    seconds             the expected cost of one chain
    conditional_draws   the draws at which it evaluates the inactive terms' full conditionals
    starts              a model for each chain
    reference           the best models so far, best first: see `reference_set`
    centre, ladder      the umbrella's central model and its stiffnesses: see `normalizer`
    size_proposal       of the large models in `independence_moves`; empty if none are made
    independence_steps  the most of those moves that it tries
    """

    schedule: MoveSchedule
    scans: int
    seconds: float
    conditional_draws: int
    starts: Models
    reference: Ranking
    centre: np.ndarray
    ladder: np.ndarray
    size_proposal: np.ndarray
    independence_steps: int


@dataclass(frozen=True)
class Output:
    """What both a search and a chain report of a round.

    inclusion            (p) Rao-Blackwellised estimates of the inclusion probabilities
    modes                models that no move improves
    found, scores        good models outside the reference set, and their approximate scores
    seconds              the cost of the moves
    conditional_seconds  the cost of the full conditionals that were evaluated apart from those
    """

    inclusion: np.ndarray
    modes: Models
    found: Models
    scores: np.ndarray
    moves_tried: int
    seconds: float
    conditional_seconds: float


@dataclass(frozen=True)
class SearchOutput(Output):
    """One search's.

    pairs             pairs of terms that are worth flipping together
    log_mass_by_size  see `independence_moves.random_log_masses`; empty if it made no estimate
    """

    pairs: Models
    log_mass_by_size: np.ndarray


@dataclass(frozen=True)
class ChainOutput(Output):
    """One chain's.

    acceptance       by move of the schedule: its mean acceptance probability
    sizes            the share of the scans that ended at each model size
    saturated        the share that ended in a model with no residual degrees of freedom
    reference_share  the share that ended in the reference set
    bridge           see `normalizer.bridge_means`
    draws            the last is the model in which it stopped
    """

    acceptance: np.ndarray
    sizes: np.ndarray
    saturated: float
    reference_share: float
    bridge: np.ndarray
    draws: Models


@dataclass(frozen=True)
class ChainMeans:
    """Each chain's output as a row, averaged over the rounds that are kept.

    scans    the total of those rounds, which weights them; 0 if the next round replaces them
    weights  (p) the same for `inclusion`, in which a round counts little for an inactive term
    draws    those of the latest round that made the most, chain by chain
    """

    scans: int
    weights: np.ndarray
    inclusion: np.ndarray
    sizes: np.ndarray
    saturated: np.ndarray
    bridge: np.ndarray
    draws: Models


@dataclass(frozen=True)
class SamplerState:
    """One pair of priors, between rounds.

    plan                  the next round's
    log_mass_by_size      the searches' estimate of log Σ B·P over the models of each size
    moves_tried, seconds  totals so far
    disagreements         the rounds after the warm-up in which the chains disagreed
    warning               once the pair is done: the convergence check that failed, if any
    """

    plan: RoundPlan
    means: ChainMeans
    log_mass_by_size: np.ndarray
    moves_tried: int
    seconds: float
    disagreements: int
    warning: str
