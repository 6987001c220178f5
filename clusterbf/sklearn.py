"""Estimators for scikit-learn's pipelines and cross-validation. They need the extra `sklearn`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from clusterbf._util.warn import warn
from clusterbf.api import fit_arrays
from clusterbf.errors import InputError, ReliabilityWarning
from clusterbf.io.table import tidy_names
from clusterbf.options import Settings
from clusterbf.posterior import coefficients
from clusterbf.priors.models import ModelPriorLike
from clusterbf.result import Result

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError(
        "clusterbf.sklearn needs scikit-learn 1.6 or later: pip install 'clusterbf[sklearn]'."
    ) from error

__all__ = ["BMAClassifier", "BMARegressor"]

_NOISE, _SEED_OF_NOISE = 1e-6, 25_472_987_622
"""Not a seed from which simulated features would have come."""
_EXACT_FIT = (
    "Some features fit y exactly, which makes Bayes factors infinite. Noise of a millionth of its "
    "sd was added. If a feature is a copy of y, take it out."
)


class _ModelAverage(BaseEstimator):
    """The options, the run and the fitted attributes, whatever the family."""

    def __init__(
        self,
        *,
        prior: str = "robust",
        model_prior: ModelPriorLike = "auto",
        always: str | int | Sequence[str | int] | None = None,
        absorb: str | None = None,
        fit_intercept: bool = True,
        exclusive: str | Sequence[str] = (),
        dilution: float = 0.0,
        max_size: int | None = None,
        method: str = "auto",
        tolerance: float = 0.0,
        precision: float = Settings.precision,
        seed: int = 0,
        workers: int | None = None,
    ) -> None:
        self.prior = prior
        self.model_prior = model_prior
        self.always = always
        self.absorb = absorb
        self.fit_intercept = fit_intercept
        self.exclusive = exclusive
        self.dilution = dilution
        self.max_size = max_size
        self.method = method
        self.tolerance = tolerance
        self.precision = precision
        self.seed = seed
        self.workers = workers

    def _run(self, X: np.ndarray, y: np.ndarray, family: Any, weights: ArrayLike | None) -> None:
        """X and y have been validated, so no value in them stands for a missing one."""
        options = self.get_params()
        settings = Settings.among(options)
        if len(settings.prior) * len(settings.model_prior) > 1:
            raise InputError(
                "An estimator takes one prior and one model prior. GridSearchCV compares several."
            )
        if not isinstance(self.absorb, str | None):
            raise InputError('absorb names the features that hold ids, as in "firm + year".')
        default = [f"x{j}" for j in range(X.shape[1])]
        names = tidy_names(list(getattr(self, "feature_names_in_", default)))
        intercept = options.pop("fit_intercept")
        own = {"names": names, "intercept": intercept, "family": family, "weights": weights}
        self.result_: Result = fit_arrays(X, y, missing="none", quiet=True, **own, **options)
        table = coefficients.moments(self.result_.view)
        self.intercept_: Any = float(table["mean"].iloc[0]) if intercept else 0.0
        self.coef_ = table["mean"].reindex(names, fill_value=0.0).to_numpy()
        self.inclusion_ = table["inclusion"].reindex(names, fill_value=0.0).to_numpy()

    def _rows(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, dtype=np.float64, reset=False))


class BMARegressor(RegressorMixin, _ModelAverage):
    """Linear regression, averaged over all subsets of the features.

    The parameters are the options of `clusterbf.fit_arrays`, whose `intercept` is `fit_intercept`
    here. Without names of their own, the features are x0, x1, and so on.

    result_            the whole `Result`
    coef_, intercept_  the posterior means
    inclusion_         each feature's inclusion probability

    Where features fit y exactly, `fit_arrays` refuses, but scikit-learn requires an answer. This
    then fits y plus noise of a millionth of its sd, warns, and says so in `result_.notes`.
    """

    def fit(self, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Self:
        """A row's variance is σ²/weight. That is not `sample_weight`, which repeats rows."""
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        X, y = np.asarray(X), np.asarray(y, float)
        try:
            self._run(X, y, "gaussian", weights)
        except InputError as error:
            if "is fitted exactly" not in str(error):
                raise
            warn(_EXACT_FIT, ReliabilityWarning)
            noise = np.random.default_rng(_SEED_OF_NOISE).normal(0, _NOISE * y.std(), len(y))
            self._run(X, y + noise, "gaussian", weights)
            problem = self.result_.problem
            noted = replace(problem, notes=(*problem.notes, _EXACT_FIT))
            self.result_ = replace(self.result_, problem=noted)
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The predictive means and, if asked, the standard deviations at weight 1."""
        rows = self._rows(X)
        table = self.result_.predict(rows, level=None, weights=1.0)
        mean = table["mean"].to_numpy(copy=True)
        return (mean, table["sd"].to_numpy(copy=True)) if return_std else mean


class BMAClassifier(ClassifierMixin, _ModelAverage):
    """Logistic regression for two classes, averaged over all subsets of the features.

    Its parameters and attributes are those of `BMARegressor`, except that `coef_` has the shape
    (1, features) and `intercept_` (1,), as in scikit-learn's classifiers. The event is
    `classes_[1]`.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        weights: ArrayLike | None = None,
    ) -> Self:
        """A row counts `sample_weight` times, a whole number. `weights` is another name for it."""
        if weights is not None and sample_weight is not None:
            raise InputError("weights is another name for sample_weight. Give only one of them.")
        X, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_, events = np.unique(np.asarray(y), return_inverse=True)
        if (count := len(self.classes_)) != 2:
            raise InputError(
                f"Only binary classification is supported, and y has {count} class"
                f"{'es' * (count > 1)}. For more, wrap this in OneVsRestClassifier."
            )
        repeats = _frequency_weights(sample_weight if weights is None else weights, events)
        self._run(np.asarray(X), events, "binomial", repeats)
        self.coef_, self.intercept_ = self.coef_[None], np.array([self.intercept_])
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Each class's probability, averaged over the models and their coefficients."""
        rows = self._rows(X)
        event = self.result_.predict(rows, level=None)["mean"].to_numpy().clip(0, 1)
        return np.column_stack([1 - event, event])

    def predict(self, X: ArrayLike) -> np.ndarray:
        likelier = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likelier])


def _frequency_weights(sample_weight: ArrayLike | None, events: np.ndarray) -> np.ndarray | None:
    """As an array, with scikit-learn's checks. `fit_arrays` makes the other checks."""
    if sample_weight is None:
        return None
    repeats = np.asarray(column_or_1d(sample_weight, dtype=np.float64))
    if repeats.shape != events.shape:
        raise InputError(f"sample_weight has {len(repeats):,} values for {len(events):,} rows.")
    if len(np.unique(events[repeats != 0])) < 2:
        raise InputError("sample_weight is zero for a whole class. Both classes need some weight.")
    return repeats
