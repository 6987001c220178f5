"""Static load balancing: the number of shards in an array, and the chunks of each."""

import heapq
import math

import numpy as np

from clusterbf._util.messages import Say, counted, duration
from clusterbf.errors import InputError
from clusterbf.options import SlurmRequest

TARGET_SHARD_SECONDS = 600.0
"""Long beside a task's start-up, and short enough to slip into a busy queue."""


def assign_chunks(work: np.ndarray, chunks: np.ndarray, count: int) -> list[list[int]]:
    """Splits the `chunks` into `count` shards by the longest-processing-time-first rule.

    In order of decreasing `work`, each chunk goes to the shard with the least so far. Ties are
    broken at random, with a fixed seed. In their own order, one shard would get all the chunks with
    some term and another all those without, and the errors of the estimates would not average out.
    """
    chunks = np.random.default_rng(0).permutation(chunks)
    shards: list[list[int]] = [[] for _ in range(count)]
    loads = [(0.0, index) for index in range(count)]
    for chunk in chunks[np.argsort(-work[chunks], kind="stable")].tolist():
        load, index = loads[0]
        heapq.heapreplace(loads, (load + work[chunk], index))
        shards[index].append(chunk)
    return [sorted(shard) for shard in shards]


def wanted_shards(work: float, request: SlurmRequest, limit: float | None) -> int:
    """--shards, or as many as take ten minutes or half the time `limit` each."""
    each = min(TARGET_SHARD_SECONDS, (limit or math.inf) / 2)
    return request.shards or math.ceil(work / request.cpus / each)


def shard_count(
    work: np.ndarray, request: SlurmRequest, limit: float | None, largest: int, say: Say
) -> int:
    """The wanted number, but at most that of the chunks, and the site's `largest` array."""
    if not largest:
        raise InputError("This site allows no job arrays. Use one job, as in slurm/mpi.sh.")
    seconds, wanted = work.sum() / request.cpus, wanted_shards(work.sum(), request, limit)
    count = min(max(wanted, 1), largest, len(work))
    if request.shards and count < wanted:
        reason = "the site's largest array" if count == largest else "one for each chunk"
        say(f"Using {counted(count, 'shard')}, not {wanted}: {reason}.")
    if limit and seconds / count > limit:
        say(
            f"A shard needs about {duration(seconds / count)}, and its limit is {duration(limit)}. "
            f"What is left is submitted again, up to {counted(request.retries, 'time')}. "
            "More --time or --cpus would spare that."
        )
    return count
