"""The steps of a batch, which the Python interface and the command line share.

A batch is planned anew at each start. Its job has the analyses that neither the file at --out nor
the logs beside it hold as finished. So failed analyses run again, and may be corrected first.
"""

import io
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from clusterbf._util.files import same_file
from clusterbf._util.hdf import Nested
from clusterbf.analysis.batch_results import BatchResults
from clusterbf.backends.choice import on_backend
from clusterbf.backends.slurm.submissions import busy_error, visible_tasks
from clusterbf.batch import spool
from clusterbf.batch.analyses import FILE_KEYS, GROUPS, Batch, Options, batch_of, canonical
from clusterbf.batch.fingerprints import contents_hash, fingerprints
from clusterbf.batch.job import BatchJob, file_at
from clusterbf.engines.choice import unpack_job
from clusterbf.errors import InputError
from clusterbf.io.digest import digest
from clusterbf.options import (
    BatchOptions,
    Execution,
)
from clusterbf.run.checkpoints import BATCH_ENGINE, Checkpoints, folder_of
from clusterbf.run.job import Job, Round
from clusterbf.run.rounds import OpenPool, run_rounds, run_with_checkpoints
from clusterbf.store.batch import BatchFile, Metadata
from clusterbf.store.file import check_destination

MakeBatch = Callable[[], tuple[Batch, float | None]]
"""Returns the batch, and the nominal seconds of each analysis if those are known and alike."""
# Nominal seconds on one core: for any analysis, and for each byte of its input.
_SECONDS, _SECONDS_PER_BYTE = 0.05, 5e-8


def any_checkpoints(out: Path) -> Checkpoints:
    """The checkpoint folder of the result file `out`, for a batch or a single analysis."""

    def unpack(packed: Nested) -> Job:
        if packed["engine"] == BATCH_ENGINE:
            return BatchJob.unpack(packed, folder_of(out))
        return unpack_job(packed)

    return Checkpoints(out, unpack)


def prepare_batch(options: Mapping[str, Any]) -> tuple[MakeBatch, Execution]:
    """Checks the options that the analyses share. Under MPI only rank 0 makes the batch."""
    asked, execution = BatchOptions.among(options), Execution.among(options)
    for group in GROUPS:
        group.among(options)
    if not asked.asked:
        raise InputError("Give the analyses, as a dict or a batch table, or else responses=.")
    if execution.out and isinstance(asked.batch, str) and same_file(execution.out, asked.batch):
        raise InputError(f"--out is the batch table, {execution.out}. Choose another name.")
    return partial(_make_batch, asked, canonical(options)), execution


def _make_batch(asked: BatchOptions, common: Mapping[str, Any]) -> tuple[Batch, float | None]:
    if asked.responses is None:
        return batch_of(asked.batch, common), None
    from clusterbf.batch.shared_table import shared_table

    table = shared_table(asked.responses, common)
    return table.batch, table.seconds_each()


def plan(make_batch: MakeBatch, folder: Path, out: Path | None = None) -> BatchJob:
    """The job of all the analyses, the longest first, so that the workers end together."""
    batch, each = make_batch()
    taken = os.stat(out) if out and out.exists() else None
    settings, keys, seconds = [], [], np.empty(len(batch.names))
    for number, (name, found) in enumerate(zip(batch.names, fingerprints(batch), strict=True)):
        if taken and any(os.path.samestat(taken, file) for file in found.files):
            raise InputError(f"--out is a file that {name} reads, {out}. Choose another name.")
        settings.append(found.settings)
        keys.append(found.key)
        seconds[number] = each or _seconds(batch.options(number), found.files)
    inputs, todo = digest(repr((batch.names, keys))), np.argsort(-seconds, kind="stable")
    return BatchJob(batch, tuple(settings), tuple(keys), inputs, seconds, todo, folder)


def _seconds(options: Options, files: list[os.stat_result]) -> float:
    arrays = (options.get(name) for name in (*FILE_KEYS, "X"))
    size = sum(each.st_size for each in files) + 8 * sum(getattr(a, "size", 0) for a in arrays)
    return _SECONDS + _SECONDS_PER_BYTE * size


def _without_finished(job: BatchJob, finished: list[Metadata]) -> BatchJob:
    """A file whose path or time has changed still counts, if its bytes are the same.

    So does a result from --mismatch stop under another --mismatch, as that found nothing to act on.
    """
    if not finished:
        return job
    by_name, keys, todo = defaultdict(list), list(job.keys), []
    for metadata in finished:
        by_name[metadata.name].append(metadata)
    under_stop = [each.settings for each in fingerprints(job.batch.without("mismatch"))]

    def is_same(number: int, metadata: Metadata) -> bool:
        return metadata.key == job.keys[number] or (
            metadata.settings in (job.settings[number], under_stop[number])
            and metadata.contents == contents_hash(job.batch.options(number))
        )

    for number in job.todo.tolist():
        if same := [each for each in by_name[job.batch.names[number]] if is_same(number, each)]:
            keys[number] = same[0].key
        else:
            todo.append(number)
    return replace(job, keys=tuple(keys), todo=np.array(todo, np.int64))


def resumed(make_batch: MakeBatch, execution: Execution) -> tuple[Checkpoints, BatchJob | None]:
    """The store, and the job for what is left, or None if the file at --out has it all.

    While SLURM works on this very batch, the job is the one that it was given.
    """
    assert execution.out is not None
    store, out, force = any_checkpoints(execution.out), execution.out, execution.force
    check_destination(out, "", force=True)
    job, stored = plan(make_batch, store.folder, out), None
    with suppress(InputError):  # `Checkpoints.begin` deals with those of another release.
        stored = round.job if (round := store.current()) else None
    if stored and (live := visible_tasks(out, execution.say)):
        if not (isinstance(stored, BatchJob) and stored.inputs == job.inputs):
            raise busy_error(out, live)
        return store, stored
    saved = file.analyses if (file := file_at(out, force)) else []
    logged = [each.metadata for each in spool.logged(store.folder)]
    job = _without_finished(job, [each for each in saved + logged if not each.error])
    if not force:
        job.check_has(saved, out)
        job.check_has(logged, store.folder)
    if not (len(job.todo) or store.begun()) and [each.name for each in saved] == [*job.batch.names]:
        execution.say(f"{out} already holds these analyses. To run them again, add --force.")
        return store, None
    if isinstance(stored, BatchJob):
        with store.claimed():
            store.discard_plan()
    return store, job


def solve_batch(make_batch: MakeBatch, execution: Execution, share: bool = True) -> BatchResults:
    """Runs or resumes the batch on its backend. `share` is as in `analysis.pipeline.solve`."""

    def drive(open_pool: OpenPool) -> BatchResults:
        if execution.out is None:
            with tempfile.TemporaryDirectory() as folder, io.BytesIO() as image:
                job = plan(make_batch, Path(folder))
                run_rounds(Round.first(job), open_pool, execution).write(image)
                return BatchResults(BatchFile(image.getvalue()))
        store, left = resumed(make_batch, execution)
        if left:
            if live := visible_tasks(store.out, execution.say):
                raise busy_error(store.out, live)
            run_with_checkpoints(store, left.analysis, lambda: left, open_pool, execution)
        return BatchResults(BatchFile(store.out))

    return on_backend(drive, execution, share, preload="clusterbf.analysis.preload")
