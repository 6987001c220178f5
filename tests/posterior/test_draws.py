import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats

import clusterbf as cbf
from tests.builders import candidates, fit, table, table_oracle
from tests.closeness import assert_allclose
from tests.posterior.drawing import quick

COUNT = 8000


def assert_mean(values, truth):
    """Within 4.5 standard errors, in every column."""
    values = np.asarray(values, float)
    error = np.abs(values.mean(axis=0) - truth)
    assert np.all(error <= 4.5 * values.std(axis=0) / len(values) ** 0.5 + 1e-12)


def test_models_are_drawn_with_their_exact_probabilities_beyond_the_top():
    data = table(p=8)
    result = fit(data, top=2, chunk_bits=6, model_prior=["scott-berger", "uniform"], average=False)
    drawn = result.under(model_prior="uniform").draws(40_000).models.to_numpy() @ 2 ** np.arange(8)
    expected = np.zeros(256)
    for model in table_oracle(data).posterior("robust", "uniform").ranked:
        expected[model.index] = model.probability * len(drawn)
    cell = np.where(expected > 10, np.arange(256), expected.argmin())
    counted, expected = np.bincount(cell[drawn], minlength=256), np.bincount(cell, expected, 256)
    assert np.count_nonzero(expected) > 50
    assert stats.chisquare(counted[expected > 0], expected[expected > 0]).pvalue > 1e-3
    best = drawn == expected.argmax()
    assert abs(np.corrcoef(best[1:], best[:-1])[0, 1]) < 0.025


@pytest.mark.parametrize(
    "prior",
    quick(["robust", "tess2", "zellner-siow", "g(2)", "eb-local", "bic"], "robust", "eb-local"),
)
@pytest.mark.parametrize("dependent", [False, True])
def test_the_draws_have_the_exact_moments(prior, dependent):
    data = table(n=20, p=4)
    if dependent:
        data["x3"] = 100 * data["x0"] - data["x1"]
    draws, truth = fit(data, prior=prior).draws(COUNT), table_oracle(data).posterior(prior)
    average = truth.average()
    assert_mean(draws.coefficients, average.mean)
    apart = draws.coefficients.to_numpy() - average.mean
    assert_mean(apart[:, :, None] * apart[:, None, :], average.covariance)
    assert_mean(draws.sigma**2, average.noise_variance)
    shrinkage = np.average(
        [each[1] for each in truth.evidence[1:]], weights=truth.probabilities[1:]
    )
    assert_mean(1 / (1 + draws.g[draws.models.any(axis=1)]), shrinkage)
    assert_array_equal(
        draws.coefficients.iloc[:, 1:] != 0, draws.models & (draws.g > 0).values[:, None]
    )


def test_the_seed_alone_decides_the_draws():
    first, second = (fit(table(p=8), chunk_bits=6, workers=workers) for workers in (1, 2))
    draws = first.draws(300, seed=5, workers=1).coefficients
    assert_frame_equal(draws, second.draws(300, seed=5, workers=2).coefficients)
    assert_frame_equal(draws, first.draws(300, seed=5).coefficients)
    assert not np.allclose(draws, first.draws(300, seed=6).coefficients)


def with_subtrees(result, **changes):
    record = result.estimate.record
    record = replace(record, subtrees=replace(record.subtrees, **changes))
    return replace(result, estimate=replace(result.estimate, record=record))


@pytest.mark.parametrize("tolerance", [0, 1e-6])
@pytest.mark.parametrize("fault", ["halved", "swapped", "another order", "shallower"])
def test_draws_are_refused_if_the_stored_subtrees_are_not_what_the_walk_finds(fault, tolerance):
    result = fit(table(p=8), chunk_bits=5, tolerance=tolerance)
    stored = result.estimate.record.subtrees
    changes = {
        "halved": {"log_mass": stored.log_mass - np.log(2)},
        "swapped": {"log_mass": stored.log_mass[::-1]},
        "another order": {"order": stored.order[::-1].copy()},
        "shallower": {"depths": stored.depths - 1},
    }
    with pytest.raises(cbf.RunError, match="draws would be wrong"):
        with_subtrees(result, **changes[fault]).draws(seed=1)


@pytest.mark.parametrize("tolerance", [0, 1e-2])
@pytest.mark.parametrize("deepest", quick([0, 2], 2))
def test_draws_stay_right_when_the_kernel_cuts_its_blocks_otherwise(
    deepest, tolerance, monkeypatch
):
    result = fit(table(n=80, p=12), chunk_bits=8, tolerance=tolerance)
    monkeypatch.setattr("clusterbf.engines.full.draws.deepest_block", lambda *_: deepest)
    error = result.draws(20_000).models.mean() - result.inclusion
    assert np.abs(error).max() < 0.015 + tolerance


def test_a_long_walk_is_announced(capsys):
    result = fit(table())
    result.draws(10, seed=1)
    assert "minutes" not in capsys.readouterr().err
    with_subtrees(result, seconds=np.array([600.0])).draws(10, seed=1)
    assert "about 10 minutes" in capsys.readouterr().err


def test_intervals_in_one_model_are_those_of_student():
    data, t = table(p=2), 9 / 10
    result = fit(data, prior="g(9)", model_prior=[0, 0, 1])
    exact = result.coefficients
    half = stats.t.ppf(0.95, 29) * exact["sd"] * (27 / 29) ** 0.5
    intervals = result.intervals(0.9, count=40_000)
    slopes = np.linalg.lstsq(np.c_[np.ones(30), candidates(data)], data["y"])[0][1:]
    assert_allclose(exact["mean"][1:], t * slopes)
    assert_allclose((exact["mean"] - intervals["lower"]) / half, 1, atol=0.03)
    assert_allclose((intervals["upper"] - exact["mean"]) / half, 1, atol=0.03)


def test_intervals_respect_the_spike_at_zero():
    result = fit(table(n=300))
    assert result.inclusion["x4"] < 0.4
    assert result.intervals(0.2).loc["x4", ["lower", "median", "upper"]].tolist() == [0, 0, 0]
    given = result.intervals(0.2, given_inclusion=True).loc["x4"]
    assert given["lower"] < given["upper"]
    assert given["draws"] == result.draws().models["x4"].sum()


@pytest.mark.parametrize(
    "options", [{"level": 95}, {"count": 0}, {"count": 10**9}, {"seed": -1}, {"seed": 0.5}]
)
def test_bad_arguments_are_named(options):
    with pytest.raises(cbf.InputError, match=next(iter(options))):
        fit(table()).intervals(**options)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_export_to_arviz(monkeypatch):
    draws = fit(table()).draws(50)
    posterior = draws.to_arviz().posterior
    assert_array_equal(posterior["coefficients"].sel(column="x1")[0], draws.coefficients["x1"])
    assert_array_equal(posterior["included"].sel(term="x3")[0], draws.models["x3"])
    assert posterior["sigma"].shape == (1, 50)
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(cbf.InputError, match=r"clusterbf\[arviz\]"):
        draws.to_arviz()
