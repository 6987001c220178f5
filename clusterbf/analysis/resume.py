"""Knows an analysis again on a machine that rounds differently.

A Problem's `fingerprint` is of its columns, whose last bits depend on the processor and on the
libraries. So may the names of levels, which columns are dependent, the method and the plan. Its
`input_fingerprint` is of the table and the options as they were given. Where that is the same, a
run goes on with the Problem that is stored, so no result mixes the numbers of two machines' tables.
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
from clusterbf.store.file import origin_at, read
from clusterbf.version import __version__


def with_input(problem: Problem, given: Mapping[str, Any]) -> Problem:
    """`given` has all that it was made from. Another release may make something else of that."""
    idle = {each.name for each in fields(Execution)}
    asked = {name: given[name] for name in sorted(given) if name not in idle}
    return replace(problem, input_fingerprint=digest([__version__, asked]))


def recognised(problem: Problem, store: Checkpoints, force: bool) -> Problem | None:
    """The Problem of the checkpoints, or else of the result, if it came from the same input."""
    if not problem.input_fingerprint:
        return None
    with suppress(InputError):
        if round := store.current():
            stored = cast(AnalysisJob, round.job).problem
            return stored if stored.input_fingerprint == problem.input_fingerprint else None
        if not force and origin_at(store.out)[:1] == (problem.input_fingerprint,):
            return read(store.out).problem
    return None


def note_plan(problem: Problem, store: Checkpoints, say: Say) -> None:
    """Notes the input of a plan that is about to be stored, in case that plan is ever damaged.

    The Problem is lost with it. If it then comes out otherwise, the saved work no longer fits.
    """
    if not problem.input_fingerprint or any(store.folder.glob("plan-*.h5")):
        return
    mine = store.folder / f"input-{problem.input_fingerprint}-{problem.fingerprint}"
    with suppress(OSError):
        others = set(store.folder.glob("input-*")) - {mine}
        if any(problem.input_fingerprint in path.name for path in others) and store.holds_work():
            say("The new plan differs from the damaged one, so its work will be done again.")
            for path in [*store.folder.glob("part-*.h5"), *store.folder.glob("round-*.h5")]:
                path.unlink()
        for path in others:
            path.unlink()
        mine.touch()
