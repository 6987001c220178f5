"""A finished run under one pair of priors, in plain arrays."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from clusterbf.engine.partial import Partial
from clusterbf.engine.posterior import Posterior, posterior
from clusterbf.engine.problem import Problem
from clusterbf.errors import InputError
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.models import ModelPrior, members
from clusterbf.results.mixture import Mixture, of_all
from clusterbf.results.top import Ranking, rescored, stored


@dataclass(frozen=True, eq=False)
class View:
    """The pair need not be one of the run's, but the run must have sums by size that serve it."""

    problem: Problem
    total: Partial
    prior: Prior
    model_prior: ModelPrior

    @property
    def names(self) -> tuple[str, str]:
        return self.prior.name, self.model_prior.name

    @cached_property
    def pair(self) -> int | None:
        """Its position among the run's pairs, if it is one."""
        run = [(prior.name, other.name) for prior, other in self.problem.pairs]
        return run.index(self.names) if self.names in run else None

    @cached_property
    def channel(self) -> int:
        if self.prior.name not in self.problem.priors:
            raise InputError(
                f"The prior {self.prior.name} was not part of this run, which has "
                f"{', '.join(self.problem.priors)}. Add it with --prior (prior= in Python) and "
                "run again."
            )
        channel = self.problem.channel(self.prior, self.model_prior)
        if channel is None:
            raise InputError(
                f"This run's sums can't serve the model prior {self.model_prior.name}: it weighs "
                "single terms differently from every model prior of the run. Add it with "
                "--model-prior (model_prior= in Python) and run again."
            )
        return channel

    @cached_property
    def posterior(self) -> Posterior:
        return posterior(self.total, self.channel, self.model_prior)

    @cached_property
    def top(self) -> Ranking:
        if self.pair is None:
            return rescored(self.problem, self.total, self.prior, self.model_prior, self.channel)
        return stored(self.problem, self.total, self.pair)

    @cached_property
    def refitted(self) -> Mixture | None:
        return of_all(self.problem, self.prior, self.model_prior)

    @property
    def top_proved(self) -> int:
        """How many of the first in `top` no skipped model can be above."""
        return int(np.count_nonzero(self.top.score >= self.posterior.omitted_score))

    @property
    def median_model(self) -> int:
        return sum(1 << term for term in np.flatnonzero(self.posterior.inclusion > 0.5).tolist())

    @property
    def averaged(self) -> bool:
        return self.problem.average and self.pair is not None

    def probability(self, score: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(score - self.posterior.log_normalizer, 0))

    def terms(self, models: np.ndarray) -> list[tuple[str, ...]]:
        held = members(models, self.problem.p).tolist()
        return [tuple(compress(self.problem.terms, flags)) for flags in held]

    def require_top(self) -> Ranking:
        if len(self.top.model) == 0:
            raise InputError(self.short_top())
        return self.top

    def require_pair(self, purpose: str) -> int:
        if self.pair is None:
            raise InputError(
                f"{purpose} need a pass over the models under the model prior "
                f"{self.model_prior.name}, which was not part of this run. Add it with "
                "--model-prior (model_prior= in Python) and run again."
            )
        return self.pair

    def require_averages(self, purpose: str) -> int:
        if not self.problem.average:
            raise InputError(
                f"{purpose} need model averaging, which this run did not do. Run it again with "
                "--average (average=True in Python)."
            )
        return self.require_pair(purpose)

    def short_top(self) -> str:
        """What to tell a user whose model prior the stored top K can't fully answer for."""
        count = len(self.top.model)
        known = f"settle only the top {count:,}" if count else "can't tell which models are best"
        return (
            f"Under the model prior {self.model_prior.name}, the stored models {known}. For more, "
            "run again with that --model-prior, or with a larger --top."
        )


def label(terms: tuple[str, ...]) -> str:
    """A model as text."""
    return " + ".join(terms) or "(null model)"
