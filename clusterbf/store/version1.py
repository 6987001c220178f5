"""Format version 1, which release 0.1.0 wrote. It is only read, and turned into today's objects.

It names its priors without defining them, so what each name meant in that release is frozen here.
A model is an integer in which term j counts 2^j, and sums by size run to p. Factors'
coefficients are reported as they were fitted, for sum-to-zero contrasts.
"""

import hashlib
import json
from dataclasses import replace
from itertools import product
from typing import Any

import h5py
import numpy as np

from clusterbf._util import hdf
from clusterbf._util.hdf import Nested
from clusterbf.design.coding import Coding, Variable
from clusterbf.families.registry import family_named
from clusterbf.models import Models
from clusterbf.posterior.records import Averages, FullRecord, Ranking, SizeSums, Stored, Subtrees
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.models import ModelPrior, parse_model_prior
from clusterbf.priors.space import ModelSpace
from clusterbf.priors.syntax import split_call
from clusterbf.problem.problem import Problem
from clusterbf.problem.regression import Regression
from clusterbf.problem.reported import ReportedCoefficients

# Every dataset under `state`, in the order in which the checksum takes them.
_DATASETS = (
    ("plan/problem", "formula response fixed_names terms columns left_out widths needs"),
    ("plan/problem/regression", "n k0 lengths triangle thresholds effective_sizes kept"),
    ("plan/problem/regression", "fixed_fit fixed_root relations unidentified"),
    ("plan/problem", "priors model_priors heredity max_size top average tolerance coding notes"),
    ("plan/problem", "data_fingerprint fingerprint"),
    ("plan", "order deepest leaders allowance budget models depths work"),
    ("plan", "passed omitted omitted_best"),
    ("total", "chunks chunk_mass walked passed scale total saturated inclusion"),
    ("total", "omitted omitted_best"),
    ("total/top", "pair model score log_bayes_factor q rank"),
    ("total/averages", "log_mass mean covariance noise both only"),
    (".", "shown package_version"),
)


def read(file: h5py.File) -> Stored:
    state: dict[str, dict[str, Any]] = {group: {} for group, _ in _DATASETS}
    digest = hashlib.sha256()
    for group, names in _DATASETS:
        for name in names.split():
            state[group][name] = hdf.read(file["state"][group][name])
            digest.update(_as_hashed(state[group][name]))
    if digest.hexdigest() != hdf.attribute(file, "checksum"):
        raise ValueError("the checksum is wrong")
    problem = _problem(state["plan/problem"], state["plan/problem/regression"])
    record = FullRecord(
        _sums(problem, state["total"]),
        _top(problem, state["total/top"]),
        _averages(state["total/averages"]),
        (Models.of([]),) * len(problem.pairs),
        _subtrees(state["plan"], state["total"]),
    )
    prior, model_prior = state["."]["shown"]
    shown = (
        _prior(prior, problem.regression),
        _model_prior(model_prior, problem.terms, problem.space),
    )
    return Stored(problem, record, shown, state["."]["package_version"])


def _as_hashed(value: Any) -> bytes:
    """The bytes of a value that version 1's checksum takes: its shape, then its content."""
    shape = np.array(np.shape(value), "<i8").tobytes()
    if isinstance(value, str | tuple):
        return shape + "\0".join([value] if isinstance(value, str) else value).encode()
    array = np.asarray(value)
    return shape + array.astype("<f8" if array.dtype.kind == "f" else "<i8").tobytes()


def _models(numbers: np.ndarray, p: int) -> Models:
    """Models from their bit masks."""
    return Models.from_flags(numbers[:, None] >> np.arange(p) & 1)


def _problem(stored: Nested, reduced: Nested) -> Problem:
    regression = Regression(
        n=reduced["n"],
        k0=reduced["k0"],
        lengths=reduced["lengths"],
        factor=reduced["triangle"],
        thresholds=reduced["thresholds"],
        effective_sizes=reduced["effective_sizes"],
        kept=reduced["kept"],
        fixed_fit=reduced["fixed_fit"],
        fixed_root=reduced["fixed_root"],
        relations=reduced["relations"],
        unidentified=reduced["unidentified"].astype(bool),
    )
    terms = stored["terms"]
    needs = tuple(_models(stored["needs"], len(terms)))
    space = ModelSpace(needs, stored["heredity"], stored["max_size"])
    names = stored["fixed_names"] + stored["columns"]
    owners = np.repeat(np.arange(len(terms)), stored["widths"])
    return Problem(
        formula=stored["formula"],
        response=stored["response"],
        fixed_names=stored["fixed_names"],
        terms=terms,
        columns=stored["columns"],
        left_out=stored["left_out"],
        widths=stored["widths"],
        coding=_coding(json.loads(stored["coding"])),
        regression=regression,
        likelihood=family_named(None).unpack_likelihood({}),
        reported=ReportedCoefficients.as_fitted(names, owners, regression.unidentified),
        space=space,
        priors=tuple(_prior(name, regression) for name in stored["priors"]),
        model_priors=tuple(_model_prior(name, terms, space) for name in stored["model_priors"]),
        top=stored["top"],
        average=bool(stored["average"]),
        exact_averages=bool(stored["average"]),
        tolerance=stored["tolerance"],
        notes=stored["notes"],
        data_fingerprint=stored["data_fingerprint"],
        fingerprint=stored["fingerprint"],
    )


def _coding(stored: Nested) -> Coding:
    def variable(each: Nested) -> Variable:
        states = [{k: np.array(x, float).tolist() for k, x in s.items()} for s in each["states"]]
        return Variable(each["name"], each["plain"], each["levels"], each["width"], states)

    return Coding(
        intercept=bool(stored["intercept"]),
        variables=list(map(variable, stored["variables"])),
        fixed=[list(map(tuple, recipe)) for recipe in stored["fixed"]],
        candidates=[list(map(tuple, recipe)) for recipe in stored["candidates"]],
        text=stored["text"],
        order=stored["order"],
        weights=stored["weights"],
    )


def _prior(name: str, regression: Regression) -> Prior:
    """The prior on the coefficients that this name meant in release 0.1.0."""
    n, k0, squared = regression.n, regression.k0, len(regression.kept) ** 2
    family, plain, named = split_call(name)
    a, b = named.get("a", 0.5), named.get("b", 1)

    def robust(a: float, b: float, r0: float, r1: float = 0, d0: float = 1, d1: float = 0) -> dict:
        return {"a": a, "b": b, "r0": r0, "r1": r1, "d0": d0, "d1": d1}

    by_rank, rho = robust(a, b, n + b, 0, k0 + 2, 1), named.get("rho")
    form, numbers = {
        "robust": ("robust", by_rank if rho is None else robust(a, b, rho * (n + b))),
        "berger": ("robust", robust(0.5, 1, n + 1, n + 1, 3, 1)),
        "robust-2012": ("robust", robust(0.5, 1, n + 1, 0, k0, 1)),
        "hyper-g-n": ("robust", robust(0.5, n, n)),
        "hyper-g": ("robust", robust((plain or [3])[0] / 2 - 1, 1, 1)),
        "tess1": ("tess", robust(0.5, 1, 1) | {"s0": 2, "s1": 0}),
        "tess2": ("tess", robust(0.5, 1, 1) | {"s0": k0 + 2, "s1": 1}),
        "zellner-siow": ("zellner-siow", {"scale": n}),
        "g": ("fixed", {"g": sum(plain)}),
        "unit-information": ("fixed", {"g": n}),
        "bric": ("fixed", {"g": max(n, squared)}),
        "ric": ("fixed", {"g": squared}),
        "intrinsic": ("intrinsic", {}),
        "eb-local": ("eb-local", {}),
        "bic": ("bic", {}),
    }[family]
    return Prior(name, form, {key: float(value) for key, value in numbers.items()}, n, k0)


def _model_prior(name: str, terms: tuple[str, ...], space: ModelSpace) -> ModelPrior:
    """The model prior that this name meant. A term with no probability of its own had 1/2."""
    family, plain, named = split_call(name)
    spelled = {"uniform": "bernoulli(0.5)", "scott-berger": "beta-binomial(1, 1)"}.get(name, name)
    if family == "bernoulli" and named:
        each = np.broadcast_to(plain or 0.5, len(terms))
        own = (named.get(term, q) for term, q in zip(terms, each.tolist(), strict=True))
        spelled = f"bernoulli({', '.join(map(str, own))})"
    return replace(parse_model_prior(spelled, terms, space), name=name)


def _sums(problem: Problem, total: Nested) -> SizeSums:
    """The sums by size, with a row for each distinct prior and vector of prior log odds."""
    keys = [(a.name, *b.log_odds) for a, b in product(problem.priors, problem.model_priors)]
    rows, sizes = list(dict.fromkeys(keys)), slice(problem.space.max_size + 1)
    return SizeSums(
        channel=np.array([rows.index(key) for key in keys]),
        evaluated=total["walked"][sizes],
        scale=total["scale"][:, sizes],
        total=total["total"][:, sizes],
        saturated=total["saturated"][:, sizes],
        inclusion=total["inclusion"][:, sizes],
        omitted=total["omitted"][:, sizes],
        omitted_best=total["omitted_best"][:, sizes],
    )


def _top(problem: Problem, top: Nested) -> tuple[Ranking, ...]:
    models = _models(top["model"], problem.p)
    every = Ranking(models, top["log_bayes_factor"], top["score"], top["q"], top["rank"])
    return tuple(every[top["pair"] == pair] for pair in range(len(problem.pairs)))


def _averages(stored: Nested) -> tuple[Averages, ...]:
    columns = (stored[name] for name in ("mean", "covariance", "noise", "both", "only"))
    no_sets = np.zeros((len(stored["noise"]), 0, 2))
    return tuple(Averages(*of_pair) for of_pair in zip(*columns, no_sets, strict=True))


def _subtrees(plan: Nested, total: Nested) -> Subtrees:
    return Subtrees(
        order=plan["order"],
        prefixes=plan["models"],
        depths=plan["depths"],
        leaders=plan["leaders"],
        log_mass=total["chunk_mass"][np.argsort(total["chunks"])],
        skippable=plan["allowance"] + np.log(plan["budget"] or 1),
        seconds=plan["work"],
    )
