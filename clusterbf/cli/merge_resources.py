"""The memory and time to ask of SLURM for merging a problem's shards and writing its result."""

from clusterbf.backends.slurm.scripts import MergeResources
from clusterbf.problem.problem import Problem

# Bytes, with room to spare.
_PER_TOP_MODEL = 4000
_PER_FACTOR_ENTRY = 100
_PER_COLUMN_ENUMERATED, _PER_COLUMN_SAMPLED = 40_000, 100_000
_PER_COVARIANCE_ENTRY = 1000

_SECONDS_PER_MEGABYTE = 0.3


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
