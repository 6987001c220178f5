"""Logistic and Poisson posteriors against published values, and against the naive oracle."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import clusterbf as cbf
from clusterbf.analysis import prepare
from clusterbf.families.glm.fitting.fitter import Fitter
from clusterbf.models import Models
from tests.builders import JOBS, ROOT, fit, frame, outcome_table
from tests.oracle_glm import GlmOracle

PEERS = pd.read_csv(ROOT / "tests/reference/glm_peers.csv").groupby(["data", "family", "prior"])


@pytest.mark.parametrize(("name", "family", "prior"), PEERS.groups)
def test_it_matches_bas(name, family, prior):
    true = PEERS.get_group((name, family, prior))
    formula = "type ~ ." if name == "pima" else "y ~ ."
    result = fit(JOBS / f"data/{name}.csv", formula, family=family, prior=prior)
    assert_allclose(result.inclusion[true["term"]], true["inclusion"], atol=1e-8, rtol=0)


def problem(kind, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 4)) + rng.normal(size=(60, 1))
    eta = X[:, 0] - 0.5 * X[:, 1]
    yes, counts = rng.binomial(1, 1 / (1 + np.exp(-eta))), rng.poisson(np.exp(eta / 2))
    some = rng.random(60) < 0.3
    match kind:
        case "counts":
            return "poisson", X, counts
        case "large counts":
            return "poisson", X, rng.poisson(1e4 * np.exp(eta / 2))
        case "overdispersed":
            return "quasipoisson", X, 3 * counts
        case "empty cell":
            X[:, 2] = yes * some
        case "no counts in a cell":
            X[:, 2] = (counts == 0) * some
            return "poisson", X, counts
        case "complete separation":
            yes = eta > 0
        case "dependent":
            X[:, 3] = X[:, 0] + X[:, 1]
        case "equal rows":
            X = 1.0 * (X > 0)
    return "binomial", X, 1 * yes


def assert_matches(result, true):
    found = dict(zip(result.view.top.models, result.view.top.log_bayes_factor, strict=True))
    assert len(found) == len(true.models)
    logs = [(found[model.terms], model.log_bayes_factor) for model in true.models]
    assert_allclose(*np.transpose(logs), rtol=1e-9, atol=2e-6)
    assert_allclose(result.inclusion, true.inclusion, atol=1e-6)
    assert result.log_normalizer == pytest.approx(true.log_normalizer, abs=2e-6, rel=1e-9)
    if not np.isnan(true.mean).any():
        assert_allclose(result.coefficients["mean"] / true.sd, true.mean / true.sd, atol=1e-3)
        scale = np.outer(true.sd, true.sd)
        assert_allclose(result.covariance / scale, true.covariance / scale, atol=2e-3)


KINDS = ["plain", "counts", "large counts", "overdispersed", "dependent", "equal rows"]
SEPARATED = ["empty cell", "no counts in a cell", "complete separation"]


@pytest.mark.parametrize(("seed", "prior"), [(0, "robust"), (1, "bic")])
@pytest.mark.parametrize("kind", KINDS + SEPARATED)
def test_against_a_fit_of_each_model(kind, seed, prior):
    family, X, y = problem(kind, seed)
    result = fit(frame(X, y), family=family, prior=prior)
    assert_matches(result, GlmOracle(family, np.ones((60, 1)), list(X.T), y).posterior(prior))


def test_every_prior_on_g_from_one_pass():
    priors = ["eb-local", "zellner-siow", "intrinsic", "hyper-g", "hyper-g-n", "bric", "berger"]
    family, X, y = problem("plain", 2)
    result = fit(frame(X[:, :3], y), family=family, prior=priors, model_prior="uniform")
    oracle = GlmOracle(family, np.ones((60, 1)), list(X.T[:3]), y)
    for prior in priors:
        assert_matches(result.under(prior), oracle.posterior(prior, "uniform"))


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_always_terms_offsets_products_and_rules(family):
    data = outcome_table(80, [0.8, 0.4, -0.5, 0, 0.3], family).assign(t=np.linspace(1, 2, 80))
    rules = {"heredity": "strong", "max_size": 3, "exclusive": "x2 + group(x3, x4)"}
    formula = "y ~ x1 + x2 + group(x3, x4) + x1:x2 + offset(log(t))"
    result = fit(data, formula, family=family, always="x0", chunk_bits=1, **rules)
    blocks = [data.x1, data.x2, data[["x3", "x4"]], data.x1 * data.x2]

    def allowed(terms):
        return len(terms) <= 3 and not {1, 2} <= {*terms} and (3 not in terms or {0, 1} <= {*terms})

    fixed, offset = np.column_stack([np.ones(80), data.x0]), np.log(data.t)
    oracle = GlmOracle(
        family, fixed, [*map(np.asarray, blocks)], data.y, offset=offset, allowed=allowed
    )
    assert_matches(result, oracle.posterior())


def test_grouped_and_ungrouped_rows_give_one_posterior():
    data = outcome_table(300, [1, 0, 0.4])
    data = data.assign(x0=data.x0.round(), x1=data.x1 > 0, x2=pd.cut(data.x2, 3, labels=[*"abc"]))
    keys = ["x0", "x1", "x2"]
    groups = data.groupby(keys, observed=True).y.agg(s="sum", n="size").reset_index()
    groups = pd.concat([groups, groups.head(1).assign(s=0, n=0)], ignore_index=True)
    counted = data.groupby([*keys, "y"], observed=True).size().rename("n").reset_index()
    shares = groups.assign(y=(groups.s / groups.n).fillna(0).round(6))
    true = fit(data, family="binomial")
    for result in (
        fit(groups, "cbind(s, n - s) ~ .", family="binomial"),
        fit(counted, family="binomial", weights="n"),
        fit(shares, "y ~ x0 + x1 + x2", family="binomial", weights="n"),
    ):
        assert result.n == 300
        assert result.log_normalizer == pytest.approx(true.log_normalizer, abs=1e-7)
        assert_allclose(
            result.coefficients.astype(float), true.coefficients.astype(float), atol=1e-6
        )


def test_units_and_the_event_s_level_change_no_probability():
    data = outcome_table(120, [0.8, 0, 0.4])
    true = fit(data, family="binomial")
    other = fit(
        data.assign(x0=1e6 + 1e3 * data.x0, x2=1e-7 * data.x2, y=1 - data.y), family="binomial"
    )
    assert_allclose(other.inclusion, true.inclusion, atol=1e-7)
    assert_allclose(
        other.coefficients["mean"][1:], true.coefficients["mean"][1:] / [-1e3, -1, -1e-7], 1e-5
    )


def test_laplace_s_approximation_is_near_the_integral():
    data = outcome_table(200, [0.7, 0.2])
    result = fit(data, family="binomial", prior="g(200)")
    oracle = GlmOracle("binomial", np.ones((200, 1)), [data.x0.array, data.x1.array], data.y)
    for terms, log_b in zip(result.view.top.models, result.view.top.log_bayes_factor, strict=True):
        true = oracle.integrated(terms, 200) - oracle.integrated((), 200)
        assert log_b == pytest.approx(true, abs=0.03)


def test_separation_names_its_terms():
    _, X, y = problem("empty cell", 0)
    assert "Separation: a model with x3 predicts" in " ".join(
        fit(frame(X, y), family="binomial").notes
    )
    _, X, y = problem("complete separation", 0)
    assert "a model with x1 + x2 predicts" in " ".join(fit(frame(X, y), family="binomial").notes)
    assert "Separation" not in fit(frame(*problem("plain", 0)[1:]), family="binomial").summary()


def test_overdispersion_leads_the_summary():
    _, X, y = problem("overdispersed", 0)
    lead = fit(frame(X, y), family="poisson").summary().split("\n\n")[0]
    assert lead.startswith("OVERDISPERSED") and "quasipoisson" in lead
    assert "OVERDISPERSED" not in fit(frame(X, y), family="quasipoisson").summary()
    assert "OVERDISPERSED" not in fit(frame(X, y // 3), family="poisson").summary()


def test_a_fit_that_fails_ends_the_run(monkeypatch):
    made = Fitter.__init__

    def spoiled(self, problem):
        made(self, problem)
        self.rows.events[0, 0] = np.nan

    monkeypatch.setattr(Fitter, "__init__", spoiled)
    for method in "exact", "sample":
        with pytest.raises(cbf.RunError, match="did not converge"):
            fit(outcome_table(50, [1, 0]), family="binomial", method=method)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_models_on_the_edge_of_separation_converge(family):
    data, rng = outcome_table(40, np.r_[1, -1, 0.6, np.zeros(37)], family), np.random.default_rng(0)
    problem = prepare({"formula": "y ~ .", "data": data, "family": family, "max_size": 40})[0]()
    models = Models.from_flags(rng.random((20_000, 40)) < rng.uniform(0.2, 0.95, (20_000, 1)))
    fits = Fitter(problem).fit(models.positions)
    assert 0.02 < (fits.state > 0).mean() < 0.98
    assert np.isfinite([fits.gain, fits.log_det, fits.wald]).all()
