"""How far a run has come, for `clusterbf status` and `cancel`."""

from pathlib import Path
from typing import Any

from clusterbf._util.messages import analyses_text, count_text
from clusterbf.analysis.resume import problem_of
from clusterbf.backends.slurm.queue import queue_state
from clusterbf.batch.job import BatchJob
from clusterbf.batch.pipeline import any_checkpoints
from clusterbf.engines.choice import result_of
from clusterbf.report.document import for_json
from clusterbf.run.rounds import check_finished
from clusterbf.run.status import Status, round_status
from clusterbf.store.batch import BatchFile
from clusterbf.store.file import is_batch, read


def progress_of(out: Path) -> tuple[Status, str, dict[str, Any]]:
    """The status of the run for `out`, on any backend, and its size as text and for JSON."""
    store = any_checkpoints(out)
    if round := store.current():
        status = round_status(store, round, queue_state(out))
        if isinstance(round.job, BatchJob):
            return status, round.job.subject, {"analyses": len(round.job.batch.names)}
        return status, *_models(problem_of(round).space.count)
    check_finished(store)
    if is_batch(out):
        count, finished = len((file := BatchFile(out)).analyses), len(file.numbers)
        note = f"{analyses_text(count - finished)} failed. clusterbf show lists the errors."
        status = Status("finished", count, done=count, notes=(note,) * (finished < count))
        return status, analyses_text(count), {"analyses": count, "errors": count - finished}
    result = result_of(read(out))
    chunks = result.estimate.record.chunks
    return Status("finished", chunks, done=chunks), *_models(result.models)


def _models(count: int) -> tuple[str, dict[str, Any]]:
    return f"{count_text(count)} models", {"models": for_json(count)}
