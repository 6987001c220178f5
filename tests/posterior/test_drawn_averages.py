from functools import cache

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.sparse import csr_array

from clusterbf.families.registry import family_of, marginal_likelihood_of
from clusterbf.models import Models
from clusterbf.posterior import coefficients, moments
from clusterbf.posterior.averaging.averages import average_draws
from clusterbf.store.version3.averages import pack_drawn_averages, unpack_drawn_averages
from tests.builders import (
    candidates,
    fit,
    job_design,
    job_options,
    mixed_table,
    planted_table,
    table,
    table_oracle,
)
from tests.closeness import assert_allclose
from tests.posterior.drawing import as_if_sampled, averages_of, from_draws


def factors():
    data = mixed_table()
    return data.assign(y=data["y"] + data["a"] / 2 + 0.8 * (data["f"] == "lo"))


def only_together():
    data, hidden = planted_table(80, [1] + [0] * 7), np.random.default_rng(0).normal(size=80)
    return data.assign(x2=data["x1"] + 0.01 * hidden, y=data["y"] + hidden)


def copies():
    data = table(60, 8)
    return data.assign(x3=data["x0"], x5=data["x1"] + data["x2"])


CASES = {
    "plain": lambda: fit(table(60, 8)),
    "unlikely terms": lambda: fit(table(60, 8), model_prior="bernoulli(0.0001)"),
    "a cap that binds": lambda: fit(planted_table(300, [1, 1, 0.6, 0.5, 0, 0, 0]), max_size=3),
    "only together": lambda: fit(only_together(), model_prior="bernoulli(0.01)"),
    "copies": lambda: fit(copies()),
    "few rows": lambda: fit(table(9, 10), model_prior="uniform"),
    "products": lambda: fit(factors(), "y ~ a*f + g + c", prior="tess1"),
    "heredity": lambda: fit(
        factors(), "y ~ a*f + g*b", heredity="strong", model_prior="bernoulli(0.1)"
    ),
    "always": lambda: fit(factors(), "y ~ a*f + g + c", always="f", model_prior="bernoulli(0.01)"),
}


@cache
def exact(name):
    return CASES[name]()


@pytest.mark.slow
def test_the_errors_of_the_means_are_honest():
    errors = []
    for number, name in enumerate(CASES):
        true = coefficients.moments(exact(name).view)
        for seed in range(6 * number, 6 * number + 6):
            found = coefficients.moments(as_if_sampled(exact(name), seed=seed, count=2048).view)
            errors += list((found["mean"] - true["mean"]) / found["mean_se"])
    errors = np.abs(errors)
    assert 0.92 < np.mean(errors < 2) < 0.99
    assert errors.max() < 5
    assert np.median(errors) > 0.4


@pytest.mark.parametrize("name", ["plain", "unlikely terms", "a cap that binds", "copies"])
def test_moments_against_the_exact_ones(name):
    true, found = exact(name).coefficients, as_if_sampled(exact(name), count=16384).coefficients
    assert (abs(found["mean"] - true["mean"]) < 0.03 * true["sd"]).all()
    apart = found["mean_given_inclusion"] - true["mean_given_inclusion"]
    assert (abs(apart) < 0.15 * true["sd_given_inclusion"]).all()
    spreads = ["sd", "sd_given_inclusion"]
    assert_allclose(found[spreads], true[spreads], rtol=0.06)
    assert (found["mean_se"] > 0).all()
    assert (true["mean_se"] == 0).all()


def test_against_the_oracle_for_terms_that_are_in_no_draw():
    data = planted_table(200, [2, 0, 0, 0, 0, 0])
    result = fit(data, model_prior="bernoulli(1e-6)")
    averages = averages_of(result, count=128)
    true = table_oracle(data).posterior("robust", "bernoulli(1e-6)").average()
    assert set(averages.drawn) == {(0,)}
    assert_allclose(averages.mean, true.mean, rtol=1e-3)
    assert_allclose(averages.variance, true.sd**2, rtol=1e-3)
    assert_allclose(averages.mean_given, true.mean_given_inclusion, rtol=1e-3)


@pytest.mark.parametrize("name", ["heredity", "always"])
def test_factors_and_products_that_are_in_no_draw(name):
    true, found = exact(name).coefficients, as_if_sampled(exact(name), count=1024).coefficients
    rare = true["inclusion"] < 1e-3
    assert rare.sum() >= 3
    for column in "sd", "sd_given_inclusion", "inclusion":
        assert_allclose(found[column][rare], true[column][rare], rtol=0.25)


def test_errors_come_from_the_groups_and_not_from_the_draws():
    result, rng = exact("plain"), np.random.default_rng(0)
    view, stuck = result.view, np.repeat(np.arange(64), 64)
    drawn = result.estimate.draw_models(0, 4096, rng, 1)
    neighbours = marginal_likelihood_of(result.problem).neighbours(0)
    se = [
        average_draws(neighbours, models, stuck, view.posterior, rng).mean_se[0]
        for models in (drawn, drawn[stuck])
    ]
    assert 5 < se[1] / se[0] < 12


def test_few_batches_give_errors_that_are_honest_and_no_larger_than_need_be():
    result = exact("plain")
    found = [averages_of(result, seed, 2048, groups=8) for seed in range(30)]
    errors = np.array([each.mean for each in found]) - result.coefficients["mean"].to_numpy()
    stated = np.array([each.mean_se for each in found])
    assert np.mean(abs(errors) < 2 * stated) > 0.93
    assert np.median(stated.mean(axis=0) / errors.std(axis=0)) < 1.6


def test_wide_models_are_fitted_for_fewer_draws(monkeypatch):
    monkeypatch.setattr(moments, "MAX_FIT_WORK", 1)
    true, few = exact("plain").coefficients, as_if_sampled(exact("plain"))
    assert few.view.mixed_moments.weights.min() == pytest.approx(1 / 64)
    found = few.coefficients
    assert (abs(found["mean"] - true["mean"]) < 4 * found["mean_se"]).all()


@pytest.mark.parametrize("noise", [1, 1e-8])
def test_a_mixture_of_given_models_against_the_oracle(noise):
    data = copies()
    data = data.assign(y=data["x0"] + data["x1"] + noise * data["y"])
    result, posterior = fit(data), table_oracle(data).posterior()
    models = [(0, 1), (0, 1, 3), (0, 1, 2, 5), (0, 1)]
    mixed = moments.MixedMoments(result.view.fitter.moments(Models.of(models)), np.full(4, 0.25))
    each = [posterior.average(model) for model in models]
    means = np.array([one.precise_mean[1:] for one in each])
    apart = (means - means.mean(axis=0)).astype(float)
    true = np.mean([one.covariance[1:, 1:] for one in each], axis=0) + apart.T @ apart / 4
    lengths = result.problem.regression.lengths
    units = np.diag(lengths[-1] / lengths[:-1])
    assert_allclose(mixed.covariance(csr_array(units)), true, rtol=1e-4, atol=1e-12)
    rows = candidates(data)[:5] - candidates(data).mean(axis=0)
    along = [np.mean([one.predict(np.zeros((5, 1)), rows, np.inf)[1] ** 2 for one in each], axis=0)]
    expected = along[0] + (rows @ means.T).var(axis=1).astype(float)
    if noise == 1:
        assert_allclose(mixed.variance_along(rows @ units, np.zeros(5)), expected, rtol=1e-4)
    else:
        found = mixed.variance_along(rows @ units, np.zeros(5))
        assert ((found > 0) & (found < 1e-14)).all()


@pytest.mark.parametrize("name", ["plain", "products"])
def test_covariance_and_pairs_of_terms(name):
    true, found = exact(name), as_if_sampled(exact(name), count=16384)
    sd = true.coefficients["sd"].to_numpy()
    assert_allclose(
        found.covariance / np.outer(sd, sd), true.covariance / np.outer(sd, sd), atol=0.15
    )
    assert_allclose(np.diag(found.covariance), found.coefficients["sd"] ** 2, rtol=1e-12)
    assert np.linalg.eigvalsh(found.covariance / np.outer(sd, sd)).min() > 0
    assert_allclose(found.joint_inclusion, true.joint_inclusion, atol=0.006)
    assert_allclose(np.diag(found.joint_inclusion), found.inclusion, rtol=0)
    assert_allclose(found.conditional_inclusion, true.conditional_inclusion, atol=0.07)
    assert (found.jointness.isna() == np.eye(len(found.terms))).all(axis=None)
    assert_allclose(found.jointness, true.jointness, rtol=0.15, atol=0.02, equal_nan=True)


def test_pairs_keep_what_the_space_rules_out():
    nested = as_if_sampled(fit(factors(), "y ~ a*f", heredity="strong"))
    assert nested.conditional_inclusion.loc["f", "a:f"] == pytest.approx(1)
    single = as_if_sampled(fit(planted_table(30, [0.5, 0.5, 0.5]), max_size=1))
    assert not np.triu(single.joint_inclusion, 1).any()
    unseen = as_if_sampled(exact("unlikely terms"), count=64)
    assert unseen.conditional_inclusion["x6"].isna().all()
    assert unseen.joint_inclusion.notna().all(axis=None)


def test_predictions_keep_the_cancellation_among_collinear_columns():
    data = planted_table(80, [0] * 8, shared=1000)
    data["y"] += 3 * (data["x0"] - data["x1"])
    true = fit(data)
    expected, found = true.predict(data, level=None), as_if_sampled(true).predict(data, level=None)
    assert (abs(found["mean"] - expected["mean"]) < 0.01 * expected["sd"]).all()
    assert_allclose(found["sd"], expected["sd"], rtol=0.01)


def test_without_a_variance_there_are_still_means():
    data = table(3, 1)
    true, found = fit(data).coefficients, as_if_sampled(fit(data)).coefficients
    assert found["sd"].isna().all()
    assert (abs(found["mean"] - true["mean"]) < 4 * found["mean_se"]).all()


@pytest.mark.parametrize("name", CASES)
def test_what_the_top_holds_is_not_sampled(name):
    true, found = exact(name), from_draws(exact(name), count=1024)
    table, sd = true.coefficients.drop(columns="mean_se"), true.coefficients["sd"].to_numpy()
    assert_frame_equal(found.coefficients[table.columns], table, rtol=1e-4, atol=1e-6)
    assert (found.coefficients["mean_se"] < 1e-4 * sd).all()
    assert_allclose((found.covariance - true.covariance) / np.outer(sd, sd), 0, atol=1e-4)
    assert_allclose(found.joint_inclusion, true.joint_inclusion, atol=1e-5)


def ozone(**options):
    job = job_options("ozone")
    return fit(pd.read_csv(job["data"]), job["formula"], average=True, **options)


def unlikely_copies():
    data = planted_table(200, [1, 0.5, 0.3, 0.2] + [0.1] * 6 + [0] * 10)
    data["x18"] = data["x19"] + 1e-3 * np.random.default_rng(0).normal(size=200)
    return fit(data, model_prior="bernoulli(0.1)")


DIFFUSE = {
    "collinear": lambda: ozone(model_prior="uniform", max_size=8),
    "heredity": lambda: ozone(heredity="strong"),
    "heredity under a cap": lambda: fit(
        planted_table(200, [0.35] * 8 + [0] * 4), "y ~ .^2", heredity="strong", max_size=6
    ),
    "unlikely copies": unlikely_copies,
}
WIDER = [*((name, 1000) for name in list(DIFFUSE)[:3]), ("heredity", 1)]


@pytest.mark.parametrize(
    ("name", "top"),
    [("unlikely copies", 1000), *(pytest.param(*case, marks=pytest.mark.slow) for case in WIDER)],
)
def test_an_exact_run_with_many_models_beyond_the_top(name, top):
    true = DIFFUSE[name]()
    found = from_draws(true, top=top)
    ours, theirs = found.coefficients, true.coefficients
    apart = abs(ours["mean"] - theirs["mean"])
    assert (apart < 0.02 * theirs["sd"]).all()
    assert (apart < 4 * ours["mean_se"]).all()
    assert_allclose(ours["sd"], theirs["sd"], rtol=0.05)
    assert_allclose(found.joint_inclusion, true.joint_inclusion, atol=0.01)


@pytest.mark.slow
def test_predictions_of_an_exact_run():
    """By Rao and Blackwell, the models' exact moments err less than as many whole draws would."""
    data, true, count = job_options("ozone")["data"], ozone(max_size=8), 16384
    expected, found = (
        each.predict(data, level=None) for each in (true, from_draws(true, count=count))
    )
    draws, X = true.draws(4000), job_design("ozone").candidates
    deviations = (
        draws.coefficients.to_numpy() @ np.c_[np.ones(len(X)), X].T - expected["mean"].to_numpy()
    )
    squares = deviations**2 + draws.sigma.to_numpy()[:, None] ** 2
    assert (abs(found["mean"] - expected["mean"]) < 4 * deviations.std(axis=0) / count**0.5).all()
    assert (
        abs(found["sd"] ** 2 - expected["sd"] ** 2) < 4 * squares.std(axis=0) / count**0.5
    ).all()


def test_an_exact_run_with_very_many_columns():
    """Under a cap of 1 a term has one model, so the oracle can take that term alone."""
    data = planted_table(60, [2, 1] + [0] * 510, shared=0)
    found = coefficients.moments(fit(data, max_size=1).view)
    for term in found["inclusion"][1:].sort_values().index[::-17]:
        true, row = table_oracle(data[[term, "y"]]).posterior().average(), found.loc[term]
        sd = true.sd_given_inclusion[1]
        assert row["mean_given_inclusion"] == pytest.approx(
            true.mean_given_inclusion[1], abs=0.001 * sd
        )
        assert row["sd_given_inclusion"] == pytest.approx(sd, rel=0.001)


def test_a_term_that_no_model_has_room_for():
    found = from_draws(
        fit(planted_table(30, [0.5, 0.5]), "y ~ x0*x1", heredity="strong", max_size=2)
    )
    assert found.coefficients.loc["x0:x1", ["mean", "sd", "mean_se"]].tolist() == [0, 0, 0]
    assert np.isnan(found.coefficients.loc["x0:x1", "mean_given_inclusion"])


@pytest.mark.parametrize("made", [as_if_sampled, from_draws])
def test_they_are_stored_whole(made):
    result = made(exact("products"), count=128)
    family = family_of(result.problem)
    again = unpack_drawn_averages(pack_drawn_averages(result.estimate.drawn, family), family)
    restored = type(result)(
        result.problem, type(result.estimate)(None, result.view.posterior, again)
    )
    assert_frame_equal(restored.coefficients, result.coefficients)
    assert_frame_equal(restored.covariance, result.covariance)
    assert_frame_equal(restored.joint_inclusion, result.joint_inclusion)
    assert "mixed_moments" not in vars(restored.view)
