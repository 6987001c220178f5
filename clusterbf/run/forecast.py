"""The forecast that a run prints on standard error before a round starts."""

import numpy as np

from clusterbf._util.messages import counted, duration
from clusterbf.run.job import Round

IDLE_CORES_NOTE_SECONDS = 10.0
"""In a shorter round, idle cores aren't worth a note."""
LONG_RUN_SECONDS = 600.0
"""From here on, the forecast offers a quicker method and recommends checkpoints."""
IMPRACTICAL_SECONDS = 3 * 86400.0


def forecast(round: Round, work: np.ndarray, cores: int, saved: bool) -> list[str]:
    """Lines that give a round's aim and its likely time, with advice if that is long.

    `work` has the estimated seconds of the chunks that are left. The time is the lower bound on the
    makespan, max(Σ work/cores, max work). `saved` says whether the run has checkpoints.
    """
    job, seconds = round.job, max(work.sum() / cores, work.max())
    lines = [f"{job.aim(round.before)}: about {duration(seconds)} on {counted(cores, 'core')}."]
    if seconds > IMPRACTICAL_SECONDS:
        lines.append(
            f"This run is probably too long to finish. What would help: {job.advice}; or more "
            "cores, through clusterbf submit, Dask or MPI."
        )
    if seconds > LONG_RUN_SECONDS and job.alternative:
        lines.append(job.alternative)
    if seconds > LONG_RUN_SECONDS and not saved:
        lines.append("Without --out there are no checkpoints: a run that is stopped starts again.")
    if cores > 2 * len(work) and seconds > IDLE_CORES_NOTE_SECONDS:
        lines.append(f"There is work for only {len(work):,} of the cores.")
    return lines


def oversubscription_note(threads: int, cores: int) -> str:
    return (
        f"{threads:,} workers share {counted(cores, 'core')}, which is all that the machine, its "
        "CPU quota or the launcher's binding allows them."
    )
