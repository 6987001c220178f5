"""What `clusterbf submit` hands to SLURM: the job, and the memory and time for its merge."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from clusterbf.analysis import pipeline
from clusterbf.analysis.resume import checkpoints, predecessor
from clusterbf.backends.slurm.scripts import MergeResources
from clusterbf.batch.pipeline import MakeBatch, prepare_batch, resumed
from clusterbf.options import BatchOptions, Execution
from clusterbf.problem.problem import Problem
from clusterbf.run.checkpoints import Checkpoints
from clusterbf.run.job import Job

# Bytes, with room to spare.
_PER_TOP_MODEL = 4000
_PER_FACTOR_ENTRY = 100
_PER_COLUMN_ENUMERATED, _PER_COLUMN_SAMPLED = 40_000, 100_000
_PER_COVARIANCE_ENTRY = 1000
_PER_ANALYSIS = 5000

_SECONDS_PER_MEGABYTE, _SECONDS_PER_ANALYSIS = 0.3, 0.05


class Submitted(NamedTuple):
    """The arguments of `backends.slurm.submit.submit` of these names."""

    store: Checkpoints
    analysis: str
    make_job: Callable[[], Job]
    resources: MergeResources
    predecessor: str = ""


def prepare_submission(
    options: dict[str, Any],
) -> tuple[Callable[[Path], Submitted | None], Execution]:
    """Checks the options. The function reads the input, and gives None if --out has the result."""
    if BatchOptions.among(options).asked:
        make_batch, execution = prepare_batch(options)
        return lambda out: _batch(make_batch, execution), execution
    make_problem, execution = pipeline.prepare(options, submitted=True)
    return lambda out: _analysis(make_problem(), checkpoints(out), execution), execution


def _analysis(problem: Problem, store: Checkpoints, execution: Execution) -> Submitted | None:
    if pipeline.finished_result(store, problem, execution):
        return None
    job, earlier = partial(pipeline.make_job, problem, execution), predecessor(problem, store)
    return Submitted(store, problem.fingerprint, job, merge_resources(problem), earlier)


def _batch(make_batch: MakeBatch, execution: Execution) -> Submitted | None:
    store, job = resumed(make_batch, execution)
    if job is None:
        return None

    def compiled() -> Job:
        job.compile(execution.say)
        return job

    least, count = MergeResources(), len(job.batch.names)
    megabytes, seconds = _PER_ANALYSIS * count / 2**20, _SECONDS_PER_ANALYSIS * count
    resources = MergeResources(least.megabytes + megabytes, least.seconds + seconds)
    return Submitted(store, job.analysis, compiled, resources)


def merge_resources(problem: Problem) -> MergeResources:
    """The least resources, plus a linear estimate from the sizes of what the result holds."""
    columns = len(problem.columns)
    per_column = _PER_COLUMN_SAMPLED if problem.method == "sample" else _PER_COLUMN_ENUMERATED
    per_pair = _PER_TOP_MODEL * min(problem.top, problem.space.count) + per_column * columns
    per_pair += _PER_COVARIANCE_ENTRY * columns**2 * problem.exact_averages
    data = _PER_FACTOR_ENTRY * problem.regression.factor.size + problem.likelihood.fitting_bytes
    least, megabytes = MergeResources(), (len(problem.pairs) * per_pair + data) / 2**20
    return MergeResources(
        least.megabytes + megabytes, least.seconds + _SECONDS_PER_MEGABYTE * megabytes
    )
