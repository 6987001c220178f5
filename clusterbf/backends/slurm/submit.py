"""Cuts the missing chunks into shards, and submits them."""

import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

import numpy as np

from clusterbf._util.files import write_bytes
from clusterbf._util.messages import counted, duration
from clusterbf.backends.slurm import commands, endings
from clusterbf.backends.slurm.cancel import settled_tasks, without_blocked
from clusterbf.backends.slurm.commands import JobId
from clusterbf.backends.slurm.queue import blockage
from clusterbf.backends.slurm.records import (
    Attempt,
    Live,
    Submission,
    busy,
    chunks_of,
    job_numbers,
    jobs_of,
    last_sent,
    live_tasks,
    slurm_folder,
    submissions,
    visible_tasks,
)
from clusterbf.backends.slurm.scripts import (
    CLUSTERBF,
    Needs,
    Script,
    Scripts,
    allocation,
    ignored_flags,
)
from clusterbf.backends.slurm.sharing import shard_count, share_out
from clusterbf.errors import InputError, RunError
from clusterbf.options import Execution, Request
from clusterbf.run.checkpoints import Checkpoints
from clusterbf.run.forecast import forecast
from clusterbf.run.job import Job, Round

TOO_MANY_JOBS = re.compile("MaxSubmitJob|GrpSubmitJobs|job submit limit")

LITTLE = Needs()


def submit(
    store: Checkpoints,
    analysis: str,
    make_job: Callable[[], Job],
    execution: Execution,
    request: Request,
    program: Sequence[str] = CLUSTERBF,
    needs: Needs = LITTLE,
) -> str:
    """Begins or resumes the analysis, and returns what it did, in words."""
    for flag in ignored_flags(request):
        execution.say(
            f"Ignoring --sbatch={flag}. submit needs the jobs' numbers from sbatch, and keeps "
            f"their logs in {slurm_folder(store.out)}."
        )
    with store.claimed():
        live = settled_tasks(store.out)
        if not request.dry_run:
            live = without_blocked(store.out, live)
        stored = store.current() if live or request.dry_run else None
        if stored and stored.job.analysis != analysis:
            if live:
                raise busy(store.out, live)
            if not store.replaceable():
                raise InputError(
                    f"{store.folder} holds an unfinished run with other data or settings, and a "
                    "dry run discards nothing. Choose another --out."
                )
        force = execution.force and not request.dry_run
        round = store.begin(analysis, make_job, force, execution.say)
        needs = _raised(needs, last_sent(store.out))
        scripts = Scripts(store.out.absolute(), request, execution, program, needs)
        report = _submit_missing(store, round, live, scripts, Attempt())
    if request.dry_run or request.wait:
        return report
    return f"{report}\n{blockage(visible_tasks(store.out, execution.say))}".strip()


def submit_more(
    store: Checkpoints, round: Round, last: Submission, program: Sequence[str], attempt: Attempt
) -> str:
    """With the options of the `last` submission. The caller has claimed the store."""
    options = last.options()
    request, execution = Request.among(options), Execution.among(options)
    needs = _raised(Needs(*options.get("needs", ())), last)
    scripts = Scripts(store.out.absolute(), request, execution, program, needs)
    shards = [pair for pair in live_tasks(store.out) if pair[1].shard is not None]
    return _submit_missing(store, round, shards, scripts, attempt)


def _raised(needs: Needs, last: Submission | None) -> Needs:
    """Four times as much of whatever the last merge job ran out of."""
    cause = endings.ending(last.log(None)).cause if last else None
    if last and cause in (endings.MEMORY, endings.TIME_LIMIT):
        had = Needs(*last.options().get("needs", ()))
        more = Needs(4 * had.megabytes, had.seconds)
        if cause == endings.TIME_LIMIT:
            more = Needs(had.megabytes, 4 * had.seconds)
        return Needs(*map(max, needs, more))
    return needs


def _submit_missing(
    store: Checkpoints, round: Round, live: Live, scripts: Scripts, attempt: Attempt
) -> str:
    """`live` is read before the checkpoints: a task that ends in between has saved its chunks."""
    survey = store.survey(round)
    survey.tidy(scripts.execution.say)
    live = [pair for pair in live if pair[0].assignment.get("round") == round.fingerprint]
    todo = np.setdiff1d(survey.missing, chunks_of(live))
    if not len(todo) and _merge_follows(live):
        return f"Nothing to submit: the rest is in the queue, as {job_numbers(live)}."
    if not live:
        write_bytes(store.draft, b"")
    batch = Batch(round, todo, scripts, attempt._replace(missing=len(survey.missing)))
    if scripts.request.dry_run:
        return batch.rehearse()
    report = batch.send(after=jobs_of(live))
    store.draft.unlink(missing_ok=True)
    return report


def _merge_follows(live: Live) -> bool:
    latest = max((each.number for each, _ in live), default=0)
    return any(each.number == latest and task.shard is None for each, task in live)


class Batch:
    """One submission: an array for the chunks `todo`, if there are any, and a merge job."""

    def __init__(self, round: Round, todo: np.ndarray, scripts: Scripts, attempt: Attempt) -> None:
        self.round, self.todo, self.scripts, self.say = round, todo, scripts, scripts.execution.say
        out, asked, work = scripts.out, allocation(scripts.request), round.work[todo]
        request = replace(scripts.request, cpus=asked.cpus)
        self.record = Submission(
            out, max((each.number for each in submissions(out)), default=0) + 1
        )
        self.count, self.attempt = 0, attempt
        limits = commands.time_limits(asked.partition, asked.cluster)
        limit = commands.seconds(asked.time) if asked.time else limits.default
        if limit and limits.longest and limit > limits.longest:
            self.say(f"--time is above the partition's limit of {duration(limits.longest)}.")
        if len(todo):
            largest = commands.largest_array(asked.cluster)
            self.count = shard_count(work, request, limit, largest, self.say)
            for line in forecast(round, work, self.count * request.cpus, saved=True):
                self.say(line)
        # Past the tasks' own limit there may be a QOS's, which SLURM doesn't show.
        allowed = min(max(limit or math.inf, LITTLE.seconds), limits.longest or math.inf)
        seconds = min(scripts.needs.seconds + self.count, allowed)
        self.needs: Needs | None = scripts.needs._replace(seconds=max(seconds, 60))
        try:
            self.record.folder.mkdir(parents=True)
        except OSError as error:
            raise RunError(f"Can't make {self.record.folder}: {error.strerror}.") from error

    def rehearse(self) -> str:
        texts = [f"==> {self.record.folder / name}\n{each.text()}" for name, each in self._write()]
        return "\n".join([*texts, "Nothing was submitted."])

    def send(self, after: list[JobId]) -> str:
        """An account's or QOS's limit on jobs shows only when sbatch refuses."""
        while True:
            (name, script), *_ = self._write()
            jobs: list[JobId] = []
            try:
                if self.count:
                    jobs.append(commands.sbatch(self.record.folder / name, script.flags))
                # If it starts at once, the merge job must find that it was sent.
                self.record.write("jobs.json", jobs)
                merge = self._send_merge(after + jobs)
                break
            except InputError as error:
                if self.count <= 1 or not TOO_MANY_JOBS.search(str(error)):
                    if not self.record.sent:
                        raise
                    raise RunError(
                        f"The merge job was refused ({error}). "
                        "When the shards end, run clusterbf merge."
                    ) from None
            # An array that just fits leaves no room for the merge job.
            commands.scancel(jobs)
            self.count //= 2
            self.say(f"The site refused so many jobs. Trying {self.count}.")
        self.record.write("jobs.json", [*jobs, merge])
        array = "".join(f"{counted(self.count, 'shard')} as job {job.id}, and " for job in jobs)
        return f"Submitted {array}the merge as job {merge.id}. Logs: {self.record.folder}"

    def _send_merge(self, after: list[JobId]) -> JobId:
        """A site may refuse its own sizes, as one does that counts no memory or demands a GPU."""
        # With afterok, one failed task would leave the merge job pending for ever.
        ids = ":".join(job.id for job in after)
        dependency = [f"--dependency=afterany:{ids}"] * bool(ids)
        # Given several clusters, sbatch could choose one that doesn't know those jobs.
        dependency += [f"--clusters={job.cluster}" for job in after[-1:] if job.cluster]
        while True:
            name, script = self._write_merge()
            try:
                return commands.sbatch(self.record.folder / name, [*script.flags, *dependency])
            except InputError as error:
                if self.needs is None or TOO_MANY_JOBS.search(str(error)):
                    raise
            self.needs = None

    def _write(self) -> list[tuple[str, Script]]:
        record, execution = self.record, self.scripts.execution
        scripts = [("shard.sh", self.scripts.shard(record.number, self.count))] * bool(self.count)
        shards = share_out(self.round.work, self.todo, self.count)
        content = {"round": self.round.fingerprint, "attempt": self.attempt._asdict()}
        record.write("shards.json", content | {"shards": shards})
        saving = {"checkpoint_every": execution.checkpoint_every, "force": execution.force}
        options = asdict(self.scripts.request) | saving | {"needs": self.scripts.needs}
        record.write("options.json", options)
        for name, script in scripts:
            write_bytes(record.folder / name, os.fsencode(script.text()))
        return [*scripts, self._write_merge()]

    def _write_merge(self) -> tuple[str, Script]:
        script = self.scripts.merge(self.record.number, self.needs)
        write_bytes(self.record.folder / "merge.sh", os.fsencode(script.text()))
        return "merge.sh", script
