"""Independent draws from the posterior: the earliest arrivals of `kernel.capped.draws`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from clusterbf._util.messages import say
from clusterbf.engines.capped.cost import pass_seconds
from clusterbf.engines.common.exponential_race import drawn_rows, latest_score
from clusterbf.engines.common.partial import Top, best
from clusterbf.models import Models
from clusterbf.problem.problem import Problem
from clusterbf.run.cores import usable_cores


def drawn_models(arrivals: Top, pair: int, count: int) -> Models:
    return Models.joined([Models(drawn_rows(arrivals, pair, count))])


def walk_again(
    problem: Problem, pair: int, log_normalizer: float, count: int, seed: int, workers: int | None
) -> Models:
    """Any number of new draws, for the cost of a pass."""
    from clusterbf.engines.capped.enumerator import Walker
    from clusterbf.engines.capped.planner import make_plan
    from clusterbf.engines.full.draws import forewarn
    from clusterbf.kernel.capped import entries
    from clusterbf.kernel.common import loading

    forewarn(pass_seconds(problem)[0], count)
    loading.load_kernel(entries, say)
    walker, stop = Walker(make_plan(problem), count, seed), np.zeros(1, np.int64)
    floors = np.full((2, len(problem.pairs)), np.inf)
    floors[1, pair] = latest_score(np.array(log_normalizer), count)
    workers = workers or usable_cores()
    tasks = [range(first, len(walker.plan.chunks), workers) for first in range(workers)]
    with ThreadPoolExecutor(workers) as threads:
        try:
            parts = list(threads.map(lambda chunks: walker.walk(chunks, floors, stop), tasks))
        finally:
            stop[0] = 1
    return drawn_models(best([part.draws for part in parts if part], count), pair, count)
