"""Whole commands of batches, on two cores: python -m tests.benchmarks.batch [responses regions]

responses  Columns of one CSV table of 200 rows and 15 candidates, under every default.
regions    FINEMAP's text files for 1,001 variants of 20,000 people, as in `finemapping`. susieR's
           time leaves out R's start, and its files are read by data.table.

Memory is the peak of the driver alone.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from tests.benchmarks.finemapping import N, correlations, region, susie_sets


def run(name, folder, count, *arguments):
    command = sys.executable, "-m", "clusterbf", "run", *arguments, "--workers=2", "--quiet"
    out, began, peak = folder / f"{name}{count}.h5", time.perf_counter(), 0
    driver = psutil.Popen([*command, f"--out={out}"], cwd=folder, stdout=subprocess.DEVNULL)
    while driver.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, driver.memory_info().rss)
        time.sleep(0.05)
    seconds, size = time.perf_counter() - began, out.stat().st_size / count
    assert driver.wait() == 0
    print(
        f"{name:10}{count:7,}{seconds:7.1f} s{peak / 1e6:6.0f} MB{size / 1e3:8.1f} kB each",
        flush=True,
    )
    return seconds


def responses(folder):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 15))
    for count in 10, 1000, 10_000:
        effects = rng.normal(size=(15, count)) * (rng.random((15, count)) < 0.2)
        Y = pd.DataFrame(X @ effects / 2 + rng.normal(size=(200, count))).add_prefix("gene_")
        Y.join(pd.DataFrame(X).add_prefix("x")).round(6).to_csv(folder / "table.csv", index=False)
        run("responses", folder, count, "table.csv", "--responses=gene_*", "--formula=~ .")


def regions(folder):
    np.savetxt(folder / "region.ld", correlations(0, 0), "%.6g")
    for number in range(100):
        region(number).finemap_table().to_csv(folder / f"{number}.z", sep=" ", index=False)
    for count in 2, 400, 100:
        table = pd.DataFrame({"data": [f"{i % 100}.z" for i in range(count)], "ld": "region.ld"})
        table.assign(n=N).to_csv(folder / "regions.csv", index_label="name")
        rough = "--precision=0.02", "--no-average"
        seconds = run("regions", folder, count, "--batch=regions.csv", *rough)
    peer = susie_sets(folder / "regions.csv")[1]
    print(f"susie_rss {count:7,}{peer:7.1f} s: {peer / seconds:.2f} times as long")


def main():
    parts = {part.__name__: part for part in (responses, regions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
