"""`clusterbf submit`: stores the job, shards its missing chunks, and sends them to SLURM.

Submitting is idempotent. Chunks that are saved, or assigned to a task that is still in the queue,
are left out, so the same command both starts a run and resumes it.
"""

import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

import numpy as np

from clusterbf._util.files import write_bytes
from clusterbf._util.messages import counted, duration
from clusterbf.backends.slurm import commands, logs
from clusterbf.backends.slurm.cancel import cancel_blocked, tasks_after_completion
from clusterbf.backends.slurm.commands import JobId
from clusterbf.backends.slurm.queue import blocked_message
from clusterbf.backends.slurm.scripts import (
    CLUSTERBF,
    MergeResources,
    Script,
    Scripts,
    allocation,
    ignored_flags,
)
from clusterbf.backends.slurm.sharding import assign_chunks, shard_count, wanted_shards
from clusterbf.backends.slurm.submissions import (
    Attempt,
    LiveTasks,
    Submission,
    busy_error,
    chunks_of,
    job_numbers,
    jobs_of,
    last_sent,
    live_tasks,
    slurm_folder,
    submissions,
    visible_tasks,
)
from clusterbf.errors import InputError, RunError
from clusterbf.options import Execution, SlurmRequest
from clusterbf.run.checkpoints import Checkpoints
from clusterbf.run.forecast import forecast
from clusterbf.run.job import Job, Round
from clusterbf.run.timing import makespan

TOO_MANY_JOBS = re.compile("MaxSubmitJob|GrpSubmitJobs|job submit limit")
"""How sbatch says that an account's or a QOS's limit on jobs is reached."""

MINIMUM_MERGE_RESOURCES = MergeResources()


def submit(
    store: Checkpoints,
    analysis: str,
    make_job: Callable[[], Job],
    execution: Execution,
    request: SlurmRequest,
    program: Sequence[str] = CLUSTERBF,
    resources: MergeResources = MINIMUM_MERGE_RESOURCES,
    predecessor: str = "",
) -> str:
    """Begins or resumes an analysis on SLURM, and returns a report for the user.

    `Checkpoints.begin` describes `analysis`, `make_job` and `predecessor`. `program` is the command
    that the scripts call, and `resources` are those of the merge job.
    """
    for flag in ignored_flags(request):
        execution.say(
            f"Ignoring --sbatch={flag}. submit needs the jobs' numbers from sbatch, and keeps "
            f"their logs in {slurm_folder(store.out)}."
        )
    with store.claimed():
        live = tasks_after_completion(store.out)
        if not request.dry_run:
            live = cancel_blocked(store.out, live)
        stored = store.current() if live or request.dry_run else None
        if stored and stored.last_job.analysis != analysis:
            if live:
                raise busy_error(store.out, live)
            if stored.last_job.analysis != predecessor and not store.replaceable():
                raise InputError(
                    f"{store.folder} holds an unfinished run with other data or settings, and a "
                    "dry run discards nothing. Choose another --out."
                )
        force = execution.force and not request.dry_run
        round = store.begin(analysis, make_job, force, execution.say, predecessor)
        if not (live or request.dry_run):
            round = store.hand_over(round, execution.say)
        resources = _escalated(resources, last_sent(store.out))
        scripts = Scripts(store.out.absolute(), request, execution, program, resources)
        report = _submit_missing(store, round, live, scripts, Attempt())
    if request.dry_run or request.wait:
        return report
    return f"{report}\n{blocked_message(visible_tasks(store.out, execution.say))}".strip()


def submit_more(
    store: Checkpoints, round: Round, last: Submission, program: Sequence[str], attempt: Attempt
) -> str:
    """Submits a retry or a new round with the `last` options. The caller holds the store's lock."""
    options = last.options()
    request, execution = SlurmRequest.among(options), Execution.among(options)
    resources = _escalated(MergeResources(*options.get("needs", ())), last)
    scripts = Scripts(store.out.absolute(), request, execution, program, resources)
    shards = [pair for pair in live_tasks(store.out) if pair[1].shard is not None]
    return _submit_missing(store, round, shards, scripts, attempt)


def _escalated(resources: MergeResources, last: Submission | None) -> MergeResources:
    """The resources, with four times as much of whatever the last merge job ran out of."""
    cause = logs.exit_cause(last.log(None)).cause if last else None
    if last and cause in (logs.MEMORY, logs.TIME_LIMIT):
        had = MergeResources(*last.options().get("needs", ()))
        more = MergeResources(4 * had.megabytes, had.seconds)
        if cause == logs.TIME_LIMIT:
            more = MergeResources(had.megabytes, 4 * had.seconds)
        return MergeResources(*map(max, resources, more))
    return resources


def _submit_missing(
    store: Checkpoints, round: Round, live: LiveTasks, scripts: Scripts, attempt: Attempt
) -> str:
    """Submits the chunks that are neither saved nor assigned to a `live` task.

    The queue must be read before the checkpoints: a task that ends in between has then saved.
    """
    inventory = store.inventory(round)
    inventory.remove_unusable(scripts.execution.say)
    live = [pair for pair in live if pair[0].assignment.get("round") == round.fingerprint]
    todo = np.setdiff1d(inventory.missing, chunks_of(live))
    if not len(todo) and _merge_follows(live):
        return f"Nothing to submit: the rest is in the queue, as {job_numbers(live)}."
    if not live:
        write_bytes(store.draft, b"")
    attempt = attempt._replace(missing=len(inventory.missing))
    submitter = Submitter(round, todo, scripts, attempt, inventory.slowdown(round))
    if scripts.request.dry_run:
        return submitter.dry_run()
    report = submitter.send(after=jobs_of(live))
    store.draft.unlink(missing_ok=True)
    return report


def _merge_follows(live: LiveTasks) -> bool:
    """Whether the newest submission in the queue still has its merge job there."""
    latest = max((each.number for each, _ in live), default=0)
    return any(each.number == latest and task.shard is None for each, task in live)


class Submitter:
    """Makes one submission: an array for the chunks `todo`, if there are any, and a merge job.

    The measured `slowdown` calibrates its forecast.
    """

    def __init__(
        self, round: Round, todo: np.ndarray, scripts: Scripts, attempt: Attempt, slowdown: float
    ) -> None:
        self.round, self.todo, self.scripts, self.say = round, todo, scripts, scripts.execution.say
        out, asked, work = scripts.out, allocation(scripts.request), round.work[todo]
        request = replace(scripts.request, cpus=asked.cpus)
        latest = max((each.number for each in submissions(out)), default=0)
        self.submission = Submission(out, latest + 1)
        self.count, self.attempt = 0, attempt
        limits = commands.time_limits(asked.partition, asked.cluster)
        limit = commands.parse_duration(asked.time) if asked.time else limits.default
        if limit and limits.longest and limit > limits.longest:
            self.say(f"--time is above the partition's limit of {duration(limits.longest)}.")
        if len(todo):
            largest = commands.largest_array(asked.cluster)
            self.count = shard_count(work, request, limit, largest, self.say)
            shards_later = min(wanted_shards(round.other_rounds[1], request, limit), largest)
            self._forecast(self.count * request.cpus, shards_later * request.cpus, slowdown)
        # Past the tasks' own limit there may be a QOS's, which SLURM doesn't show.
        allowed = max(limit or math.inf, MINIMUM_MERGE_RESOURCES.seconds)
        allowed = min(allowed, limits.longest or math.inf)
        seconds = min(scripts.resources.seconds + self.count, allowed)
        self.resources: MergeResources | None = scripts.resources._replace(seconds=max(seconds, 60))
        try:
            self.submission.folder.mkdir(parents=True)
        except OSError as error:
            raise RunError(f"Can't make {self.submission.folder}: {error.strerror}.") from error

    def _forecast(self, cores: int, cores_later: int, slowdown: float) -> None:
        """Later rounds get arrays of their own size. Waiting in the queue is not counted."""
        work, (_, later) = self.round.work[self.todo], self.round.other_rounds
        nominal = makespan(work.sum(), work.max(), cores) + later / max(cores_later, 1)
        most = max(cores, cores_later)
        for line in forecast(self.round, slowdown * nominal, len(work), most, saved=True):
            self.say(line)

    def dry_run(self) -> str:
        """Writes the scripts and returns their text, but submits nothing."""
        texts = [
            f"==> {self.submission.folder / name}\n{each.text()}" for name, each in self._write()
        ]
        return "\n".join([*texts, "Nothing was submitted."])

    def send(self, after: list[JobId]) -> str:
        """Submits both jobs, and returns a report. The merge job also waits for the jobs `after`.

        An account's or a QOS's limit on jobs shows only when sbatch refuses. The array is then
        halved until it fits.
        """
        while True:
            (name, script), *_ = self._write()
            jobs: list[JobId] = []
            try:
                if self.count:
                    jobs.append(commands.sbatch(self.submission.folder / name, script.flags))
                # If it starts at once, the merge job must find that it was sent.
                self.submission.write("jobs.json", jobs)
                merge = self._send_merge(after + jobs)
                break
            except InputError as error:
                if self.count <= 1 or not TOO_MANY_JOBS.search(str(error)):
                    if not self.submission.sent:
                        raise
                    raise RunError(
                        f"The merge job was refused ({error}). "
                        "When the shards end, run clusterbf merge."
                    ) from None
            # An array that just fits leaves no room for the merge job.
            commands.scancel(jobs)
            self.count //= 2
            self.say(f"The site refused so many jobs. Trying {self.count}.")
        self.submission.write("jobs.json", [*jobs, merge])
        array = "".join(f"{counted(self.count, 'shard')} as job {job.id}, and " for job in jobs)
        return f"Submitted {array}the merge as job {merge.id}. Logs: {self.submission.folder}"

    def _send_merge(self, after: list[JobId]) -> JobId:
        """Submits the merge job, with a task's resources if the site refuses its own.

        Some sites do so because they count no memory, or demand a GPU.
        """
        # With afterok, one failed task would leave the merge job pending for ever.
        ids = ":".join(job.id for job in after)
        dependency = [f"--dependency=afterany:{ids}"] * bool(ids)
        # Given several clusters, sbatch could choose one that doesn't know those jobs.
        dependency += [f"--clusters={job.cluster}" for job in after[-1:] if job.cluster]
        while True:
            name, script = self._write_merge()
            try:
                return commands.sbatch(self.submission.folder / name, [*script.flags, *dependency])
            except InputError as error:
                if self.resources is None or TOO_MANY_JOBS.search(str(error)):
                    raise
            self.resources = None

    def _write(self) -> list[tuple[str, Script]]:
        """Writes the submission's record and scripts, and returns the scripts by name."""
        submission, execution = self.submission, self.scripts.execution
        array = self.scripts.shard(submission.number, self.count)
        scripts = [("shard.sh", array)] if self.count else []
        shards = assign_chunks(self.round.work, self.todo, self.count)
        content = {"round": self.round.fingerprint, "attempt": self.attempt._asdict()}
        submission.write("shards.json", content | {"shards": shards})
        saving = {"checkpoint_every": execution.checkpoint_every, "force": execution.force}
        options = asdict(self.scripts.request) | saving | {"needs": self.scripts.resources}
        submission.write("options.json", options)
        for name, script in scripts:
            write_bytes(submission.folder / name, os.fsencode(script.text()))
        return [*scripts, self._write_merge()]

    def _write_merge(self) -> tuple[str, Script]:
        script = self.scripts.merge(self.submission.number, self.resources)
        write_bytes(self.submission.folder / "merge.sh", os.fsencode(script.text()))
        return "merge.sh", script
