"""Writes a release's fixtures: results, what it answered for each, and an unfinished run.

    PYTHONPATH=RELEASE python tests/stored/write.py tests/stored/versionN

RELEASE is a checkout of the release that wrote format N: 0.1.0 for 1, and 0.2.0 for 2. Fixtures are
written once, and never again when code changes.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from answers import HERE, answers, numbers, rows, rows_of_every_family

import clusterbf as cbf

NUMBERS = "y ~ a + b + c + d + e + h"
EVERY_PRIOR = [
    *("robust", "berger", "tess1", "tess2", "hyper-g-n", "zellner-siow", "robust-2012", "hyper-g"),
    *("intrinsic", "g(30)", "unit-information", "bric", "ric", "eb-local", "bic", "hyper-g(4)"),
    *("robust(a=0.25)", "robust(b=2)", "robust(a=1, b=3, rho=0.75)"),
]


def version1(data):
    def fit(formula, table=data, **options):
        return cbf.fit(formula, table, **{"top": 8, "quiet": True} | options)

    yield "factors", fit("y ~ a*f + flag + relevel(g, 'r') + I(b > 3)", always="c + factor(k)")
    yield (
        "transforms",
        fit(
            "log(y) ~ poly(a, 3) + bs(b, df=5) + ns(c, 3) + cr(d, 4) + scale(log(e))"
            " + I((h - mean(h))^2) + center(w) + I(g == 'p') + poly(u, 2, raw=TRUE)"
        ),
    )
    yield "weights", fit(f"{NUMBERS} + sparse", weights="w")
    yield "strong_heredity", fit("y ~ (a + b + c)^2 + I(a^2)", heredity="strong", chunk_bits=4)
    yield "weak_heredity", fit("y ~ (a + b + c)^2 + d", heredity="weak", max_size=4)
    yield "dependent", fit("y ~ a + b + I(a + 2*b) + c + I(3*c) + I(d*0)", always="e + I(2*e)")
    yield "few_rows", fit(f"{NUMBERS} + u + w", data.head(7))
    wide = "y ~ (a + b + c + d + e)^2 + h + u + w"
    yield "tolerance", fit(wide, tolerance=1e-2, chunk_bits=13, prior=["robust", "bric"])
    yield "not_averaged", fit(wide, average=False, chunk_bits=15, model_prior="uniform")
    yield "priors", fit("y ~ a + b + f", prior=EVERY_PRIOR, top=3)
    by_size = ["uniform", "scott-berger", "bernoulli(0.3)", "beta-binomial(1, 2)", [1, 2, 0, 1]]
    several = fit("y ~ a + b + d", prior=["zellner-siow", "hyper-g"], model_prior=by_size, top=3)
    yield "model_priors", several
    yield "another_pair_shown", fit(NUMBERS, prior=["bic", "robust"]).under("robust", "uniform")
    by_term = [{"d": 0.9}, "bernoulli(0.2, `a:b`=0.7)", "bernoulli(0.1, 0.5, 0.9, 0.3)", "uniform"]
    yield "per_term_model_prior", fit("y ~ a*b + d", model_prior=by_term)
    X = data[list("abcde")]
    arrays = {"names": list(X), "always": [4], "intercept": False, "top": 8, "quiet": True}
    yield "arrays", cbf.fit_arrays(X.to_numpy(), data.y.to_numpy(), **arrays)


def noise(count):
    return " + ".join(f"x{j}" for j in range(1, count + 1))


def version2(data):
    """A result from each engine and family."""

    def fit(formula, **options):
        return cbf.fit(formula, data, **{"top": 5, "quiet": True} | options)

    sampled = {"method": "sample", "precision": 0.05}
    sparse = {"model_prior": "bernoulli(0.005)", **sampled}
    yield "linear", fit("y ~ a + b + c + d + f", always="e", weights="w")
    yield "linear_drawn_averages", fit(f"{NUMBERS} + {noise(19)}", model_prior="bernoulli(0.05)")
    yield "linear_capped", fit(f"{NUMBERS} + {noise(58)}", max_size=2)
    yield "linear_sampled", fit(f"{NUMBERS} + u", **sampled)
    yield "linear_absorbed", fit(NUMBERS, absorb="g + k", dilution=0.5, exclusive="c + d")
    yield "linear_wide", fit(f"y ~ a + b + {noise(505)}", max_size=3, **sparse)
    yield "binomial", fit("yes ~ a + b + c + f", family="binomial", prior=["robust", "bic"])
    yield "binomial_cbind", fit("cbind(successes, failures) ~ a + b + c", family="binomial")
    yield "binomial_quasi_separated", fit("yes_if_hi ~ a + b + f", family="binomial")
    yield "binomial_separated", fit("large_a ~ a + b + c", family="binomial")
    yield "binomial_sampled", fit("yes ~ a + b + c + d + e", family="binomial", **sampled)
    yield "binomial_limited", fit(f"yes ~ a + b + {noise(29)}", family="binomial", **sparse)
    yield "poisson_offset", fit("events ~ a + b + c + offset(log(w))", family="poisson")
    yield "poisson_overdispersed", fit("overdispersed ~ a + b + c", family="poisson")
    yield "quasipoisson", fit("overdispersed ~ a + b + c", family="quasipoisson", always="d")


def unfinished(folder):
    """Half of a run, from a dry run's first shard. No SLURM command is on the path."""
    run = [sys.executable, "-m", "clusterbf"]
    submit = ["submit", HERE.absolute() / "rows.csv", f"--formula={NUMBERS}", "--chunk-bits=4"]
    for arguments in (
        [*submit, "--out=unfinished.h5", "--top=3", "--shards=2", "--dry-run"],
        ["shard", "unfinished.h5", "--submission=1", "--index=0"],
    ):
        command = ["env", "PATH=", *run, *arguments]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    shutil.rmtree(folder / "unfinished.h5.slurm")
    (folder / "unfinished.h5.checkpoints/lock").unlink(missing_ok=True)


def main(folder):
    data = rows_of_every_family()
    results, ask = {
        "version1": (version1(rows()), answers),
        "version2": (version2(data), lambda result: numbers(result, data)),
    }[folder.name]
    for name, result in results:
        result.save(folder / f"{name}.h5")
        said = ask(cbf.load(folder / f"{name}.h5"))
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in said.items())
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    unfinished(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
