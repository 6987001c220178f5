"""A SIMULATION of runs and a batch on 10,000 workers: python -m tests.benchmarks.scale

The planner, driver, reducer, checkpoints and result file are the real ones, and their processor
time moves the clock. So does each message, at the cost that `messages` measures for the backend,
and each process's copy of the job. The workers, the network and start-up are not real.

A chunk of the enumeration takes its estimated time, give or take 20%, and returns made-up sums,
best models and draws. The sampler's short rounds are really run, and timed. In a long one each
subchain takes its estimated time, give or take 20%, and returns a short run's sums, rescaled.

A batch's regions differ fourfold in their variants. Each takes its estimated time, give or take
50%, and returns one real region's record. The last step, which writes the result, is left out.
"""

import argparse
import heapq
import itertools
import pickle
import resource
import sys
import tempfile
import time
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from math import comb
from pathlib import Path
from unittest.mock import patch

import numpy as np

from clusterbf._util import blas
from clusterbf._util.messages import say_nothing
from clusterbf.analysis.build import build_problem
from clusterbf.analysis.pipeline import prepare
from clusterbf.backends.dask.pool import DaskPool
from clusterbf.backends.mpi.ranks import MpiPool
from clusterbf.backends.worker import serialize_job
from clusterbf.batch import spool
from clusterbf.batch.analyses import batch_of
from clusterbf.batch.job import BatchPartial, LoggedBatch
from clusterbf.batch.pipeline import plan as plan_batch
from clusterbf.batch.worker import BatchWorker
from clusterbf.design.arrays import design_from_arrays
from clusterbf.engines.common.exponential_race import DRAWS
from clusterbf.engines.common.partial import ScoredModels, empty
from clusterbf.engines.full.job import FullEnumeration
from clusterbf.engines.full.planner import make_plan
from clusterbf.engines.mcmc.job import McmcJob
from clusterbf.engines.mcmc.state import CHAINS
from clusterbf.engines.mcmc.sums import UNIT
from clusterbf.options import Execution, Settings
from clusterbf.run import driver
from clusterbf.run.checkpoints import Checkpoints
from clusterbf.run.rounds import run_with_checkpoints
from tests.benchmarks.messages import costs
from tests.builders import JOBS
from tests.genotypes import Region

POOLS = {"mpi": MpiPool, "dask": DaskPool}
BYTES_A_SECOND = 1.25e9
"""Of the driver's network link: 10 Gbit."""
UNKNOWN_WEIGHT = 1000
"""How many times the planner's bound all the models weigh. Early draws are so many too many."""
SHORT_SCANS = 2048


class Cluster:
    """Stands in for the driver's pool, clock and queue of answers.

    Each worker has its own queue, and a task goes to the shortest, as under MPI.
    """

    def __init__(self, job, do, workers, threads, backend, cost):
        self.do, self.cost, self.message_seconds = do, cost, POOLS[backend].message_seconds
        self.cores = self.usable = workers
        self.now = (
            len(serialize_job(job)) * (workers / threads) * max(cost.per_byte, 1 / BYTES_A_SECOND)
        )
        self.free_at, self.load = np.zeros(workers), np.zeros(workers, np.int8)
        self.running, self.order = [], itertools.count()
        self.tasks, self.worked, self.idle = 0, 0.0, 0.0
        self.since = time.thread_time()

    def monotonic(self):
        self.now -= self.since - (since := time.thread_time())
        self.since = since
        return self.now

    @contextmanager
    def off_the_clock(self):
        self.monotonic()
        yield
        self.since = time.thread_time()

    def submit(self, chunks, hint):
        worker, task = int(self.load.argmin()), Future()
        with self.off_the_clock():
            self.now += self.cost.each / 2
            seconds, answer = self.do(chunks, hint)
            self.load[worker] += 1
            end = self.free_at[worker] = max(self.free_at[worker], self.now) + seconds
            heapq.heappush(self.running, (end, next(self.order), worker, task, answer))
            self.tasks, self.worked = self.tasks + 1, self.worked + seconds
        return task

    def get(self, timeout):
        with self.off_the_clock():
            end, _, worker, task, answer = heapq.heappop(self.running)
            self.load[worker] -= 1
            task.set_result(partial := answer())
            per_byte = max(self.cost.per_byte, 1 / BYTES_A_SECOND)
            self.idle += max(end - self.now, 0)
            self.now = max(end, self.now) + self.cost.each / 2
            self.now += per_byte * len(pickle.dumps(partial))
        return task

    def put(self, task):
        """`get` knows which is next."""

    def empty(self):
        return True


def made_up_enumeration(plan):
    """All chunks weigh alike, so every one has best models and draws until the thresholds rise."""
    problem, rng = plan.problem, np.random.default_rng(0)
    nothing = empty(plan)

    @cache
    def counts(size, depth):
        row = [0] * size + [comb(depth, more) for more in range(depth + 1)]
        return np.pad(row, (0, problem.p + 1 - len(row)))

    def earliest(log_rate, threshold, most):
        count = min(rng.poisson(min(np.exp(log_rate - threshold), 2 * most)), most)
        score = log_rate - np.log(rng.exponential(size=count).cumsum())
        models = rng.integers(2**problem.p, size=count)
        ranks = np.bitwise_count(models).astype(np.int64)
        return ScoredModels(
            np.zeros(count, np.int64), models, score, score, np.full(count, 0.5), ranks
        )

    def partial(chunks, hint):
        nodes = zip(np.bitwise_count(plan.prefixes[chunks]), plan.depths[chunks], strict=True)
        evaluated = sum(counts(int(size), int(depth)) for size, depth in nodes)
        log_rate = plan.log_mass_bound[0] + np.log(UNKNOWN_WEIGHT * len(chunks) / plan.chunks)
        total = (evaluated > 0)[None].astype(float)
        return replace(
            nothing,
            chunks=np.array(chunks),
            chunk_mass=np.zeros((len(chunks), 1)),
            evaluated=evaluated,
            scale=np.where(total, 0, -np.inf),
            total=total,
            inclusion=np.repeat(total[..., None] / 2, problem.p, axis=2),
            terms=np.arange(problem.p),
            top=earliest(log_rate, hint.top[0], problem.top),
            draws=earliest(log_rate, hint.draws[0], plan.draws),
        )

    def do(chunks, hint):
        return plan.work[chunks].sum() * rng.uniform(0.8, 1.2), lambda: partial(chunks, hint)

    return do


def made_up_chains(job, hours):
    """The errors are scaled so that the precision takes about so many core-hours."""
    compute, rng, stop = job.worker(say_nothing), np.random.default_rng(0), np.zeros(1, np.int64)
    short_runs = {}

    def short_run(round, plan):
        """One subchain of each chain, and the mean and standard deviation of their estimates."""
        if round not in short_runs:
            short = replace(plan, scans=SHORT_SCANS, subchains=1, chunks=CHAINS)
            parts = [compute([chunk], (round, [(0, short)]), stop) for chunk in range(CHAINS)]
            estimates = job.merge(parts).sums[0].inclusion
            mean = next(iter(short_runs.values()))[1] if short_runs else estimates.mean(axis=0)
            scans = 3600 * hours / plan.seconds * CHAINS * plan.subchains * plan.scans
            sd, largest = (
                estimates.std(axis=0),
                job.problem.precision * (scans / SHORT_SCANS) ** 0.5,
            )
            short_runs[round] = parts, mean, sd / sd.max() * 0.8 * largest / UNIT
        return short_runs[round]

    def subchain(chunk, round, plan):
        (parts, mean, sd), scale = short_run(round, plan), plan.scans / SHORT_SCANS
        part = parts[chunk % CHAINS]
        inclusion = (mean + sd * rng.normal(size=(1, len(sd))) / scale**0.5).astype(np.int64)
        work = (part.sums[0].work * scale).astype(np.int64)
        sums = part.sums[0]._replace(inclusion=inclusion, work=work)
        return replace(part, sums=(sums,), chains=part.chains[: chunk < CHAINS])

    def do(chunks, hint):
        round, plans = hint
        if not round or plans[0][1].subchains == 1:
            start, partial = time.thread_time(), compute(chunks, hint, stop)
            return time.thread_time() - start, lambda: partial
        plan = plans[0][1]
        seconds = len(chunks) * plan.seconds / plan.chunks * rng.uniform(0.8, 1.2)
        return seconds, lambda: job.merge([subchain(chunk, round, plan) for chunk in chunks])

    return do


def made_up_regions(job, folder):
    """The time of a real region of 1,000 variants sets the scale."""
    Region.simulated(2000, 1000).write(folder / "real")
    options = {"data": folder / "real.z", "ld": folder / "real.ld", "n": 2000, "average": False}
    worker = BatchWorker(batch_of({"real": options}, {}))
    for _ in range(2):
        start = time.thread_time()
        entry = worker.entry(0, job.metadata(0), np.zeros(1, np.int64))
    scale, rng = (time.thread_time() - start) / np.median(job.seconds), np.random.default_rng(0)
    record = spool.to_record(entry)

    def do(chunks, hint):
        seconds = job.seconds[job.todo[chunks]] @ rng.uniform(0.5, 1.5, len(chunks))
        return scale * seconds, lambda: BatchPartial(
            len(chunks), tuple(record[:-1] + record[-1:] for _ in chunks)
        )

    return do


def regions_job(count, folder):
    files = {f"r{i}": {"data": f"r{i}.z", "ld": f"r{i}.ld"} for i in range(count)}
    job = plan_batch(lambda: (batch_of(files, {"n": 2000}), None), folder)
    seconds = 0.05 + 0.45 * 4 ** np.random.default_rng(0).uniform(-1, 1, count)
    return replace(job, seconds=seconds, todo=np.argsort(-seconds))


class MeasuredCheckpoints(Checkpoints):
    peak = 0

    def write_part(self, *arguments):
        path = super().write_part(*arguments)
        self.peak = max(self.peak, sum(each.stat().st_size for each in self.folder.iterdir()))
        return path


def simulate(name, job, cluster):
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(driver, "time", cluster),
        patch.object(driver, "SimpleQueue", lambda: cluster),
        patch.object(LoggedBatch, "save"),
        blas.one_thread(),
    ):
        store = MeasuredCheckpoints(Path(folder, "result.h5"), None)
        quiet = Execution(quiet=True)
        run_with_checkpoints(
            store, job.analysis, lambda: job, lambda _: nullcontext(cluster), quiet
        )
    seconds = cluster.monotonic()
    print(
        f"{name:14} {cluster.tasks:8,} {seconds:8.1f} {cluster.worked / seconds:9,.0f} "
        f"{cluster.worked / seconds / cluster.cores:11.1%} {1 - cluster.idle / seconds:12.0%} "
        f"{store.peak / 1e6:16.1f} {cluster.worked / 3600:11,.0f}",
        flush=True,
    )


def enumeration_of(terms, top):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, terms))
    design = design_from_arrays(X, X[:, :5].sum(axis=1) + 3 * rng.normal(size=200))
    settings = Settings(top=top, average=False, model_prior="scott-berger")
    plan = make_plan(build_problem(design, settings))
    return FullEnumeration(replace(plan, draws=DRAWS))


def sample_of(precision):
    data = {"data": JOBS / "data" / "growth.csv", "formula": "y ~ . - country"}
    return McmcJob(prepare(data | {"method": "sample", "precision": precision})[0]())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--terms", type=int, default=52, help="of the enumeration")
    parser.add_argument("--top", type=int, default=1000)
    parser.add_argument("--hours", type=float, default=1000, help="of the sampler, in all")
    parser.add_argument("--workers", type=int, default=10_000)
    parser.add_argument("--threads", type=int, default=1, help="workers in each process")
    parser.add_argument("--only", choices=["exact", "sample", "batch"])
    parser.add_argument("--regions", type=int, default=100_000)
    given = parser.parse_args()
    measured = costs()
    exact, sample = enumeration_of(given.terms, given.top), sample_of(1e-6)
    print(f"SIMULATION on {given.workers:,} workers")
    print(f"exact: 2^{given.terms} models in {exact.plan.chunks:,} chunks")
    print(f"sample: the growth data, made to take about {given.hours:,g} core-hours")
    print(f"batch: {given.regions:,} regions")
    print(
        "                  tasks  seconds  speed-up  efficiency  driver busy  checkpoints, MB",
        end="",
    )
    print("  core-hours")
    with tempfile.TemporaryDirectory() as folder:
        batch = regions_job(given.regions, Path(folder))
        ways = (
            ("exact", exact, made_up_enumeration(exact.plan)),
            ("sample", sample, made_up_chains(sample, given.hours)),
            ("batch", batch, made_up_regions(batch, Path(folder))),
        )
        for (name, job, do), backend in itertools.product(ways, filter(measured.get, POOLS)):
            if given.only in (None, name):
                cluster = Cluster(job, do, given.workers, given.threads, backend, measured[backend])
                simulate(f"{name}, {backend}", job, cluster)
                for log in Path(folder).glob("output-*"):
                    log.unlink()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"memory, at most: {memory / (1e6 if sys.platform == 'darwin' else 1e6 / 1024):.0f} MB")


if __name__ == "__main__":
    main()
