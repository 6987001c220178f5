"""The priors on models, by name.

Every one has the form log P(γ) = by_size[size of γ] + Σ_{j in γ} log odds_j, on the allowed models.
Two kinds differ in what they do when rules exclude some models:

- Under independent inclusion (`uniform`, `bernoulli`), P(γ) ∝ Π q_j/(1 − q_j), so the models that
  remain keep their odds.
- Under a distribution on size (`scott-berger`, `beta-binomial`, `masses`), the sizes that remain
  keep their odds, and each size's mass is shared equally among its allowed models.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from clusterbf.errors import InputError, unknown
from clusterbf.models import Models
from clusterbf.priors.dilution import Dilution
from clusterbf.priors.space import ModelSpace
from clusterbf.priors.syntax import bind, shortened, spell, split_call

ModelPriorLike = str | Sequence[float] | Mapping[str, float] | np.ndarray

_ALIASES = {"pmsb": "scott-berger", "pmd": "uniform"}
_R_NAMES = {"constant": "uniform", "random": "scott-berger", "fixed": "bernoulli(q)"}
_FAMILIES = ("auto", "scott-berger", "uniform", "bernoulli", "beta-binomial", "masses")
_COMPUTED_NUMBER = re.compile(r"`[^`]*`|(?<![\w.])(?=[\d.]{16})(\d+\.\d+)")
"""Its group is a number with all of a float's digits, unless that is in a term's quoted name."""


class PriorErrors(NamedTuple):
    """Monte Carlo standard errors of a diluted prior whose total was estimated.

    They are of the log of that total, and of the prior probabilities of terms and of sizes.
    """

    log_normalizer: float
    inclusion: np.ndarray
    dimension: np.ndarray

    @property
    def note(self) -> str:
        return (
            "The diluted prior's total was sampled. That adds a standard error of "
            f"{self.log_normalizer:.2g} to the log of the posterior's normalising constant, and "
            "gives prior probabilities errors of up to "
            f"{max(self.inclusion.max(), self.dimension.max()):.2g}. Posterior probabilities don't "
            "depend on it."
        )


@dataclass(frozen=True, eq=False)
class ModelPrior:
    """log P(γ) = by_size[size of γ] + Σ log_odds[its terms], plus the log factor of a `dilution`.

    by_size    (sizes) up to the size cap; −∞ for a size that has no mass
    log_odds   (p) zero, unless the terms' probabilities differ: common odds are part of `by_size`
    inclusion  (p) the prior probability of each term
    dimension  (sizes) the prior probability of each size

    Until a dilution has been normalised, these arrays are the undiluted prior's.
    """

    name: str
    by_size: np.ndarray
    log_odds: np.ndarray
    inclusion: np.ndarray
    dimension: np.ndarray
    dilution: Dilution | None = None
    errors: PriorErrors | None = None

    @property
    def label(self) -> str:
        """The name for reading, in which a computed number such as 44/3 has six digits."""
        return _COMPUTED_NUMBER.sub(
            lambda found: f"{float(found[1]):g}" if found[1] else found[0], self.name
        )

    def log_probability(self, models: Models) -> np.ndarray:
        """(models) log P, with −∞ above the size cap. The space's other rules are not checked."""
        by_size = np.append(self.by_size, -np.inf)
        return by_size.take(models.sizes, mode="clip") + self.log_weight(models)

    def log_weight(self, models: Models) -> np.ndarray:
        """(models) log P less `by_size`: the terms' log odds, and the dilution's log factor."""
        return models.sum(self.log_odds) + (
            self.dilution.log_factor(models) if self.dilution else 0
        )


def automatic_model_prior(p: int, columns: int, limiting_sample_size: float) -> str:
    """The name of what `auto` comes to: beta-binomial(1, b), with b = max(1, p (1 − m/(3c))).

    There are p terms of c columns, and m is the limiting sample size. Up to c = m/3 that is Scott
    and Berger's prior, b = 1. Beyond it, large models have Bayes factors near 1 whatever the data,
    and would be selected if every size had the same prior mass.
    """
    b = p * (3 * columns - limiting_sample_size) / (3 * columns)
    return f"beta-binomial(1, {spell(b)})" if b > 1 else "scott-berger"


def parse_model_prior(
    given: ModelPriorLike,
    terms: Sequence[str],
    space: ModelSpace,
    left_out: Sequence[str] = (),
    auto: str | None = None,
) -> ModelPrior:
    """The model prior given by name, as p + 1 masses, or as probabilities by term name.

    The probability of a term in `left_out` is ignored. `auto` is the name that "auto" stands for,
    or None if the data that decide it are not at hand.
    """
    text = _as_text(given)
    family, plain, named = split_call(text)
    family = _ALIASES.get(family, family)
    if family in _R_NAMES:
        raise InputError(
            f"Unknown model prior {shortened(text)!r}. The nearest here is {_R_NAMES[family]!r}."
        )
    if family not in _FAMILIES:
        raise unknown("model prior", family, [*_FAMILIES, "PMSB", "PMD"])
    if family == "bernoulli":
        gone = set(left_out)
        size = named.pop("size") if _means_expected_size(text, named, [*terms, *gone]) else None
        named = {term: q for term, q in named.items() if term not in gone}
        return _bernoulli(text, plain, named, size, terms, space)
    return _by_size_alone(family, text, space, auto)


@lru_cache(maxsize=8)
def _by_size_alone(family: str, text: str, space: ModelSpace, auto: str | None) -> ModelPrior:
    """A prior that names no term. The latest are kept, for later fits of as many terms."""
    _, plain, named = split_call(text)
    if family == "masses":
        return _masses(text, plain, named, space)
    if family == "beta-binomial":
        return _beta_binomial(text, plain, named, space)
    bind(text, (), plain, named)
    if family == "uniform":
        return _independent(family, np.full(space.p, 0.5), space)
    if family == "scott-berger":
        return _from_size_masses(family, np.zeros(space.p + 1), space)
    if auto is None:
        raise InputError(
            "The model prior auto depends on the number of events, which this result did not "
            "store. Run it again, or give a beta-binomial(1, b)."
        )
    return parse_model_prior(auto, (), space)


def _masses(
    text: str, plain: list[float], named: dict[str, float], space: ModelSpace
) -> ModelPrior:
    """The masses of the sizes 0 to p, as given but for a common factor."""
    if named or len(plain) != space.p + 1 or min(plain) < 0:
        raise InputError(
            f"The masses of the sizes 0 to {space.p} must be {space.p + 1} numbers, none negative: "
            f"got {shortened(text)!r}."
        )
    with np.errstate(divide="ignore"):
        return _from_size_masses(f"masses({', '.join(map(spell, plain))})", np.log(plain), space)


def _beta_binomial(
    text: str, plain: list[float], named: dict[str, float], space: ModelSpace
) -> ModelPrior:
    """Size s has the mass C(p, s)·Beta(a + s, b + p − s). An expected `size` may stand for b."""
    p, size = space.p, named.pop("size", None)
    shape = bind(text, ("a", "b"), plain, named)
    a, b = shape.get("a", 0.0), shape.get("b", 0.0)
    name = f"beta-binomial({spell(a)}, {spell(b)})"
    if size is not None:
        if "b" in shape or not 0 < size < p:
            raise InputError(
                f"{shortened(text)!r} needs a size strictly between 0 and {p}, the number of "
                "terms, in the place of b."
            )
        name = f"beta-binomial({f'a={spell(a)}, ' * ('a' in shape)}size={spell(size)})"
        a = shape.get("a", 1.0)
        b = a * (p - size) / size
    if min(a, b) <= 0:
        raise InputError(f"{shortened(text)!r} needs a > 0 and b > 0, as in beta-binomial(1, 2).")
    s = np.arange(p)
    log_ratios = np.log(p - s) - np.log(s + 1) + np.log(a + s) - np.log(b + (p - s - 1))
    return _from_size_masses(name, np.append(0, log_ratios.cumsum()), space)


def _as_text(given: ModelPriorLike) -> str:
    """A mapping as bernoulli(...), and a list of numbers as masses(...)."""
    if isinstance(given, Mapping):
        return f"bernoulli({', '.join(f'`{term}`={q}' for term, q in given.items())})"
    if isinstance(given, Sequence | np.ndarray) and not isinstance(given, str):
        return f"masses({', '.join(map(str, given))})"
    text = str(given).strip()
    return f"masses({text.strip('[]')})" if text[:1] in set("[.0123456789") else text


def _means_expected_size(text: str, named: dict[str, float], terms: Sequence[str]) -> bool:
    """Whether `size=` is the expected size, and not the probability of a term called `size`.

    Such a term is meant by backticks, or by a value below 1.
    """
    quoted = "`size`" in text
    return "size" in named and not quoted and ("size" not in terms or named["size"] >= 1)


def _bernoulli(
    text: str,
    plain: list[float],
    named: dict[str, float],
    size: float | None,
    terms: Sequence[str],
    space: ModelSpace,
) -> ModelPrior:
    """Independent inclusion, with one probability, one for each term, or some by name.

    With an expected `size`, the terms that are not named share what the named ones leave of it.
    """
    shown = [*map(spell, plain)]
    if size is not None:
        least, others = sum(named.values()), len(terms) - len(named)
        if plain or not least < size < least + others:
            raise InputError(
                f"{shortened(text)!r} needs a size strictly between {least:g} and "
                f"{least + others:g}, in the place of a probability for every term."
            )
        plain, shown = [(size - least) / others], [f"size={spell(size)}"]
    if len(plain) not in (1, len(terms)) and (plain or not named):
        raise InputError(
            f"{shortened(text)!r} needs one probability, one for each of the {len(terms)} terms, "
            "or some by name, as in bernoulli(0.2, x1=0.9)."
        )
    q = np.full(len(terms), plain or 0.5)
    position = {term: j for j, term in enumerate(terms)}
    for term, value in named.items():
        if term not in position:
            raise unknown("term", term, terms)
        q[position[term]] = value
    if not np.all((q > 0) & (q < 1)):
        raise InputError(
            f"{shortened(text)!r} needs probabilities strictly between 0 and 1. Put a certain "
            "term in --always, and take an impossible one out of the formula."
        )
    if size is None and np.all(q == q[0]):
        return _independent(f"bernoulli({spell(q[0])})", q, space)
    quoted = {term: term if term.isidentifier() else f"`{term}`" for term in terms}
    shown += [f"{quoted[term]}={spell(named[term])}" for term in terms if term in named]
    return _independent(f"bernoulli({', '.join(shown)})", q, space)


def _independent(name: str, q: np.ndarray, space: ModelSpace) -> ModelPrior:
    """P(γ) ∝ Π_{j in γ} q_j/(1 − q_j), over the allowed models."""
    log_odds, sizes = np.log(q) - np.log1p(-q), np.arange(space.max_size + 1)
    if np.all(q == q[0]):
        return _from_size_masses(name, space.log_counts + log_odds[0] * sizes, space)
    polynomial = space.generating_polynomial(log_odds)
    log_mass = polynomial.log_weights()
    log_total = np.logaddexp.reduce(log_mass)
    by_size = np.where(np.isfinite(space.log_counts), -log_total, -np.inf)
    inclusion, dimension = polynomial.inclusion(by_size), np.exp(log_mass - log_total)
    return ModelPrior(name, by_size, log_odds, inclusion, dimension)


def _from_size_masses(name: str, log_mass: np.ndarray, space: ModelSpace) -> ModelPrior:
    """P(γ) ∝ exp(log_mass[its size]) over the number of allowed models of that size."""
    possible = np.isfinite(space.log_counts)
    log_mass = np.where(possible, log_mass[: space.max_size + 1], -np.inf)
    if log_mass.max() == -np.inf:
        raise InputError(
            f"The model prior {shortened(name)} leaves the allowed models no probability."
        )
    log_mass -= np.logaddexp.reduce(log_mass)
    mass, by_size = np.exp(log_mass), log_mass - np.where(possible, space.log_counts, 0)
    log_odds = np.zeros(space.p)
    inclusion = space.generating_polynomial(log_odds).inclusion(by_size)
    return ModelPrior(name, by_size, log_odds, inclusion, mass)
