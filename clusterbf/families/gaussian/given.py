"""The posterior over the models that hold a term, however unlikely it is."""

from typing import NamedTuple

import numpy as np

from clusterbf.families.gaussian import evidence, known_averages
from clusterbf.families.gaussian.drawn import Drawn, Fitted, affordable
from clusterbf.families.gaussian.insertions import Met, Pool, with_terms
from clusterbf.models import Models
from clusterbf.posterior import sample
from clusterbf.posterior.rescaling import flags
from clusterbf.posterior.view import View

_WORK_OF_ALL = 2e7
_MOST_TOP, _DRAWS = 2048, 16_384


class Shares(NamedTuple):
    """Models, with shares that add up to 1. There may be none."""

    models: Models
    share: np.ndarray


def given(view: View, terms: np.ndarray) -> tuple[Shares, dict[int, Shares]]:
    """Models that stand for the whole posterior, and for that given each of these terms."""
    if sample.few(view, _WORK_OF_ALL):
        return _all_models(view, terms)
    pool, inclusion = _pool(view), view.posterior.inclusion
    mixed, share = pool.mixed, pool.mixed.share
    if not view.sampled:
        share = known_averages.weights(known_averages.everything(pool), np.ones(1)).share
    rare = (inclusion[terms] < known_averages.UNLIKELY) & _has_columns(view, terms)
    met = pool.met(terms[~rare])
    counted = share[met.model] if view.sampled else known_averages.weights(met, inclusion).share
    found = _by_term(mixed, met, counted, terms[~rare])
    if rare.any():
        fitted, met = with_terms(pool, terms[rare], view.model_prior, view.posterior)
        found |= _by_term(fitted, met, known_averages.weights(met, inclusion).share, terms[rare])
    return Shares(mixed.models, share), found


def _all_models(view: View, terms: np.ndarray) -> tuple[Shares, dict[int, Shares]]:
    models = sample.allowed_models(view.problem.space)
    score = sample.scores(view, models)
    models, score = models[score > -np.inf], score[score > -np.inf]
    held = models.flags(view.problem.p)

    def among(some: np.ndarray | slice) -> Shares:
        return Shares(models[some], np.exp(score[some] - np.logaddexp.reduce(score[some])))

    return among(slice(None)), {term: among(held[:, term]) for term in terms.tolist()}


def _pool(view: View) -> Pool:
    """The run's draws, after its top models if their probabilities are exact."""
    problem, pair = view.problem, view.require_pair("Densities")
    drawn = view.estimate.kept_draws(pair)
    if not len(drawn):
        drawn = view.estimate.draw_models(pair, _DRAWS, np.random.default_rng(0), None)
    best = view.top.models[: 0 if view.sampled else _MOST_TOP]
    best = best[: affordable(problem, best, 1 / 4)] if len(best) else best
    mixed = Drawn(problem, view.prior, Models.joined([best, drawn]))
    return Pool(mixed, len(best), mixed.log_probability(view.model_prior, view.posterior))


def _has_columns(view: View, terms: np.ndarray) -> np.ndarray:
    """Whether the result kept those of each term, and of the main effects that it needs."""
    kept, needs = evidence.weighable(view.problem), view.problem.space.needs
    return np.array([kept[[j, *needs[j]]].all() for j in terms.tolist()], bool)


def _by_term(fitted: Fitted, met: Met, share: np.ndarray, terms: np.ndarray) -> dict[int, Shares]:
    own = {term: (met.term == term) & (share > 0) for term in terms.tolist()}
    return {
        term: Shares(fitted.models[met.model[at]], share[at] / share[at].sum())
        for term, at in own.items()
    }


def any_of(view: View, by_term: dict[int, Shares], terms: list[int]) -> tuple[Shares, float]:
    """Given that any of these terms is in, and the probability of that."""
    parts = [by_term[term] for term in terms]
    models = Models.joined([part.models for part in parts])
    inclusion = np.maximum(view.posterior.inclusion[terms], 1e-300)
    mass = np.concatenate([each * part.share for each, part in zip(inclusion, parts, strict=True)])
    mass /= flags(models, view.problem.p)[:, terms].sum(axis=1)
    total = min(mass.sum(), 1) if len(models) else inclusion.max()
    return Shares(models, mass / mass.sum()), float(total)
