"""The posterior probability of one model, and of at least one of several terms being in.

The second is exact where the run's sums or a list of all the models give it. Otherwise it is the
mean of an indicator over a weighted sample of models, with two reductions of its variance:

- **Rao-Blackwellisation.** The indicator is replaced by its probability given the model's terms
  outside a block of the named ones, which takes the scores of all the block's subsets.
- **Control variates.** The terms' own indicators have known means, the inclusion probabilities.
"""

from collections.abc import Sized

import numpy as np

from clusterbf._util.warn import warn
from clusterbf.models import Models
from clusterbf.posterior.joint_inclusion import Named, named
from clusterbf.posterior.model_sets import distinct, edited, holds
from clusterbf.posterior.sample import ModelSample
from clusterbf.posterior.view import View, label
from clusterbf.problem.least_squares import available_terms

ENUMERATION_SECONDS = 0.3
"""All the models are summed if fitting them takes no more nominal seconds than this."""

_BLOCK_SECONDS, _MAX_BLOCK = 2.0, 8
_NEGLIGIBLE = 1e-5
_TARGET_SE, _SE_TO_WARN = 6e-4, 1e-3
_MAX_DRAWS = 1_000_000
_MIN_DRAWS_FOR_CONTROLS, _MAX_OTHER_CONTROLS = 200, 60
_PURPOSE = "Probabilities of several terms"


def probability(view: View, terms: Named) -> float:
    """Of the model that holds these terms and no others."""
    null = isinstance(terms, Sized) and not len(terms)
    null |= isinstance(terms, str) and terms.strip() in ("", "1", label(()))
    model = Models.of([[] if null else named(view, terms).tolist()])
    if not view.problem.space.allows(model)[0]:
        return 0.0
    log_prior = view.model_prior.log_probability(model)
    if log_prior[0] == -np.inf:
        return 0.0
    return float(view.probability(view.conditional.log_bayes_factor(model) + log_prior)[0])


def any_of(view: View, names: Named) -> float:
    """That at least one of these terms is in."""
    terms = named(view, names)
    inclusion = view.posterior.inclusion[terms]
    least, most = float(inclusion.max()), float(min(inclusion.sum(), 1))
    if len(terms) == 1:
        return least
    if len(terms) == view.problem.p and not view.sampled:
        return float(view.posterior.dimension[1:].sum())
    if len(terms) == 2 and (exact := view.exact_averages):
        return float(min(exact.both[terms[0], terms[0]] + exact.only[terms[1], terms[0]], 1))
    if view.can_enumerate(ENUMERATION_SECONDS):
        every = view.all_models()
        return float(min(every.weights @ holds(every.models, terms, view.problem.p).any(axis=1), 1))
    if most - least < _NEGLIGIBLE:
        return (least + most) / 2
    estimate, se = _sampled(view, terms[np.argsort(-inclusion, kind="stable")])
    if min(se, (most - least) / 2) > _SE_TO_WARN:
        warn(f"The run's draws give this probability only to a standard error of {se:.1g}.")
    return float(np.clip(estimate, least, most))


def _sampled(view: View, terms: np.ndarray) -> tuple[float, float]:
    """The estimate and its standard error. An exact run draws again if its draws are too few."""
    if view.keeps_sample:
        return _estimate(view, view.kept_sample(_PURPOSE), terms, terms[:0])
    problem, draws, estimate, se = view.problem, view.own_draws(_PURPOSE), np.nan, np.inf
    if len(draws):
        sample = view.sample_of(draws, calibrated=False)
        columns = sample.weights @ sample.models.sum(problem.widths) + 2
        subsets = _BLOCK_SECONDS / view.fitter.marginal.fit_seconds(columns) / len(sample)
        block = terms[available_terms(problem)[terms]][: int(np.log2(subsets).clip(0, _MAX_BLOCK))]
        estimate, se = _estimate(
            view, sample, terms, terms[:0] if view.lacks_drawn_columns else block
        )
    if se > _TARGET_SE and not view.sampled and view.has_all_columns:
        needed = int(estimate * (1 - estimate) / _TARGET_SE**2) if len(draws) else _MAX_DRAWS
        draws = view.new_draws(min(max(needed, 4 * len(draws)), _MAX_DRAWS), _PURPOSE)
        held = holds(draws, terms, problem.p).any(axis=1)
        estimate, se = float(held.mean()), float(held.std() / len(draws) ** 0.5)
    return estimate, se


def _estimate(
    view: View, sample: ModelSample, terms: np.ndarray, block: np.ndarray
) -> tuple[float, float]:
    """The estimate and its standard error, Rao-Blackwellised over a `block` of the terms."""
    p, inclusion, variance = view.problem.p, view.posterior.inclusion, view.errors.inclusion**2
    subsets, given_rest = _within_block(view, sample.models, block)
    rest = np.setdiff1d(terms, block)
    others = np.argsort(-inclusion * (1 - inclusion), kind="stable")[:_MAX_OTHER_CONTROLS]
    others, count = np.setdiff1d(others, block), sample.models.sum(np.isin(np.arange(p), rest))
    values = np.where(count > 0, 1, 1 - given_rest[:, 0])
    estimate = float(sample.weights @ values)
    if np.count_nonzero(sample.variance) < _MIN_DRAWS_FOR_CONTROLS:
        return estimate, float(np.sqrt(sample.variance @ (values - estimate) ** 2))
    controls = [
        (given_rest @ subsets, inclusion[block], variance[block]),
        (holds(sample.models, others, p), inclusion[others], variance[others]),
        (count[:, None], [inclusion[rest].sum()], [variance[rest].sum()]),
    ]
    if exact := view.exact_averages:
        a, b = np.triu_indices(len(block), 1)
        both = given_rest @ (subsets[:, a] & subsets[:, b])
        controls.append((both, exact.both[block[a], block[b]], np.zeros(len(a))))
    joined = map(np.hstack, zip(*controls, strict=True))
    shift, residuals, added = sample.control_variates(values[:, None], *joined)
    return estimate + float(shift[0]), float(np.sqrt(sample.variance @ residuals**2 + added)[0])


def _within_block(view: View, models: Models, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The block's subsets, the empty one first, and their probabilities given each model's rest."""
    subsets = (np.arange(2 ** len(block))[:, None] >> np.arange(len(block)) & 1).astype(bool)
    if not len(block):
        return subsets, np.ones((len(models), 1))
    rests, which = distinct(edited(models, np.tile(block, (len(models), 1))))
    each = (edited(rests, add=np.tile(block[subset], (len(rests), 1))) for subset in subsets)
    scores = np.column_stack([view.fitter.scores(whole) for whole in each])
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return subsets, (odds / odds.sum(axis=1, keepdims=True))[which]
