"""Small random problems, each as the engine's Problem and as the oracle's."""

import numpy as np

from clusterbf.data.design import Design, Term
from clusterbf.engine.partial import check_complete, floor, merge
from clusterbf.engine.planner import make_plan
from clusterbf.engine.posterior import posterior
from clusterbf.engine.setup import Settings, build_problem
from clusterbf.engine.walker import Walker
from tests.oracle import Oracle

KINDS = ["plain", "correlated", "together", "copies", "factors", "factors only", "wide", "products"]


def design_of(blocks, y, parents=None):
    blocks = [np.reshape(block, (len(y), -1)) for block in blocks]
    terms = tuple(
        Term(f"x{j}", tuple(f"x{j}.{i}" for i in range(block.shape[1])), (parents or {}).get(j, ()))
        for j, block in enumerate(blocks)
    )
    fixed = np.ones((len(y), 1))
    return Design("", "y", y, True, ("Intercept",), fixed, terms, np.hstack(blocks), None, "", ())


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


def problem_of(blocks, y, parents=None, **settings):
    return build_problem(design_of(blocks, y, parents), Settings(**settings))


def oracle_of(blocks, y, parents=None, **options):
    return Oracle(np.ones((len(y), 1)), blocks, y, parents=parents, **options)


def walk_all(plan):
    walker, total = Walker(plan), merge(plan.problem, [])
    for chunk in range(plan.chunks):
        total = merge(plan.problem, [total, walker.walk(chunk, floor(plan.problem, total))])
    check_complete(plan.problem, total, plan.chunks)
    return total


def solve(problem, chunk_bits=None):
    return walk_all(make_plan(problem, chunk_bits))


def posteriors(problem, total):
    return [posterior(total, problem.channel(*pair), pair[1]) for pair in problem.pairs]
