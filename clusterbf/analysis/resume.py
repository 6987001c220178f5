"""Recognising an analysis on a machine whose arithmetic differs, or under another precision.

A Problem has two hashes. Its `fingerprint` covers the design matrix, whose last bits depend on the
processor and the libraries if the formula has a function such as log. The names of a factor's
levels, the rank decisions, the method and the division into chunks may differ with them. Its
`input_fingerprint` covers the table and the options as they were given, before any arithmetic.

Where the input fingerprint equals that of the checkpoints, the run resumes with the stored Problem
in place of the new one. So no result mixes two machines' design matrices.

An input fingerprint is a hash of all but the precision, and then the precision. Where only that
differs, a sampled run goes on with the stored Problem and the new precision.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, cast

from clusterbf._util.messages import Say
from clusterbf.engines.base import AnalysisJob
from clusterbf.engines.choice import unpack_job
from clusterbf.errors import InputError
from clusterbf.io.digest import digest
from clusterbf.options import Execution
from clusterbf.problem.problem import Problem
from clusterbf.run.checkpoints import Checkpoints
from clusterbf.run.job import Round
from clusterbf.store.file import origin_at, read
from clusterbf.version import __version__

_APART = {"precision", *(each.name for each in fields(Execution))}
_PRECISION_CHANGED = (
    "The precision was changed during the run. A run from the start, with the same seed, may "
    "differ from it by Monte Carlo error."
)


def checkpoints(out: Path) -> Checkpoints:
    """The checkpoint folder of the result file `out`, for a job of any engine."""
    return Checkpoints(out, unpack_job)


def with_input_fingerprint(problem: Problem, given: Mapping[str, Any], precision: float) -> Problem:
    """Adds the hash of the data and options in `given`, but for those that only say where to run.

    The hash covers the release too, as another may make another Problem of the same input.
    """
    relevant = {name: given[name] for name in sorted(given) if name not in _APART}
    return replace(problem, input_fingerprint=f"{digest([__version__, relevant])}_{precision}")


def _same_but_for_precision(problem: Problem, input_fingerprint: str) -> bool:
    own, other = (each.partition("_")[0] for each in (problem.input_fingerprint, input_fingerprint))
    return bool(own) and own == other


def problem_of(round: Round) -> Problem:
    """The Problem of a stored run, which the checkpoints know only as a `Job`."""
    return cast(AnalysisJob, round.last_job).problem


def stored_problem(problem: Problem, store: Checkpoints, force: bool) -> Problem | None:
    """The Problem of the checkpoints, or else of the result, if it came from the same input.

    Its precision may be another.
    """
    with suppress(InputError):
        if round := store.current():
            stored = problem_of(round)
            return stored if _same_but_for_precision(problem, stored.input_fingerprint) else None
        if not force and (origin := origin_at(store.out)):
            return read(store.out).problem if _same_but_for_precision(problem, origin[0]) else None
    return None


def with_precision_of(asked: Problem, stored: Problem, store: Checkpoints) -> Problem:
    """The stored Problem, with the precision and the hashes of the one that was asked for."""
    noted = _PRECISION_CHANGED in stored.notes or not store.holds_work()
    return replace(
        stored,
        precision=asked.precision,
        fingerprint=asked.fingerprint,
        input_fingerprint=asked.input_fingerprint,
        notes=stored.notes if noted else (*stored.notes, _PRECISION_CHANGED),
    )


def at_other_precision(problem: Problem, store: Checkpoints) -> Problem | None:
    """The stored Problem of a sampled run, finished or not, that differs only in its precision."""
    stored = stored_problem(problem, store, force=False) if problem.method == "sample" else None
    return stored if stored and stored.precision not in (0, problem.precision) else None


def predecessor(problem: Problem, store: Checkpoints) -> str:
    """The analysis in the checkpoints that this one may go on from, or an empty string."""
    return stored.fingerprint if (stored := at_other_precision(problem, store)) else ""


def record_input(problem: Problem, store: Checkpoints, say: Say) -> None:
    """Records both hashes in the name of an empty file, before a new plan is stored.

    If a plan is damaged, its Problem is lost with it. Should the same input then give another
    Problem, this record shows that the saved work is the user's own and no longer fits. It is then
    discarded, and not refused as that of another analysis.
    """
    if not problem.input_fingerprint or store.has_plan():
        return
    own = store.folder / f"input-{problem.input_fingerprint}-{problem.fingerprint}"
    with suppress(OSError):
        others = set(store.folder.glob("input-*")) - {own}
        if any(problem.input_fingerprint in path.name for path in others) and store.holds_work():
            say("The new plan differs from the damaged one, so its work will be done again.")
            store.discard_work()
        for path in others:
            path.unlink()
        own.touch()
