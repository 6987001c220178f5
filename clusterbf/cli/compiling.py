"""`clusterbf compile`: fills the cache of compiled kernels, by planning runs without doing them."""

import platform
from collections.abc import Iterator
from typing import Any

from clusterbf.cli.job import gather_options, only_set
from clusterbf.cli.parameters import RUN_OPTIONS, DataOrJob, takes
from clusterbf.errors import InputError
from clusterbf.options import BatchOptions, Settings

_TYPICAL_RUNS: tuple[tuple[int, dict[str, Any]], ...] = (
    (8, {}),
    (23, {}),
    (28, {}),
    (28, {"tolerance": 1e-9}),
    (70, {"max_size": 2}),
    (8, {"method": "sample"}),
    (8, {"method": "sample", "family": "binomial", "formula": "I(y > 0) ~ ."}),
)
"""The numbers of terms, and the options, whose plans between them need the common kernels: those of
small and large enumerations, of pruning, of a size cap, of MCMC and of logistic fits.
"""


@takes(*RUN_OPTIONS)
def compile_ahead(source: DataOrJob = None, **given: Any) -> None:
    """Compile the kernels for this type of processor: those of one run, or the common ones."""
    from clusterbf.analysis.pipeline import make_job, prepare, with_method

    if source is None and set(only_set(given)) - {"quiet"}:
        raise InputError("These options describe a run: give its data or job file too.")
    _check_cache()
    for options in [gather_options(source, given)] if source else _typical_runs(given):
        if BatchOptions.among(options).asked:
            raise InputError(
                "compile takes one analysis. Give it one that is typical of the batch."
            )
        make_problem, execution = prepare(options, submitted=True)
        problem = make_problem()
        make_job(problem, execution)
        if problem.method == "exact":
            # Where a cluster would enumerate every model, `run` alone may prune or sample.
            alone = with_method(problem, Settings.among(options), execution)
            if alone is not problem:
                make_job(alone, execution)
    execution.say(f"The kernels are ready for nodes like {platform.node()}.")


def _typical_runs(given: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Their options, on random data."""
    import numpy as np
    import pandas as pd

    for terms, options in _TYPICAL_RUNS:
        names = ["y", *(f"x{j}" for j in range(terms))]
        data = pd.DataFrame(np.random.default_rng(0).normal(size=(100, terms + 1)), columns=names)
        yield {"data": data, "formula": "y ~ .", "quiet": given["quiet"], **options}


def _check_cache() -> None:
    """Raises an InputError if the cache can't be written, since compiling ahead is then in vain."""
    import tempfile

    from clusterbf.kernel.common import loading
    from clusterbf.kernel.full import entries

    home = loading.cache_file(entries).parent
    try:
        home.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home).close()
    except OSError as error:
        raise InputError(
            f"The kernels can't be kept in {home}: {error.strerror}. Set CLUSTERBF_CACHE to a "
            "folder that you can write to, and that the nodes see."
        ) from None
