"""Estimators for scikit-learn's pipelines and cross-validation. They need the extra ``sklearn``."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from clusterbf.api import fit_arrays
from clusterbf.errors import InputError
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


class _ModelAverage(BaseEstimator):
    """What the two estimators share: their parameters, the run, and the fitted attributes."""

    def __init__(
        self,
        *,
        prior: str = "robust",
        model_prior: ModelPriorLike = "auto",
        always: str | int | Sequence[str | int] | None = None,
        absorb: str | None = None,
        vcov: str | None = None,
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
        self.vcov = vcov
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
        """Fits validated arrays, in which no value is a code for a missing one."""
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
        """New rows, checked against the features of the fit."""
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, dtype=np.float64, reset=False))


class BMARegressor(RegressorMixin, _ModelAverage):
    """Linear regression with Bayesian model averaging over all subsets of the features.

    Each feature is one candidate term of :func:`clusterbf.fit_arrays`. Features without names of
    their own are called x0, x1, and so on. Missing values are refused.

    Parameters
    ----------
    prior : str, default "robust"
        The prior on a model's coefficients, such as ``"zellner-siow"`` or ``"g(100)"``.
    model_prior : str, list or dict, default "auto"
        The prior on the models, in any form that :func:`clusterbf.fit` takes for one.
    always : str, int or list of them, optional
        The features that are in every model, by name or by position from 0.
    absorb : str, optional
        The features that hold the ids of fixed effects, as in ``"firm + year"``.
    vcov : str, optional
        The errors' covariance: ``"iid"``, ``"hetero"``, or ``"cluster(state)"`` with the feature
        that holds the clusters' ids.
    fit_intercept : bool, default True
        Whether every model has an intercept.
    exclusive : str or list of str, optional
        Sets of features of which a model has at most one, as in ``"a + b + c"``.
    dilution : float, default 0
        Multiplies a model's prior by the determinant of its correlation matrix, to this power.
    max_size : int, optional
        The most features that a model may have.
    method : {"auto", "exact", "sample"}, default "auto"
        Enumeration, or MCMC. "auto" enumerates where that is within reach.
    tolerance : float, default 0
        Lets the enumeration prune models whose total probability is proved to be below this.
    precision : float, default 0.005
        MCMC runs until no inclusion probability has a larger Monte Carlo standard error.
    seed : int, default 0
        The seed of the MCMC sampler.
    workers : int, optional
        The number of threads: by default, one for each usable core.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The coefficients' model-averaged posterior means.
    intercept_ : float
        The intercept's posterior mean, or 0 without one.
    inclusion_ : ndarray of shape (n_features,)
        Each feature's posterior inclusion probability.
    result_ : clusterbf.Result
        The whole result.
    n_features_in_ : int
        The number of features seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they had any.

    Notes
    -----
    Where some features fit `y` exactly, their Bayes factor is infinite and there is no posterior.
    :meth:`fit` then raises an :class:`~clusterbf.InputError`, which is a ValueError. Hence
    scikit-learn's ``check_regressors_no_decision_function``, whose `y` is a feature, fails.

    Examples
    --------
    >>> import pandas as pd
    >>> from clusterbf.sklearn import BMARegressor
    >>> data = pd.read_csv("jobs/data/hald.csv")
    >>> model = BMARegressor().fit(data.drop(columns="y"), data["y"])
    >>> model.inclusion_.round(2).tolist()
    [0.98, 0.76, 0.27, 0.42]
    """

    def fit(self, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Self:
        """Compute the posterior over the subsets of the features.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,)
            The response.
        weights : array-like of shape (n_samples,), optional
            Precision weights: a row's variance is σ²/weight. They are not scikit-learn's
            ``sample_weight``, which repeats rows.

        Returns
        -------
        self
        """
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        self._run(np.asarray(X), np.asarray(y, float), "gaussian", weights)
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Predict from the model-averaged posterior.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The new rows.
        return_std : bool, default False
            Whether to return the standard deviations too.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
            The posterior predictive means.
        std : ndarray of shape (n_samples,)
            Only with `return_std`: the predictive standard deviations, for rows of weight 1.
        """
        rows = self._rows(X)
        table = self.result_.predict(rows, level=None, weights=1.0)
        mean = table["mean"].to_numpy(copy=True)
        return (mean, table["sd"].to_numpy(copy=True)) if return_std else mean


class BMAClassifier(ClassifierMixin, _ModelAverage):
    """Logistic regression for two classes, with Bayesian model averaging over the features.

    The event whose log odds are modelled is ``classes_[1]``. For more than two classes, wrap it in
    :class:`sklearn.multiclass.OneVsRestClassifier`.

    Parameters
    ----------
    prior, model_prior
        The priors on the coefficients and on the models, as in :class:`BMARegressor`.
    always, absorb, vcov, fit_intercept
        As in :class:`BMARegressor`. `vcov` is for linear models, so here it must be None.
    exclusive, dilution, max_size
        Restrictions and weights on the models, as in :class:`BMARegressor`.
    method, tolerance, precision, seed, workers
        How the posterior is computed, as in :class:`BMARegressor`.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The two labels, in sorted order.
    coef_ : ndarray of shape (1, n_features)
        The coefficients' model-averaged posterior means, on the scale of log odds.
    intercept_ : ndarray of shape (1,)
        The intercept's posterior mean, or 0 without one.
    inclusion_ : ndarray of shape (n_features,)
        Each feature's posterior inclusion probability.
    result_ : clusterbf.Result
        The whole result.
    n_features_in_ : int
        The number of features seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they had any.

    Examples
    --------
    >>> import pandas as pd
    >>> from clusterbf.sklearn import BMAClassifier
    >>> data = pd.read_csv("jobs/data/pima.csv")
    >>> X = data[["glu", "bp", "bmi"]]
    >>> model = BMAClassifier().fit(X, data["type"])
    >>> list(X.columns[model.inclusion_ > 0.9])
    ['glu', 'bmi']
    >>> model.predict_proba(X).shape
    (532, 2)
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
        """Compute the posterior over the subsets of the features.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,)
            The labels, of exactly two classes.
        sample_weight : array-like of shape (n_samples,), optional
            Frequency weights: a row counts this many times, which must be a whole number.
        weights : array-like of shape (n_samples,), optional
            Another name for `sample_weight`.

        Returns
        -------
        self
        """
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
        """Predict each class's probability, averaged over the models and their coefficients.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The new rows.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The probabilities, in the order of ``classes_``.
        """
        rows = self._rows(X)
        event = self.result_.predict(rows, level=None)["mean"].to_numpy().clip(0, 1)
        return np.column_stack([1 - event, event])

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the more probable class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The new rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        likelier = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likelier])


def _frequency_weights(sample_weight: ArrayLike | None, events: np.ndarray) -> np.ndarray | None:
    """`sample_weight` as an array, after scikit-learn's checks. `fit_arrays` makes the others."""
    if sample_weight is None:
        return None
    repeats = np.asarray(column_or_1d(sample_weight, dtype=np.float64))
    if repeats.shape != events.shape:
        raise InputError(f"sample_weight has {len(repeats):,} values for {len(events):,} rows.")
    if len(np.unique(events[repeats != 0])) < 2:
        raise InputError("sample_weight is zero for a whole class. Both classes need some weight.")
    return repeats
