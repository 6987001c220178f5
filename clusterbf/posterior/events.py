"""The probability of one model, and of any of several terms being in."""

import numpy as np

from clusterbf._util.warn import warn
from clusterbf.families.gaussian import evidence
from clusterbf.families.glm.posterior import sample as glm
from clusterbf.models import ABSENT, Models
from clusterbf.posterior import sample as weighted
from clusterbf.posterior.estimate import Averages
from clusterbf.posterior.joint_inclusion import Named, named
from clusterbf.posterior.sample import Weighted
from clusterbf.posterior.view import View, label

_WORK_OF_ALL, _WORK_OF_A_BLOCK = 3e7, 2e8
_LARGEST_BLOCK = 8
_NEGLIGIBLE = 1e-5
_ENOUGH, _WORTH_SAYING = 6e-4, 1e-3
"""Standard errors."""
_MOST_DRAWS = 1_000_000
_FEWEST_DRAWN, _MOST_OTHERS = 200, 60


def probability(view: View, terms: Named) -> float:
    problem = view.problem
    null = terms.strip() in ("", "1", label(())) if isinstance(terms, str) else _is_empty(terms)
    own = np.zeros(0, int) if null else named(view, terms)
    model = Models.of([own.tolist()])
    if not problem.space.allows(model)[0]:
        return 0.0
    log_prior = view.model_prior.log_probability(model)
    if log_prior[0] == -np.inf:
        return 0.0
    return float(view.probability(view.answers.log_bayes_factor(model) + log_prior)[0])


def _is_empty(terms: object) -> bool:
    return hasattr(terms, "__len__") and not len(terms)


def any_of(view: View, names: Named) -> float:
    terms = named(view, names)
    inclusion = view.posterior.inclusion[terms]
    least, most = float(inclusion.max()), float(min(inclusion.sum(), 1))
    if len(terms) == 1:
        return least
    if len(terms) == view.problem.p and not view.sampled:
        return float(view.posterior.dimension[1:].sum())
    if len(terms) == 2 and (averages := _exact_averages(view)):
        return float(min(averages.both[terms[0], terms[0]] + averages.only[terms[1], terms[0]], 1))
    if weighted.few(view, _WORK_OF_ALL):
        models, weight, _ = weighted.every(view)
        return float(min(weight @ weighted.holds(models, terms, view.problem.p).any(axis=1), 1))
    if most - least < _NEGLIGIBLE:
        return (least + most) / 2
    found, se = _from_draws(view, terms[np.argsort(-inclusion, kind="stable")])
    if min(se, (most - least) / 2) > _WORTH_SAYING:
        warn(f"The run's draws give this probability only to a standard error of {se:.1g}.")
    return float(np.clip(found, least, most))


def _exact_averages(view: View) -> Averages | None:
    averages = view.require_averages("") if view.averaged else None
    return averages if isinstance(averages, Averages) else None


def _from_draws(view: View, terms: np.ndarray) -> tuple[float, float]:
    """With its standard error. An exact run is walked again if its own draws are too few."""
    purpose = "Probabilities of several terms"
    if not view.problem.likelihood.least_squares:
        kept = glm.kept(view, purpose)
        unsure = kept.weight_variance > 0
        repeats = np.divide(kept.weights**2, kept.weight_variance, 0 * kept.weights, where=unsure)
        return _estimate(view, Weighted(kept.drawn, kept.weights, repeats), terms)
    drawn, found, se = weighted.at_hand(view, purpose), np.nan, np.inf
    if len(drawn):
        found, se = _estimate(view, weighted.with_top(view, drawn), terms)
    if se > _ENOUGH and not view.sampled and not view.problem.regression.large:
        count = int(min(found * (1 - found), 0.25) / _ENOUGH**2) if len(drawn) else _MOST_DRAWS
        count = min(max(count, 4 * len(drawn)), _MOST_DRAWS)
        rng = np.random.default_rng(0)
        drawn = view.estimate.draw_models(view.require_pair(purpose), count, rng, None)
        held = weighted.holds(drawn, terms, view.problem.p).any(axis=1)
        found, se = float(held.mean()), float(held.std() / count**0.5)
    return found, se


def _estimate(view: View, some: Weighted, terms: np.ndarray) -> tuple[float, float]:
    """Each model gives way to all that differ from it in a block of the most probable terms.

    Their odds are exact. The averages that are known, such as the terms' own probabilities, then
    show how the draws err, and a regression on them takes that out.
    """
    problem, inclusion = view.problem, view.posterior.inclusion
    each = evidence.work(problem, some.weight @ some.models.sum(problem.widths) + 2)
    size = int(np.clip(np.log2(_WORK_OF_A_BLOCK / each / len(some.models)), 0, _LARGEST_BLOCK))
    block = terms[evidence.weighable(problem)[terms]][: size * problem.likelihood.least_squares]
    inside, chance = _within_block(view, some.models, block)
    rest = np.setdiff1d(terms, block)
    others = np.argsort(-inclusion * (1 - inclusion), kind="stable")[:_MOST_OTHERS]
    others = np.setdiff1d(others, block)
    member = np.isin(np.arange(problem.p), rest)
    beside = some.models.sum(member)
    controls: list[np.ndarray] = [
        chance @ inside,
        weighted.holds(some.models, others, problem.p),
        beside[:, None],
    ]
    known = [inclusion[block], inclusion[others], [inclusion[rest].sum()]]
    errors = view.errors.inclusion
    doubt = [errors[block] ** 2, errors[others] ** 2, [(errors[rest] ** 2).sum()]]
    if averages := _exact_averages(view):
        a, b = np.triu_indices(len(block), 1)
        controls.append(chance @ (inside[:, a] & inside[:, b]))
        known.append(averages.both[block[a], block[b]])
        doubt.append(np.zeros(len(a)))
    values = np.where(beside > 0, 1, 1 - chance[:, 0])
    found = float(some.weight @ values)
    if np.count_nonzero(some.variance) < _FEWEST_DRAWN:
        return found, float(np.sqrt(some.variance @ (values - found) ** 2))
    given = np.hstack(controls), np.concatenate(known), np.concatenate(doubt)
    change, left, added = weighted.regressed(some, values[:, None], *given)
    return found + float(change[0]), float(np.sqrt(some.variance @ left**2 + added)[0])


def _within_block(view: View, models: Models, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The block's subsets, the empty one first, and their probabilities given each model's rest."""
    inside = (np.arange(2 ** len(block))[:, None] >> np.arange(len(block)) & 1).astype(bool)
    if not len(block):
        return inside, np.ones((len(models), 1))
    kept = np.where(np.isin(models.positions, block), ABSENT, models.positions)
    rests = Models(np.sort(kept.astype(np.int32), axis=1))
    _, first, which = np.unique(rests.places(), return_index=True, return_inverse=True)
    score = np.zeros((len(first), len(inside)))
    for place, subset in enumerate(inside):
        rows = np.hstack([rests.positions[first], np.tile(block[subset], (len(first), 1))])
        score[:, place] = weighted.scores(view, Models(np.sort(rows, axis=1)))
    chance = np.exp(score - score.max(axis=1, keepdims=True))
    return inside, (chance / chance.sum(axis=1, keepdims=True))[which]
