"""The map step of a batch: whole analyses, each on the calling thread."""

import threading
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from clusterbf._util.blas import one_thread
from clusterbf._util.warn import Caution
from clusterbf.analysis.pipeline import make_job, prepare, prepare_arrays
from clusterbf.batch.abridged import abridged_result
from clusterbf.batch.analyses import Batch
from clusterbf.batch.fingerprints import contents_hash
from clusterbf.batch.shared_table import QUIET, SharedTable
from clusterbf.errors import InputError, RunError
from clusterbf.io.memory import within_memory
from clusterbf.problem.problem import Problem
from clusterbf.report.notes import warnings_of
from clusterbf.result import Result
from clusterbf.run.job import Job
from clusterbf.run.rounds import run_serially
from clusterbf.store.batch import Entry, Metadata, compressed_state

_ARRAYS, _NOT_WITH_ARRAYS = {"X", "y"}, {"data", "formula", "ld"}


class BatchWorker:
    """Runs a batch's analyses. Any number of threads may share one."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self._lock = batch, threading.Lock()

    @cached_property
    def _shared(self) -> SharedTable:
        return SharedTable(self.batch)

    def job(self, number: int) -> tuple[Job, str]:
        """The analysis's own job, and the hash of its own files as they were read."""
        if self.batch.own:
            contents, problem = contents_hash(self.batch.options(number)), self._problem(number)
        else:
            with self._lock:
                table = self._shared
            contents, problem = "", table.problem(self.batch.names[number])
        return make_job(problem, QUIET), contents

    def _problem(self, number: int) -> Problem:
        options = {**self.batch.options(number), "quiet": True}
        if _ARRAYS.isdisjoint(options):
            return prepare(options)[0]()
        if not _ARRAYS.issubset(options) or not _NOT_WITH_ARRAYS.isdisjoint(options):
            raise InputError("An analysis of arrays has X and y, and no data, formula or ld.")
        return prepare_arrays(options)[0]()

    def entry(self, number: int, metadata: Metadata, stop: np.ndarray) -> Entry | None:
        """The analysis, with any error as its own. None once `stop` is set."""
        try:
            with one_thread(), within_memory():
                job, contents = self.job(number)
                if (result := run_serially(job, stop)) is None:
                    return None
                return _entry(result, metadata._replace(contents=contents))
        except (InputError, RunError) as error:
            message = str(error)
        except Exception as error:  # A fault in one analysis must not cost the others.
            message = f"An unexpected error: {error!r}."
        return Entry(metadata._replace(error=_storable([message])))


def _entry(result: Result, metadata: Metadata) -> Entry:
    view, cautions = result.view, (n for n in result.problem.notes if isinstance(n, Caution))
    warning = _storable([*warnings_of(result.views), *cautions])
    return Entry(
        metadata._replace(warning=warning, version=result.package_version),
        term=np.array([term.encode() for term in result.terms]),
        inclusion=view.posterior.inclusion,
        inclusion_se=view.errors.inclusion,
        state=compressed_state(abridged_result(result)),
    )


def _storable(messages: Sequence[str]) -> str:
    """As one text. A path in a message need not be valid Unicode."""
    return " ".join(messages).encode(errors="backslashreplace").decode()
