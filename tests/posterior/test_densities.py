"""Densities and signs, against every model's own."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import clusterbf as cbf
from clusterbf.families.gaussian import densities as densities_module
from clusterbf.families.gaussian.densities import densities
from clusterbf.posterior.model_signs import signs
from tests.builders import fit, mixed_table, regression, reloaded
from tests.closeness import assert_allclose
from tests.oracle import Oracle
from tests.oracle_priors import hyperprior_nodes
from tests.posterior.drawing import quick


def naive(oracle, prior, model_prior, row, at):
    """The probability of 0, and the density elsewhere: a t for each model and each g."""
    height, residual_df, column = 0 * at, oracle.n - oracle.k0, row - oracle.k0
    along = np.eye(len(oracle.owner))[column] if column >= 0 else -oracle.on_fixed[row, :-1]
    offset, fixed = (
        (0, 0) if column >= 0 else (oracle.on_fixed[row, -1], oracle.fixed_inverse[row, row])
    )
    shares = oracle.posterior(prior, model_prior).probabilities.copy()
    shares *= [column < 0 or column in each.columns for each in oracle.fits]
    for m in np.flatnonzero(shares > 1e-5 * shares.sum()):
        (estimate, inverse), (_, k, q, effective, _) = oracle.estimate(m), oracle.fits[m]
        g, mass = np.zeros(1), np.ones(1)
        if k:
            g, logs = hyperprior_nodes(
                prior, oracle.n, k, oracle.k0, q, effective, len(oracle.owner)
            )
            logs = logs + (residual_df - k) / 2 * np.log1p(g) - residual_df / 2 * np.log1p(g * q)
            mass = np.exp(logs - np.logaddexp.reduce(logs))
        t, mass = (g / (1 + g))[mass > 1e-5], mass[mass > 1e-5]
        variance = (
            oracle.null_sse
            * (1 - t + t * q)
            / residual_df
            * (t * (along @ inverse @ along) + fixed)
        )
        centre = (offset + t * (along @ estimate)).astype(float)
        height += (
            shares[m]
            * stats.t.pdf(at[:, None], residual_df, centre, variance.astype(float) ** 0.5)
            @ mass
        )
    return 1 - shares.sum(), height / shares.sum()


def check(result, oracle, rows, within, spike_within=1e-9):
    for row, found in zip(rows, densities(result.view, np.array(rows)), strict=True):
        spike, height = naive(oracle, result.prior, result.model_prior, row, found.at[::8])
        assert found.spike == pytest.approx(spike, abs=spike_within)
        assert_allclose(found.height[::8], height, atol=within * height.max())
        assert 0.98 < np.trapezoid(found.height, found.at) < 1.002


@pytest.mark.parametrize("prior", quick(["robust", "tess1", "zellner-siow", "g(7.5)"], "tess1"))
def test_small_problems_take_every_model(prior):
    X, y = regression(14, 4)
    check(cbf.fit_arrays(X, y, prior=prior), Oracle.plain(X, y), range(5), 0.003)


def test_a_new_model_prior_needs_no_averages():
    X, y = regression(30, 4)
    result = cbf.fit_arrays(X, y, average=False).under(model_prior="bernoulli(0.01)")
    check(result, Oracle.plain(X, y), [1, 2], 0.003)


@pytest.mark.parametrize(
    "options", quick([{}, {"max_size": 4}, {"method": "sample", "precision": 0.005}], {}), ids=str
)
def test_likely_and_unlikely_terms_from_draws(options, monkeypatch, tmp_path):
    monkeypatch.setattr(densities_module, "ENUMERATION_SECONDS", 0)
    X, y = regression(60, 9, shared=1.5, noise=0.7)
    result = cbf.fit_arrays(X, y, prior="g(1e6)", top=5, quiet=True, **options)
    assert result.inclusion.min() < 0.01 < 0.5 < result.inclusion.max()
    oracle = Oracle.plain(X, y, max_size=options.get("max_size"))
    errors = (0.03, 0.02) if "method" in options else (0.01, 1e-9)
    check(reloaded(result, tmp_path), oracle, range(10), *errors)


def test_factors_and_their_products_have_the_tables_moments():
    data = mixed_table()
    data["y"] += 0.4 * data["a"] * (data["f"] == "lo")
    result = fit(data, "y ~ a * f + flag", always="b", heredity="none")
    table = result.coefficients
    for found, (_, row) in zip(
        densities(result.view, np.arange(len(table))), table.iterrows(), strict=True
    ):
        mean = np.trapezoid(found.at * found.height, found.at) / np.trapezoid(
            found.height, found.at
        )
        sd = np.trapezoid((found.at - mean) ** 2 * found.height, found.at) ** 0.5
        assert mean == pytest.approx(row["mean_given_inclusion"], abs=0.01 * sd)
        assert sd == pytest.approx(row["sd_given_inclusion"], rel=0.02)
        assert found.spike == pytest.approx(1 - row["inclusion"])


def test_a_model_that_is_shrunk_to_nothing_adds_to_the_spike():
    X, y = regression(40, 2, effects=np.zeros(2), seed=2)
    result, oracle = cbf.fit_arrays(X, y, prior="eb-local"), Oracle.plain(X, y)
    posterior = oracle.posterior("eb-local")
    moves = oracle.holds[:, 0] & [each.mean_u < 1 for each in posterior.evidence]
    spike = densities(result.view, np.array([1]))[0].spike
    assert spike == pytest.approx(1 - posterior.probabilities @ moves, abs=1e-3)
    assert spike > 1.01 - result.inclusion.iloc[0]


def test_a_term_whose_column_was_not_kept_has_its_spike_and_a_reason():
    X, y = regression(60, 510, effects=np.r_[2, -2, np.zeros(508)])
    result = cbf.fit_arrays(X, y, max_size=2, top=2, quiet=True)
    gone = np.setdiff1d(np.arange(510), result.problem.regression.held)[0]
    kept, lost = densities(result.view, np.array([1, 1 + gone]))
    assert kept.at[kept.height.argmax()] == pytest.approx(
        result.coefficients["mean"].iloc[1], abs=0.02
    )
    assert (lost.spike, len(lost.at)) == (pytest.approx(1), 0)
    assert "No model that the result kept" in lost.lacking


def test_signs_are_those_of_each_models_own_fit():
    X, y = regression(25, 5, shared=2, effects=np.array([1, -1, 0, 0, 0]))
    view, oracle = cbf.fit_arrays(X, y).view, Oracle.plain(X, y)
    expected = [np.sign(oracle.estimate(oracle.models.index(m))[0]) for m in view.top.models]
    found = signs(view, view.top, np.array([4, 0, 2]))
    assert_array_equal(found, np.where(np.equal(expected, 0), np.nan, expected)[:, [4, 0, 2]])
    assert {-1, 1} < set(found[:, 2])


def test_a_factors_sign_is_against_its_reference_level():
    data = mixed_table()
    data["y"] += 5 * (
        data["flag"] + data["f"].map({"hi": 0, "lo": 1, "mid": -1}) - (data["g"] != "p")
    )
    data["y"] -= 5 * data["a"] * data["flag"] - 2 * data["a"]
    result = fit(data, "y ~ a * flag + f + g")
    found = signs(result.view, result.view.top[:1], np.arange(5))[0]
    assert dict(zip(result.terms, found, strict=True)) == {
        "a": 1,
        "flag": 1,
        "f": 0,
        "g": -1,
        "a:flag": -1,
    }


def test_copies_have_a_sign_only_when_apart():
    X, y = regression(30, 1)
    view = cbf.fit_arrays(np.hstack([X, -X]), y).view
    found = dict(zip(view.top.models, signs(view, view.top, np.arange(2)), strict=True))
    assert_array_equal([found[0,], found[1,], found[0, 1]], [[1, np.nan], [np.nan, -1], [0, 0]])
