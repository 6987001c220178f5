"""The priors on models, by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from clusterbf.errors import InputError, unknown
from clusterbf.priors.space import ModelSpace
from clusterbf.priors.spelling import bind, spell, split_call

ModelPriorLike = str | Sequence[float] | Mapping[str, float] | np.ndarray

_THESIS = {"pmsb": "scott-berger", "pmd": "uniform"}
_IN_R = {"constant": "uniform", "random": "scott-berger", "fixed": "bernoulli(q)"}
_FAMILIES = ("scott-berger", "uniform", "bernoulli", "beta-binomial", "masses")


@dataclass(frozen=True)
class ModelPrior:
    """log P(model) = by_size[its size] + Σ tilt[its terms], for the allowed models.

    `tilt` is zero unless the terms have probabilities of their own. `inclusion` and `dimension`
    are the prior probabilities of each term and each size.
    """

    name: str
    by_size: np.ndarray
    tilt: np.ndarray
    inclusion: np.ndarray
    dimension: np.ndarray

    def log_probability(self, models: np.ndarray) -> np.ndarray:
        held = members(models, len(self.tilt))
        return self.by_size[held.sum(axis=1)] + (held * self.tilt).sum(axis=1)


def members(models: np.ndarray, p: int) -> np.ndarray:
    """A row of p flags for each model index: bit j of the index is term j."""
    octets = np.ascontiguousarray(models, "<i8").view(np.uint8).reshape(-1, 8)
    return np.unpackbits(octets, axis=1, count=p, bitorder="little").view(bool)


def is_one_model_prior(value: object) -> bool:
    """Whether `value` is one model prior, rather than a list of them."""
    if isinstance(value, Sequence | np.ndarray) and not isinstance(value, str):
        return len(value) > 0 and all(isinstance(item, Real) for item in value)
    return True


def parse_model_prior(
    given: ModelPriorLike, terms: Sequence[str], space: ModelSpace, left_out: Sequence[str] = ()
) -> ModelPrior:
    """The model prior given by name, as p + 1 masses, or as probabilities by term name."""
    text = _as_text(given)
    family, plain, named = split_call(text)
    family = _THESIS.get(family, family)
    p = len(terms)
    if family in _IN_R:
        raise InputError(f"Unknown model prior {text!r}. The nearest here is {_IN_R[family]!r}.")
    if family not in _FAMILIES:
        raise unknown("model prior", family, [*_FAMILIES, "PMSB", "PMD"])
    if family == "bernoulli":
        named = {term: q for term, q in named.items() if term not in left_out}
        return _bernoulli(text, plain, named, terms, space)
    if family == "masses":
        if named or len(plain) != p + 1 or min(plain) < 0:
            raise InputError(
                f"The masses of the sizes 0 to {p} must be {p + 1} numbers, none negative: "
                f"got {text!r}."
            )
        with np.errstate(divide="ignore"):
            return _shared(f"masses({', '.join(map(spell, plain))})", np.log(plain), space)
    shape = bind(text, ("a", "b") if family == "beta-binomial" else (), plain, named)
    if family == "uniform":
        return _independent(family, np.full(p, 0.5), space)
    if family == "scott-berger":
        return _shared(family, np.zeros(p + 1), space)
    a, b = shape.get("a", 0.0), shape.get("b", 0.0)
    if min(a, b) <= 0:
        raise InputError(f"{text!r} needs a > 0 and b > 0, as in beta-binomial(1, 2).")
    s = np.arange(p)
    growth = np.log(p - s) - np.log(s + 1) + np.log(a + s) - np.log(b + (p - s - 1))
    return _shared(f"{family}({spell(a)}, {spell(b)})", np.append(0, growth.cumsum()), space)


def _as_text(given: ModelPriorLike) -> str:
    if isinstance(given, Mapping):
        return f"bernoulli({', '.join(f'`{term}`={q}' for term, q in given.items())})"
    if isinstance(given, Sequence | np.ndarray) and not isinstance(given, str):
        return f"masses({', '.join(map(str, given))})"
    text = str(given).strip()
    return f"masses({text.strip('[]')})" if text[:1] in set("[.0123456789") else text


def _bernoulli(
    text: str, plain: list[float], named: dict[str, float], terms: Sequence[str], space: ModelSpace
) -> ModelPrior:
    if len(plain) not in (1, len(terms)) and (plain or not named):
        raise InputError(
            f"{text!r} needs one probability, one for each of the {len(terms)} terms, or some by "
            "name, as in bernoulli(0.2, x1=0.9)."
        )
    q = np.full(len(terms), plain or 0.5)
    for term, value in named.items():
        if term not in terms:
            raise unknown("term", term, terms)
        q[terms.index(term)] = value
    if not np.all((q > 0) & (q < 1)):
        raise InputError(
            f"{text!r} needs probabilities strictly between 0 and 1. Put a certain term in "
            "--always, and take an impossible one out of the formula."
        )
    if np.all(q == q[0]):
        return _independent(f"bernoulli({spell(q[0])})", q, space)
    quoted = {term: term if term.isidentifier() else f"`{term}`" for term in terms}
    shown = [*map(spell, plain), *(f"{quoted[t]}={spell(named[t])}" for t in terms if t in named)]
    return _independent(f"bernoulli({', '.join(shown)})", q, space)


def _independent(name: str, q: np.ndarray, space: ModelSpace) -> ModelPrior:
    """Each allowed model keeps its weight Π q · Π (1 − q)."""
    tilt, sizes = np.log(q) - np.log1p(-q), np.arange(len(q) + 1)
    # The typical odds are applied by size, in logs, so that the products can't underflow.
    typical = np.median(tilt)
    larger = np.maximum(tilt - typical, 0)
    sums = space.weigh(np.exp(tilt - typical - larger), np.exp(-larger))
    if not sums[-1].any():
        raise InputError(f"The model prior {name} leaves the allowed models no probability.")
    with np.errstate(divide="ignore"):
        logs = np.log(sums) + typical * sizes
    log_total = np.logaddexp.reduce(logs[-1])
    shares = np.exp(logs - log_total)
    common = tilt[0] if np.all(q == q[0]) else 0.0
    by_size = np.where(space.counts[-1] > 0, common * sizes - log_total - larger.sum(), -np.inf)
    return ModelPrior(name, by_size, tilt - common, shares[:-1].sum(axis=1), shares[-1])


def _shared(name: str, log_mass: np.ndarray, space: ModelSpace) -> ModelPrior:
    """Each size's mass is shared equally among its allowed models."""
    counts = np.maximum(space.counts[-1], 1)
    log_mass = np.where(space.counts[-1] > 0, log_mass, -np.inf)
    if log_mass.max() == -np.inf:
        raise InputError(f"The model prior {name} leaves the allowed models no probability.")
    log_mass -= np.logaddexp.reduce(log_mass)
    mass = np.exp(log_mass)
    inclusion = space.counts[:-1] / counts @ mass
    return ModelPrior(name, log_mass - np.log(counts), np.zeros(space.p), inclusion, mass)
