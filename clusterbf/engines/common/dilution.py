"""The end of a diluted walk: from its flat channels' sums to model priors that add up to 1."""

from dataclasses import replace

import numpy as np

from clusterbf.engines.common.channels import channels_of
from clusterbf.posterior.records import SizeSums
from clusterbf.priors.dilution import PriorSums
from clusterbf.problem.problem import Problem


def settled(problem: Problem, sums: SizeSums) -> tuple[Problem, SizeSums, np.ndarray]:
    """The problem, the sums of the other channels, and what to add to each pair's scores."""
    tilts, flat = channels_of(problem).tilts, int(sums.channel.max()) + 1
    found = []
    for row in range(flat, len(tilts)):
        with np.errstate(divide="ignore"):
            log_total = sums.scale[row] + np.log(sums.total[row])
        unit = np.where(sums.total[row] > 0, sums.total[row], 1)[:, None]
        found.append(PriorSums(tilts[row], log_total, sums.inclusion[row] / unit))
    by_channel = "scale", "total", "saturated", "inclusion", "omitted", "omitted_best"
    problem, shift = problem.settled(found)
    return (
        problem,
        replace(sums, **{name: getattr(sums, name)[:flat] for name in by_channel}),
        shift,
    )
