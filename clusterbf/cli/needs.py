"""The memory and time that it takes to merge a problem's shards and write its result."""

from clusterbf.backends.slurm.scripts import Needs
from clusterbf.problem.problem import Problem

# Bytes, with room to spare: for each model kept, each number of the reduced data, each column in
# a walk and in a pair's chains, and each two columns whose averages are exact.
_MODEL, _NUMBER, _WALKED, _SAMPLED, _TWO_COLUMNS = 4000, 100, 40_000, 100_000, 1000
_SECONDS_A_MEGABYTE = 0.3


def merge_needs(problem: Problem) -> Needs:
    least, columns = Needs(), len(problem.columns)
    column = _SAMPLED if problem.method == "sample" else _WALKED
    each_pair = _MODEL * min(problem.top, problem.space.count) + column * columns
    each_pair += _TWO_COLUMNS * columns**2 * problem.exact_averages
    more = (len(problem.pairs) * each_pair + _NUMBER * problem.regression.factor.size) / 2**20
    more += problem.likelihood.fitting_bytes / 2**20
    return Needs(least.megabytes + more, least.seconds + _SECONDS_A_MEGABYTE * more)
