"""What heredity and a tolerance save, on one core: python -m tests.benchmarks.reach

These times include the search, the plan and the tables, which is most of a run that skips nearly
everything. The full walk of 2^40 models is extrapolated from every 64th of its chunks.
"""

import time

import numpy as np

from clusterbf.engine.driver import Reducer
from clusterbf.engine.posterior import posterior
from tests.benchmarks.cases import Case, design, job, race, table


def clear_effects(n, p, count):
    effects = np.random.default_rng(2).permutation(p) < count
    return design(table(n, 1.0 * effects, shared=0.0, noise=1.0))


def sampled_seconds(case):
    chunks, reducer = np.arange(0, case.plan.chunks, 64), Reducer(case.plan, None)
    began = time.thread_time()
    for chunk in chunks.tolist():
        reducer.add(case.walker.walk(chunk, reducer.floor))
    return (time.thread_time() - began) * case.plan.chunks / len(chunks)


def whole(case, rounds=3):
    race([case], rounds)
    return case.start_up + case.seconds


def describe(case):
    bound = posterior(case.total, 0, case.problem.pairs[0][1]).omitted_mass_bound
    walked = case.total.walked.sum()
    return f"{walked:,} models walked, bound {bound:.1e}, forecast {case.plan.work.sum():.2f} s"


def main():
    Case(job("hald")).run()

    strong, free = whole(Case(job("ozone35"), heredity="strong")), whole(Case(job("ozone35")), 1)
    print(
        f"Ozone, 35 terms: {free:.1f} s, with strong heredity {strong:.2f} s: {free / strong:.0f} ×"
    )

    data = clear_effects(500, 40, 12)
    full, skipping = sampled_seconds(Case(data)), whole(case := Case(data, tolerance=1e-9))
    print(f"p = 40: {full:.0f} s, at 1e-9 {skipping:.2f} s: {full / skipping:,.0f} ×")
    print(f"  {describe(case)}")

    case = Case(clear_effects(2000, 60, 32), tolerance=1e-9)
    print(f"p = 60 at 1e-9: {whole(case):.2f} s\n  {describe(case)}")

    for name in ("ozone", "ozone35"):
        cases = Case(job(name)), Case(job(name), tolerance=1e-9)
        race(cases, 9 if name == "ozone" else 1)
        walk, start = ([getattr(case, part) for case in cases] for part in ("seconds", "start_up"))
        print(f"{name} at 1e-9: walk {walk[1] / walk[0] - 1:+.0%} of {walk[0]:.2f} s,", end=" ")
        print(f"start-up {start[1] - start[0]:+.2f} s")
        print(f"  {describe(cases[1])}")


if __name__ == "__main__":
    main()
