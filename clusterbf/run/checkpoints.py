"""The folder beside a result that holds its job and the chunks finished so far.

Every file is written once, in one step, and has the SHA-256 of its content in its name. So damage
shows before HDF5 reads a byte, and no writer can spoil another's file. A chunk counts once because
readers take only parts that share no chunk, whatever was left by a crash or a second writer.

    plan-HASH.h5           the job
    round-HASH.h5          the total of the rounds before the current one, if there were any
    part-WRITER-HASH.h5    some chunks of a round, and their partial
"""

import hashlib
import io
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import locket
import numpy as np

from clusterbf._util import hdf
from clusterbf._util.files import drop, write_bytes
from clusterbf._util.messages import Say
from clusterbf.errors import InputError, RunError
from clusterbf.run.job import Done, Job, Round
from clusterbf.version import __version__


class Part(NamedTuple):
    path: Path
    chunks: np.ndarray
    written: float


@dataclass(frozen=True)
class Survey:
    """Whole parts that share no chunk, the files that add nothing, and the chunks still missing."""

    parts: list[Part]
    damaged: list[Path]
    spare: list[Path]
    missing: np.ndarray

    def tidy(self, say: Say) -> None:
        for path in self.damaged:
            say(f"{path} is damaged: its work will be done again.")
        for path in self.damaged + self.spare:
            drop(path)


class Checkpoints:
    """The checkpoints of the result `out`. `unpack` is the inverse of the job's `pack`.

    Two files mark a plan that another may replace: `refusal` holds the message of a worker that
    found the input bad, and `draft` says that nothing was submitted for it.
    """

    def __init__(self, out: Path, unpack: Callable[[hdf.Nested], Job]) -> None:
        self.out, self.unpack = out, unpack
        self.folder = out.with_name(out.name + ".checkpoints")
        self.refusal, self.draft = self.folder / "refusal.txt", self.folder / "draft"
        self.lock, self._lock_left = self.folder / "lock", False

    @contextmanager
    def claimed(self, patience: float = 1) -> Iterator[None]:
        """Keeps a second run away, where the file system has locks. Safety doesn't rest on it."""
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
                    stack.enter_context(locket.lock_file(self.lock, timeout=patience))
            except locket.LockError:
                raise InputError(
                    f"Another run is working on {self.out}. Wait for it, or choose another --out."
                ) from None
            yield

    def _remove_if_empty(self) -> None:
        """NFS keeps a deleted lock file, and so its folder, until the file is closed.

        Windows and SMB don't delete an open file at all.
        """
        if self._lock_left:
            self._lock_left = False
            drop(self.lock)
        with suppress(OSError):
            self.folder.rmdir()

    def begun(self) -> bool:
        return any(self.folder.glob("*.h5"))

    def holds_work(self) -> bool:
        return any(self.folder.glob("part-*.h5")) or any(self.folder.glob("round-*.h5"))

    def replaceable(self) -> bool:
        return self.refusal.exists() or (self.draft.exists() and not self.holds_work())

    def raise_refusal(self) -> None:
        if self.refusal.exists():
            raise InputError(self.refusal.read_text("utf-8"))

    def in_use(self) -> bool:
        try:
            with suppress(OSError), locket.lock_file(self.lock, timeout=0):
                pass
        except locket.LockError:
            return True
        return False

    def current(self) -> Round | None:
        """The round that the stored job has come to, or None if no job is stored whole."""
        plan = next(self._contents("plan-*.h5"), None)
        return None if plan is None else self._latest(self.unpack(plan["job"]))

    def _latest(self, job: Job) -> Round:
        rounds = [
            Round(job, stored["number"], job.unpack_partial(stored["before"]))
            for stored in self._contents("round-*.h5")
            if stored["job"] == job.fingerprint
        ]
        return max(rounds, key=lambda each: each.number) if rounds else Round.first(job)

    def _contents(self, pattern: str) -> Iterator[hdf.Nested]:
        for path in sorted(self.folder.glob(pattern)):
            with suppress(FileNotFoundError):
                if file := _open(path):
                    yield hdf.read(file)

    def begin(self, analysis: str, make_job: Callable[[], Job], force: bool, say: Say) -> Round:
        """Where the run of this analysis was cut short, or else the start of a new job, stored."""
        if self.replaceable():
            self._discard("*.h5")
        try:
            round = self.current()
            if round and round.job.analysis != analysis:
                raise InputError(
                    f"{self.folder} holds an unfinished run with other data or settings. Repeat "
                    "that run's command, choose another --out, or discard it with --force."
                )
        except InputError:
            if not force:
                raise
            self._discard("*.h5")
            round = None
        for marker in self.refusal, self.draft:
            marker.unlink(missing_ok=True)
        for path in [path for path in self.folder.glob("round-*.h5") if round and not _open(path)]:
            say(f"{path} is damaged: the rounds that it held will be done again.")
            path.unlink()
        if round is None:
            if self._discard("plan-*.h5"):
                say(f"The plan in {self.folder} is damaged, and is made again.")
            job = make_job()
            self._write("plan", {"job": job.pack()})
            round = self._latest(job)
        else:
            round.job.compile(say)
        if force:
            for path in list(self.folder.glob("part-*.h5")):
                try:
                    _part(path, round)
                except InputError:
                    path.unlink()
        return round

    def advance(self, round: Round) -> None:
        """Stores the start of a round, in place of the files of the earlier ones."""
        earlier = [*self.folder.glob("round-*.h5"), *self.folder.glob("part-*.h5")]
        before = round.job.pack_partial(round.before)
        content = {"job": round.job.fingerprint, "number": round.number, "before": before}
        for path in set(earlier) - {self._write("round", content)}:
            drop(path)

    def write_part(self, writer: str, round: Round, done: Done) -> Path:
        labels = {"analysis": round.job.analysis, "round": round.fingerprint}
        content = {"chunks": done.chunks, "partial": round.job.pack_partial(done.partial)}
        return self._write(f"part-{writer}", labels | content)

    def _write(self, label: str, content: dict[str, Any]) -> Path:
        image = hdf.image(content, {"version": __version__})
        path = self.folder / f"{label}-{hashlib.sha256(image).hexdigest()}.h5"
        write_bytes(path, image)
        return path

    def survey(self, round: Round, writer: str = "*") -> Survey:
        """Checks the files of one writer, or of all. Raises if one is of another analysis."""
        found: dict[Path, Part | None] = {}
        # A live writer replaces files with larger ones while we read: list until none is new.
        for _ in range(10):
            for path in set(self.folder.glob(f"part-{writer}-*.h5")) - set(found):
                with suppress(FileNotFoundError):
                    found[path] = _part(path, round)
            if set(self.folder.glob(f"part-{writer}-*.h5")) <= set(found):
                break
        whole = [part for part in found.values() if part]
        parts, spare, done = [], [], np.zeros(round.chunks, bool)
        for part in sorted(whole, key=lambda part: (-len(part.chunks), part.path)):
            if len(part.chunks) and not done[part.chunks].any():
                parts.append(part)
                done[part.chunks] = True
            else:
                spare.append(part.path)
        damaged = sorted(path for path, part in found.items() if not part)
        return Survey(parts, damaged, spare, np.flatnonzero(~done))

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self._lock_left = self.lock.exists()

    def _discard(self, pattern: str) -> bool:
        paths = list(self.folder.glob(pattern))
        for path in paths:
            path.unlink(missing_ok=True)
        return bool(paths)


def _open(path: Path) -> h5py.File | None:
    """The file, in memory, or None if it is damaged."""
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


def _part(path: Path, round: Round) -> Part | None:
    """None if the part is damaged, and no chunks if it is of another round, or another cut."""
    file = _open(path)
    if file is None:
        return None
    if hdf.read(file["analysis"]) != round.job.analysis:
        raise InputError(
            f"{path} is of another problem, with other data or settings. Move it away."
        )
    fits = hdf.read(file["round"]) == round.fingerprint
    return Part(path, file["chunks"][()] if fits else np.zeros(0, int), path.stat().st_mtime)


def gather(round: Round, parts: Sequence[Part]) -> Done:
    """The merge of the parts, read a few at a time."""
    held: list[Done] = []
    for part in parts:
        file = _open(part.path)
        if file is None:
            raise RunError(f"{part.path} changed while it was read. Repeat the command.")
        held.append(Done(part.chunks, round.job.unpack_partial(hdf.read(file["partial"]))))
        if len(held) == 16:
            held = [round.merge(held)]
    return round.merge(held)
