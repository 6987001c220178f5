"""Credible sets beside susieR's: python -m tests.benchmarks.finemapping [PART ...]

rows   Traits of `sparse` on the 574 people of susieR's N3finemapping.
panel  20,000 mosaics of those people, with 1 to 3 causal variants whose z is from 6 to 20. The LD
       is their own, or that of a new reference panel for every ten traits.
small  The same with 20 neighbouring variants, at a new place for every ten traits. Then, on ten
       times as many traits, how often their own LD is taken for a mismatch.
flips  The regions of `panel`: how many sound ones stop, and how many flipped alleles are named.

A set is true if it holds a causal variant, and a causal variant is found if a set holds it.
R needs susieR and data.table.
"""

import argparse
import tempfile
import warnings
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

import clusterbf as cbf
from clusterbf.problem import ld
from tests.benchmarks.sampler import HERE, peers
from tests.benchmarks.sparse import trait as sparse_trait
from tests.genotypes import Region, mosaics, trait, z_scores

N, PANELS, SMALL = 20_000, (0, 5000, 500), 20


@cache
def n3():
    with tempfile.TemporaryDirectory() as folder:
        peers("Rscript", HERE / "susie.R", file := Path(folder, "genotypes.csv"))
        return np.loadtxt(file, delimiter=",")


@cache
def population():
    return mosaics(n3(), N, np.random.default_rng(0))


def group_of(number):
    """Every ten traits share a window and a reference panel."""
    return number // 10


def window(group, width):
    """So many neighbouring variants at a random place, or all of them for None."""
    if width is None:
        return slice(None)
    start = np.random.default_rng([3, group]).integers(n3().shape[1] - width + 1)
    return slice(start, start + width)


def region(number, width=None):
    X, rng = population()[:, window(group_of(number), width)], np.random.default_rng([1, number])
    causal = rng.choice(X.shape[1], 1 + number % 3, replace=False)
    z = rng.choice([-1, 1], len(causal)) * rng.uniform(6, 20, len(causal))
    return Region(X, trait(X, causal, z, rng), list(causal))


@lru_cache(maxsize=1)
def correlations(panel, group):
    """Of the population itself, or of a reference panel of so many other people."""
    people = mosaics(n3(), panel, np.random.default_rng([2, group])) if panel else population()
    return np.corrcoef(people.T)


def susie_sets(table, cores=2):
    """The sets of each row of a batch table, and the seconds that susieR took."""
    *rows, (_, seconds) = peers("Rscript", HERE / "susie_sets.R", table, cores)
    return [(int(row), set(map(int, members))) for row, *members in rows], float(seconds)


def our_sets(results):
    """Variants are named by their number from 1."""
    return [
        (int(name), {int(term.lstrip("rsx")) - 1 for term in terms})
        for name, terms in results.credible_sets()[["analysis", "terms"]].to_numpy()
    ]


def report(name, sets, causal, more=""):
    true = [len(members & causal[row]) for row, members in sets]
    print(
        f"{name:36}{np.count_nonzero(true):4} of {len(sets):3} sets true "
        f"({np.mean(np.sign(true)):.1%}), {sum(true):3} of {sum(map(len, causal))} causal variants "
        f"found, median size {np.median([len(members) for _, members in sets]):g}{more}",
        flush=True,
    )


def rows(count, folder, options):
    traits, flags = zip(*(sparse_trait(n3(), number) for number in range(count)), strict=True)
    causal, files = (
        [set(np.flatnonzero(each)) for each in flags],
        [f"{i}.txt" for i in range(count)],
    )
    for file, y in zip(files, traits, strict=True):
        np.savetxt(folder / file, y)
    pd.DataFrame({"data": files}).to_csv(folder / "traits.csv")
    report("susie", susie_sets(folder / "traits.csv")[0], causal)
    results = cbf.fit_many({i: {"y": y} for i, y in enumerate(traits)}, X=n3(), **options)
    report("clusterbf", our_sets(results), causal)


def panel(count, folder, options, width=None):
    causal = []
    for number in range(count):
        (case := region(number, width)).finemap_table().to_csv(
            folder / f"{number}.z", sep=" ", index=False
        )
        causal.append(set(case.causal))
    matrices = [group_of(number) for number in range(count)]
    for size in PANELS:
        for group in set(matrices):
            kept = window(group, width)
            correlations(size, group * bool(size))[kept, kept].tofile(folder / f"{group}.bin")
        files = {"data": [f"{i}.z" for i in range(count)], "ld": [f"{i}.bin" for i in matrices]}
        pd.DataFrame(files).assign(n=N).to_csv(table := folder / "regions.csv", index_label="name")
        which = f"a panel of {size:,}" if size else "in-sample LD"
        report(f"susie_rss, {which}", susie_sets(table)[0], causal)
        results = cbf.fit_many(table, **options)
        said = f"; {len(results.warnings)} with a warning, {len(results.errors)} stopped"
        report(f"clusterbf, {which}", our_sets(results), causal, said)


def is_mismatched(z, matrix, n):
    return ld.estimate_mismatch(ld.adjusted_scores(z, n), ld.Spectrum.of(matrix), n).found


def small(count, folder, options):
    panel(count, folder, options, SMALL)
    found = [is_mismatched(*region(number, SMALL).statistics) for number in range(10 * count)]
    print(f"in-sample LD: {sum(found)} of {len(found):,} are taken for a mismatch")


def flips(count, folder, options):
    """The flipped variant has |z| > 3, and correlates above 0.8 with another."""
    scores = [ld.adjusted_scores(z_scores(*region(number)[:2]), N) for number in range(count)]
    tagged = np.abs(correlations(0, 0) - np.eye(len(scores[0]))).max(axis=1) > 0.8
    for size in PANELS:
        spectra = cache(lambda group, size=size: ld.Spectrum.of(correlations(size, group)))
        stopped = named = tried = 0
        for number, z in enumerate(scores):
            spectrum = spectra(group_of(number) * bool(size))
            severe = ld.estimate_mismatch(z, spectrum, N).severe
            stopped += severe or bool(ld.flipped_alleles(z, spectrum, N))
            if len(eligible := np.flatnonzero(tagged & (np.abs(z) > 3))):
                flip = np.random.default_rng(number).choice(eligible)
                wrong = np.where(np.arange(len(z)) == flip, -z, z)
                named += flip in ld.flipped_alleles(wrong, spectrum, N)
                tried += 1
        print(
            f"panel of {size:5,}: {stopped} of {count} sound regions stop; {named} of {tried} named"
        )


def main():
    parts = {part.__name__: part for part in (rows, panel, small, flips)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--traits", type=int, default=100)
    parser.add_argument("--precision", type=float, default=0.02)
    given = parser.parse_args()
    warnings.simplefilter("ignore", cbf.ReliabilityWarning)
    for name in given.parts:
        with tempfile.TemporaryDirectory() as folder:
            options = {"precision": given.precision, "average": False, "quiet": True}
            parts[name](given.traits, Path(folder), options)


if __name__ == "__main__":
    main()
