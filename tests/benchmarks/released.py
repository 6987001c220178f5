"""The full enumeration beside that of release 0.1.0: python -m tests.benchmarks.released

The release is taken from git, and waits in a process of its own while this one has its turn. Both
use one core.
"""

import argparse
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd

from clusterbf.design.build import build_design
from tests.benchmarks.cases import Case
from tests.benchmarks.kernel import space_tables
from tests.builders import ROOT, job_options

RELEASE = "5e58131"
SERVE = """
import pickle, sys
from tests.benchmarks.cases import Case, build_design
while sys.stdin.buffer.peek():
    formula, frame, settings = pickle.load(sys.stdin.buffer)
    case = Case(build_design(formula, frame), **settings)
    for _ in range(2):
        case.run()
    print(case.nanoseconds, flush=True)
"""


def job(name, terms=None):
    options = job_options(name)
    return options["formula"], pd.read_csv(options["data"]).iloc[:, :terms]


def problems():
    """Each with its cases. The first of them is the plain enumeration."""
    others = {"exact averaging": {"average": True}, "tess1": {"prior": "tess1"}}
    tables = space_tables()
    yield (
        "Ozone, 27 terms",
        {label: (*job("ozone"), settings) for label, settings in ({"robust": {}} | others).items()},
    )
    yield "Simulated, 30 terms", {"robust": (*job("simulated"), {})}
    yield "Growth, the first 30 terms", {"robust": (*job("growth", 32), {})}
    cases = {label: ("y ~ .", frame, settings) for label, (frame, settings) in tables.items()}
    plain = cases["25 numeric terms"][:2]
    yield "n = 200", cases | {label: (*plain, settings) for label, settings in others.items()}


def compare(release, rounds):
    def released(*case):
        pickle.dump(case, release.stdin)
        release.stdin.flush()
        return float(release.stdout.readline())

    print(f"{'ns a model':32}   0.1.0     now  as fast  beside the plain case of 0.1.0")
    for title, cases in problems():
        ours = [Case(build_design(*case[:2]), **case[2]) for case in cases.values()]
        theirs = np.full(len(ours), np.inf)
        for _ in range(rounds):
            for j, case in enumerate(cases.values()):
                theirs[j] = min(theirs[j], released(*case))
                for _ in range(2):
                    ours[j].run()
        print(title)
        for label, old, case in zip(cases, theirs, ours, strict=True):
            new = case.nanoseconds
            print(
                f"  {label:30}{old:8.2f}{new:8.2f}{old / new:9.2f}{new / theirs[0]:8.2f}",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, folder = parser.parse_args().rounds, ROOT / "build" / RELEASE
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    with subprocess.Popen(
        [sys.executable, "-c", SERVE],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(folder)},
    ) as release:
        compare(release, rounds)


if __name__ == "__main__":
    main()
