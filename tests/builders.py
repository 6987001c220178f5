"""The data and problems of the tests and benchmarks, each for clusterbf and for the oracle.

The benchmarks' published figures are for exactly what `planted_table` draws.
"""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd

import clusterbf as cbf
from clusterbf._util.messages import say_nothing
from clusterbf.analysis import pipeline
from clusterbf.analysis.build import build_problem
from clusterbf.analysis.pipeline import make_job, prepare
from clusterbf.design.build import build_design
from clusterbf.design.coding import Coding, Variable
from clusterbf.design.design import Design, Term
from clusterbf.engines.common import estimate
from clusterbf.engines.common.partial import size_sums
from clusterbf.engines.full.job import FullEnumeration
from clusterbf.engines.full.planner import make_plan
from clusterbf.io.table import read_table
from clusterbf.options import Execution, Settings
from clusterbf.run.driver import Reducer
from clusterbf.run.job import FinishedChunks, Round
from tests.oracle import Oracle

ROOT = Path(__file__).parents[1]
JOBS = ROOT / "jobs"
MODEL_PRIORS = ("scott-berger", "uniform")


# Published data


def reference(name):
    return pd.read_csv(ROOT / "tests" / "reference" / name, keep_default_na=False)


def crime():
    data = pd.read_csv(JOBS / "data/uscrime.csv")
    return data.apply(lambda column: column if column.name == "So" else np.log(column))


def job_options(name):
    options = tomllib.loads((JOBS / f"{name}.toml").read_text("utf-8"))
    return options | {"data": JOBS / options["data"]}


def job_design(name):
    options = job_options(name)
    return build_design(options["formula"], read_table(options["data"]))


# Seeded tables


def regression(n, p, seed=0, noise=1.0, *, shared=0.7, means=None, effects=None, intercept=2):
    """Normal columns with a part in common, and a response.

    Unless they are given, the means are drawn, and so is an effect for every other column.
    """
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + shared * rng.normal(size=(n, 1))
    X += rng.normal(size=p) if means is None else means
    if effects is None:
        effects = np.where(np.arange(p) % 2, 0, rng.uniform(0.3, 1, p))
    return X, intercept + X @ effects + noise * rng.normal(size=n)


def frame(X, y, first=1):
    """By default the columns are x1, x2, …, as `fit_arrays` names them."""
    return pd.DataFrame(X, columns=[f"x{first + j}" for j in range(X.shape[1])]).assign(y=y)


def table(n=30, p=5, seed=0):
    """Correlated columns x0, x1, … away from zero. y has a clear, a weak and a faint effect."""
    effects = np.r_[1, -0.5, 0.3, np.zeros(p)][:p]
    return frame(*regression(n, p, seed, means=np.arange(p), effects=effects), first=0)


def planted_table(n, effects, seed=0, shared=1.0, noise=2.0):
    """Columns x0, x1, … about zero, with the given effects and no intercept."""
    shape = {"shared": shared, "means": 0, "effects": effects, "intercept": 0}
    return frame(*regression(n, len(effects), seed, noise, **shape), first=0)


def outcome_table(n, effects, family="binomial", seed=0):
    """Columns x0, x1, … with correlations of 0.2, and yes/no outcomes or counts."""
    data = planted_table(n, np.asarray(effects, float), seed, shared=0.5, noise=0)
    rng = np.random.default_rng(seed + 1)
    if family == "binomial":
        return data.assign(y=rng.binomial(1, 1 / (1 + np.exp(0.3 - data.y))))
    return data.assign(y=rng.poisson(np.exp(0.5 + data.y / 2)))


def overdispersed_table(n, effects, kappa, seed=0):
    """Columns as in `outcome_table`, and counts with the variance μ + κμ²."""
    data = planted_table(n, np.asarray(effects, float), seed, shared=0.5, noise=0)
    rng = np.random.default_rng(seed + 1)
    return data.assign(y=rng.poisson(np.exp(1.5 + data.y) * rng.gamma(1 / kappa, kappa, n)))


def survival_table(n, effects, seed=0):
    """Columns as in `outcome_table`, and times with a baseline hazard of 1, a third censored."""
    data = planted_table(n, np.asarray(effects, float), seed, shared=0.5, noise=0)
    rng = np.random.default_rng(seed + 1)
    event, censored = rng.exponential(np.exp(-data.pop("y"))), rng.exponential(2, n)
    return data.assign(time=np.minimum(event, censored), status=1 * (event < censored))


def mixed_table():
    """48 rows: numbers a, b and c, the integers k, the factors f and g, and a boolean."""
    rng = np.random.default_rng(1)
    columns = {name: rng.uniform(1, 5, 48) for name in "yabc"}
    return pd.DataFrame(
        columns
        | {
            "k": rng.integers(100, 200, 48),
            "f": np.resize(["lo", "mid", "hi"], 48),
            "g": np.resize(list("pqrs"), 48),
            "flag": rng.random(48) < 0.5,
        }
    )


# From a table to a result, and to the oracle's


def fit(data, formula="y ~ .", **options):
    return cbf.fit(formula, data, quiet=True, **options)


def reloaded(result, folder):
    result.save(folder / "result.h5", force=True)
    return cbf.load(folder / "result.h5")


def positions(result, terms):
    return tuple(result.terms.index(term) for term in terms)


def candidates(data):
    return data.drop(columns="y").to_numpy()


def contrasts(labels):
    """Sum-to-zero columns for the levels in sorted order: the last level is -1 in each."""
    dummies = pd.get_dummies(np.asarray(labels)).to_numpy(float)
    return dummies[:, :-1] - dummies[:, -1:]


def table_oracle(data, **options):
    return Oracle.plain(candidates(data), data["y"].to_numpy(), **options)


def table_design(data):
    return build_design("y ~ .", data)


# One small analysis in many chunks

OPTIONS = {"prior": ["robust", "bic"], "top": 40, "chunk_bits": 10}
FLAGS = ["--formula=y ~ .", "--prior=robust", "--prior=bic", "--top=40", "--chunk-bits=10"]
CHUNKS = 64


def chunked_table(seed=0):
    """Sixteen columns, rounded so that a CSV file gives the same numbers."""
    effects = np.zeros(16)
    effects[[3, 9]] = 1, -1
    return planted_table(50, effects, seed).round(4)


def chunked_job(seed=0):
    make_problem, execution = prepare({"formula": "y ~ .", "data": chunked_table(seed), **OPTIONS})
    return make_job(make_problem(), execution)


# Terms as blocks of columns, for an engine without a formula or a driver

KINDS = ["plain", "correlated", "together", "copies", "factors", "factors only", "wide", "products"]


def factor(rng, n, levels):
    return np.vstack([np.eye(levels - 1), -np.ones(levels - 1)])[rng.permutation(n) % levels]


def sample(kind, seed, p, n=60, signal=1.0):
    """The terms' columns, the response, and each product's main effects."""
    rng = np.random.default_rng(seed)
    n = p - 2 if kind == "wide" else n
    shared = rng.normal(size=n) * (2 if kind == "correlated" else 0.3)
    blocks, parents = list(rng.normal(size=(p, n)) + shared), {}
    if kind.startswith("factors"):
        for j in range(p) if kind == "factors only" else (1, 4, p - 1):
            blocks[j] = factor(rng, n, 3 + j % 2)
    if kind == "copies":
        blocks[3], blocks[5], blocks[p - 1] = blocks[0], blocks[0] * -2, blocks[1] + blocks[2]
    if kind == "products":
        for j in range(4, p):
            parents[j] = tuple(np.unique(rng.integers(4, size=2)).tolist())
            blocks[j] = blocks[j] * blocks[parents[j][0]]
    y = rng.normal(size=n)
    for j in range(0, p, 2):
        y += signal * rng.normal() * np.reshape(blocks[j], (n, -1))[:, 0]
    if kind == "together":
        hidden = rng.normal(size=n)
        blocks[p - 1] = blocks[1] + 0.01 * hidden
        y += 3 * hidden
    return blocks, y, parents


def design_of(blocks, y, parents=None):
    blocks = [np.reshape(block, (len(y), -1)) for block in blocks]
    terms = tuple(
        Term(f"x{j}", tuple(f"x{j}.{i}" for i in range(block.shape[1])), (parents or {}).get(j, ()))
        for j, block in enumerate(blocks)
    )
    fixed = np.ones((len(y), 1))
    variables = [Variable(f"x{j}", width=block.shape[1]) for j, block in enumerate(blocks)]
    return Design(
        "",
        "y",
        y,
        True,
        ("Intercept",),
        fixed,
        terms,
        np.hstack(blocks),
        None,
        Coding(True, variables, [], [[(j, False)] for j in range(len(blocks))]),
        (),
        lambda columns, weights: np.zeros((len(columns),) * 2),
    )


def problem_of(blocks, y, parents=None, **settings):
    """By default under the oracle's model prior, which leaves the largest models some mass."""
    settings = {"model_prior": "scott-berger"} | settings
    return build_problem(design_of(blocks, y, parents), Settings(**settings))


def sampled(problem, precision=0.005, seed=0):
    """The sampler's result for a problem that an enumeration or the oracle can take too."""
    settings = Settings(method="sample", precision=precision, seed=seed, average=problem.average)
    execution = Execution(quiet=True)
    return pipeline.solve(lambda: pipeline.with_method(problem, settings, execution), execution)


def oracle_of(blocks, y, parents=None, **options):
    return Oracle(np.ones((len(y), 1)), blocks, y, parents=parents, **options)


def carry_out(job, compute=None):
    """The total of all of a job's rounds, a chunk at a time, on this thread."""
    round, compute = Round.first(job), compute or job.worker(say_nothing)
    while round.chunks:
        reducer = Reducer(round, None)
        for chunk in range(round.chunks):
            partial = compute([chunk], reducer.hint, np.zeros(1, np.int64))
            reducer.add(FinishedChunks(np.array([chunk]), partial))
        round = round.following(reducer.fold())
    return round.before


def enumerate_all(plan):
    """The sums over all chunks of a full enumeration's plan."""
    return carry_out(FullEnumeration(plan))


def solve(problem, chunk_bits=None):
    """The sums of a problem's full enumeration."""
    return enumerate_all(make_plan(problem, chunk_bits))


def posteriors(problem, total):
    return estimate.posteriors(problem, size_sums(problem, total))
