"""Independent draws from the posterior over all models."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from clusterbf.engine.cores import usable_cores
from clusterbf.engine.partial import Partial
from clusterbf.engine.plan import Plan
from clusterbf.engine.walker import Walker


def draw_models(
    plan: Plan,
    total: Partial,
    pair: int,
    count: int,
    rng: np.random.Generator,
    workers: int | None = None,
) -> np.ndarray:
    """Model indices: each draw picks a chunk by its mass, and a chunk is walked once for all."""
    log_mass = total.chunk_mass[np.argsort(total.chunks), pair]
    mass = np.exp(log_mass - log_mass.max())
    chunks, shares = rng.choice(len(mass), count, p=mass / mass.sum()), rng.random(count)
    walker, models, stop = Walker(plan), np.empty(count, np.int64), np.zeros(1, np.int64)

    def resolve(chunk: int) -> None:
        mine = chunks == chunk
        models[mine] = walker.locate(chunk, pair, log_mass[chunk], shares[mine], stop)

    with ThreadPoolExecutor(workers or usable_cores()) as pool:
        try:
            list(pool.map(resolve, np.unique(chunks).tolist()))
        finally:
            stop[0] = 1
    return models
