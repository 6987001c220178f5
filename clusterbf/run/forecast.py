"""What a run says on standard error before it starts."""

import numpy as np

from clusterbf._util.messages import counted, duration
from clusterbf.run.job import Round

WORTH_CORES, WORTH_SAVING = 10.0, 600.0
TOO_LONG = 3 * 86400.0


def forecast(round: Round, work: np.ndarray, cores: int, saved: bool) -> list[str]:
    """The aim of a round and its likely time, and what would shorten one that is too long."""
    job, seconds = round.job, max(work.sum() / cores, work.max())
    lines = [f"{job.aim(round.before)}: about {duration(seconds)} on {counted(cores, 'core')}."]
    if seconds > TOO_LONG:
        lines.append(
            f"This run is probably too long to finish. What would help: {job.advice}; or more "
            "cores, through clusterbf submit, Dask or MPI."
        )
    if seconds > WORTH_SAVING and job.alternative:
        lines.append(job.alternative)
    if seconds > WORTH_SAVING and not saved:
        lines.append("Without --out there are no checkpoints: a run that is stopped starts again.")
    if cores > 2 * len(work) and seconds > WORTH_CORES:
        lines.append(f"There is work for only {len(work):,} of the cores.")
    return lines


def crowding(threads: int, cores: int) -> str:
    return (
        f"{threads:,} workers share {counted(cores, 'core')}, which is all that the machine, its "
        "CPU quota or the launcher's binding allows them."
    )
