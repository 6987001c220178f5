"""What the chains say of the posterior, under the run's model priors and under others."""

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from clusterbf.engines.common.top import as_list
from clusterbf.engines.mcmc.ranking import ranked
from clusterbf.engines.mcmc.terms import leading
from clusterbf.errors import InputError
from clusterbf.models import Models
from clusterbf.posterior.estimate import DrawnAverages, Errors, Posterior, Ranking
from clusterbf.posterior.records import Chains, SampleRecord
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.models import ModelPrior
from clusterbf.problem.least_squares import fit_models, ranks_and_ratios
from clusterbf.problem.problem import Problem

_REFITTED = 500
_MOST_WEIGHT = 30
"""Of any allowed model, met or not, beside the mean weight of the draws."""


@dataclass(frozen=True, eq=False)
class McmcEstimate:
    problem: Problem
    record: SampleRecord

    @property
    def evaluated(self) -> np.ndarray:
        return np.array([self.record.weighed])

    def posterior(self, prior: Prior, model_prior: ModelPrior) -> Posterior:
        if (pair := self.problem.position(prior, model_prior)) is not None:
            return self.record.pairs[pair].posterior
        return self._reweighted(model_prior, *self._nearest(prior, model_prior))

    def top(self, prior: Prior, model_prior: ModelPrior) -> Ranking:
        if (pair := self.problem.position(prior, model_prior)) is not None:
            return self.record.pairs[pair].top
        chains, logs, _ = self._nearest(prior, model_prior)
        _, first, which = np.unique(chains.draws.places(), return_index=True, return_inverse=True)
        heaviest = first[leading(np.bincount(which, np.exp(logs - logs.max())), _REFITTED)]
        heaviest = heaviest[: None if self.problem.likelihood.can_fit else 0]
        drawn = ranked(self.problem, self.record.pairs.index(chains), chains.draws[heaviest])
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

    def _nearest(self, prior: Prior, new: ModelPrior) -> tuple[Chains, np.ndarray, float]:
        """The pair that serves best, its draws' log weights, and the greatest relative weight."""
        ways = []
        for (own, old), chains in zip(self.problem.pairs, self.record.pairs, strict=True):
            if own.name == prior.name:
                logs = new.log_probability(chains.draws) - old.log_probability(chains.draws)
                mean = np.logaddexp.reduce(logs) - np.log(len(logs))
                ways.append((chains, logs, np.exp(min(_greatest(new, old) - mean, 100))))
        best = min(ways, key=lambda way: way[2])
        if best[2] > _MOST_WEIGHT:
            raise InputError(
                f"The model prior {new.name} favours models that this run's chains seldom met, so "
                "its draws can't be reweighted with errors that hold. Add it with --model-prior "
                "(model_prior= in Python) and run again."
            )
        return best

    def _reweighted(
        self, new: ModelPrior, chains: Chains, logs: np.ndarray, greatest: float
    ) -> Posterior:
        """Errors are those of a ratio of the chains' means, and at least two draws' weight."""
        problem, count, draws, old = (
            self.problem,
            self.record.chains,
            chains.draws,
            chains.posterior,
        )
        mean = np.logaddexp.reduce(logs) - np.log(len(logs))
        weights, chain = np.exp(logs - mean) / len(logs), np.arange(len(logs)) * count // len(logs)
        totals, least = np.bincount(chain, weights), 2 * greatest / len(logs)

        def shares(positions: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
            by_chain = np.zeros((count, length + 1))
            np.add.at(by_chain, (chain[:, None], positions), weights[:, None])
            share = by_chain[:, :-1].sum(axis=0)
            apart = by_chain[:, :-1] - np.outer(totals, share)
            return share.clip(0, 1), np.hypot(apart.std(axis=0, ddof=1) * count**0.5, least)

        inclusion, inclusion_se = shares(draws.positions, problem.p)
        dimension, dimension_se = shares(draws.sizes[:, None], len(old.dimension))
        before = cast(Errors, old.errors)
        doubt = before.doubt
        if not doubt and inclusion_se.max() > problem.precision:
            doubt = (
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
            errors=Errors(error, inclusion_se, dimension_se, doubt),
        )

    def _saturated(self, draws: Models) -> np.ndarray:
        return np.asarray(
            ranks_and_ratios(list(fit_models(self.problem, draws)))[0] == self.problem.residual_df
        )


def _greatest(new: ModelPrior, old: ModelPrior) -> float:
    """The log of the most that `new` multiplies any model's probability by."""
    possible = np.isfinite(new.by_size)
    tilts = np.append(0, np.sort(new.tilt - old.tilt)[::-1].cumsum())[: len(possible)]
    return float((new.by_size[possible] - old.by_size[possible] + tilts[possible]).max())
