"""The full enumeration on one core: python -m tests.benchmarks.kernel [PART ...]

The parts are peers, priors, spaces and threads. Each time is the best of several rounds, and leaves
out start-up.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from clusterbf._util.messages import say_nothing
from clusterbf.backends.threads import ThreadPool
from clusterbf.run.driver import Driver
from clusterbf.run.job import Round
from tests.benchmarks.cases import Case, race
from tests.builders import job_design, planted_table, table_design

PLAIN = ["berger", "hyper-g-n", "zellner-siow", "robust-2012", "hyper-g", "intrinsic"]
PLAIN += ["bric", "eb-local", "bic"]


def peer_rates():
    """Models a second of each R package that is installed, on the simulated example."""
    if not shutil.which("Rscript"):
        return {}
    frame = planted_table(60, np.repeat([0.0, 1, 2], 10))
    with tempfile.TemporaryDirectory() as folder:
        frame[["y", *frame.columns[:-1]]].to_csv(data := Path(folder, "data.csv"), index=False)
        lines = subprocess.check_output(["Rscript", Path(__file__).with_name("peers.R"), data])
    return {name: float(rate) for name, rate in (x.split(",") for x in lines.decode().splitlines())}


def peers(rounds):
    ozone, simulated = job_design("ozone"), job_design("simulated")
    large = table_design(planted_table(10**5, np.repeat([0.0, 1, 2], 10)))
    cases = {
        "simulated, n = 60": Case(simulated),
        "simulated, zellner-siow": Case(simulated, prior="zellner-siow"),
        "simulated, K = 10,000": Case(simulated, top=10_000),
        "simulated, n = 100,000": Case(large),
        "Ozone": Case(ozone),
        "Ozone, zellner-siow": Case(ozone, prior="zellner-siow"),
        "Ozone, K = 10,000": Case(ozone, top=10_000),
    }
    rates = peer_rates()
    race(cases.values(), rounds)
    print(*(f"{name}: {rate:,.0f} models a second" for name, rate in rates.items()), sep="\n")
    for label, case in cases.items():
        times = (f"{1e9 / case.nanoseconds / rate:8,.0f} × {name}" for name, rate in rates.items())
        print(f"{label:36}{case.nanoseconds:7.2f} ns", *times)


def compare(cases, rounds):
    """Each case's time for a model, beside the first's."""
    race(cases.values(), rounds)
    first = next(iter(cases.values())).nanoseconds
    for label, case in cases.items():
        print(f"{label:36}{case.nanoseconds:7.2f} ns {case.nanoseconds / first:6.2f} ×")


def priors(rounds):
    ozone = job_design("ozone")
    by_term = f"bernoulli({', '.join(map(str, np.linspace(0.2, 0.7, 27)))})"
    cases = {name: Case(ozone, prior=name) for name in ["robust", *PLAIN, "tess1", "tess2"]}
    cases["with uniform too"] = Case(ozone, model_prior=["scott-berger", "uniform"])
    cases["a probability for each term"] = Case(ozone, model_prior=by_term)
    cases["averaging"] = Case(ozone, average=True)
    compare(cases, rounds)


def space_tables():
    """Each with its settings."""
    effects, rng = np.resize([0.0, 0.3, 1], 25), np.random.default_rng(1)
    plain = planted_table(200, effects)

    def with_factors(count, levels):
        columns = {f"x{j}": rng.choice(list("abcd")[:levels], len(plain)) for j in range(count)}
        return plain.assign(**columns)

    dependent = plain.assign(x3=plain.x0, x7=plain.x1 + plain.x2, x20=plain.x4 - plain.x5)
    return {
        "25 numeric terms": (plain, {}),
        "three are four-level factors": (with_factors(3, 4), {}),
        "all are four-level factors": (with_factors(25, 4), {}),
        "three are dependent": (dependent, {}),
        "20 rows": (plain[:20], {"max_size": 25}),
        "14 rows": (plain[:14], {"max_size": 25}),
    }


def spaces(rounds):
    tables = space_tables().items()
    compare({name: Case(table_design(data), **given) for name, (data, given) in tables}, rounds)


def threads(rounds):
    data = planted_table(60, np.repeat([0.0, 1, 2], [12, 10, 10]))
    round, seconds = Round.first(Case(table_design(data)).job), {}
    for cores in rounds * (1, 2):
        with closing(ThreadPool(round.job, cores)) as pool:
            began = time.perf_counter()
            Driver(round, np.arange(round.chunks), None, np.inf, say_nothing).run(pool)
            seconds[cores] = min(seconds.get(cores, np.inf), time.perf_counter() - began)
    print(f"2^32 models: {seconds[1]:.2f} s on one thread, {seconds[1] / seconds[2]:.2f} × on two")


def main():
    parts = {part.__name__: part for part in (peers, priors, spaces, threads)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    for name in given.parts:
        print(f"\n{name}", flush=True)
        parts[name](given.rounds)


if __name__ == "__main__":
    main()
