"""Skewed and heavy-tailed posteriors, against quadrature of the exact posterior."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import clusterbf as cbf
from clusterbf.analysis.pipeline import prepare
from clusterbf.families.glm import kernel
from clusterbf.families.glm.fitting.fitter import Fitter
from clusterbf.models import Models
from tests.builders import fit, frame, outcome_table, reloaded
from tests.closeness import assert_allclose
from tests.oracle_glm import GlmOracle
from tests.posterior.drawing import quick

LEVELS = np.array([0.025, 0.5, 0.975])


def assert_quantiles(values, probability, found, effective=2000):
    """Each has the right probability below it, to four errors of so many independent draws."""
    order = np.argsort(values)
    distinct, first = np.unique(values[order], return_index=True)
    mass = np.add.reduceat(probability[order], first)
    below = np.interp(np.array(found, float), distinct, mass.cumsum() - mass / 2)
    assert (np.abs(below - LEVELS) < 4 * np.sqrt(LEVELS * (1 - LEVELS) / effective)).all(), below


def assert_follows(result, grid, new, inverse_link):
    """For one term x that is surely in, and one `new` value of it."""
    (points, probability), row = grid, pd.DataFrame({"x": [new]})
    ends = result.ratios(per={"x": 1e-9}).loc["x", ["lower", "ratio_given_inclusion", "upper"]]
    assert_quantiles(points[:, 1], probability, 1e9 * np.log(ends.to_numpy()))
    assert_quantiles(points[:, 1], probability, result.intervals().loc["x"][:3], 1000)
    positive = probability @ (points[:, 1] > 0)
    assert result.coefficients["positive"]["x"] == pytest.approx(positive, abs=0.01)
    eta, link = points @ [1, new], result.predict(row, scale="link").iloc[0]
    assert_quantiles(
        eta,
        probability,
        [link.lower, result.draws(16_000).coefficients.dot([1, new]).median(), link.upper],
    )
    means = inverse_link(eta)
    mean = probability @ means
    sd = np.sqrt(probability @ (means - mean) ** 2)
    assert result.predict(row)["mean"].item() == pytest.approx(mean, abs=4 * sd / np.sqrt(2000))


@pytest.mark.parametrize("events", quick([0, 1, 2], 0))
@pytest.mark.parametrize(
    ("family", "prior"), [("poisson", "robust"), ("binomial", "robust"), ("poisson", "g(2000)")]
)
def test_few_events_among_the_treated(family, prior, events, tmp_path):
    arm = np.arange(1000)
    data = pd.DataFrame({"x": np.repeat([0, 1], 1000), "y": 1 * np.r_[arm < 30, arm < events]})
    result = reloaded(fit(data, family=family, prior=prior), tmp_path)
    oracle = GlmOracle(family, np.ones((2, 1)), [np.arange(2.0)], [30, events], size=[1000, 1000])
    axes = lambda _: np.linspace(-4.8, -2.4, 60), lambda _: np.sinh(np.linspace(-14, 1.5, 2000))
    grid = oracle.quadrature((0,), prior, axes)[0]
    assert_follows(result, grid, 1, np.exp if family == "poisson" else special.expit)
    has_no_mean = events == 0 and prior == "robust"
    assert any("is the median" in note for note in result.notes) == has_no_mean
    assert ("medians stand for means" in cbf.export.paper_table(result)) == has_no_mean
    table = result.coefficients.loc["x"]
    centre = grid.probability @ grid.points[:, 1]
    if has_no_mean:
        centre = -15.5 if family == "poisson" else -15.7
    assert table["mean_given_inclusion"] == pytest.approx(centre, abs=4 * table["mean_se"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("y", "prior"),
    [
        (np.arange(20) >= 10, "robust"),
        (np.arange(20) >= 10, "hyper-g"),
        (np.r_[np.zeros(9), 1, 0, np.ones(9)], "robust"),
        (np.r_[np.zeros(9), 1, 0, np.ones(9)], "bic"),
    ],
)
def test_at_and_near_separation(y, prior):
    x = np.arange(20) - 9.5
    result = fit(pd.DataFrame({"x": x, "y": y}), family="binomial", prior=prior)
    axes = lambda _: np.sinh(np.linspace(-18, 18, 700)), lambda _: np.sinh(np.linspace(-1, 18, 900))
    grid = GlmOracle("binomial", np.ones((20, 1)), [x], y).quadrature((0,), prior, axes)[0]
    assert_follows(result, grid, 0.5, special.expit)


@pytest.mark.parametrize("noise", quick([0, 0.4], 0))
def test_the_warm_up_of_a_short_chain_is_long_enough(noise):
    """Most models get one short chain. These have six columns, and separate or nearly do."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 6))
    data = frame(X, X[:, 0] + noise * rng.normal(size=60) > 0)
    problem = prepare({"formula": "y ~ .", "data": data, "family": "binomial"})[0]()
    long, short = (
        Fitter(problem, kernel).draw(
            problem.priors[0], Models.of([range(6)] * m), np.full(m, 24_000 // m), rng
        )
        for m in (4, 3000)
    )
    for level in 0.1, 0.5, 0.9:
        assert np.mean(short.g < np.quantile(long.g, level)) == pytest.approx(level, abs=0.05)


def test_many_rows_take_the_quadratic_expansion_to_the_same_posterior():
    data = outcome_table(40_000, [0.3], "poisson").round(1)
    table = fit(data, family="poisson").coefficients
    cells = data.groupby("x0").y.agg(["sum", "size"])
    oracle = GlmOracle("poisson", np.ones((len(cells), 1)), [cells.index.array], *cells.T.values)
    points, probability = oracle.quadrature((0,), "robust")[0]
    mean = probability @ points
    assert (np.abs(table["mean"] - mean) < 4 * table["mean_se"]).all()
    assert_allclose(table["sd"], np.sqrt(probability @ (points - mean) ** 2), rtol=0.05)


@pytest.mark.parametrize("seed", quick(range(6), 0))
def test_small_counts_have_sane_fitted_values(seed):
    rng = np.random.default_rng(seed)
    data = frame(rng.normal(size=(30, 6)), np.r_[1, 2, rng.poisson(0.1, 28)])
    fitted = fit(data, family="poisson", model_prior="uniform").fitted()
    # With a flat prior on the intercept, the expected counts add up to the total.
    assert fitted.sum() == pytest.approx(data.y.sum(), rel=0.05)


@pytest.mark.parametrize("exposure", [1, 1e-30])
def test_an_expected_count_that_has_no_mean_is_given_as_its_median(exposure):
    data = pd.DataFrame({"x": np.repeat([0, 1], 100), "y": np.repeat([2, 0], 100), "t": 1})
    result = fit(data, "y ~ x + offset(log(t))", family="poisson")
    with pytest.warns(cbf.ReliabilityWarning, match="median"):
        found = result.predict(pd.DataFrame({"x": [-0.01], "t": exposure})).iloc[0]
    median = np.exp(result.draws(16_384).coefficients @ [1, -0.01]).median()
    assert found["mean"] / exposure == pytest.approx(median, rel=0.01)
