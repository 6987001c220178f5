"""Some models, with weights by which they stand for the whole posterior."""

from typing import Any, NamedTuple

import numpy as np

from clusterbf.families.gaussian import evidence
from clusterbf.models import ABSENT, Models
from clusterbf.posterior.estimate import DrawnAverages
from clusterbf.posterior.view import View
from clusterbf.priors.space import ModelSpace

_MOST_TOP = 2048
_RIDGE = 1e-4
_KNOWN_NORMALIZER = 0.01
"""With a larger standard error, the top models count only as often as they are drawn."""
_DRAWS_FOR_A_TERM, _MOST_MATCHED = 20, 100


class Weighted(NamedTuple):
    """Distinct models. `repeats` is 0 for one that has its own probability as its weight.

    The others share the rest, by how often they were drawn.
    """

    models: Models
    weight: np.ndarray
    repeats: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        """Of each weight, as an estimate of the probability that it stands for."""
        return np.asarray((self.repeats > 0) * self.weight**2 / np.maximum(self.repeats, 1))


def allowed_models(space: ModelSpace) -> Models:
    """Each is made from a smaller one, by a term that comes after all of its own."""
    order = np.argsort([bool(need) for need in space.needs], kind="stable")
    found, last = [Models.of([()])], np.array([-1])
    for size in range(1, space.max_size + 1):
        base, last = (np.arange(space.p) > last[:, None]).nonzero()
        rows = np.sort(np.column_stack([found[-1].positions[base], order[last]]), axis=1)
        larger = Models(rows[:, -size:])
        allowed = space.allows(larger)
        found.append(larger[allowed])
        last = last[allowed]
    return Models.joined(found)


def few(view: View, work: float) -> bool:
    """Whether all the models can be fitted with so much work."""
    problem = view.problem
    if (
        not problem.likelihood.least_squares
        or problem.regression.large
        or problem.space.count > work
    ):
        return False
    widest = np.sort(problem.widths)[::-1][: problem.space.max_size].sum()
    return bool(problem.space.count * evidence.work(problem, widest / 2) <= work)


def scores(view: View, models: Models) -> np.ndarray:
    """`evidence.scores` under the view's priors."""
    return evidence.scores(view.problem, view.prior, view.model_prior, models)


def every(view: View) -> Weighted:
    """All the models that have any probability."""
    models = allowed_models(view.problem.space)
    score = scores(view, models)
    models, score = models[score > -np.inf], score[score > -np.inf]
    weight = np.exp(score - score.max())
    return Weighted(models, weight / weight.sum(), np.zeros(len(models), int))


def at_hand(view: View, purpose: str) -> Models:
    """The run's own draws, of which the first few stand for all. Release 0.1.0 kept none."""
    pair, estimate = view.require_pair(purpose), view.estimate
    if not view.sampled:
        return estimate.kept_draws(pair)
    if view.averaged and isinstance(averages := estimate.averages(pair), DrawnAverages):
        return averages.drawn
    return estimate.draw_models(pair, 1 << 14, np.random.default_rng(0), None)


def with_top(view: View, drawn: Models) -> Weighted:
    """The top models, and the draws that are not among them."""
    known = view.errors.log_normalizer < _KNOWN_NORMALIZER
    top = view.top[: min(_MOST_TOP, len(drawn) // 2) * known]
    models = Models.joined([top.models, drawn])
    _, first, counts = np.unique(models.places(), return_index=True, return_counts=True)
    sure, weight = first < len(top), np.zeros(len(first))
    weight[sure] = view.probability(top.score[first[sure]])
    repeats = counts * ~sure
    weight += repeats / max(repeats.sum(), 1) * max(1 - weight.sum(), 0)
    return Weighted(models[first], weight / weight.sum(), repeats)


def matched(view: View, weighted: Weighted) -> Weighted:
    """The draws' weights, changed least so as to give the result's inclusion probabilities.

    That takes out of an average the part of its error that goes with single terms.
    """
    models, weight, repeats = weighted
    drawn, lent = repeats.sum(), weight * (repeats > 0)
    if not lent.any():
        return weighted
    times = np.bincount(
        models.positions[models.positions != ABSENT],
        np.repeat(repeats, models.sizes),
        view.problem.p,
    )
    times = np.minimum(times, drawn - times)
    terms = np.argsort(-times, kind="stable")[: min(drawn // _DRAWS_FOR_A_TERM, _MOST_MATCHED)]
    terms = terms[times[terms] >= _DRAWS_FOR_A_TERM]
    held, errors = holds(models, terms, view.problem.p), view.errors
    lacking = view.posterior.inclusion[terms] - weight @ held
    apart = held - lent @ held / lent.sum()
    doubt = errors.inclusion[terms] ** 2 + errors.log_normalizer**2 + 1e-16
    spread = (apart.T * lent) @ apart + np.diag(doubt * drawn / lent.sum())
    change = apart @ np.linalg.lstsq(spread, lacking, rcond=1e-8)[0]
    weight = weight + lent * np.maximum(change, -1)
    return Weighted(models, weight / weight.sum(), repeats)


def regressed(
    some: Weighted, values: np.ndarray, controls: np.ndarray, known: np.ndarray, doubt: Any = 0.0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Columns of values, set against controls whose means are `known`, to these variances.

    Gives what their means should change by, their residuals, and the variance that the doubt adds.
    """
    variance, lacking = some.variance, known - some.weight @ controls
    root = np.sqrt(variance / variance.sum())[:, None]
    values = values - root[:, 0] ** 2 @ values
    controls = controls - (root[:, 0] ** 2).astype(controls.dtype) @ controls
    scaled, doubt = controls * root.astype(controls.dtype), doubt + np.zeros(len(known))
    spread = scaled.T @ scaled + np.diag(doubt / variance.sum())
    spread += np.diag(_RIDGE * spread.diagonal() + 1e-10)
    slopes = np.linalg.solve(spread, scaled.T @ (values * root).astype(controls.dtype))
    return lacking @ slopes, values - controls @ slopes.astype(controls.dtype), doubt @ slopes**2


def holds(models: Models, terms: np.ndarray, p: int) -> np.ndarray:
    """For each model, a flag for each of these terms."""
    place = np.full(p + 1, ABSENT)
    place[terms] = np.arange(len(terms))
    return Models(place[models.positions]).flags(len(terms))


def changed(models: Models, terms: np.ndarray) -> Models:
    """Each model with its own one of the terms put in, or else taken out."""
    own = models.positions == terms[:, None]
    new = np.where(own.any(axis=1), ABSENT, terms)
    rows = np.column_stack([np.where(own, ABSENT, models.positions), new])
    return Models(np.sort(rows.astype(np.int32), axis=1))
