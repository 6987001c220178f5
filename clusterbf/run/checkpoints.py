"""Checkpoints: the folder RESULT.h5.checkpoints, from which a stopped run resumes.

    plan-HASH.h5           the job: its problem, and the division into chunks. A successor has a
                           second, with a higher serial number, until it has taken over
    round-HASH.h5          the total of the rounds before the current one, if there were any
    part-WRITER-HASH.h5    some chunks of the current round, and their partial
    output-…               what a job writes for itself, in `Job.receive`

WRITER is "run", or SUBMISSION.INDEX for a shard of a SLURM array. The .h5 files are immutable
and content-addressed: each is written once, by an atomic rename, and HASH is the SHA-256 of its
bytes. So damage shows before HDF5 reads a byte, and no writer can spoil another's file.

Correctness doesn't rest on locks, which many network file systems lack. A reader takes only parts
that share no chunk, so each chunk counts once, whatever a crash or a second writer has left.
"""

import hashlib
import io
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import h5py
import locket
import numpy as np

from clusterbf._util import hdf
from clusterbf._util.files import remove_if_possible, write_bytes
from clusterbf._util.messages import Say
from clusterbf.errors import InputError, RunError
from clusterbf.run.job import FinishedChunks, Job, Round, RunLabels
from clusterbf.run.timing import Timing, pooled
from clusterbf.version import __version__

RUN_WRITER = "run"
"""The name under which a driver of all the chunks writes, as against a SLURM shard."""
OUTPUT_PREFIX = "output-"
BATCH_ENGINE = "batch"
"""What the plan of a batch has in place of an engine's name."""
MERGE_LOCK_SECONDS = 600
"""How long a process waits for the lock while another may be merging a round."""
_MAX_LISTINGS = 10
_PARTIALS_IN_MEMORY = 16

T = TypeVar("T")


class Checkpoint(NamedTuple):
    """An intact part file, its chunks and their timing, and when it was written (Unix time)."""

    path: Path
    chunks: np.ndarray
    timing: Timing
    written: float

    @property
    def writer(self) -> str:
        return self.path.name.split("-")[1]


@dataclass(frozen=True)
class Inventory:
    """What the folder holds of one round.

    parts      intact files that share no chunk
    damaged    files whose checksum is wrong
    redundant  intact files that overlap with `parts`, or are of another round
    missing    the chunks that `parts` lack
    """

    parts: list[Checkpoint]
    damaged: list[Path]
    redundant: list[Path]
    missing: np.ndarray

    def slowdown(self, round: Round) -> float:
        """The measured seconds for each nominal one, over these parts and the earlier rounds."""
        return pooled([round.timing, *(part.timing for part in self.parts)]).slowdown()

    def remove_unusable(self, say: Say) -> None:
        for path in self.damaged:
            say(f"{path} is damaged: its work will be done again.")
        for path in self.damaged + self.redundant:
            remove_if_possible(path)


def folder_of(out: Path) -> Path:
    return out.with_name(out.name + ".checkpoints")


class Checkpoints:
    """The checkpoint folder of the result file `out`. `unpack` is the inverse of `Job.pack`.

    Two marker files allow another analysis to replace the stored one without --force:
    `input_error` holds the message of a worker that found the input bad, and `draft` says that no
    SLURM job was submitted for the plan, as after a dry run.
    """

    def __init__(self, out: Path, unpack: Callable[[hdf.Nested], Job]) -> None:
        self.out, self.unpack = out, unpack
        self.folder = folder_of(out)
        self.input_error, self.draft = self.folder / "refusal.txt", self.folder / "draft"
        self.lock, self._lock_left = self.folder / "lock", False

    @contextmanager
    def claimed(self, timeout: float = 1) -> Iterator[None]:
        """Makes the folder and holds its advisory lock, where the file system has locks.

        Raises an InputError if another run still holds the lock after `timeout` seconds.
        """
        try:
            self.folder.mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Can't make {self.folder}: {error.strerror}. Choose another --out."
            ) from error
        with ExitStack() as stack:
            stack.callback(self._remove_if_empty)
            try:
                with suppress(OSError):
                    stack.enter_context(locket.lock_file(self.lock, timeout=timeout))
            except locket.LockError:
                raise InputError(
                    f"Another run is working on {self.out}. Wait for it, or choose another --out."
                ) from None
            yield

    def _remove_if_empty(self) -> None:
        """Finishes `remove` once the lock is released.

        NFS keeps a deleted file, and so its folder, until the file is closed. Windows and SMB
        don't delete an open file at all.
        """
        if self._lock_left:
            self._lock_left = False
            remove_if_possible(self.lock)
        with suppress(OSError):
            self.folder.rmdir()

    def in_use(self) -> bool:
        """Whether a run holds the lock at this moment."""
        try:
            with suppress(OSError), locket.lock_file(self.lock, timeout=0):
                pass
        except locket.LockError:
            return True
        return False

    def begun(self) -> bool:
        """Whether there is any file of an unfinished run, intact or not."""
        return os.path.isdir(self.folder) and (any(self.folder.glob("*.h5")) or self.holds_work())

    def has_plan(self) -> bool:
        """Whether there is a plan file, intact or not."""
        return any(self.folder.glob("plan-*.h5"))

    def holds_work(self) -> bool:
        """Whether any computed chunk is stored."""
        return bool(self._work_files()) or any(self.folder.glob(f"{OUTPUT_PREFIX}*"))

    def replaceable(self) -> bool:
        """Whether another analysis may take the folder without --force."""
        return self.input_error.exists() or (self.draft.exists() and not self.holds_work())

    def raise_input_error(self) -> None:
        """Raises the InputError that a worker has recorded, if there is one."""
        if self.input_error.exists():
            raise InputError(self.input_error.read_text("utf-8"))

    def current(self) -> Round | None:
        """The round that the stored job has come to, or None if there is no intact plan."""
        plans = sorted(self._contents("plan-*.h5"), key=lambda plan: plan["serial"])
        if not plans:
            return None
        jobs = {plan["fingerprint"]: self.unpack(plan["job"]) for plan in plans}
        round = self._latest(jobs, plans[0])
        for plan in plans:
            if plan["serial"] and plan["labels"] == round.labels:
                job = jobs[plan["fingerprint"]]
                round = replace(round, successor=None if job is round.job else job)
        return round

    def _latest(self, jobs: dict[str, Job], first_plan: hdf.Nested) -> Round:
        """The last stored round of any of the `jobs`, or else the first of that plan."""
        stored = [each for each in self._contents("round-*.h5") if each["job"] in jobs]
        if not stored:
            first = Round.first(jobs[first_plan["fingerprint"]])
            return replace(first, inherited=RunLabels(*first_plan["labels"]))
        last = max(stored, key=lambda each: each["number"])
        job, timing, labels = jobs[last["job"]], Timing(**last["timing"]), last["labels"]
        before = job.unpack_partial(last["before"])
        return Round(job, last["number"], before, timing, RunLabels(*labels))

    def _contents(self, pattern: str) -> list[hdf.Nested]:
        found = self._read_each(pattern, lambda path: (file := _open(path)) and hdf.read(file))
        return [content for path in sorted(found) if (content := found[path])]

    def _read_each(self, pattern: str, read: Callable[[Path], T]) -> dict[Path, T]:
        """A live writer replaces files while we read, so this lists them until none is new."""
        found: dict[Path, T] = {}
        for _ in range(_MAX_LISTINGS):
            if not (new := set(self.folder.glob(pattern)) - set(found)):
                break
            for path in new:
                with suppress(FileNotFoundError):
                    found[path] = read(path)
        return found

    def begin(
        self,
        analysis: str,
        make_job: Callable[[], Job],
        force: bool,
        say: Say,
        predecessor: str = "",
    ) -> Round:
        """The round at which this analysis was stopped, or else the first of a new, stored job.

        `analysis` is the job's hash of that name, and `make_job` is called only if the job is not
        stored. If the analysis `predecessor` is, the job becomes its successor, in one write.
        Files of any other analysis or release raise an InputError, or with `force` are discarded.
        """
        round = self._resumable({analysis, predecessor}, force)
        for marker in self.input_error, self.draft:
            marker.unlink(missing_ok=True)
        if round is None:
            if self._discard("plan-*.h5"):
                say(f"The plan in {self.folder} is damaged, and is made again.")
            job = make_job()
            plan = self._write_plan(job, Round.first(job).labels, serial=0)
            round = self._latest({job.fingerprint: job}, plan)
        else:
            for path in [path for path in self.folder.glob("round-*.h5") if not _open(path)]:
                say(f"{path} is damaged: the rounds that it held will be done again.")
                path.unlink()
            round.job.compile(say)
            if round.last_job.analysis != analysis:
                job, serials = make_job(), [plan["serial"] for plan in self._contents("plan-*.h5")]
                self._write_plan(job, round.labels, max(serials) + 1)
                say("The stopped run goes on from its checkpoints, to the new precision.")
                round = self.current() or round
        if force:
            for path in list(self.folder.glob("part-*.h5")):
                try:
                    _read_checkpoint(path, round)
                except InputError:
                    path.unlink()
        return round

    def _write_plan(self, job: Job, labels: RunLabels, serial: int) -> hdf.Nested:
        heading = {"fingerprint": job.fingerprint, "labels": labels, "serial": serial}
        self._write("plan", heading | {"job": job.pack()})
        return heading

    def _resumable(self, analyses: set[str], force: bool) -> Round | None:
        if self.replaceable():
            self._discard("*.h5")
        try:
            round = self.current()
            if round and round.last_job.analysis not in analyses:
                raise InputError(
                    f"{self.folder} holds an unfinished run with other data or settings. Repeat "
                    "that run's command, choose another --out, or discard it with --force."
                )
        except InputError:
            if not force:
                raise
            self._discard("*.h5")
            return None
        return round

    def hand_over(self, round: Round, say: Say) -> Round:
        """The round with which to go on: this one, or at once the first of its successor.

        Saved chunks are of use only once their round is whole. So a round that has any is finished
        first, unless its rest is more work than all that the successor needs without it.
        """
        if not round.successor:
            return round
        inventory, skipped = self.inventory(round), round.skipped()
        if inventory.parts:
            if round.work[inventory.missing].sum() <= skipped.work_to_end:
                return round
            say("The last round is left unfinished: that precision comes sooner without it.")
        self.advance(skipped)
        return skipped

    def advance(self, round: Round) -> None:
        """Stores the start of a round, and then deletes the files of earlier rounds and jobs."""
        job, earlier = round.job, self._work_files()
        content = {
            "job": job.fingerprint,
            "labels": round.labels,
            "number": round.number,
            "before": job.pack_partial(round.before),
            "timing": round.timing._asdict(),
        }
        for path in set(earlier) - {self._write("round", content)}:
            remove_if_possible(path)
        if len(plans := list(self.folder.glob("plan-*.h5"))) > 1:
            for path in plans:
                with suppress(FileNotFoundError):
                    if (file := _open(path)) and hdf.read(file["fingerprint"]) != job.fingerprint:
                        remove_if_possible(path)

    def write_part(self, writer: str, round: Round, done: FinishedChunks) -> Path:
        content = {
            "analysis": round.labels.analysis,
            "round": round.fingerprint,
            "chunks": done.chunks,
            "partial": round.job.pack_partial(done.partial),
            "timing": done.timing._asdict(),
        }
        return self._write(f"part-{writer}", content)

    def _write(self, label: str, content: dict[str, Any]) -> Path:
        image = hdf.image(content, {"version": __version__})
        path = self.folder / f"{label}-{hashlib.sha256(image).hexdigest()}.h5"
        write_bytes(path, image)
        return path

    def inventory(self, round: Round, writer: str = "*") -> Inventory:
        """Verifies the part files of one writer, or of all, and picks disjoint ones, largest first.

        Raises an InputError if one is of another analysis.
        """
        found = self._read_each(f"part-{writer}-*.h5", lambda path: _read_checkpoint(path, round))
        intact = [part for part in found.values() if part]
        parts, redundant, done = [], [], np.zeros(round.chunks, bool)
        for part in sorted(intact, key=lambda part: (-len(part.chunks), part.path)):
            if len(part.chunks) and not done[part.chunks].any():
                parts.append(part)
                done[part.chunks] = True
            else:
                redundant.append(part.path)
        damaged = sorted(path for path, part in found.items() if not part)
        return Inventory(parts, damaged, redundant, np.flatnonzero(~done))

    def discard_work(self) -> None:
        """Deletes every computed chunk and round, and keeps the plan."""
        for path in self._work_files():
            path.unlink()

    def discard_plan(self) -> None:
        """Deletes all but a job's own output, for one that can plan the rest from that."""
        self._discard("*.h5")

    def remove(self) -> None:
        """Deletes the folder."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self._lock_left = self.lock.exists()

    def _work_files(self) -> list[Path]:
        return [*self.folder.glob("round-*.h5"), *self.folder.glob("part-*.h5")]

    def _discard(self, pattern: str) -> bool:
        """Returns whether there was anything to delete."""
        paths = list(self.folder.glob(pattern))
        for path in paths:
            path.unlink(missing_ok=True)
        return bool(paths)


class CheckpointWriter:
    """Restores one writer's part files of a round, and adds to them.

    A `shard` restores only its own files. Without one, it takes over those of every writer.

    Files are compacted as in a log-structured merge tree: a new file absorbs the latest ones until
    the one before it has at least twice its chunks. Of N chunks, each is then written O(log N)
    times, and there are O(log N) files.
    """

    def __init__(
        self, store: Checkpoints, round: Round, say: Say, shard: str | None = None
    ) -> None:
        self.store, self.round, self.name = store, round, shard or RUN_WRITER
        inventory = store.inventory(round, shard or "*")
        self.restored = merge_checkpoints(round, inventory.parts)
        inventory.remove_unusable(say)
        self.saved = [(self.restored, [part.path for part in inventory.parts])]
        self.unsaved = round.merge([])

    def add(self, part: FinishedChunks) -> None:
        """Holds finished chunks in memory until the next `save`."""
        self.unsaved = self.round.merge([self.unsaved, part])

    def save(self) -> None:
        """Writes one new file, and only then deletes those that it has absorbed."""
        size, keep = len(self.unsaved.chunks), len(self.saved)
        if not size:
            return
        while keep and len(self.saved[keep - 1][0].chunks) < 2 * size:
            keep -= 1
            size += len(self.saved[keep][0].chunks)
        absorbed = self.saved[keep:]
        whole = self.round.merge([*(part for part, _ in absorbed), self.unsaved])
        self.saved[keep:] = [(whole, [self.store.write_part(self.name, self.round, whole)])]
        self.unsaved = self.round.merge([])
        for _, paths in absorbed:
            for path in paths:
                remove_if_possible(path)


def merge_checkpoints(round: Round, parts: Sequence[Checkpoint]) -> FinishedChunks:
    """The merge of the files' partials. Only a few are in memory at a time."""
    held: list[FinishedChunks] = []
    for part in parts:
        file = _open(part.path)
        if file is None:
            raise RunError(f"{part.path} changed while it was read. Repeat the command.")
        partial = round.job.unpack_partial(hdf.read(file["partial"]))
        held.append(FinishedChunks(part.chunks, partial, part.timing))
        if len(held) == _PARTIALS_IN_MEMORY:
            held = [round.merge(held)]
    return round.merge(held)


def _open(path: Path) -> h5py.File | None:
    """The file, in memory, or None if its checksum is wrong. Raises for another release's."""
    content = path.read_bytes()
    if not path.stem.endswith(hashlib.sha256(content).hexdigest()):
        return None
    file = h5py.File(io.BytesIO(content))
    if (version := hdf.attribute(file, "version")) != __version__:
        raise InputError(
            f"{path} was written by clusterbf {version}, and this is {__version__}. "
            "Finish the run with that version, or discard its work and start again with --force."
        )
    return file


def _read_checkpoint(path: Path, round: Round) -> Checkpoint | None:
    """None if the file is damaged. One of another round or another plan counts as no chunks."""
    file = _open(path)
    if file is None:
        return None
    if hdf.read(file["analysis"]) != round.labels.analysis:
        raise InputError(
            f"{path} is of another problem, with other data or settings. Move it away."
        )
    of_this_round = hdf.read(file["round"]) == round.fingerprint
    chunks = file["chunks"][()] if of_this_round else np.zeros(0, int)
    return Checkpoint(path, chunks, Timing(**hdf.read(file["timing"])), path.stat().st_mtime)
