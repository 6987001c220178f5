"""The negative binomial against MASS, the Poisson, and an oracle with κ as a plain parameter."""

from types import SimpleNamespace

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import clusterbf as cbf
from clusterbf.families.negative_binomial.null_model import ProfileLikelihood
from tests.builders import JOBS, fit, overdispersed_table, reference, reloaded
from tests.closeness import assert_allclose
from tests.comparing import assert_same, assert_within_errors
from tests.oracle_laplace import NegativeBinomialOracle

SLOW = pytest.mark.slow
FAMILY = {"family": "negative-binomial"}


def test_likelihoods_are_those_of_glm_nb():
    data, fits = pd.read_csv(JOBS / "data/epilepsy.csv"), reference("negative_binomial_fits.csv")
    for _, alike in fits.groupby(fits.formula.str.contains("offset")):
        found = cbf.compare_models(list(alike.formula), data, prior="bic", **FAMILY)
        expected = alike.log_likelihood - alike["rank"] / 2 * np.log(len(data))
        assert_allclose(found["log_bayes_factor"], expected - expected.iloc[0], atol=1e-7)


@pytest.mark.parametrize("kappa", [1e-7, 0.01, 1, 30])
@pytest.mark.parametrize("mean", [0.5, 20, 1e9])
def test_the_profile_likelihood_keeps_its_digits(mean, kappa):
    rng = np.random.default_rng(0)
    means = mean * rng.lognormal(size=40)
    y = rng.poisson(means * rng.gamma(1 / kappa, kappa, 40)) * 1.0
    rows = SimpleNamespace(count=y, frequency=np.ones(40), mean=means, kappa=1.0)
    profile, found, exact = ProfileLikelihood(rows), [], []

    @mpmath.workdps(60)
    def exactly(eta, kappa):
        size = 1 / mpmath.mpf(max(kappa, 1e-30))
        return sum(
            mpmath.loggamma(count + size)
            - mpmath.loggamma(size)
            + count * mpmath.log(mu / size)
            - (count + size) * mpmath.log1p(mu / size)
            for count, mu in zip(y, map(mpmath.mpf, means * np.exp(eta)), strict=True)
        )

    for eta in np.zeros(40), rng.normal(size=40) * (kappa + 1 / mean) ** 0.5 / 2:
        found.append(profile.log_likelihood(eta))
        exact.append(exactly(eta, profile.kappa))
        beside = profile.kappa * np.array([0.9999, 1.0001]) if profile.kappa else [1e-4 / mean]
        assert all(exactly(eta, each) < exact[-1] for each in beside)
    assert found[1] - found[0] == pytest.approx(float(exact[1] - exact[0]), abs=1e-8)


@pytest.mark.parametrize(
    ("prior", "within"),
    [
        ("bic", 1e-7),
        ("unit-information", 1e-6),
        pytest.param("robust", 0.002, marks=SLOW),
        *(pytest.param(name, 0.005, marks=SLOW) for name in ("hyper-g", "eb-local")),
    ],
)
@pytest.mark.parametrize("kappa", [1e-6, 0.7])
def test_inclusion_is_the_oracle_s(kappa, prior, within):
    data = overdispersed_table(60, [0.6, 0.25, 0, 0.3], kappa)
    data["o"] = np.random.default_rng(0).normal(size=60) / 20
    options = {"prior": prior, "model_prior": "uniform", "average": False, "always": "x3"}
    result = fit(data, "y ~ x0 + x1 + x2 + offset(o)", **options, **FAMILY)
    oracle = NegativeBinomialOracle(data.y, [data.x0, data.x1, data.x2], data.o, data.x3)
    assert_allclose(result.inclusion, oracle.inclusion(prior), atol=within, rtol=0)


def test_without_overdispersion_it_is_the_poisson():
    data = overdispersed_table(80, [0, 0, 0], 1)
    data["y"] = np.random.default_rng(0).binomial(6, 1 / (1 + np.exp(-data.x0 / 3)))
    found, poisson = fit(data, **FAMILY), fit(data, family="poisson")
    assert_same(found, poisson, 1e-4)
    assert_allclose(found.score(data), poisson.score(data), atol=0.01)
    assert "no overdispersion" in " ".join(found.notes)


def test_intervals_dispersion_and_scores_follow_the_truth(tmp_path):
    data = overdispersed_table(3000, [0.5, 0], 0.6)
    result = reloaded(fit(data, **FAMILY), tmp_path)
    oracle = NegativeBinomialOracle(data.y, [data.x0])
    _, information, (theta, kappa) = oracle.fit(oracle.columns([0]), np.zeros((1, 1)), None)
    assert result.coefficients.loc["x0", "mean"] == pytest.approx(theta[1], abs=0.002)
    assert result.coefficients.loc["x0", "sd"] == pytest.approx(information[0, 0] ** -0.5, rel=0.05)
    assert (result.draws().sigma ** 2).mean() == pytest.approx(kappa, rel=0.01)
    mean = np.exp(theta[0] + theta[1] * data.x0[:50])
    expected = stats.nbinom.logpmf(data.y[:50], 1 / kappa, 1 / (1 + kappa * mean))
    assert_allclose(result.score(data[:50]), expected, atol=0.02)
    assert_allclose(result.predict(data[:50])["mean"], mean, rtol=0.01)


def test_the_sampler_is_within_its_errors():
    data = overdispersed_table(80, [0.5, 0.3, 0, -0.2, 0], 0.5)
    options = FAMILY | {"average": False}
    assert_within_errors(
        fit(data, method="sample", precision=0.01, **options), fit(data, **options)
    )


def test_weights_are_frequencies_and_a_level_of_zeros_is_separation():
    data = overdispersed_table(50, [0.5], 1).assign(z=[1] * 10 + [0] * 40).eval("y = y * (1 - z)")
    weighted = fit(data.assign(w=[1, 2] * 25), weights="w", **FAMILY)
    assert_same(weighted, fit(pd.concat([data, data[1::2]]), **FAMILY), 1e-6)
    assert "Separation: a model with z" in " ".join(weighted.notes)
    assert weighted.ratios().loc["z", "upper"] < 0.2


def test_the_poisson_s_warning_names_it_and_other_numbers_are_refused():
    data = overdispersed_table(100, [0.5], 2)
    with pytest.warns(cbf.ReliabilityWarning, match="--family negative-binomial"):
        fit(data, family="poisson", average=False)
    with pytest.raises(cbf.InputError, match=r"negative-binomial it is a count"):
        fit(data.eval("y = y + 0.5"), **FAMILY)
