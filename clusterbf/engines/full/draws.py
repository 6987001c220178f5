"""New independent draws from the posterior over all models, by walking their subtrees again."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from clusterbf._util.messages import say
from clusterbf.engines.common.channels import channels_of
from clusterbf.engines.full.enumerator import Walker
from clusterbf.engines.full.index import as_models
from clusterbf.engines.full.order import deepest_block
from clusterbf.engines.full.plan import Plan
from clusterbf.engines.full.stages import worth_tuning
from clusterbf.errors import RunError
from clusterbf.kernel.common.loading import load_kernel
from clusterbf.kernel.full import entries
from clusterbf.models import Models
from clusterbf.posterior.records import Subtrees
from clusterbf.problem.problem import Problem
from clusterbf.run.cores import usable_cores

_LONG_SECONDS = 90
_ROUNDING = 1e-6
"""More than the relative error of a subtree's weight."""
_NEGLIGIBLE = 1e-10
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
    """Each draw picks a subtree by its stored mass, and a subtree is walked once for all.

    The stored masses must add up to the normaliser, and the walk must find each one again.
    """
    load_kernel(entries, say)
    log_mass = subtrees.log_mass[:, pair]
    mass = np.exp(log_mass - log_normalizer)
    if not abs(mass.sum() - 1) <= _ROUNDING:
        raise _mismatch()
    forewarn(subtrees.seconds @ (1 - (1 - mass) ** count), count)
    skippable = np.exp(subtrees.skippable[pair] - log_normalizer) if problem.tolerance else 0.0
    picked, shares = rng.choice(len(mass), count, p=mass / mass.sum()), rng.random(count)
    walker = Walker(_plan(problem, subtrees), locating=True)
    walker.prepare(say)
    indices, stop = np.empty(count, np.int64), np.zeros(1, np.int64)

    def resolve(chunk: int) -> None:
        mine = picked == chunk
        indices[mine], found = walker.locate(chunk, pair, log_mass[chunk], shares[mine], stop)
        leeway = _ROUNDING + (_NEGLIGIBLE + skippable) / mass[chunk]
        if not (found > 0 and abs(found - 1) <= leeway):
            raise _mismatch()
        if shares[mine].max() >= found or abs(found - 1) > _ROUNDING:
            level = log_mass[chunk] + np.log(found) - 1e-12
            indices[mine], _ = walker.locate(chunk, pair, level, shares[mine], stop)

    with ThreadPoolExecutor(workers or usable_cores()) as threads:
        try:
            list(threads.map(resolve, np.unique(picked).tolist()))
        finally:
            stop[0] = 1
    return as_models(indices)


def _plan(problem: Problem, subtrees: Subtrees) -> Plan:
    """The subtrees as chunks of today's kernel."""
    nothing = np.full((len(channels_of(problem).priors), problem.p + 1), -np.inf)
    return Plan(
        problem=problem,
        order=subtrees.order,
        deepest=deepest_block(problem, subtrees.order),
        tuned=worth_tuning(problem),
        draws=0,
        least=np.zeros(0),
        leaders=subtrees.leaders,
        allowance=subtrees.skippable,
        budget=1.0,
        prefixes=subtrees.prefixes,
        depths=subtrees.depths,
        work=subtrees.seconds,
        passed=np.zeros(problem.p + 1, np.int64),
        omitted=nothing,
        omitted_best=nothing,
    )


def forewarn(seconds: float, count: int) -> None:
    if seconds > _LONG_SECONDS:
        say(
            f"{count:,} draws walk the models again, for about {seconds / 60:,.0f} minutes of "
            "one core's time. Predictions without intervals need no draws."
        )


def _mismatch() -> RunError:
    return RunError(
        "The models don't weigh what the result says they do, so draws would be wrong, and none "
        "were made. Run the analysis again."
    )
