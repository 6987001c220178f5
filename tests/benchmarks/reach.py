"""What heredity and a tolerance save, on one core: python -m tests.benchmarks.reach

These times include the search, the plan and the tables, which is most of a run that prunes nearly
everything. The full enumeration of 2^40 models is extrapolated from every 64th of its chunks.
"""

import numpy as np

from tests.benchmarks.cases import Case, race
from tests.builders import job_design, planted_table, table_design


def clear_effects(n, p, count):
    effects = np.random.default_rng(2).permutation(p) < count
    return table_design(planted_table(n, 1.0 * effects, shared=0.0, noise=1.0))


def sampled_seconds(case):
    chunks = range(0, case.plan.chunks, 64)
    return case.seconds_for(chunks) * case.plan.chunks / len(chunks)


def whole(case, rounds=3):
    race([case], rounds)
    return case.start_up + case.seconds


def describe(case):
    bound = case.result.omitted_mass_bound
    evaluated = case.result.estimate.evaluated.sum()
    return (
        f"{evaluated:,} models evaluated, bound {bound:.1e}, forecast {case.plan.work.sum():.2f} s"
    )


def main():
    Case(job_design("ozone"), tolerance=1e-9).run()  # Compiles what the others need.

    ozone35 = job_design("ozone35")
    strong, free = whole(Case(ozone35, heredity="strong")), whole(Case(ozone35), 1)
    print(
        f"Ozone, 35 terms: {free:.1f} s, with strong heredity {strong:.2f} s: {free / strong:.0f} ×"
    )

    data = clear_effects(500, 40, 12)
    full, pruned = sampled_seconds(Case(data)), whole(case := Case(data, tolerance=1e-9))
    print(f"p = 40: {full:.0f} s, at 1e-9 {pruned:.2f} s: {full / pruned:,.0f} ×")
    print(f"  {describe(case)}")

    case = Case(clear_effects(2000, 60, 32), tolerance=1e-9)
    print(f"p = 60 at 1e-9: {whole(case):.2f} s\n  {describe(case)}")

    for name in ("ozone", "ozone35"):
        cases = Case(job_design(name)), Case(job_design(name), tolerance=1e-9)
        race(cases, 9 if name == "ozone" else 1)
        summing, start = (
            [getattr(case, part) for case in cases] for part in ("seconds", "start_up")
        )
        print(f"{name} at 1e-9: {summing[1] / summing[0] - 1:+.0%} of {summing[0]:.2f} s,", end=" ")
        print(f"start-up {start[1] - start[0]:+.2f} s")
        print(f"  {describe(cases[1])}")


if __name__ == "__main__":
    main()
