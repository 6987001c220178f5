"""The sampler's state between rounds, the plan that it sends to the chains, and their output.

All of it is plain data, which is pickled for workers and written to checkpoints. A model's *score*
is log B + log P(model). Costs in seconds are counted work at nominal rates, and never clock time.
"""

from dataclasses import dataclass

import numpy as np

from clusterbf.models import Models
from clusterbf.posterior.records import Ranking

CHAINS = 32
"""For each pair of priors: enough that Student's t for their variance is close to normal."""
CONDITIONAL_MODES = 3
"""The search evaluates the full conditionals at so many of its best modes."""
FIRST_KEPT_ROUND = 2
"""The first round whose output enters the estimates. The search and the warm-up come before."""
DRAWS_PER_CHAIN = 512
"""The most models, evenly spaced, that a chain keeps from a round."""


@dataclass(frozen=True)
class MoveSchedule:
    """A transition kernel: a systematic scan of Gibbs steps, and then some Metropolis steps.

    active            the terms that the scan flips one at a time, ascending
    sets              sets of active terms, each of which it also flips as a block
    levels            for the terms and then the sets: level l is tried in one scan of 2^l
    proposal          (p) the probability that a Metropolis step proposes to add each term
    metropolis_steps  their mean number after a scan. They alone move the inactive terms
    replacements      the mean number of steps after a scan that replace a term by any active one
    """

    active: np.ndarray
    sets: Models
    levels: np.ndarray
    proposal: np.ndarray
    metropolis_steps: float
    replacements: float


@dataclass(frozen=True)
class RoundPlan:
    """What each chain of one pair of priors does in a round.

    scans               of each subchain; none, once the pair is done
    subchains           those into which each chain splits: see `length`
    chunks, seconds     their number, and their expected cost in all
    draws               the most models that a subchain keeps
    conditional_draws   those at which it evaluates the inactive terms' full conditionals
    starts              a model for each chain
    reference           the best models so far, best first: see `reference_set`
    centre, ladder      the umbrella's central model and its stiffnesses: see `normalizer`
    size_proposal       of the large models in `independence_moves`; empty if none are made
    independence_steps  the most of those moves that it tries
    """

    schedule: MoveSchedule
    starts: Models
    reference: Ranking
    centre: np.ndarray
    ladder: np.ndarray
    size_proposal: np.ndarray
    scans: int = 0
    subchains: int = 1
    chunks: int = 0
    seconds: float = 0.0
    draws: int = 0
    conditional_draws: int = 0
    independence_steps: int = 0


@dataclass(frozen=True)
class Output:
    """What a chunk of either searches or chains reports.

    inclusion           Rao-Blackwellised estimates of the inclusion probabilities
    modes, mode_scores  models that no move improves
    found, scores       good models outside the reference set
    """

    inclusion: np.ndarray
    modes: Models
    mode_scores: np.ndarray
    found: Models
    scores: np.ndarray


@dataclass(frozen=True)
class SearchOutput(Output):
    """That of the searches from the number `first` on. `inclusion` (p) is generous.

    seconds              the cost of the moves
    conditional_seconds  the cost of the full conditionals that were evaluated apart from those
    groups               sets of terms that are worth flipping together
    log_masses           in rows: see `independence_moves.random_log_masses`
    """

    pair: int
    first: int
    moves_tried: int
    seconds: float
    conditional_seconds: float
    groups: Models
    log_masses: np.ndarray


@dataclass(frozen=True)
class ChainOutput(Output):
    """That of the first subchains of the chains from `first` on. `inclusion` has a row for each.

    acceptance    by move of the schedule: the sum over the chains of its acceptance rate
    replacements  (p) the same for each term's chances of being replaced or replacing, in a scan
    draws         chain by chain. The last of each is the model in which it stopped
    """

    pair: int
    first: int
    acceptance: np.ndarray
    replacements: np.ndarray
    draws: Models


@dataclass(frozen=True)
class ChainMeans:
    """Each chain's output as a row, averaged over the rounds that are kept.

    scans    of a chain and all its subchains in those rounds, which weights them
    weights  (p) the same for `inclusion`, in which a round counts little for an inactive term
    active   the terms that were active in the latest round
    jumps    (p) the probability that a move of several terms takes each in or out
    sizes    the share of the scans that ended at each model size
    bridge   see `normalizer.bridge_means`
    draws    those of the latest round that made the most, chain by chain
    """

    scans: int
    weights: np.ndarray
    active: np.ndarray
    jumps: np.ndarray
    inclusion: np.ndarray
    sizes: np.ndarray
    saturated: np.ndarray
    bridge: np.ndarray
    draws: Models


@dataclass(frozen=True)
class SamplerState:
    """One pair of priors, between rounds.

    plan                        the next round's
    log_mass_by_size            the searches' estimate of log Σ B·P over the models of each size
    moves_tried, seconds        totals so far
    scan_seconds, draw_seconds  the expected cost of a scan, and of a conditional draw
    later_seconds               a forecast for the rounds after the next
    large_odds                  the rough posterior odds of the models of `independence_moves`
    sampling                    whether the means come from after the warm-up
    keep                        whether the next round adds to them, or else replaces them
    disagreements               the long rounds after which the chains disagreed
    warning                     once the pair is done: the convergence check that failed, if any
    """

    plan: RoundPlan
    means: ChainMeans
    log_mass_by_size: np.ndarray
    moves_tried: int
    seconds: float
    scan_seconds: float
    draw_seconds: float
    later_seconds: float = 0.0
    large_odds: float = 0.0
    sampling: bool = False
    keep: bool = False
    disagreements: int = 0
    warning: str = ""
