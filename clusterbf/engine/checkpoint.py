"""The folder beside a result that holds its plan and the chunks finished so far.

Every file is written once, in one step, and has the SHA-256 of its content in its name. So damage
shows before HDF5 reads a byte, and no writer can spoil another's file. A chunk counts once because
readers take only parts that share no chunk, whatever was left by a crash or a second writer.
"""

import hashlib
import io
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import h5py
import locket
import numpy as np

from clusterbf.engine.partial import Partial, empty, merge
from clusterbf.engine.plan import Plan
from clusterbf.engine.planner import make_plan
from clusterbf.engine.problem import Problem
from clusterbf.engine.progress import Say
from clusterbf.engine.storage import read_record, write_bytes, write_record
from clusterbf.errors import InputError, RunError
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
            path.unlink(missing_ok=True)


class Checkpoints:
    """The checkpoints of the result `out`.

    Two files mark a plan that another may replace: `refusal` holds the message of a walk that
    found the input bad, and `draft` says that nothing was submitted for it.
    """

    def __init__(self, out: Path) -> None:
        self.out = out
        self.folder = out.with_name(out.name + ".checkpoints")
        self.refusal, self.draft = self.folder / "refusal.txt", self.folder / "draft"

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
                    stack.enter_context(locket.lock_file(self.folder / "lock", timeout=patience))
            except locket.LockError:
                raise InputError(
                    f"Another run is working on {self.out}. Wait for it, or choose another --out."
                ) from None
            yield

    def _remove_if_empty(self) -> None:
        """NFS keeps a deleted lock file, and so its folder, until the file is closed."""
        with suppress(OSError):
            self.folder.rmdir()

    def begun(self) -> bool:
        return any(self.folder.glob("*.h5"))

    def replaceable(self) -> bool:
        unused = self.draft.exists() and not any(self.folder.glob("part-*"))
        return unused or self.refusal.exists()

    def in_use(self) -> bool:
        try:
            with suppress(OSError), locket.lock_file(self.folder / "lock", timeout=0):
                pass
        except locket.LockError:
            return True
        return False

    def stored_plan(self) -> Plan | None:
        for path in sorted(self.folder.glob("plan-*.h5")):
            with suppress(FileNotFoundError):
                if file := _open(path):
                    return read_record(file, Plan)
        return None

    def begin(self, problem: Problem, force: bool, chunk_bits: int | None, say: Say) -> Plan:
        """The plan of the run that was cut short, or else a new one, stored."""
        if self.replaceable():
            self._discard("*.h5")
        for marker in self.refusal, self.draft:
            marker.unlink(missing_ok=True)
        try:
            plan = self.stored_plan()
            if plan and plan.problem.fingerprint != problem.fingerprint:
                raise InputError(
                    f"{self.folder} holds an unfinished run with other data or settings. Repeat "
                    "that run's command, choose another --out, or discard it with --force."
                )
        except InputError:
            if not force:
                raise
            self._discard("*.h5")
            plan = None
        if plan is None:
            if self._discard("plan-*.h5"):
                say(f"The plan in {self.folder} is damaged, and is made again.")
            plan = make_plan(problem, chunk_bits)
            self.write("plan", plan, plan)
        if force:
            for path in list(self.folder.glob("part-*.h5")):
                try:
                    _part(path, plan)
                except InputError:
                    path.unlink()
        return plan

    def write(self, label: str, record: Plan | Partial, plan: Plan) -> Path:
        image = io.BytesIO()
        with h5py.File(image, "w") as file:
            file.attrs.update(
                version=__version__, analysis=plan.problem.fingerprint, plan=plan.fingerprint
            )
            write_record(file, record)
        path = self.folder / f"{label}-{hashlib.sha256(image.getbuffer()).hexdigest()}.h5"
        write_bytes(path, image.getbuffer())
        return path

    def survey(self, plan: Plan, writer: str = "*") -> Survey:
        """Checks the files of one writer, or of all. Raises if one is of another analysis."""
        found: dict[Path, Part | None] = {}
        # A live writer replaces files with larger ones while we read: list until none is new.
        for _ in range(10):
            for path in set(self.folder.glob(f"part-{writer}-*.h5")) - set(found):
                with suppress(FileNotFoundError):
                    found[path] = _part(path, plan)
            if set(self.folder.glob(f"part-{writer}-*.h5")) <= set(found):
                break
        whole = [part for part in found.values() if part]
        parts, spare, done = [], [], np.zeros(plan.chunks, bool)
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

    def remove_unless(self, pattern: str) -> None:
        """After bad input: a folder with no useful work would only block the mended command."""
        if self.refusal.exists() or not any(self.folder.glob(pattern)):
            self.remove()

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
    if (version := file.attrs["version"]) != __version__:
        raise InputError(
            f"{path} was written by clusterbf {version}, and this is {__version__}. "
            "Finish the run with that version, or start again with --force."
        )
    return file


def _part(path: Path, plan: Plan) -> Part | None:
    """None if the part is damaged, and no chunks if it is of the same problem cut another way."""
    file = _open(path)
    if file is None:
        return None
    if file.attrs["analysis"] != plan.problem.fingerprint:
        raise InputError(
            f"{path} is of another problem, with other data or settings. Move it away."
        )
    fits = file.attrs["plan"] == plan.fingerprint
    return Part(path, file["chunks"][()] if fits else np.zeros(0, int), path.stat().st_mtime)


def gather(problem: Problem, parts: Sequence[Part]) -> Partial:
    """The merge of the parts, read a few at a time."""
    held: list[Partial] = []
    for part in parts:
        file = _open(part.path)
        if file is None:
            raise RunError(f"{part.path} changed while it was read. Repeat the command.")
        held.append(read_record(file, Partial))
        if len(held) == 16:
            held = [merge(problem, held)]
    return merge(problem, held)


class Journal:
    """One writer's checkpoints: it takes up what was saved, and adds to it.

    A new file absorbs the latest ones until they are over twice its size. Of N chunks, each is
    then written O(log N) times, and there are O(log N) files.
    """

    def __init__(self, store: Checkpoints, plan: Plan, say: Say, shard: str | None = None) -> None:
        self.store, self.plan, self.label = store, plan, f"part-{shard or 'run'}"
        survey = store.survey(plan, shard or "*")
        self.restored = gather(plan.problem, survey.parts)
        survey.tidy(say)
        self.saved = [(self.restored, [part.path for part in survey.parts])]
        self.unsaved = empty(plan.problem)

    def add(self, partial: Partial) -> None:
        self.unsaved = merge(self.plan.problem, [self.unsaved, partial])

    def save(self) -> None:
        size, keep = len(self.unsaved.chunks), len(self.saved)
        if not size:
            return
        while keep and len(self.saved[keep - 1][0].chunks) < 2 * size:
            keep -= 1
            size += len(self.saved[keep][0].chunks)
        absorbed = self.saved[keep:]
        whole = merge(self.plan.problem, [*(partial for partial, _ in absorbed), self.unsaved])
        self.saved[keep:] = [(whole, [self.store.write(self.label, whole, self.plan)])]
        self.unsaved = empty(self.plan.problem)
        for _, paths in absorbed:
            for path in paths:
                path.unlink(missing_ok=True)
