"""The sampled posterior, and its reweighting to another model prior by importance sampling.

A draw γ made under the model prior P has the weight w = P′(γ)/P(γ) under P′. Probabilities are then
self-normalised, Σ w f(γ)/Σ w, and the normalising constant is multiplied by the mean of w. The
weights are bounded over all the allowed models, and not only over the draws, since a region that no
chain visited could otherwise hold most of the new posterior unnoticed.
"""

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from clusterbf.engines.common.top import as_list
from clusterbf.engines.mcmc.reference_set import scored
from clusterbf.engines.mcmc.terms import largest
from clusterbf.errors import InputError
from clusterbf.models import Models
from clusterbf.posterior.records import (
    Chains,
    DrawnAverages,
    Errors,
    Posterior,
    Ranking,
    SampleRecord,
)
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.models import ModelPrior
from clusterbf.problem.least_squares import available_terms, fit_models, ranks_and_ratios
from clusterbf.problem.problem import Problem

_REFITTED_MODELS = 500
"""The drawn models with the most weight under a new prior, which may join its top models."""
_LARGEST_WEIGHT = 30
"""The importance weight of any allowed model, drawn or not, over the draws' mean weight."""


@dataclass(frozen=True, eq=False)
class McmcEstimate:
    """The `Estimate` of a sampled run."""

    problem: Problem
    record: SampleRecord

    @property
    def evaluated(self) -> np.ndarray:
        return np.array([self.record.weighed])

    def posterior(self, prior: Prior, model_prior: ModelPrior) -> Posterior:
        if (pair := self.problem.position(prior, model_prior)) is not None:
            return self.record.pairs[pair].posterior
        return self._reweighted(model_prior, *self._importance_weights(prior, model_prior))

    def top(self, prior: Prior, model_prior: ModelPrior) -> Ranking:
        if (pair := self.problem.position(prior, model_prior)) is not None:
            return self.record.pairs[pair].top
        chains, log_weights, _ = self._importance_weights(prior, model_prior)
        _, first, which = np.unique(
            chains.draws.unique_inverse(), return_index=True, return_inverse=True
        )
        heaviest = first[
            largest(np.bincount(which, np.exp(log_weights - log_weights.max())), _REFITTED_MODELS)
        ]
        fittable = chains.draws[heaviest].sum(~available_terms(self.problem)) == 0
        heaviest = heaviest[fittable & self.problem.likelihood.can_fit]
        drawn = scored(self.problem, self.record.pairs.index(chains), chains.draws[heaviest])
        top = Ranking.joined([chains.top, drawn]).distinct()
        score = top.log_bayes_factor + model_prior.log_probability(top.models)
        return as_list(self.problem, replace(top, score=score))[: self.problem.top]

    def averages(self, pair: int) -> DrawnAverages:
        return cast(DrawnAverages, self.record.pairs[pair].averages)

    def kept_draws(self, pair: int) -> Models:
        return Models.of([])

    def draw_models(
        self, pair: int, count: int, rng: np.random.Generator, workers: int | None
    ) -> Models:
        draws = self.record.pairs[pair].draws
        return draws[np.resize(rng.permutation(len(draws)), count)]

    def _importance_weights(
        self, prior: Prior, new: ModelPrior
    ) -> tuple[Chains, np.ndarray, float]:
        """The run's pair that serves `new` best, its draws' log weights, and the bound on weights.

        The bound is relative to the mean weight. Raises an InputError if it is too large.
        """
        candidates = []
        for (own, old), chains in zip(self.problem.pairs, self.record.pairs, strict=True):
            if own.name == prior.name:
                log_weights = new.log_probability(chains.draws) - old.log_probability(chains.draws)
                mean = np.logaddexp.reduce(log_weights) - np.log(len(log_weights))
                candidates.append(
                    (chains, log_weights, np.exp(min(_largest_log_ratio(new, old) - mean, 100)))
                )
        best = min(candidates, key=lambda candidate: candidate[2])
        if best[2] > _LARGEST_WEIGHT:
            raise InputError(
                f"The model prior {new.name} favours models that this run's chains seldom met, so "
                "its draws can't be reweighted with errors that hold. Add it with --model-prior "
                "(model_prior= in Python) and run again."
            )
        return best

    def _reweighted(
        self, new: ModelPrior, chains: Chains, log_weights: np.ndarray, largest_weight: float
    ) -> Posterior:
        """Errors are by the delta method over the chains, and at least two draws' weight."""
        problem = self.problem
        count = self.record.chains
        draws = chains.draws
        old = chains.posterior
        mean = np.logaddexp.reduce(log_weights) - np.log(len(log_weights))
        weights = np.exp(log_weights - mean) / len(log_weights)
        chain = np.arange(len(log_weights)) * count // len(log_weights)
        totals, least = np.bincount(chain, weights), 2 * largest_weight / len(log_weights)

        def shares(positions: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
            by_chain = np.zeros((count, length + 1))
            np.add.at(by_chain, (chain[:, None], positions), weights[:, None])
            share = by_chain[:, :-1].sum(axis=0)
            residuals = by_chain[:, :-1] - np.outer(totals, share)
            return share.clip(0, 1), np.hypot(residuals.std(axis=0, ddof=1) * count**0.5, least)

        inclusion, inclusion_se = shares(draws.positions, problem.p)
        dimension, dimension_se = shares(draws.sizes[:, None], len(old.dimension))
        before = cast(Errors, old.errors)
        warning = before.warning
        if not warning and inclusion_se.max() > problem.precision:
            warning = (
                f"The draws were reweighted, which leaves standard errors of up to "
                f"{inclusion_se.max():.2g}. For the --precision of {problem.precision:g}, run "
                "again with this --model-prior."
            )
        of_prior = new.errors.log_normalizer if new.errors else 0
        error = math.hypot(before.log_normalizer, of_prior, totals.std(ddof=1) * count**0.5)
        return Posterior(
            log_normalizer=old.log_normalizer + float(mean),
            inclusion=inclusion,
            dimension=dimension,
            saturated=float(weights @ self._saturated(draws)) if old.saturated else 0.0,
            omitted_mass_bound=0.0,
            omitted_score=np.inf,
            errors=Errors(error, inclusion_se, dimension_se, warning),
        )

    def _saturated(self, draws: Models) -> np.ndarray:
        """Flags the draws that have no residual degrees of freedom."""
        return np.asarray(
            ranks_and_ratios(list(fit_models(self.problem, draws)))[0] == self.problem.residual_df
        )


def _largest_log_ratio(new: ModelPrior, old: ModelPrior) -> float:
    """The log of the most that `new` multiplies any model's probability by."""
    possible = np.isfinite(new.by_size)
    log_odds = np.append(0, np.sort(new.log_odds - old.log_odds)[::-1].cumsum())[: len(possible)]
    return float((new.by_size[possible] - old.by_size[possible] + log_odds[possible]).max())
