"""Cox regression against R's survival package, and against an oracle that lists the risk sets."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from typer.testing import CliRunner

import clusterbf as cbf
from clusterbf.cli import app
from clusterbf.families.cox.partial_likelihood import PartialLikelihood
from clusterbf.families.cox.risk_sets import risk_sets
from tests.builders import JOBS, contrasts, fit, reference, reloaded, survival_table
from tests.closeness import assert_allclose
from tests.comparing import assert_same, assert_within_errors
from tests.oracle_glm import hyperprior
from tests.oracle_laplace import CoxOracle

SLOW = pytest.mark.slow
ALL = "Surv(time, status) ~ ."
EXTRAS = "Surv(start, time, status) ~ x0 + x1 + f + strata(centre) + offset(o)"


def public(name):
    return pd.read_csv(JOBS / f"data/{name}.csv")


def elaborate(n=90, seed=0):
    """With ties, late entry, strata, an offset and a factor."""
    data, rng = survival_table(n, [0.8, 0.3, 0.5], seed), np.random.default_rng(seed)
    time = np.ceil(data.time * 8)
    late = np.floor(time * rng.random(n)) * (rng.random(n) < 0.5)
    levels = {"f": rng.choice(list("abc"), n), "centre": rng.choice(list("pq"), n)}
    return data.assign(time=time, start=late, o=rng.normal(size=n) / 3, **levels)


def elaborate_oracle(data):
    blocks = [data.x0, data.x1, contrasts(data.f)]
    return CoxOracle(data.time, data.status, blocks, data.start, data.centre, data.o, data.x2)


@pytest.mark.parametrize("name", ["veteran", "pbc", "heart"])
def test_partial_likelihoods_are_those_of_coxph(name):
    data, fits = public(name), reference("cox_fits.csv").query("data == @name")
    for stratified in {"strata" in formula for formula in fits.formula}:
        (_, null, at_null), *others = (
            row for row in fits.values if ("strata" in row[1]) == stratified
        )
        for _, formula, value in others:
            found = cbf.compare_models([null, formula], data, prior="bic")["log_bayes_factor"]
            result = fit(data, formula, max_size=1, average=False)
            penalty = len(result.problem.columns) / 2 * np.log(result.to_dict()["events"])
            assert found.iloc[1] + penalty == pytest.approx(value - at_null, abs=1e-8)


@pytest.mark.parametrize("name", ["veteran", pytest.param("pbc", marks=SLOW)])
def test_inclusion_under_bic_is_that_of_coxph(name):
    result = fit(public(name), ALL, prior="bic", model_prior="uniform", average=False)
    expected = reference("cox_bic.csv").query("data == @name").set_index("term")["inclusion"]
    assert_allclose(result.inclusion[expected.index], expected, atol=1e-7, rtol=0)
    assert (result.family, result.n) == ("cox", len(public(name)))


@pytest.mark.parametrize("seed", range(40))
def test_the_derivatives_at_any_risk_sets_and_any_hazards(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 70)
    stop = rng.integers(1, rng.choice([3, 12, 500]), n) * 1.0
    start = np.where(rng.random(n) < rng.choice([0, 0.2, 1]), stop * rng.random(n) // 1, -np.inf)
    event, strata = rng.random(n) < 0.7, rng.integers(rng.choice([1, 4]), size=n)
    event[0], x = True, rng.normal(size=(n, rng.integers(1, 20)))
    theta = rng.normal(size=x.shape[1]) * rng.choice([0.3, 30, 3000])
    partial = PartialLikelihood(risk_sets(np.c_[start, stop], event, strata), event * 1.0)
    value, gradient, information = CoxOracle(stop, event, [], start, strata).derivatives(x, theta)
    assert partial.log_likelihood(x @ theta) == pytest.approx(value, rel=1e-12, abs=1e-9)
    found = partial.derivatives(x @ theta, x)
    assert_allclose(found[0], gradient, atol=1e-9)
    assert_allclose(found[1], information, atol=1e-9)


def test_late_entry_takes_n_log_n_entries():
    rng = np.random.default_rng(0)
    times = np.sort(rng.random((20_000, 2)), axis=1)
    event, strata = np.ones(len(times), bool), np.zeros(len(times), int)
    assert len(risk_sets(times, event, strata).row) < len(times) * np.log2(len(times))
    times[:, 0] = -np.inf
    assert len(risk_sets(times, event, strata).row) == len(times)


@pytest.mark.parametrize(
    ("prior", "within"),
    [
        ("bic", 1e-8),
        ("unit-information", 1e-7),
        ("robust", 0.002),
        *(
            pytest.param(name, 0.005, marks=SLOW)
            for name in ("zellner-siow", "hyper-g", "hyper-g-n", "eb-local", "intrinsic")
        ),
    ],
)
def test_inclusion_is_the_oracle_s(prior, within):
    data = elaborate()
    result = fit(data, EXTRAS, always="x2", prior=prior, model_prior="uniform", average=False)
    assert_allclose(result.inclusion, elaborate_oracle(data).inclusion(prior), atol=within, rtol=0)


def posterior_grid(oracle, x, at):
    """The exact posterior of one coefficient under `robust`, at these points."""
    g, log_mass = hyperprior("robust", 1, oracle.n, 1, 1)
    variance = g / oracle.prior_precision(x)[0, 0]
    prior = np.exp(log_mass - at[:, None] ** 2 / variance / 2) @ variance**-0.5
    logs = [oracle.derivatives(x, np.array([beta]))[0] for beta in at]
    return softmax(logs + np.log(prior * np.gradient(at)))


def test_hazard_ratios_and_curves_are_the_posterior_s(tmp_path):
    data = elaborate(60, seed=3)
    formula = "Surv(start, time, status) ~ x1 + strata(centre) + offset(o)"
    result = reloaded(fit(data, formula, model_prior="bernoulli(0.03)"), tmp_path)
    x, at = data[["x1"]].to_numpy(), np.linspace(-1.5, 2, 141)
    oracle = CoxOracle(data.time, data.status, [x], data.start, data.centre, data.o)
    weights, held = posterior_grid(oracle, x, at), result.inclusion["x1"]
    assert 0.1 < held < 0.9
    assert list(result.coefficients.index) == ["x1"]
    ends = np.interp([0.5, 0.025, 0.975], weights.cumsum() - weights / 2, at)
    ratios = result.ratios().loc["x1", ["ratio_given_inclusion", "lower", "upper"]]
    assert_allclose(np.log(ratios), ends, atol=0.02)

    new, times = data.head(4), [0, 1, 2.5, 7]
    expected = [
        sum(
            weight * oracle.survival(x[:, 0] * beta, row.x1 * beta + row.o, row.centre, times)
            for beta, weight in [(0, 1 - held), *zip(at, held * weights, strict=True)]
        )
        for row in new.itertuples()
    ]
    assert_allclose(result.survival(new, times), expected, atol=0.003)


def test_curves_keep_the_rows_and_say_where_follow_up_ends():
    data = survival_table(2000, [0.5, 0])
    result = fit(data, ALL)
    new = data.head(3).set_axis(["a", "b", "c"]).assign(x0=[0, np.nan, 1], x1=0)
    curves = result.survival(new)
    assert curves.isna().all(axis=1).to_dict() == {"a": False, "b": True, "c": False}
    assert (np.diff(curves.dropna()) <= 0).all() and curves.shape[1] < data.status.sum()
    assert_allclose(result.survival(new, [0.5]).dropna().iloc[:, 0], [0.607, 0.439], atol=0.03)
    with pytest.warns(UserWarning, match="Follow-up ends at"):
        assert result.survival(new, 1e9).iloc[0, 0] == pytest.approx(curves.iloc[0, -1])
    with pytest.raises(cbf.InputError, match="finite numbers"):
        result.survival(new, [np.nan])
    with pytest.raises(cbf.InputError, match="Survival curves are for Cox"):
        fit(data, "time ~ x0").survival(new)


def test_the_sampler_is_within_its_errors(tmp_path):
    data, options = elaborate(), {"always": "x2"}
    exact = fit(data, EXTRAS, **options)
    found = reloaded(fit(data, EXTRAS, method="sample", precision=0.01, **options), tmp_path)
    assert_within_errors(found, exact)
    assert_allclose(found.survival(data, [2, 5]), exact.survival(data, [2, 5]), atol=0.02)


@SLOW
def test_more_columns_than_rows(tmp_path):
    data = survival_table(120, np.r_[1.2, -1, np.zeros(598)])
    result = reloaded(fit(data, ALL, precision=0.05), tmp_path)
    assert result.median_model == ("x0", "x1")
    alone = fit(data, "Surv(time, status) ~ x0 + x1")
    assert_allclose(result.survival(data, [0.5]), alone.survival(data, [0.5]), atol=0.1)


def test_the_same_data_in_other_forms_give_the_same_posterior():
    data = survival_table(60, [0.6, 0.3]).eval("time = ceil(time * 10) / 10")
    expected = fit(data, ALL, average=False)
    cut = data.eval("start = time / 2")
    split = pd.concat([cut.assign(time=cut.start, start=0, status=0), cut])
    twice = data.assign(w=[2] * 10 + [1] * 50)
    terms = " ~ x0 + x1"
    for table, formula in [
        (data.eval("status = status + 1"), ALL),
        (data.eval("status = status > 0"), "survival::Surv(event = status, time = time)" + terms),
        (data.replace({"status": {0: "alive", 1: "dead"}}), "Surv(time, status == 'dead')" + terms),
        (data.eval("time = time + x0 - x0"), ALL),
        (data.eval("x0 = x0 * 1e6 + 1e9").sample(frac=1, random_state=0), ALL),
        (split, "Surv(start, time, status)" + terms),
    ]:
        assert_same(fit(table, formula, average=False), expected, 1e-7)
    y = data[["time", "status"]]
    assert_same(cbf.fit_arrays(data[["x0", "x1"]], y, family="cox", average=False), expected, 1e-12)
    repeated = fit(pd.concat([data, data.head(10)]), ALL, average=False)
    assert_same(fit(twice, ALL, weights="w", average=False), repeated, 1e-7)


def test_strata_of_several_columns_are_left_out_of_the_dot():
    data = elaborate().drop(columns=["start", "o"])
    both = fit(data, ALL + " + strata(f, centre)", average=False)
    assert both.terms == ("x0", "x1", "x2")
    assert_same(fit(data, ALL + " + strata(f) + strata(centre)", average=False), both, 1e-12)
    constant = fit(data, "Surv(time, status) ~ x0 + f + strata(f)")
    assert constant.terms == ("x0",) and "f" in " ".join(constant.notes)
    with pytest.raises(cbf.InputError, match="never saw"):
        constant.survival(data.assign(f="z"))


@pytest.mark.parametrize("columns", [3, pytest.param(520, marks=SLOW)])
def test_an_always_term_that_the_strata_explain_has_no_ratio(columns):
    data = survival_table(70, np.r_[1, np.zeros(columns - 1)]).eval("z = 1 + (x1 > 0)")
    data, options = data.eval("x0 = x0 + 100"), {"max_size": 1}
    formula = "Surv(time, status) ~ . - z + strata(z)"
    result, plain = fit(data, formula, always="z", **options), fit(data, formula, **options)
    assert result.coefficients.loc["z", ["mean", "identified"]].tolist() == [0, False]
    assert result.ratios().loc["z"].drop("inclusion").isna().all()
    assert_same(result, plain, 1e-9)
    assert_allclose(result.predict(data)["mean"], plain.predict(data)["mean"], rtol=0.05)
    assert "nan" not in result.summary()


def test_curves_end_with_their_stratum_and_reach_the_command_line(tmp_path):
    path, data = JOBS / "data/veteran.csv", public("veteran")
    result = fit(path, "Surv(time, status) ~ karno + strata(celltype)", out=tmp_path / "v.h5")
    last = result.survival(data).apply(pd.Series.last_valid_index, axis=1)
    assert_allclose(last, data.groupby("celltype")["time"].transform("max"))
    done = CliRunner().invoke(app, ["predict", str(tmp_path / "v.h5"), str(path), "--time=90"])
    found = pd.read_csv(io.StringIO(done.stdout))["survival_90"]
    assert_allclose(found, result.survival(data, 90)[90])


def no_events_in_a_level():
    data = survival_table(60, [0.5])
    return data.assign(z=1.0 * (data.index < 12), status=data.status * (data.index >= 12))


def test_a_level_with_no_events_is_separation():
    data = no_events_in_a_level()
    result = fit(data, ALL, model_prior="uniform")
    oracle = CoxOracle(data.time, data.status, [data.x0, data.z])
    assert_allclose(result.inclusion, oracle.inclusion("robust"), atol=0.005)
    assert "Separation: a model with z predicts" in " ".join(result.notes)
    at, x = np.sinh(np.linspace(-12, 2, 600)), data[["z"]].to_numpy()
    weights = posterior_grid(oracle, x, at)
    upper = fit(data, "Surv(time, status) ~ z").ratios().loc["z", "upper"]
    assert np.interp(np.log(upper), at, weights.cumsum()) == pytest.approx(0.975, abs=0.012)
    assert (result.survival(data.head(1), [1]).to_numpy() > 0.95).all()


def test_an_always_level_with_no_events_is_left_out():
    data = no_events_in_a_level()
    result = fit(data, "Surv(time, status) ~ x0", always="z")
    assert np.isnan(result.ratios().loc["z", "upper"])
    assert "predict 12 rows perfectly" in " ".join(result.notes)
    assert_same(result, fit(data[12:], "Surv(time, status) ~ x0", average=False), 1e-7)


@pytest.mark.parametrize("prior", ["bic", "robust"])
def test_a_term_that_orders_every_event(prior):
    data = survival_table(80, [0]).assign(status=1).eval("rank = -time.rank()")
    result = fit(data, ALL, prior=prior)
    assert result.inclusion["rank"] > 0.999 and "Separation" in " ".join(result.notes)
    assert np.isfinite(result.survival(data).to_numpy()).all()
    if prior == "bic":
        supremum = np.log(np.arange(1, 81)).sum() - np.log(80) / 2
        assert result.top_models["log_bayes_factor"][0] == pytest.approx(supremum, abs=1e-7)
    with pytest.raises(cbf.InputError, match="exact order"):
        fit(data, ALL, always="rank")


@pytest.mark.parametrize(
    ("change", "formula", "options", "message"),
    [
        ({"status": [0, 1, 2, 1, 0, 1]}, ALL, {}, r"is 2 in .*row.* 2\b.*status == 2"),
        ({"status": [0, 1, 1, 0.5, 0, 1]}, ALL, {}, r"is 0.5 in .*row.* 3\b"),
        ({"status": [1, 2, 2, 1, 0, 2]}, ALL, {}, r"is 0 in .*row.* 4\b"),
        ({"status": list("ddadda")}, ALL, {}, r"is 'a' in .*row.* 2\b"),
        ({"status": 0}, ALL, {}, "no events"),
        ({"s": [0, 0, 3, 0, 0, 0]}, "Surv(s, time, status) ~ x0", {}, r"row.* 2\b.*not after"),
        ({"time": list("12345x")}, ALL, {}, "times of .* must be numbers"),
        ({"w": 0.5}, ALL, {"weights": "w"}, "whole number"),
        ({"w": 1e7}, ALL, {"weights": "w"}, "the limit is"),
        ({"status": [1, 0, 0, 0, 0, 0]}, ALL, {}, "needs more events"),
        ({"id": range(6)}, ALL + " + strata(id)", {}, "nothing to compare"),
        ({}, "Surv(time) ~ x0", {}, r"is Surv\(time, status\)"),
        ({}, "time ~ x0", {"family": "cox"}, r"is Surv\(time, status\)"),
        ({}, ALL, {"family": "poisson"}, "under --family cox"),
        ({}, "time ~ x0 + strata(status)", {}, "is for Cox regression"),
        ({}, "Surv(time, status) ~ x0:strata(x0 > 0)", {}, "on its own"),
        ({}, "Surv(time, status) ~ x0 - 1", {}, "none to remove"),
        ({"id": [1, 2] * 3}, ALL, {"absorb": "id"}, r"strata\(\)"),
        ({}, ALL, {"vcov": "hetero"}, "cox"),
    ],
)
def test_bad_input_is_named(change, formula, options, message):
    data = pd.DataFrame({"time": range(1, 7), "status": 1, "x0": [0.3, -1, 2, 0.1, 0, 1]})
    with pytest.raises(cbf.InputError, match=message):
        fit(data.assign(**change), formula, **options)
