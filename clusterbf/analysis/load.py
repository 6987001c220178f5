"""Results from disk. Opening one needs neither the kernel nor the formula parser."""

from pathlib import Path

from clusterbf.engines.choice import estimate_of
from clusterbf.result import Result
from clusterbf.store.file import read


def load(path: str | Path) -> Result:
    """The result that `--out` or `Result.save` wrote. Nothing in the file is run as code."""
    stored = read(path)
    estimate = estimate_of(stored.problem, stored.record)
    return Result(stored.problem, estimate, stored.shown, stored.package_version)
