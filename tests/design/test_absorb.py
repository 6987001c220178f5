"""Fixed effects, against dummies that are projected out by brute force."""

import json
import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import orth
from typer.testing import CliRunner

import clusterbf as cbf
from clusterbf.cli import app
from clusterbf.design.effects import absorbed, equations
from tests.builders import contrasts, fit, reloaded
from tests.closeness import assert_allclose
from tests.comparing import assert_same, assert_within_errors
from tests.design.panel import FORMULA, X, dummies, panel, projected
from tests.io.sweeps import slow

PRIORS = ["robust", "zellner-siow", "bic"]
SEVERAL_FACTORS = [
    "year + firm",
    "firm + sector",
    "firm + sector:shift",
    "firm + year + age + shift",
]


@pytest.fixture(params=["direct", "iterated"])
def solver(request, monkeypatch):
    if request.param == "iterated":
        monkeypatch.setattr(equations, "MAX_DENSE_LEVELS", 0)


def assert_agrees(result, oracle, priors=("robust",)):
    assert result.problem.regression.n == oracle.n
    for prior in priors:
        seen, expected = result.under(prior), oracle.posterior(prior)
        assert_allclose(seen.inclusion, expected.inclusion, atol=1e-9)
        assert seen.log_normalizer == pytest.approx(expected.log_normalizer, abs=1e-8)


@pytest.mark.parametrize(
    ("absorb", "weights", "solver", "priors"),
    [
        ("firm", None, "direct", PRIORS),
        ("firm + year + age + shift", "w", "iterated", ["robust"]),
        slow("firm", "w", "direct", PRIORS),
        *(
            slow(*case, ["robust"])
            for case in product(SEVERAL_FACTORS, [None, "w"], ["direct", "iterated"])
        ),
    ],
    indirect=["solver"],
)
def test_posterior_and_predictions(absorb, weights, solver, priors, tmp_path):
    data = panel()
    result = fit(data, FORMULA, absorb=absorb, always="z", weights=weights, prior=priors)
    result = reloaded(result, tmp_path)
    oracle = projected(data, absorb, [data[x] for x in X], ["z"], weights)
    assert_agrees(result, oracle, priors)
    assert result.n == result.to_dict()["n"] == len(data)
    average, table = oracle.posterior().average(), result.coefficients
    assert list(table.index) == ["Intercept", "z", *X]
    assert_allclose(table[["mean", "sd"]].T, [average.mean, average.sd], rtol=1e-8)

    # Given β and σ, the coefficients of the dummies and z are those of least squares.
    new = data.assign(a=data.a[::-1].to_numpy(), z=data.z + 1)
    root = np.sqrt(data.w.to_numpy() if weights else np.ones(len(data)))[:, None]
    flat, new_flat = (np.column_stack([dummies(data, absorb), each.z]) for each in (data, new))
    hat = new_flat @ np.linalg.pinv(flat * root, rcond=1e-10)
    slopes = new[X].to_numpy() - hat @ (data[X].to_numpy() * root)
    mean = hat @ (data.y * root[:, 0]) + slopes @ average.mean[2:]
    variance = ((slopes @ average.covariance[2:, 2:]) * slopes).sum(axis=1)
    variance += average.noise_variance * (1 / 2 + (hat**2).sum(axis=1))
    found = result.predict(new, level=None, weights=2)
    assert_allclose(found[["mean", "sd"]].T, [mean, variance**0.5], rtol=1e-8)
    assert not found.outside_span.any()


@pytest.mark.parametrize("seed", [0, 1, 2, *map(slow, range(3, 8))])
def test_rank_of_sparse_designs(seed, solver):
    rng = np.random.default_rng(seed)
    ids = rng.integers(rng.integers(5, 40, size=2 + seed % 3), size=(45, 2 + seed % 3))
    ids = np.vstack([ids, ids[:20]])
    result = cbf.fit_arrays(rng.normal(size=(65, 2)), rng.normal(size=65), absorb=ids, quiet=True)
    indicators = np.hstack([column[:, None] == np.unique(column) for column in ids.T])
    assert result.problem.regression.n == 65 - orth(indicators.astype(float)).shape[1] + 1


def test_a_long_chain_of_firms_keeps_its_digits(solver):
    rng, row = np.random.default_rng(1), np.arange(600)
    data = pd.DataFrame({"worker": row // 4, "firm": (row + 2) // 4, "a": rng.normal(size=600)})
    data["w"] = 10 ** rng.uniform(-2, 2, 600)
    data["y"] = 0.1 * data.a + rng.normal(size=600) + 100 * data.firm
    data["level"] = np.sqrt(data.worker) - np.log1p(data.firm)
    result = fit(data, "y ~ a + level", absorb="worker + firm", weights="w", vcov="iid")
    assert result.terms == ("a",)
    assert_agrees(result, projected(data, "worker + firm", [data.a], weights="w"))


def test_absorbed_terms_are_named():
    data = panel()
    data["size"] = np.sin(data.firm) - np.sin(data.firm).mean()
    data["tenure"] = (data.year * np.pi - np.sqrt(data.firm)).astype(np.float32)
    data["k"] = 1.0
    formula = "y ~ a + size + tenure + factor(sector) + k + shift"
    result = fit(data, formula, absorb="firm + year", always="age")
    assert (
        "Left out, as absorbed by the fixed effects: age, size, tenure, factor(sector)."
        in result.notes
    )
    assert "Left out, as constant or explained by the always terms: k." in result.notes
    assert_agrees(result, projected(data, "firm + year", [data.a, contrasts(data["shift"])]))
    assert list(result.coefficients.identified[["Intercept", "age"]]) == [True, False]
    assert not result.predict(data, level=None).outside_span.any()
    assert result.predict(data.assign(size=data["size"] + 1), level=None).outside_span.all()


def test_a_rounded_dependency_through_the_effects_is_restored():
    data = panel()
    data["c"] = 50 * np.sqrt(data.firm) - data.a - data.b
    exact = fit(data, FORMULA, absorb="firm")
    assert_agrees(exact, projected(data, "firm", [data[x] for x in X]))
    rounded = fit(data.astype({"c": np.float32}), FORMULA, absorb="firm")
    assert_same(exact, rounded, 1e-4)
    assert "Dependent columns, counted by their rank: a, b, c." in rounded.notes


def test_singletons_and_missing_ids():
    data = panel()
    result = fit(data, FORMULA, absorb="firm")
    assert any("15 levels" in note and "evidence: 1 row." in note for note in result.notes)
    holed = data.assign(firm=data.firm.where(data.firm < 99))
    with pytest.warns(UserWarning, match=r"Dropped 1 of 90 rows for missing values in firm"):
        without = fit(holed, FORMULA, absorb="firm")
    assert without.n == 89
    assert_same(result, without, 1e-12)


def test_ids_of_any_kind():
    data = panel()[["y", *X, "firm"]]
    plain = fit(data, absorb="FIRM")
    assert plain.terms == tuple(X)
    expected = plain.predict(data, level=None)
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(data.firm, "D")
    for ids in data.firm + 2**60, "f" + data.firm.astype(str), data.firm / 7, day:
        other = fit(data.assign(firm=ids), absorb=["factor(firm)"])
        assert other.problem.fingerprint == plain.problem.fingerprint
        assert_allclose(other.predict(data.assign(firm=ids), level=None)["sd"], expected["sd"])
    assert fit(data, FORMULA).problem.fingerprint != plain.problem.fingerprint


def test_new_rows_that_the_fit_cannot_settle(solver):
    data = panel()
    result = pickle.loads(pickle.dumps(fit(data, FORMULA, absorb="firm + year")))
    new = data[:5].assign(firm=[0, 50, 0, np.nan, 8], year=[1, 1, 4, 1, 4])
    with pytest.warns(UserWarning) as warned:
        found = result.predict(new)
    assert "row 2): the fit never saw their level of firm" in str(warned[0].message)
    assert "row 3): the fit's rows don't link" in str(warned[1].message)
    assert warned[0].filename == __file__
    assert list(found["mean"].isna()) == [False, True, True, True, False]
    assert list(found.outside_span) == [False, True, True, False, False]
    known = found.dropna()
    assert_allclose((known.upper - known.lower) / known.sd, 2 * 1.97, rtol=0.02)
    with pytest.warns(UserWarning, match="never saw"):
        assert result.predict(new[1:2])["mean"].isna().all()
    assert result.predict(new[3:4])["mean"].isna().all()
    with pytest.raises(cbf.InputError, match="lack the column year"):
        result.predict(new.drop(columns="year"))


def test_too_many_solves_leave_the_mean(monkeypatch):
    data = panel()
    expected = fit(data, FORMULA, absorb="firm + year").predict(data)
    monkeypatch.setattr(equations, "MAX_DENSE_LEVELS", 0)
    monkeypatch.setattr(absorbed, "MAX_ITERATIVE_WORK", 0)
    with pytest.warns(UserWarning, match="only a mean"):
        found = fit(data, FORMULA, absorb="firm + year").predict(data)
    assert_allclose(found["mean"], expected["mean"])
    assert found[["sd", "lower"]].isna().all(axis=None)


def test_sampling():
    data = panel()
    result = fit(data, FORMULA, absorb="firm + year", method="sample", precision=0.01)
    assert_within_errors(result, projected(data, "firm + year", [data[x] for x in X]).posterior())


@pytest.mark.parametrize("n", [90, slow(560)])
def test_above_500_columns(n, tmp_path):
    data, rng = panel(n), np.random.default_rng(2)
    wide = pd.DataFrame(rng.normal(size=(n, 505))).add_prefix("x")
    wide["x0"], wide["x1"] = data.a, np.cos(data.firm) + data.year
    table = pd.concat([wide, data[["y", "firm", "year", "w", "z"]]], axis=1)
    options = {"absorb": "firm + year", "weights": "w", "always": "z", "max_size": 1}
    result = reloaded(fit(table, model_prior="uniform", **options), tmp_path)
    assert "Left out, as absorbed by the fixed effects: x1." in result.notes
    blocks = [wide[name] for name in result.terms]
    oracle = projected(data, "firm + year", blocks, ["z"], "w", max_size=1)
    assert_allclose(result.inclusion, oracle.posterior("robust", "uniform").inclusion, atol=1e-9)
    best = result.predict(table, "best", None, weights=1)
    assert result.top_models.terms[0] == ("x0",)
    alone = fit(table, "y ~ x0", **options).predict(table, "best", None, weights=1)
    assert_allclose(best[["mean", "sd"]], alone[["mean", "sd"]], rtol=1e-8)
    assert not best.outside_span.any()


def test_arrays():
    data = panel()
    expected = fit(data, FORMULA, absorb="firm + shift")
    predicted = expected.predict(data, level=None)["mean"]
    framed = data[["firm", *X, "shift"]]
    numbers = np.column_stack([data.firm, pd.factorize(data["shift"])[0]])
    for given, absorb, new in [
        (framed, "firm + shift", framed),
        (data[X], data[["firm", "shift"]], data),
        (data[X].to_numpy(), numbers, np.hstack([data[X], numbers])),
    ]:
        result = cbf.fit_arrays(given, data.y, absorb=absorb, quiet=True)
        assert_allclose(result.inclusion, expected.inclusion, atol=1e-12)
        assert_allclose(result.predict(new, level=None)["mean"], predicted)
    with pytest.raises(cbf.InputError, match="an id for each of the 90 rows"):
        cbf.fit_arrays(data[X], data.y, absorb=[1, 2])
    with pytest.raises(cbf.InputError, match="different orders"):
        cbf.fit_arrays(data[X], data.y, absorb=data.firm[::-1])


def test_job_file_and_commands(tmp_path):
    data = panel()
    data.to_csv(tmp_path / "panel.csv", index=False)
    data[:2].assign(firm=["007", "new"], year=3).to_csv(tmp_path / "new.csv", index=False)
    job = tmp_path / "job.toml"
    job.write_text(f'data="panel.csv"\nformula="{FORMULA}"\nabsorb=["firm", "year"]\nout="r.h5"')
    found = json.loads(CliRunner().invoke(app, ["run", str(job), "--json"]).stdout)
    assert (found["n"], found["settings"]["absorb"]) == (90, "firm + year")
    again = CliRunner().invoke(app, ["run", str(job), "--absorb", "firm + year"])
    assert "already holds this analysis" in again.stderr
    assert "90 rows" in again.stdout
    said = CliRunner().invoke(app, ["predict", str(tmp_path / "r.h5"), str(tmp_path / "new.csv")])
    assert "Note: No prediction for 1 of the 2 new rows (the first is row 2)" in said.stderr
    assert "lack a value" not in said.stderr


@pytest.mark.parametrize(
    ("formula", "absorb", "message"),
    [
        (FORMULA, "frim", "Did you mean 'firm'"),
        (FORMULA, "log(firm)", "a column of the table"),
        (FORMULA, "firm^year", "sector:year"),
        (FORMULA, ".", "takes columns"),
        (FORMULA, 3, "takes text"),
        (FORMULA, "z", "fit all 90 rows exactly"),
        (FORMULA, "huge", "too large for floating point"),
        (FORMULA + " - 1", "firm", "hold the intercept"),
        (FORMULA + " | firm", None, "--absorb"),
        ("age ~ a", "firm + year", "fit the response 'age' exactly"),
        ("y ~ sector", "firm", "no candidate terms"),
    ],
)
def test_refusals(formula, absorb, message):
    with pytest.raises(cbf.InputError, match=message):
        fit(panel().assign(huge=1e17), formula, absorb=absorb)
