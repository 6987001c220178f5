"""Cuts the missing chunks into shards, and submits them."""

import heapq
import math
import os
import re
import time
from pathlib import Path

import numpy as np

from clusterbf.backends.execution import Execution
from clusterbf.backends.slurm import commands
from clusterbf.backends.slurm.commands import Job, Task
from clusterbf.backends.slurm.records import (
    Submission,
    busy,
    chunks_of,
    job_numbers,
    live_tasks,
    submissions,
)
from clusterbf.backends.slurm.scripts import Request, Script, merge_script, shard_script
from clusterbf.engine.checkpoint import Checkpoints
from clusterbf.engine.plan import Plan
from clusterbf.engine.problem import Problem
from clusterbf.engine.progress import Say, counted, duration, forecast
from clusterbf.engine.storage import write_bytes
from clusterbf.engine.walker import compile_kernel
from clusterbf.errors import InputError, RunError

SHARD_SECONDS = 600.0
"""Long beside a task's start-up, and short enough to fill the gaps in a busy queue."""
TOO_MANY_JOBS = re.compile("MaxSubmitJob|GrpSubmitJobs|job submit limit")


def submit(problem: Problem, execution: Execution, request: Request, dry_run: bool) -> str:
    """Submits what is neither done nor in the queue, and returns what it did, in words."""
    assert execution.path is not None
    store = Checkpoints(execution.path.absolute())
    with store.claimed():
        live = _settled_tasks(store.out)
        stored = store.stored_plan() if live or dry_run else None
        if stored and stored.problem.fingerprint != problem.fingerprint:
            if live:
                raise busy(store.out, live)
            if not store.replaceable():
                raise InputError(
                    f"{store.folder} holds an unfinished run with other data or settings, and a "
                    "dry run discards nothing. Choose another --out."
                )
        compile_kernel(execution.say)
        force = execution.force and not dry_run
        plan = store.begin(problem, force, execution.chunk_bits, execution.say)
        # The queue is read first: a task that ends in between has then saved its chunks.
        survey = store.survey(plan)
        survey.tidy(execution.say)
        live = [pair for pair in live if pair[0].assignment["plan"] == plan.fingerprint]
        todo = np.setdiff1d(survey.missing, chunks_of(live))
        jobs = sorted({task.job for _, task in live})
        if not len(todo) and _merge_follows(live):
            return f"Nothing to submit: the rest is in the queue, as {job_numbers(jobs)}."
        if not live:
            write_bytes(store.draft, b"")
        batch = Batch(store.out, plan, todo, execution, request)
        if dry_run:
            return batch.rehearse()
        report = batch.send(after=jobs)
        store.draft.unlink(missing_ok=True)
        return report


def _settled_tasks(out: Path) -> list[tuple[Submission, Task]]:
    """A task that was just cancelled is COMPLETING while it saves. Its chunks are soon free."""
    for _ in range(120):
        live = live_tasks(out)
        if all(task.state != "COMPLETING" for _, task in live):
            break
        time.sleep(0.5)
    return live


def _merge_follows(live: list[tuple[Submission, Task]]) -> bool:
    latest = max((each.number for each, _ in live), default=0)
    return any(each.number == latest and task.shard is None for each, task in live)


def share_out(work: np.ndarray, chunks: np.ndarray, count: int) -> list[list[int]]:
    """Shards of nearly equal work: the longest chunk left goes to the lightest shard."""
    shards: list[list[int]] = [[] for _ in range(count)]
    loads = [(0.0, index) for index in range(count)]
    for chunk in chunks[np.argsort(-work[chunks], kind="stable")].tolist():
        load, index = loads[0]
        heapq.heapreplace(loads, (load + work[chunk], index))
        shards[index].append(chunk)
    return [sorted(shard) for shard in shards]


def shard_count(
    work: np.ndarray, request: Request, limit: float | None, largest: int, say: Say
) -> int:
    """Tasks of ten minutes, or of half their time `limit`, in an array of at most `largest`."""
    if not largest:
        raise InputError("This site allows no job arrays. Use one job, as in slurm/mpi.sh.")
    seconds = work.sum() / request.cpus
    wanted = request.shards or math.ceil(seconds / min(SHARD_SECONDS, (limit or math.inf) / 2))
    count = min(max(wanted, 1), largest, len(work))
    if request.shards and count < wanted:
        reason = "the site's largest array" if count == largest else "one for each chunk"
        say(f"Using {counted(count, 'shard')}, not {wanted}: {reason}.")
    if limit and seconds / count > limit:
        say(
            f"A shard needs about {duration(seconds / count)}, and its limit is {duration(limit)}. "
            "Raise --time or --cpus, or submit again each time that the jobs end."
        )
    return count


class Batch:
    """One submission: an array for the chunks `todo`, if there are any, and a merge job."""

    def __init__(
        self, out: Path, plan: Plan, todo: np.ndarray, execution: Execution, request: Request
    ) -> None:
        self.plan, self.todo, self.execution, self.request = plan, todo, execution, request
        self.record = Submission(
            out, max((each.number for each in submissions(out)), default=0) + 1
        )
        self.count = 0
        if len(todo):
            limit = commands.seconds(str(request.time or ""))
            limit = limit if request.time else commands.default_time(request.partition)
            largest = commands.largest_array()
            self.count = shard_count(plan.work[todo], request, limit, largest, execution.say)
            for line in forecast(plan, todo, self.count * request.cpus, saved=True):
                execution.say(line)
        try:
            self.record.folder.mkdir(parents=True)
        except OSError as error:
            raise RunError(f"Can't make {self.record.folder}: {error.strerror}.") from error

    def rehearse(self) -> str:
        texts = [f"==> {self.record.folder / name}\n{each.text()}" for name, each in self._write()]
        return "\n".join([*texts, "Nothing was submitted."])

    def send(self, after: list[Job]) -> str:
        jobs = [self._send_array()] if self.count else []
        self.record.write("jobs.json", jobs)
        name, script = self._write()[-1]
        # With afterok, one failed task would leave the merge job pending for ever.
        ids = ":".join(job.id for job in after + jobs)
        flags = [*script.flags, *[f"--dependency=afterany:{ids}"] * bool(ids)]
        try:
            merge = commands.sbatch(self.record.folder / name, flags)
        except InputError as error:
            raise RunError(
                f"The merge job was refused ({error}). When the shards end, run clusterbf merge."
            ) from None
        self.record.write("jobs.json", [*jobs, merge])
        array = "".join(f"{counted(self.count, 'shard')} as job {job.id}, and " for job in jobs)
        return f"Submitted {array}the merge as job {merge.id}. Logs: {self.record.folder}"

    def _send_array(self) -> Job:
        """An account's or QOS's limit on jobs shows only when sbatch refuses."""
        while True:
            name, script = self._write()[0]
            try:
                return commands.sbatch(self.record.folder / name, script.flags)
            except InputError as error:
                if self.count == 1 or not TOO_MANY_JOBS.search(str(error)):
                    raise
            self.count //= 2
            self.execution.say(f"The site refused so many jobs. Trying {self.count}.")

    def _write(self) -> list[tuple[str, Script]]:
        record, every = self.record, self.execution.checkpoint_every
        array = shard_script(record.out, record.number, self.count, self.request, every)
        scripts = [("shard.sh", array)] * bool(self.count)
        scripts.append(("merge.sh", merge_script(record.out, self.request, self.execution.force)))
        shards = share_out(self.plan.work, self.todo, self.count)
        record.write("shards.json", {"plan": self.plan.fingerprint, "shards": shards})
        for name, script in scripts:
            write_bytes(record.folder / name, os.fsencode(script.text()))
        return scripts
