"""Further independent draws from a finished full enumeration, by inverse-CDF sampling.

Each draw picks a chunk with probability equal to its stored posterior mass. The chunk is then
enumerated again, once for all of its draws, to find the models at which its cumulative weight
passes uniform targets.
"""

import numpy as np

from clusterbf._util.messages import say
from clusterbf.engines.common.channels import channels_of
from clusterbf.engines.common.enumerator import on_threads
from clusterbf.engines.common.exponential_race import announce_redraw, inconsistent_weights
from clusterbf.engines.common.indices import as_models
from clusterbf.engines.full.enumerator import FullEnumerator
from clusterbf.engines.full.order import deepest_block
from clusterbf.engines.full.plan import FullPlan
from clusterbf.engines.full.stages import worth_specialising
from clusterbf.models import Models
from clusterbf.posterior.records import Subtrees
from clusterbf.problem.problem import Problem

_RELATIVE_ERROR = 1e-6
"""More than the relative error of a subtree's weight."""
_ABSOLUTE_ERROR = 1e-10
"""More than its error as a share of all the weight, which is what counts for a light one."""


def draw_models(
    problem: Problem,
    subtrees: Subtrees,
    pair: int,
    log_normalizer: float,
    count: int,
    rng: np.random.Generator,
    workers: int | None,
) -> Models:
    """Raises a RunError unless the stored masses add up to 1, and each one is found again."""
    log_mass = subtrees.log_mass[:, pair]
    mass = np.exp(log_mass - log_normalizer)
    if not abs(mass.sum() - 1) <= _RELATIVE_ERROR:
        raise inconsistent_weights()
    announce_redraw(subtrees.seconds @ (1 - (1 - mass) ** count), count)
    prunable = np.exp(subtrees.skippable[pair] - log_normalizer) if problem.tolerance else 0.0
    picked, shares = rng.choice(len(mass), count, p=mass / mass.sum()), rng.random(count)
    enumerator = FullEnumerator(_plan(problem, subtrees), locating=True, say=say)
    indices = np.empty(count, np.int64)

    def resolve(chunk: int, stop: np.ndarray) -> None:
        own = picked == chunk
        indices[own], found = enumerator.locate(chunk, pair, log_mass[chunk], shares[own], stop)
        allowed = _RELATIVE_ERROR + (_ABSOLUTE_ERROR + prunable) / mass[chunk]
        if not (found > 0 and abs(found - 1) <= allowed):
            raise inconsistent_weights()
        if shares[own].max() >= found or abs(found - 1) > _RELATIVE_ERROR:
            level = log_mass[chunk] + np.log(found) - 1e-12
            indices[own], _ = enumerator.locate(chunk, pair, level, shares[own], stop)

    on_threads(resolve, np.unique(picked).tolist(), workers)
    return as_models(indices)


def _plan(problem: Problem, subtrees: Subtrees) -> FullPlan:
    """A plan whose chunks are the stored subtrees, whichever release made them."""
    nothing = np.full((len(channels_of(problem).priors), problem.p + 1), -np.inf)
    return FullPlan(
        problem=problem,
        draws=0,
        log_mass_bound=np.full(len(problem.pairs), -np.inf),
        work=subtrees.seconds,
        order=subtrees.order,
        prefixes=subtrees.prefixes,
        depths=subtrees.depths,
        deepest=deepest_block(problem, subtrees.order),
        specialised=worth_specialising(problem),
        incumbents=subtrees.leaders,
        allowance=subtrees.skippable,
        budget=1.0,
        skipped=np.zeros(problem.p + 1, np.int64),
        omitted=nothing,
        omitted_best=nothing,
    )
