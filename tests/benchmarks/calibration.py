"""False selections and power under the default priors: python -m tests.benchmarks.calibration

Each line is of one family, n and p. Its first figures are from pure noise: the mean number of terms
above 0.5, and the share of runs with one above 0.9. The next are from three real effects: the share
of those that pass 0.5, and the mean number of other terms that do. Candidates have correlations of
0.2. Above 15 terms the models are sampled, to a precision of 0.03.
"""

import argparse
import time
import warnings

import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

import clusterbf as cbf

SHAPES = (25, 10), (40, 28), (60, 14), (100, 30), (25, 1000), (500, 10), (500, 160), (500, 1000)
EFFECTS = np.array([1.0, -1.0, 1.0])
TRIALS = 20


def censored(rng, eta, follow_up):
    """Times and statuses, under a baseline hazard of 1 and this mean time to censoring."""
    event, end = rng.exponential(np.exp(-eta / 2)), rng.exponential(follow_up, len(eta))
    return np.column_stack([np.minimum(event, end), event < end])


# By name: the family, and a draw of the response from the sum of the effects.
RESPONSES = {
    "gaussian": ("gaussian", lambda rng, eta: rng.normal(eta / 2)),
    "binomial": ("binomial", lambda rng, eta: rng.binomial(1, expit(eta))),
    "binomial-rare": ("binomial", lambda rng, eta: rng.binomial(1, expit(eta - 2.2))),
    "poisson": ("poisson", lambda rng, eta: rng.poisson(np.exp(0.5 + eta / 2))),
    "poisson-rare": ("poisson", lambda rng, eta: rng.poisson(np.exp(eta / 2 - 2.2))),
    "quasibinomial": (
        "quasibinomial",
        lambda rng, eta: rng.binomial(TRIALS, rng.beta(4 * expit(eta / 2), 4 * expit(-eta / 2))),
    ),
    "quasipoisson": (
        "quasipoisson",
        lambda rng, eta: rng.poisson(rng.gamma(np.exp(1.5 + eta / 2) / 3, 3)),
    ),
    "negative-binomial": (
        "negative-binomial",
        lambda rng, eta: rng.poisson(rng.gamma(1.5, np.exp(1.5 + eta / 2) / 1.5)),
    ),
    "cox": ("cox", lambda rng, eta: censored(rng, eta, 2)),
    "cox-rare": ("cox", lambda rng, eta: censored(rng, eta, 0.1)),
}


def inclusion(name, n, p, real, seed):
    """Of one simulated data set, which is drawn again if it has fewer than two events."""
    (family, response), rng = RESPONSES[name], np.random.default_rng([n, p, real, seed])
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    X, y = X / X.std(axis=0), np.zeros(n)
    while np.count_nonzero(y.reshape(n, -1)[:, -1]) < 2:
        y = response(rng, X[:, :3] @ EFFECTS * real)
    options = {"method": "sample", "precision": 0.03} if p > 15 else {}
    if family == "quasibinomial":
        y, options["weights"] = y / TRIALS, np.full(n, TRIALS)
    options |= {"family": family, "average": False, "missing": "none", "quiet": True, "workers": 1}
    result = cbf.fit_arrays(X, y, **options)
    return result.inclusion.to_numpy(), result.converged


def default_runs(p):
    return 100 if p <= 15 else 20 if p <= 30 else 4


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("responses", nargs="*", default=list(RESPONSES))
    parser.add_argument("--runs", type=int, help="of pure noise; there are half as many of effects")
    parser.add_argument("--shape", type=int, nargs=2, action="append", metavar=("N", "P"))
    given = parser.parse_args()
    print(
        f"{'response':17}    n     p | above 0.5  one above 0.9 | power  false |",
        "unconverged  seconds",
    )
    for name in given.responses:
        for n, p in given.shape or SHAPES:
            began, count = time.process_time(), given.runs or default_runs(p)
            runs = [inclusion(name, n, p, False, seed) for seed in range(count)]
            runs += [inclusion(name, n, p, True, seed) for seed in range(count // 2)]
            found, converged = map(np.array, zip(*runs, strict=True))
            noise, real = np.split(found, [count])
            print(
                f"{name:17} {n:4} {p:5} | {(noise > 0.5).sum(axis=1).mean():9.2f} "
                f"{(noise > 0.9).any(axis=1).mean():14.2f} | {(real[:, :3] > 0.5).mean():5.2f} "
                f"{(real[:, 3:] > 0.5).sum(axis=1).mean():6.2f} | {(~converged).sum():11} "
                f"{(time.process_time() - began) / len(runs):8.1f}",
                flush=True,
            )


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        main()
