"""Recognising an analysis on a machine whose floating-point arithmetic differs.

A Problem has two hashes. Its `fingerprint` covers the design matrix, whose last bits depend on the
processor and the libraries if the formula has a function such as log. The names of a factor's
levels, the rank decisions, the method and the division into chunks may differ with them. Its
`input_fingerprint` covers the table and the options as they were given, before any arithmetic.

Where the input fingerprint equals that of the checkpoints, the run resumes with the stored Problem
in place of the new one. So no result mixes two machines' design matrices.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any, cast

from clusterbf._util.messages import Say
from clusterbf.engines.base import AnalysisJob
from clusterbf.errors import InputError
from clusterbf.io.digest import digest
from clusterbf.options import Execution
from clusterbf.problem.problem import Problem
from clusterbf.run.checkpoints import Checkpoints
from clusterbf.run.job import Round
from clusterbf.store.file import origin_at, read
from clusterbf.version import __version__


def with_input_fingerprint(problem: Problem, given: Mapping[str, Any]) -> Problem:
    """Adds the hash of the data and options in `given`, but for those that only say where to run.

    The hash covers the release too, as another may make another Problem of the same input.
    """
    ignored = {each.name for each in fields(Execution)}
    relevant = {name: given[name] for name in sorted(given) if name not in ignored}
    return replace(problem, input_fingerprint=digest([__version__, relevant]))


def problem_of(round: Round) -> Problem:
    """The Problem of a stored job, which the checkpoints know only as a `Job`."""
    return cast(AnalysisJob, round.job).problem


def stored_problem(problem: Problem, store: Checkpoints, force: bool) -> Problem | None:
    """The Problem of the checkpoints, or else of the result, if it came from the same input."""
    if not problem.input_fingerprint:
        return None
    with suppress(InputError):
        if round := store.current():
            stored = problem_of(round)
            return stored if stored.input_fingerprint == problem.input_fingerprint else None
        if not force and origin_at(store.out)[:1] == (problem.input_fingerprint,):
            return read(store.out).problem
    return None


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
