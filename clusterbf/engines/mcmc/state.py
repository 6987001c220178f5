"""What passes between the driver and the chains.

Each pair of priors has CHAINS chains, whose spread gives the standard errors. Round 0 is a search
for the posterior's modes. The next two warm the chains up and tune their moves, and only the
rounds from FIRST_KEPT on count. Within a round no chain's moves change.
"""

from dataclasses import dataclass

import numpy as np

from clusterbf.models import Models
from clusterbf.posterior.estimate import Ranking

CHAINS, SEARCHES, FIRST_KEPT = 64, 16, 3
DRAWS = 256
"""Models that each chain keeps from a round."""


@dataclass(frozen=True)
class Scan:
    """The moves: a flip of each `active` term, and of each of the `sets` as a whole.

    levels  for those in turn: a move of level l is tried in one scan of 2^l
    chance  (p) of each term in a random proposal, which is how the others come and go
    tries   random proposals in a scan
    """

    active: np.ndarray
    sets: Models
    levels: np.ndarray
    chance: np.ndarray
    tries: float


@dataclass(frozen=True)
class Plan:
    """One round, for one pair of priors.

    seconds  roughly what a chain will take
    surveys  the draws from which each chain estimates the terms that are not active
    starts   a model for each chain
    known    the best models so far, best first
    home, ladder  see `normalizer`
    leaps, turns  the chance of each far size, and how often a chain tries: see `leaps`
    """

    scan: Scan
    scans: int
    seconds: float
    surveys: int
    starts: Models
    known: Ranking
    home: np.ndarray
    ladder: np.ndarray
    leaps: np.ndarray
    turns: int


@dataclass(frozen=True)
class Run:
    """What one chain, or one search, made of a round.

    inclusion  (p) its estimates
    flow       by move: how often a try succeeds
    sizes      the share of its scans at each size; in a search, see `leaps.random_masses`
    bridge     see `normalizer`
    draws      the last is where it stopped; in a search, pairs of terms that are worth trying
    modes      models that no move improves
    found      good models that were not known, with their `scores`
    weighed    the number of moves tried
    seconds    its work at nominal costs, but for the `survey_seconds`
    """

    inclusion: np.ndarray
    flow: np.ndarray
    sizes: np.ndarray
    saturated: float
    known_share: float
    bridge: np.ndarray
    draws: Models
    modes: Models
    found: Models
    scores: np.ndarray
    weighed: int
    seconds: float
    survey_seconds: float


@dataclass(frozen=True)
class Pool:
    """Each chain's means over the rounds that count. They weigh `scans`, or by term `weights`."""

    scans: int
    weights: np.ndarray
    inclusion: np.ndarray
    sizes: np.ndarray
    saturated: np.ndarray
    bridge: np.ndarray
    draws: Models


@dataclass(frozen=True)
class Standing:
    """One pair of priors, between rounds. The plan has no scans once the pair is done.

    far_masses  see `leaps`
    quarrels    the rounds that would have counted, had the chains agreed
    doubt       why the chains have not converged, if they are done and have not
    """

    plan: Plan
    pool: Pool
    far_masses: np.ndarray
    weighed: int
    seconds: float
    quarrels: int
    doubt: str
