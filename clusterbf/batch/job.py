"""A batch as a Job of one round. `run.job.Job` describes the methods.

A worker's partial has whole analyses. The driver logs those as they arrive and keeps only their
count, and the last step copies them into the batch's file.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from clusterbf._util.files import replacing
from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say, analyses_text, listed
from clusterbf.batch import spool
from clusterbf.batch.analyses import Batch
from clusterbf.errors import InputError
from clusterbf.io.digest import digest
from clusterbf.run.checkpoints import BATCH_ENGINE
from clusterbf.run.job import Compute
from clusterbf.store import batch as batch_file
from clusterbf.store.batch import BatchFile, Entry, Metadata
from clusterbf.store.file import is_batch

PROCESS_SECONDS = 3.0
"""With less nominal work, starting a process for each core would cost more than it saves."""
_LOST = "Its output was lost, as in a crash of its node. Repeat the command to run it again."
_OVERWRITE = "Choose another --out, or replace it with --force (force=True in Python)."


class BatchPartial(NamedTuple):
    """A number of analyses, and their records until the driver has logged them."""

    analyses: int = 0
    records: tuple[bytes, ...] = ()


@dataclass(frozen=True, eq=False)
class BatchJob:
    """Chunk i is the analysis `todo[i]`. The others were finished by an earlier run.

    settings, keys  by analysis, as in the `Metadata` that its entry must have
    inputs          a hash of the names, the options and the files' status
    seconds         each analysis's nominal cost
    folder          where the drivers keep their logs
    """

    batch: Batch
    settings: tuple[str, ...]
    keys: tuple[str, ...]
    inputs: str
    seconds: np.ndarray
    todo: np.ndarray
    folder: Path

    advice, alternative = "a larger --precision, or --no-average", ""

    @cached_property
    def analysis(self) -> str:
        return digest([self.inputs, self.todo])

    @property
    def fingerprint(self) -> str:
        return self.analysis

    @property
    def subject(self) -> str:
        return analyses_text(len(self.batch.names))

    @property
    def holds_gil(self) -> bool:
        return bool(self.seconds[self.todo].sum() > PROCESS_SECONDS)

    def aim(self, before: BatchPartial) -> str:
        left = len(self.todo)
        return f"The other {left:,} of " * (left < len(self.batch.names)) + self.subject

    def work(self, before: BatchPartial) -> np.ndarray:
        return np.zeros(0) if before.analyses else self.seconds[self.todo]

    def other_rounds(self, before: BatchPartial) -> tuple[float, float]:
        return float(np.delete(self.seconds, self.todo).sum()), 0.0

    def hint(self, before: BatchPartial, since: BatchPartial) -> None:
        """The analyses learn nothing from one another."""

    def compile(self, say: Say) -> None:
        """For the first analysis, which is taken to be typical. Workers compile any others."""
        from clusterbf.batch.worker import BatchWorker

        with suppress(Exception):  # The error recurs on a worker, and is kept there.
            BatchWorker(self.batch).job(int(self.todo[0]))

    def worker(self, say: Say) -> Compute:
        from clusterbf.batch.worker import BatchWorker

        worker = BatchWorker(self.batch)

        def compute(chunks: Sequence[int], hint: None, stop: np.ndarray) -> BatchPartial | None:
            records = []
            for number in self.todo[list(chunks)].tolist():
                if stop[0] or not (entry := worker.entry(number, self.metadata(number), stop)):
                    return None
                records.append(spool.to_record(entry))
            return BatchPartial(len(records), tuple(records))

        return compute

    def metadata(self, number: int) -> Metadata:
        return Metadata(self.batch.names[number], self.keys[number], self.settings[number])

    @cached_property
    def _log(self) -> Path:
        return spool.new_log(self.folder)

    def receive(self, partial: BatchPartial) -> BatchPartial:
        spool.append(self._log, partial.records)
        return BatchPartial(partial.analyses)

    def merge(self, partials: Sequence[BatchPartial]) -> BatchPartial:
        return BatchPartial(sum(each.analyses for each in partials))

    def conclude(self, before: BatchPartial, whole: BatchPartial) -> BatchPartial:
        return whole

    def finish(self, total: BatchPartial) -> "LoggedBatch":
        return LoggedBatch(self)

    def provisional(self, total: BatchPartial) -> None:
        """Only the last step writes a file that can be read."""

    def continued(self, total: BatchPartial) -> BatchPartial:
        return total

    def pack(self) -> Nested:
        """Data in memory are left out: only SLURM runs a stored job, and its data are files."""
        batch = json.dumps(vars(self.batch), default=lambda _: None).encode()
        fields = {name: getattr(self, name) for name in _STORED}
        return {"engine": BATCH_ENGINE, "batch": np.frombuffer(batch, np.uint8), **fields}

    @classmethod
    def unpack(cls, packed: Nested, folder: Path) -> "BatchJob":
        batch = Batch(**json.loads(packed["batch"].tobytes()))
        return cls(batch, **{name: packed[name] for name in _STORED}, folder=folder)

    def pack_partial(self, partial: BatchPartial) -> Nested:
        return {"analyses": partial.analyses}

    def unpack_partial(self, packed: Nested) -> BatchPartial:
        return BatchPartial(packed["analyses"])

    def check_has(self, earlier: Sequence[Metadata], place: Path) -> None:
        """Raises an InputError unless the batch has every finished one of these analyses."""
        own = dict(zip(self.batch.names, self.keys, strict=True))
        known = {each.name for each in earlier if own.get(each.name) == each.key and not each.error}
        if others := sorted({each.name for each in earlier if not each.error} - known):
            raise InputError(
                f"{place} holds {analyses_text(len(others))} that this batch lacks, or has with "
                f"other data or settings: {listed(others)}. {_OVERWRITE}"
            )


_STORED = "settings", "keys", "inputs", "seconds", "todo"


def file_at(out: Path, force: bool) -> BatchFile | None:
    """The batch at `out`, if there is one. Without `force`, any other file is an InputError."""
    if force or not out.exists():
        return None
    if not is_batch(out):
        raise InputError(f"{out} exists, and is not the file of a batch. {_OVERWRITE}")
    return BatchFile(out)


class LoggedBatch(NamedTuple):
    """The outcome of a batch: its analyses are in the logs, or in the file of an earlier run."""

    job: BatchJob

    def save(self, path: Path, force: bool) -> None:
        if earlier := file_at(path, force):
            self.job.check_has(earlier.analyses, path)
        with replacing(path) as target:
            self.write(target, earlier)

    def write(self, target: BinaryIO, earlier: BatchFile | None = None) -> None:
        job, logged = self.job, dict[str, spool.Logged]()
        keys = dict(zip(job.batch.names, job.keys, strict=True))
        for each in spool.logged(job.folder):
            name, known = each.metadata.name, logged.get(each.metadata.name)
            if keys.get(name) == each.metadata.key and (not known or known.metadata.error):
                logged[name] = each
        numbers = earlier.numbers if earlier else {}
        kept = {name: numbers[name] for name in keys if name in numbers}
        widths = [each.name_bytes for each in logged.values()]

        def entries() -> Iterator[Entry]:
            copies = earlier.entries(kept.values()) if earlier else iter(())
            for number, name in enumerate(keys):
                if name in kept:
                    yield next(copies)
                elif name in logged:
                    yield logged[name].entry()
                else:
                    yield Entry(job.metadata(number)._replace(error=_LOST))

        batch_file.write(target, entries(), max([*widths, earlier.name_bytes if earlier else 1]))
