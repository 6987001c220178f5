"""Compares the JSON of jobs/ozone.toml with the reference inclusion probabilities."""

import csv
import json
import sys
from pathlib import Path

reference = Path(__file__).parents[1] / "tests" / "reference" / "ozone27.csv"
rows = list(csv.DictReader(reference.read_text().splitlines()))
posteriors = json.loads(Path(sys.argv[1]).read_text())["posteriors"]
assert posteriors
for posterior in posteriors:
    pair = posterior["prior"], posterior["model_prior"]
    right = [float(row["inclusion"]) for row in rows if (row["prior"], row["model_prior"]) == pair]
    found = posterior["inclusion"].values()
    error = max(abs(a - b) for a, b in zip(sorted(found), sorted(right), strict=True))
    assert error < 1e-8, f"{pair} is off by {error}"
