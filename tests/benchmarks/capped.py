"""The capped enumeration on one core: python -m tests.benchmarks.capped [PART ...]

The parts are targets, hard, large and averages. Each time is the best of several rounds, beside
that of a model in the full enumeration. Start-up is left out.
"""

import argparse

import numpy as np

from clusterbf.engines.choice import CAPPED
from tests.benchmarks.cases import Case
from tests.benchmarks.kernel import compare
from tests.builders import design_of, factor, job_design, regression


def capped_case(blocks, y, cap, parents=None, **settings):
    return Case(design_of(blocks, y, parents), engine=CAPPED, max_size=cap, **settings)


def weak(n, p, noise=2.0):
    """Correlated columns with five weak effects, so that the posterior is diffuse."""
    effects = np.zeros(p)
    effects[:: -(-p // 5)] = 0.4
    X, y = regression(n, p, noise=noise, effects=effects)
    return list(X.T), y


def targets():
    return {
        "p = 62, cap 8": capped_case(*weak(200, 62), 8),
        "p = 2,000, cap 3": capped_case(*weak(200, 2000), 3),
    }


def hard():
    (blocks, y), rng = weak(200, 62), np.random.default_rng(1)
    factors = [factor(rng, 200, 4) for _ in blocks]
    copies = [*blocks[:59], blocks[1], blocks[2] + blocks[3], blocks[4] - blocks[5]]
    wavelengths = np.linspace(0, 1, 300)
    peaks = np.exp(-(((wavelengths - np.linspace(0, 1, 12)[:, None]) / 0.1) ** 2))
    amounts = rng.normal(size=(200, 12))
    spectra = amounts @ peaks + 1e-3 * rng.normal(size=(200, 300))
    pairs = dict(enumerate(zip(*np.triu_indices(20, 1), strict=True), 20))
    products = blocks[:20] + [blocks[a] * blocks[b] for a, b in pairs.values()]
    return {
        "p = 62, cap 6": capped_case(blocks, y, 6),
        "tess1": capped_case(blocks, y, 6, prior="tess1"),
        "a probability for each term": capped_case(
            blocks, y, 6, model_prior="bernoulli(.1, x1=.5)"
        ),
        "a close fit, Q = 1e-12": capped_case(*weak(200, 62, 1e-6), 6),
        "three are dependent": capped_case(copies, y, 6),
        "three are four-level factors": capped_case(blocks[3:] + factors[:3], y, 6),
        "all are four-level factors, cap 5": capped_case(factors, y, 5),
        "300 smooth wavelengths, cap 3": capped_case(list(spectra.T), y + amounts[:, 3], 3),
        "210 terms, strong heredity, cap 7": capped_case(products, y, 7, pairs, heredity="strong"),
    }


def large():
    return {
        "n = 1,000, p = 1,500, cap 3": capped_case(*weak(1000, 1500), 3),
        "n = 100, p = 20,000, cap 2": capped_case(*weak(100, 20_000), 2),
        "n = 1,000, p = 10,000, cap 2": capped_case(*weak(1000, 10_000), 2),
    }


def averages():
    return {
        "p = 460, cap 3": capped_case(*weak(200, 460), 3, average=True),
        "p = 70, cap 5": capped_case(*weak(200, 70), 5, average=True),
        "p = 32, cap 8": capped_case(*weak(200, 32), 8, average=True),
    }


def main():
    parts = {part.__name__: part for part in (targets, hard, large, averages)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    full = Case(job_design("simulated"))
    for name in given.parts:
        print(f"\n{name}", flush=True)
        compare({"the full enumeration, p = 30": full} | parts[name](), given.rounds)


if __name__ == "__main__":
    main()
