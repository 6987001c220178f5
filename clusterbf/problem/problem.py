"""What an analysis is about: the reduced data, the terms and the priors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from clusterbf.design.coding import Coding
from clusterbf.models import TERMS_IN_A_WORD, Models
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.dilution import Dilution, PriorSums
from clusterbf.priors.dilution_total import MAX_LISTED_MODELS, normalise_diluted
from clusterbf.priors.models import (
    ModelPrior,
    ModelPriorLike,
    automatic_model_prior,
    parse_model_prior,
)
from clusterbf.priors.names import parse_prior
from clusterbf.priors.space import ModelSpace
from clusterbf.problem.likelihood import Likelihood
from clusterbf.problem.regression import Regression
from clusterbf.problem.reported import ReportedCoefficients

Pair = tuple[Prior, ModelPrior]


@dataclass(frozen=True, eq=False)
class Problem:
    """All that an engine and a result need of the data and the settings.

    Terms and columns are in the user's order.

    fixed_names        the columns of X0: the intercept and the always terms
    terms, columns     the p candidate terms, and their c columns that are fitted
    left_out           the terms of which X0 explains every column, and any dropped variants
    widths             (p) each term's number of columns
    coding             how to make the columns for new rows
    reported           the coefficients that users see, from those of the fitted columns
    top                how many of the best models are kept for each pair of priors
    average            whether there are model-averaged coefficients
    exact_averages     whether those are exact, or come from drawn models
    tolerance          the posterior probability that pruning may omit
    method             "exact" or "sample"; only a sampled problem has a `precision` and a `seed`
    data_fingerprint   SHA-256 of the numbers alone
    fingerprint        of the numbers, and of every setting that changes the result
    input_fingerprint  of the table and the options as they were given, if that is known
    """

    formula: str
    response: str
    fixed_names: tuple[str, ...]
    terms: tuple[str, ...]
    columns: tuple[str, ...]
    left_out: tuple[str, ...]
    widths: np.ndarray
    coding: Coding
    regression: Regression
    likelihood: Likelihood
    reported: ReportedCoefficients
    space: ModelSpace
    priors: tuple[Prior, ...]
    model_priors: tuple[ModelPrior, ...]
    top: int
    average: bool
    exact_averages: bool
    tolerance: float
    notes: tuple[str, ...]
    data_fingerprint: str
    fingerprint: str
    method: str = "exact"
    precision: float = 0.0
    seed: int = 0
    input_fingerprint: str = ""

    @property
    def origin(self) -> tuple[str, str, float]:
        """The same for one analysis on every machine: see `clusterbf.analysis.resume`."""
        return self.input_fingerprint, self.method, self.tolerance

    @property
    def family(self) -> str:
        """The name of the response's distribution."""
        return self.likelihood.family

    @property
    def rows(self) -> int:
        """The rows used. With fixed effects, the analysis counts fewer: `regression.n`."""
        return self.likelihood.row_count or self.regression.n + self.coding.absorbed_df

    @property
    def counted_rows(self) -> str:
        """`regression.n`, for a message."""
        return f"{self.regression.n} rows" + " beyond the fixed effects" * bool(
            self.coding.absorbed_df
        )

    @property
    def p(self) -> int:
        return len(self.terms)

    @property
    def fixed(self) -> tuple[str, ...]:
        """The names of the reported coefficients of the intercept and the always terms."""
        return self.reported.names[: len(self.fixed_names) - self.likelihood.has_baseline]

    @property
    def residual_df(self) -> int:
        """The null model's residual degrees of freedom, n − k0."""
        return self.regression.n - self.regression.k0

    @property
    def exclusive(self) -> list[str]:
        """Each exclusive set, as --exclusive takes it."""
        return [" + ".join(self.terms[term] for term in each) for each in self.space.exclusive]

    @property
    def dilution(self) -> Dilution | None:
        """The dilution that all the model priors share, if they have one."""
        return self.model_priors[0].dilution

    @cached_property
    def weighed_by_least_squares(self) -> bool:
        """Whether the least-squares kernels serve it: see `is_weighed_by_least_squares`."""
        return is_weighed_by_least_squares(self.regression, self.likelihood, bool(self.dilution))

    def normalised(
        self, sums: Sequence[PriorSums] = (), max_listed: int = MAX_LISTED_MODELS
    ) -> tuple["Problem", np.ndarray]:
        """The problem with its diluted model priors normalised, and (pairs) −log of their totals.

        That is to be added to any log posterior weight computed before. `sums` are those that an
        enumeration made. Without them, up to `max_listed` models are listed, and more are sampled.
        """
        if not self.dilution or self.dilution.normalised:
            return self, np.zeros(len(self.pairs))
        dilution = replace(self.dilution, normalised=True, sums=tuple(sums))
        found = (
            normalise_diluted(each, dilution, self.space, self.seed, max_listed)
            for each in self.model_priors
        )
        model_priors, logs = zip(*found, strict=True)
        return replace(self, model_priors=model_priors), -np.tile(logs, len(self.priors))

    def restricted_to(self, columns: np.ndarray) -> "Problem":
        """The problem with only these candidate columns' data: see `Regression.restricted_to`."""
        regression = self.regression.restricted_to(columns)
        of_rows = self.likelihood.of_rows(regression)
        dilution = self.dilution and replace(self.dilution, columns=of_rows)
        model_priors = tuple(replace(each, dilution=dilution) for each in self.model_priors)
        return replace(self, regression=regression, model_priors=model_priors)

    @cached_property
    def owners(self) -> np.ndarray:
        """(c) the term of each column."""
        return np.repeat(np.arange(self.p), self.widths)

    @cached_property
    def pairs(self) -> tuple[Pair, ...]:
        """Every prior with every model prior; the model prior changes fastest."""
        return tuple(product(self.priors, self.model_priors))

    def position(self, prior: Prior, model_prior: ModelPrior) -> int | None:
        """The position of this pair among `pairs`, or None if it is not one."""
        run = [(first.name, second.name) for first, second in self.pairs]
        names = prior.name, model_prior.name
        return run.index(names) if names in run else None

    def prior(self, name: str) -> Prior:
        """The prior of that name: the problem's own if it has one, and else a new one."""
        parsed = parse_prior(name, self.regression.n, self.regression.k0, len(self.columns))
        self.likelihood.check_prior(parsed)
        return next((own for own in self.priors if own.name == parsed.name), parsed)

    def model_prior(self, given: ModelPriorLike) -> ModelPrior:
        """That model prior: the problem's own if it has it, and else a new one, diluted alike."""
        auto = auto_model_prior(self.widths, self.regression, self.likelihood)
        parsed = parse_model_prior(given, self.terms, self.space, self.left_out, auto)
        if own := next((each for each in self.model_priors if each.name == parsed.name), None):
            return own
        if self.dilution:
            return normalise_diluted(parsed, self.dilution, self.space, self.seed)[0]
        return parsed

    def effective_size(self, models: Models) -> np.ndarray:
        """(models) the TESS priors' effective sample size nT: the mean over a model's columns."""
        return models.sum(self._effective_sizes) / np.maximum(models.sum(self.widths), 1)

    @cached_property
    def _effective_sizes(self) -> np.ndarray:
        """By term, the sum over its columns."""
        return np.bincount(self.owners, self.regression.effective_sizes)


def auto_model_prior(
    widths: np.ndarray, regression: Regression, likelihood: Likelihood
) -> str | None:
    """The name of the model prior that `auto` stands for, or None if a stored result can't say."""
    m = likelihood.limiting_sample_size(regression)
    return None if m is None else automatic_model_prior(len(widths), int(widths.sum()), m)


def is_weighed_by_least_squares(
    regression: Regression, likelihood: Likelihood, diluted: bool
) -> bool:
    """Whether one fit to the Regression gives both a model's Bayes factor and any dilution factor.

    The determinant is the product of that fit's pivots only if the Regression is the rows' own.
    """
    stands_in = likelihood.of_rows(regression) is not regression
    return likelihood.least_squares and not (diluted and stands_in)


def is_narrow(p: int, regression: Regression) -> bool:
    """Whether a model fits one integer and the factor is a triangle, for a full enumeration."""
    return p <= TERMS_IN_A_WORD and not regression.large
