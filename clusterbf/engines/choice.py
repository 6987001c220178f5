"""Chooses between enumeration and sampling, and among the engines.

The choice counts work at nominal rates and reads no clock, so it is the same on every machine.
Under `--method auto`:

- A problem that the full engine supports is enumerated if it has up to ALWAYS_ENUMERATED models, or
  a tolerance, or a cluster to run on. Otherwise it is enumerated with pruning, to a proved error of
  1e-9, if that is forecast to take under MAX_ENUMERATION_SECONDS, and else it is sampled.
- Any other problem is enumerated if that takes under MAX_ENUMERATION_SECONDS, and else sampled.
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say, count_text
from clusterbf.engines.base import AnalysisJob, Engine
from clusterbf.engines.capped.engine import CappedEngine
from clusterbf.engines.full.engine import FullEngine
from clusterbf.engines.full.job import completed
from clusterbf.engines.generic.engine import GenericEngine
from clusterbf.engines.mcmc.engine import McmcEngine
from clusterbf.errors import InputError
from clusterbf.models import TERMS_IN_A_WORD
from clusterbf.options import Settings
from clusterbf.posterior.records import Stored, SumsRecord
from clusterbf.problem.problem import Problem
from clusterbf.result import Result
from clusterbf.run.checkpoints import BATCH_ENGINE
from clusterbf.run.job import Round

FULL, CAPPED = FullEngine(), CappedEngine()
ENGINES: tuple[Engine, ...] = FULL, CAPPED, GenericEngine(), McmcEngine()

ALWAYS_ENUMERATED = 2**49
MAX_ENUMERATION_SECONDS = 1200
"""Nominal, on one core."""
_AUTO_TOLERANCE = 1e-9
_MIN_SPEED_UP, _MIN_SAVED_SECONDS = 3, 2.0
"""The factor and the seconds that the capped engine must save, as it has a kernel of its own."""


def engine_for(problem: Problem) -> Engine:
    """The first engine that supports the problem, unless the capped one is clearly faster.

    The full engine keeps what it alone does: pruning, and averages of dependent columns that keep
    their digits in nearly singular models.
    """
    first = next(engine for engine in ENGINES if engine.supports(problem))
    dependent = problem.exact_averages and problem.regression.unidentified.any()
    if first is not FULL or problem.tolerance or dependent:
        return first
    if (full := FULL.seconds(problem)) <= _MIN_SAVED_SECONDS:
        return FULL
    capped = CAPPED.seconds(problem)
    faster = full > max(_MIN_SPEED_UP * capped, capped + _MIN_SAVED_SECONDS)
    return CAPPED if faster else FULL


def unpack_job(packed: Nested) -> AnalysisJob:
    """A job from a checkpoint, by the engine that packed it."""
    if packed["engine"] == BATCH_ENGINE:
        raise InputError(
            "The checkpoints beside --out are of a batch that has not finished. See clusterbf "
            "status. Repeat that run's command, choose another --out, or discard it with --force."
        )
    return next(each for each in ENGINES if each.name == packed["engine"]).unpack_job(packed)


def result_of(stored: Stored) -> Result:
    """The result in a stored record, by the engine that made it."""
    problem, record = stored.problem, stored.record
    if isinstance(record, SumsRecord):
        record = completed(record.sums, problem)
    estimate = next(found for each in ENGINES if (found := each.estimate(problem, record)))
    return Result(problem, estimate, stored.shown, stored.package_version)


def chosen(
    problem: Problem, settings: Settings, on_cluster: bool, begun: Callable[[], str], say: Say
) -> Problem:
    """`problem` with its method and tolerance. A run that was begun keeps those that it had.

    `begun` gives the fingerprint of what is at --out, if anything.
    """
    if settings.method == "sample":
        return _sampled(problem, settings)
    if not FULL.supports(problem):
        if settings.method == "exact" and problem.space.count > 2**TERMS_IN_A_WORD:
            raise InputError(
                f"There are {count_text(problem.space.count)} models of {problem.p:,} terms, too "
                "many to enumerate. Leave out --method exact to sample them, or give a smaller "
                "--max-size."
            )
        exact = (
            settings.method == "exact"
            or engine_for(problem).seconds(problem) < MAX_ENUMERATION_SECONDS
        )
        return problem if exact else _sampled(problem, settings)
    if settings.method == "exact" or problem.space.count <= ALWAYS_ENUMERATED or problem.tolerance:
        return problem
    pruned, sampled = _changed(problem, tolerance=_AUTO_TOLERANCE), _sampled(problem, settings)
    earlier = begun()
    for each in problem, pruned, sampled:
        if each.fingerprint == earlier:
            return each
    if on_cluster:
        return problem
    seconds = Round.first(FULL.job(pruned, None, say)).work.sum()
    return pruned if seconds < MAX_ENUMERATION_SECONDS else sampled


def _sampled(problem: Problem, settings: Settings) -> Problem:
    own = {"average": problem.average, "precision": settings.precision, "seed": settings.seed}
    return _changed(problem, method="sample", exact_averages=False, tolerance=0.0, **own)


def _changed(problem: Problem, **changes: Any) -> Problem:
    """The problem with other settings, and a fingerprint that covers them."""
    fingerprint = hashlib.sha256(repr((problem.fingerprint, changes)).encode()).hexdigest()
    return replace(problem, fingerprint=fingerprint, **changes)
