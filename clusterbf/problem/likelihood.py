"""What every part of the package may know of the response's likelihood, whatever its family."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from clusterbf._util.hdf import Nested
from clusterbf.errors import InputError
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.reduction import Reduction
from clusterbf.problem.regression import Regression


class Likelihood(Protocol):
    """A family's likelihood for one data set. A subclass overrides the defaults that don't fit."""

    @property
    def family(self) -> str:
        """The family's name in `clusterbf.families.registry`."""

    @property
    def least_squares(self) -> bool:
        """Whether a model's Bayes factor depends on the data only through its least-squares fit.

        The Regression is then a sufficient statistic, and the Bayes factor is the prior's function
        of the model's rank and of its share of the null model's residual sum of squares.
        """
        return False

    @property
    def can_fit(self) -> bool:
        """Whether further models can be fitted. A stored result may lack the rows for that."""
        return True

    @property
    def row_count(self) -> int | None:
        """The rows used, if the Regression's n counts something else, such as the events."""
        return None

    @property
    def has_baseline(self) -> bool:
        """Whether a baseline function takes the intercept's place, so that none is reported."""
        return False

    @property
    def description(self) -> str:
        """The family, its link and the like, for a summary. Empty if that goes without saying."""
        return self.family

    @property
    def approximation(self) -> str:
        """The method behind the marginal likelihoods, unless they are exact."""
        return ""

    @property
    def ratios(self) -> str:
        """What the exponentials of the coefficients are called, if they have a meaning."""
        return ""

    @property
    def warning(self) -> str:
        """How the data contradict the family, if they do. Its first sentence is a short flag."""
        return ""

    @property
    def dispersion(self) -> float:
        """Pearson's estimate, or NaN where the family has none."""
        return math.nan

    @property
    def fitting_bytes(self) -> float:
        """The memory that averaging takes, beyond the Regression's."""
        return 0.0

    def limiting_sample_size(self, regression: Regression) -> float | None:
        """The m of the model prior `auto`, which is n − k0 + 1 by default; None if not stored."""
        return regression.n - regression.k0 + 1

    @property
    def vcov(self) -> str:
        """The errors' covariance, as --vcov takes it. Empty in a family that has no such choice."""
        return ""

    @property
    def noise_scale(self) -> float:
        """The variance of a row of weight 1, over the Regression's σ²."""
        return 1 / self.response_inflation

    @property
    def response_inflation(self) -> float:
        """The variance of the Regression's response, over that of the real one."""
        return 1.0

    @property
    def ld_shrinkage(self) -> float:
        """s, if the Regression's correlations are 1 − s times those that were given."""
        return 0.0

    @property
    def positions(self) -> np.ndarray:
        """Each term's base-pair position. Empty unless summary statistics gave them."""
        return np.zeros(0)

    @property
    def had_rows(self) -> bool:
        """False for summary statistics."""
        return True

    def require_rows(self, purpose: str) -> None:
        """Raises an InputError if the analysis never had rows. `purpose` is a plural subject."""
        if not self.had_rows:
            raise InputError(
                f"{purpose} need an analysis of rows, and this one is of summary statistics, which "
                "give neither the columns' means nor their scales."
            )

    def check_prior(self, prior: Prior) -> None:
        """Raises an InputError for a prior on the coefficients that this likelihood rules out."""
        return

    def of_rows(self, regression: Regression) -> Regression:
        """The Regression of the rows themselves, where the Problem's stands in for them."""
        return regression

    def residual_factor(self, regression: Regression) -> np.ndarray:
        """A factor of the rows' ([X y] − X0·fixed_fit)/lengths, with the Problem's Regression."""
        return regression.factor

    def response_scale(self, regression: Regression) -> float:
        """The length of the response, by which standardised coefficients are divided."""
        return float(regression.lengths[-1]) / math.sqrt(self.response_inflation)

    def details(self) -> dict[str, Any]:
        """The family's own keys in a result's JSON."""
        return {}

    def without_rows(self) -> "Likelihood":
        """As a result file holds it: with nothing whose size grows with n."""
        return self

    def pack(self) -> Nested:
        """What `Family.unpack_likelihood` reads."""
        return {"family": self.family}


class WorkingProblem(NamedTuple):
    """What a family makes of a design.

    reduced     a weighted least-squares problem, which decides ranks and steers searches
    notes       for the summary
    identity    what else the fingerprint must cover; by default, the family's name
    """

    reduced: Reduction
    likelihood: Likelihood
    notes: tuple[str, ...] = ()
    identity: tuple[object, ...] | None = None
