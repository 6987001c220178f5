"""Results from disk. Opening one needs neither the kernel nor the formula parser."""

from pathlib import Path

from clusterbf.enumeration.estimate import Enumeration
from clusterbf.results.estimate import Estimate
from clusterbf.results.result import Result
from clusterbf.results.store.file import read
from clusterbf.results.store.records import CappedRecord, SampleRecord


def load(path: str | Path) -> Result:
    """The result that `--out` or `Result.save` wrote. Nothing in the file is run as code."""
    stored = read(path)
    problem, record = stored.problem, stored.record
    estimate: Estimate
    if isinstance(record, SampleRecord):
        from clusterbf.sampling.estimate import Sampled

        estimate = Sampled(problem, record)
    elif isinstance(record, CappedRecord) and problem.likelihood:
        from clusterbf.engines.generic.estimate import FittedWalk

        estimate = FittedWalk(problem, record)
    elif isinstance(record, CappedRecord):
        from clusterbf.capped.estimate import CappedEstimate

        estimate = CappedEstimate(problem, record)
    else:
        estimate = Enumeration(problem, record)
    return Result(stored.problem, estimate, stored.shown, stored.package_version)
