"""Peak memory and processor time on awkward shapes: python -m tests.benchmarks.memory [name ...]

Each case runs in a process of its own, on one core. It is fitted, summarised, saved, loaded and
asked every other kind of question. A step's memory is the process's peak resident size so far.
Give parts of the cases' names to run only those.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import clusterbf as cbf
from tests.builders import fit, planted_table


def numbers(n, p):
    return planted_table(n, np.r_[1, 1, np.zeros(p - 2)], shared=0, noise=1)


def factors(n, p, *levels, effect=0.3):
    """p numeric columns, and factors f0, f1, … whose levels' effects have this sd."""
    data, rng = numbers(n, p), np.random.default_rng(1)
    for j, count in enumerate(levels):
        level = rng.permutation(n) % count
        data[f"f{j}"] = level
        data["y"] += rng.normal(0, effect, count)[level]
    return data


CASES = {
    "300 levels, 5 numbers": (partial(factors, 3000, 5, 300), {}),
    "300 levels, 12 numbers": (partial(factors, 3000, 12, 300), {}),
    "300 levels that matter, 12 numbers": (partial(factors, 3000, 12, 300, effect=1), {}),
    "300 levels that matter, 26 numbers": (partial(factors, 3000, 26, 300, effect=1), {}),
    "3 x 100 levels, 12 numbers": (partial(factors, 3000, 12, 100, 100, 100), {}),
    "300 levels always, 26 numbers": (partial(factors, 600, 26, 300), {"always": "factor(f0)"}),
    "600 levels, 4 numbers": (partial(factors, 3000, 4, 600), {}),
    "12,500 terms, up to 1": (partial(numbers, 100, 12_500), {"max_size": 1}),
    "50,000 terms, up to 1": (partial(numbers, 100, 50_000), {"max_size": 1}),
    "12,500 terms, up to 2": (partial(numbers, 100, 12_500), {"max_size": 2}),
    "50,000 terms, up to 2": (partial(numbers, 100, 50_000), {"max_size": 2}),
    **{f"20 rows, {p} terms": (partial(numbers, 20, p), {}) for p in range(18, 26)},
}


def questions(result, data):
    rows, terms = data[:100], list(result.terms[:2] + result.terms[-1:])
    result.coefficients, result.covariance, result.joint_inclusion, result.to_dict()
    result.covariance_of(terms), result.any_of(terms), result.probability(terms[:1])
    result.draws(), result.intervals()
    result.predict(rows), result.residuals(rows), result.score(rows)


def measure(name):
    make, options = CASES[name]
    fit(numbers(30, 5), workers=1, method=options.get("method", "auto"))  # Loads the kernel.
    data = make()
    grouping = [name for name in data if name.startswith("f")]
    formula = "y ~ ." + "".join(f" - {name} + factor({name})" for name in grouping)
    print(f"{name:44}{data.memory_usage().sum() / 1e6:6.0f}", end="", flush=True)

    def step(action):
        start = time.process_time()
        answer = action()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        megabytes = peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
        print(f"{time.process_time() - start:8.1f} s{megabytes:6.0f} MB", end="", flush=True)
        return answer

    result = step(lambda: fit(data, formula, workers=1, **options))
    step(result.summary)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "result.h5"
        step(lambda: result.save(path))
        result = None
        step(lambda: questions(cbf.load(path), data))
    print(flush=True)


def main():
    steps = "fit", "summary", "save", "load and ask"
    print(f"{'table, MB':>50}" + "".join(f"{step:>19}" for step in steps), flush=True)
    for name in CASES:
        if any(part in name for part in sys.argv[1:] or [""]):
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                process.submit(measure, name).result()


if __name__ == "__main__":
    main()
