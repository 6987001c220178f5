"""The wording of the forecast that a run prints on standard error."""

from clusterbf._util.messages import counted, duration
from clusterbf.run.job import Round

IDLE_CORES_NOTE_SECONDS = 10.0
"""In a shorter run, idle cores aren't worth a note."""
LONG_RUN_SECONDS = 600.0
"""From here on, the forecast comes at once, offers a quicker method and recommends checkpoints."""
IMPRACTICAL_SECONDS = 3 * 86400.0


def forecast(round: Round, seconds: float, chunks: int, cores: int, saved: bool) -> list[str]:
    """Lines that give a round's aim and the `seconds` to the run's end, with advice if it is far.

    `chunks` counts those that the round has left. `saved` says whether the run has checkpoints.
    """
    job, (_, later) = round.job, round.other_rounds
    aim = job.aim(round.before) + ", and the rounds after that" * bool(later)
    lines = [f"{aim}: about {duration(seconds)} on {counted(cores, 'core')}."]
    if seconds > IMPRACTICAL_SECONDS:
        lines.append(
            f"This run is probably too long to finish. What would help: {job.advice}; or more "
            "cores, through clusterbf submit, Dask or MPI."
        )
    if seconds > LONG_RUN_SECONDS and job.alternative:
        lines.append(job.alternative)
    if seconds > LONG_RUN_SECONDS and not saved:
        lines.append("Without --out there are no checkpoints: a run that is stopped starts again.")
    if cores > 2 * chunks and seconds > IDLE_CORES_NOTE_SECONDS and later < round.work.sum():
        lines.append(f"There is work for only {chunks:,} of the cores.")
    return lines


def oversubscription_note(threads: int, cores: int) -> str:
    return (
        f"{threads:,} workers share {counted(cores, 'core')}, which is all that the machine, its "
        "CPU quota or the launcher's binding allows them."
    )
