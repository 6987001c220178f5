"""What is asked of a result with fixed effects, exclusive sets or dilution, against brute force."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import clusterbf as cbf
from clusterbf import export
from clusterbf.cli import app
from clusterbf.design.effects import absorbed, equations
from clusterbf.families.gaussian import densities, signs
from clusterbf.posterior import events
from clusterbf.sklearn import BMARegressor
from tests import oracle_mixture
from tests.builders import fit, regression, reloaded
from tests.closeness import assert_allclose
from tests.design.panel import FORMULA, X, dummies, panel, projected
from tests.oracle import Oracle
from tests.posterior.drawing import quick
from tests.posterior.test_densities import check

EFFECTS = "firm + year"
SETS = (0, 1, 4), (4, 6)
RULES = {
    "exclusive": {"exclusive": SETS},
    "diluted": {"dilution": 1.5},
    "both, capped": {"exclusive": SETS, "dilution": 0.5, "max_size": 4},
}


def names(terms):
    return " + ".join(f"x{j + 1}" for j in terms)


@pytest.fixture(scope="module", params=quick(RULES, "both, capped"))
def ruled(request):
    rules, (X, y) = RULES[request.param], regression(50, 8, shared=1.5)
    options = rules | {"exclusive": list(map(names, rules.get("exclusive", ())))}
    return X, y, options, Oracle.plain(X, y, **rules)


@pytest.mark.parametrize("way", quick(["all models", "draws", "sampled"], "draws"))
def test_questions_under_exclusive_sets_and_dilution(ruled, way, monkeypatch, tmp_path):
    X, y, options, oracle = ruled
    if way != "all models":
        for module in signs, densities, events:
            monkeypatch.setattr(module, "ENUMERATION_SECONDS", 0)
        monkeypatch.setattr(signs, "ENUMERATION_SECONDS_AT_NEED", 0)
    method = {"method": "sample", "precision": 0.002} if way == "sampled" else {}
    result = cbf.fit_arrays(X, y, prior="g(50)", top=5, quiet=True, **options, **method)
    result, share = reloaded(result, tmp_path), oracle.posterior("g(50)").probabilities
    within = {"all models": 2e-4, "draws": 0.002, "sampled": 0.008}[way]

    found = [result.probability(names(model)) for model in oracle.models]
    assert_allclose(found, share, rtol=0.03 if method else 1e-8)
    assert (result.probability(names([0, 4])) == 0) == bool(options["exclusive"])
    for terms in [4, 6], [1, 4, 6], [3, 5, 6, 7], list(range(8)):
        true = share @ oracle.holds[:, terms].any(axis=1)
        assert result.any_of(names(terms)) == pytest.approx(true, abs=within)
    true = oracle_mixture.positive(oracle, "g(50)")
    assert_allclose(result.coefficients["positive"], true, atol=within)
    check(result, oracle, range(9), *((0.06, 0.008) if method else (0.012, 1e-9)))


def test_a_new_model_prior_keeps_the_rules(ruled, tmp_path):
    X, y, options, oracle = ruled
    result = reloaded(cbf.fit_arrays(X, y, prior="g(50)", **options), tmp_path)
    result = result.under(model_prior="bernoulli(0.2)")
    share = oracle.posterior("g(50)", "bernoulli(0.2)").probabilities
    assert_allclose([result.probability(names(m)) for m in oracle.models], share, rtol=1e-8)
    check(result, oracle, [1, 5], 0.005)


def whole(data, always, weights):
    """Flat priors on dummies are the fixed effects, and a fixed g doesn't depend on n or k0."""
    columns = np.column_stack([dummies(data, EFFECTS), data[always]])
    ranks = [np.linalg.matrix_rank(columns[:, : j + 1]) for j in range(columns.shape[1])]
    fixed = columns[:, np.diff(ranks, prepend=0) > 0]
    oracle = Oracle(fixed, [data[x] for x in X], data.y, weights)
    return oracle, np.column_stack([fixed, data[X]])


@pytest.mark.parametrize("always", [[], ["z"]])
def test_fitted_values_within_r_squared_scores_and_signs(always, tmp_path):
    data = panel()
    result = fit(data, FORMULA, absorb=EFFECTS, always=always, weights="w", prior="g(9)")
    oracle, rows = whole(data, always, data.w)
    true = rows @ oracle.posterior("g(9)").average().mean
    assert_allclose(result.fitted(), true, atol=1e-8)
    result = reloaded(result, tmp_path)
    assert_allclose(result.residuals(data), data.y - true, atol=1e-8)
    root = np.sqrt(data.w.to_numpy())
    total = np.linalg.lstsq(columns := dummies(data, EFFECTS) * root[:, None], root * data.y)[0]
    total = ((root * data.y - columns @ total) ** 2).sum()
    assert result.r_squared == pytest.approx(1 - data.w @ (data.y - true) ** 2 / total)
    y, w = data.y.to_numpy(), data.w.to_numpy()
    true = oracle_mixture.log_density(oracle, rows, y, "g(9)", weights=w)
    assert_allclose(result.score(data, weights="w"), true, atol=1e-4)
    true = oracle_mixture.positive(oracle, "g(9)")[-3:]
    assert_allclose(result.coefficients["positive"][X], true, atol=2e-4)


@pytest.mark.filterwarnings("error")
def test_fitted_values_need_no_solve_for_each_row(monkeypatch):
    data = panel()
    true = fit(data, FORMULA, absorb=EFFECTS).fitted()
    monkeypatch.setattr(equations, "MAX_DENSE_LEVELS", 0)
    monkeypatch.setattr(absorbed, "MAX_ITERATIVE_WORK", 0)
    assert_allclose(fit(data, FORMULA, absorb=EFFECTS).fitted(), true, atol=1e-7)


def test_fitted_values_from_arrays_with_their_ids_apart():
    data = panel()
    data["shift"] = data["shift"].map({"early": "01", "late": "1", "night": "n"})
    true = fit(data, FORMULA, absorb="firm + shift").residuals()
    ids = data[["firm", "shift"]]
    for given_x, absorb in [
        (data[X], ids),
        (data[X].to_numpy(), ids.to_numpy()),
        (data[[*X, "firm", "shift"]], "firm + shift"),
    ]:
        assert_allclose(cbf.fit_arrays(given_x, data.y, absorb=absorb).residuals(), true, atol=1e-9)


@pytest.mark.parametrize(
    "given_names", [["a ", " b", "c\t"], ["", "A", "a"], ["y ", "c", 1.5], list("cab")]
)
def test_any_names_give_the_same_fitted_values(given_names, tmp_path):
    data = panel()
    rows, y = data[X].to_numpy(), data.y.rename("y ")
    true = cbf.fit_arrays(rows, y).fitted()
    labelled = data[X].reset_index(names="Unnamed: 0")
    for each in rows, data[X], labelled:
        result = cbf.fit_arrays(each, y, names=given_names)
        assert_allclose(result.fitted(), true)
    result = reloaded(result, tmp_path)
    for each in rows, pd.DataFrame(rows, columns=given_names):
        assert_allclose(result.predict(each, level=None)["mean"], true)
        assert_allclose(result.residuals(each, y), y - true)


def test_names_that_differ_only_by_a_space():
    with pytest.raises(cbf.InputError, match="would be called 'a'"):
        cbf.fit_arrays(*regression(20, 2), names=["a", "a "])


def test_named_models_with_fixed_effects():
    data = panel()[["y", *X, "firm", "year"]].astype(float)
    data.loc[3, "year"], data.loc[8, "c"] = None, None
    with pytest.warns(UserWarning, match="Dropped 2 of 90"):
        found = cbf.compare_models(["y ~ 1", "y ~ a", "y ~ ."], data, absorb=EFFECTS)
    data = data.dropna()
    oracle = projected(data, EFFECTS, [data[x] for x in X])
    true = oracle.posterior().log_bayes_factors[[0, 1, -1]]
    assert_allclose(found["log_bayes_factor"], true, atol=1e-9)


def test_the_estimator_takes_them_all():
    data = panel()
    features = data[["firm", *X, "year"]]
    model = BMARegressor(absorb=EFFECTS, exclusive="b + c", dilution=1).fit(features, data.y)
    oracle = projected(data, EFFECTS, [data[x] for x in X], exclusive=[(1, 2)], dilution=1)
    assert_allclose(model.inclusion_, [0, *oracle.posterior().inclusion, 0])
    assert_allclose(model.coef_, [0, *oracle.posterior().average().mean[1:], 0])
    true = fit(data, FORMULA, absorb=EFFECTS, exclusive="b + c", dilution=1).fitted()
    assert_allclose(model.predict(features), true)
    with pytest.raises(cbf.InputError, match="one prior"):
        BMARegressor(prior=["bic", "robust"]).fit(features, data.y)


@pytest.mark.slow
def test_tables_and_reports_name_them():
    result = fit(panel(), FORMULA, absorb=EFFECTS, exclusive="b + c", dilution=0.5)
    note = " ".join(export.paper_table(result).split())
    for fact in "n = 90", f"fixed effects {EFFECTS}", "at most one of b + c", "dilution 0.5":
        assert fact in note
    assert "size at most" not in note
    page = export.to_html(result, draws=0)
    for fact in "Within R²", "Fixed effects", "Exclusive sets", "Dilution", "<dd>90</dd>":
        assert fact in page
    for fact in "90 rows", "within R-squared", "1 exclusive set", "Dilution: 0.5":
        assert fact in result.summary()


@pytest.mark.slow
@pytest.mark.filterwarnings("always")
def test_an_unseen_level_is_one_note_on_the_command_line(tmp_path):
    data, rows, out = panel(), str(tmp_path / "rows.csv"), str(tmp_path / "fit.h5")
    data.to_csv(rows, index=False)
    fit(data[:-1], FORMULA, absorb=EFFECTS, out=out)
    for command in ["predict", out, rows, "--score"], ["report", out, "--data", rows, "--draws=0"]:
        done = CliRunner().invoke(app, command)
        assert (done.exit_code, done.output.count("Note: No prediction for 1 of the 90")) == (0, 1)
