"""Logistic and Poisson posteriors against published values, and against the naive oracle."""

import numpy as np
import pandas as pd
import pytest

import clusterbf as cbf
from clusterbf.analysis.pipeline import prepare
from clusterbf.families.glm import kernel
from clusterbf.families.glm.fitting.fitter import Fitter
from clusterbf.models import Models
from tests.builders import JOBS, ROOT, fit, frame, outcome_table, reloaded
from tests.closeness import assert_allclose
from tests.oracle_glm import GlmOracle

PEERS = pd.read_csv(ROOT / "tests/reference/glm_peers.csv").groupby(["data", "family"])
ROWS = np.arange(20)
SLOW = pytest.mark.slow


@pytest.mark.parametrize(("name", "family"), PEERS.groups)
def test_bic_matches_bas(name, family):
    true = PEERS.get_group((name, family))
    formula = "type ~ ." if name == "pima" else "y ~ ."
    result = fit(JOBS / f"data/{name}.csv", formula, family=family, prior="bic", average=False)
    assert_allclose(result.inclusion[true["term"]], true["inclusion"], atol=1e-8, rtol=0)


@pytest.mark.parametrize(
    ("data", "formula", "family", "log_bayes_factor", "inclusion"),
    [
        (
            "pima",
            "type ~ .",
            "binomial",
            88.354,
            [0.9673, 1, 0.3352, 0.3287, 0.9981, 0.9959, 0.6135],
        ),
        ("epilepsy", "y ~ lbase + lage + treated", "poisson", 155.8495, [1, 0.4197, 0.3761]),
        ({"y": ROWS >= 10, "a": ROWS, "b": ROWS % 3}, "y ~ .", "binomial", 8.8583, [1, 0.2206]),
        (
            {"y": (ROWS >= 14) | (ROWS % 2 == 0), "a": ROWS // 14, "b": ROWS % 3},
            "y ~ .",
            "binomial",
            0.5768,
            [0.8328, 0.2846],
        ),
    ],
)
def test_known_values_of_a_dense_rule(data, formula, family, log_bayes_factor, inclusion):
    table = JOBS / f"data/{data}.csv" if isinstance(data, str) else pd.DataFrame(data)
    result = fit(table, formula, family=family, model_prior="scott-berger", average=False)
    full = result.top_models.sort_values("size").iloc[-1]
    assert full["log_bayes_factor"] == pytest.approx(log_bayes_factor, abs=0.01)
    assert_allclose(result.inclusion, inclusion, atol=0.001)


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


def assert_matches(result, oracle, prior):
    """Only the integral over g is approximate. Its stated error is 0.005 in inclusion."""
    result, true = result.under(prior), oracle.posterior(prior)
    found = dict(zip(result.view.top.models, result.view.top.log_bayes_factor, strict=True))
    assert len(found) == len(true.models)
    one_fit = prior in ("bic", "bric", "g(30)")
    logs = [found[terms] for terms in true.models]
    assert_allclose(logs, true.log_bayes_factor, rtol=1e-9, atol=2e-6 if one_fit else 0.05)
    assert_allclose(result.inclusion, true.inclusion, atol=1e-6 if one_fit else 0.005)


KINDS = ["plain", "counts", "large counts", "overdispersed", "dependent", "equal rows"]
SEPARATED = ["empty cell", "no counts in a cell", "complete separation"]
PRIORS = ["robust", "bic", "g(30)", "bric", "eb-local", "zellner-siow", "intrinsic", "hyper-g"]
PRIORS += ["hyper-g-n", "berger", "robust-2012"]
ALONE = {"model_prior": "scott-berger", "average": False}


@pytest.mark.parametrize(
    ("seed", "kind"),
    [
        pytest.param(seed, kind, marks=() if kind in ("counts", "empty cell") else SLOW)
        for seed, kind in enumerate(KINDS + SEPARATED)
    ],
)
def test_every_prior_against_fits_of_each_model(seed, kind):
    family, X, y = problem(kind, seed)
    result = fit(frame(X, y), family=family, prior=PRIORS, **ALONE)
    oracle = GlmOracle(family, np.ones((60, 1)), list(X.T), y)
    for prior in PRIORS:
        assert_matches(result, oracle, prior)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_always_terms_offsets_products_and_rules(family):
    data = outcome_table(80, [0.8, 0.4, -0.5, 0, 0.3], family).assign(t=np.linspace(1, 2, 80))
    rules = {"heredity": "strong", "max_size": 3, "exclusive": "x2 + group(x3, x4)"}
    formula = "y ~ x1 + x2 + group(x3, x4) + x1:x2 + offset(log(t))"
    options = {"family": family, "always": "x0", "prior": PRIORS[:3], "chunk_bits": 1}
    result = fit(data, formula, **options, **rules, **ALONE)
    blocks = [data.x1, data.x2, data[["x3", "x4"]], data.x1 * data.x2]

    def allowed(terms):
        return len(terms) <= 3 and not {1, 2} <= {*terms} and (3 not in terms or {0, 1} <= {*terms})

    fixed, offset = np.column_stack([np.ones(80), data.x0]), np.log(data.t)
    oracle = GlmOracle(
        family, fixed, [*map(np.asarray, blocks)], data.y, offset=offset, allowed=allowed
    )
    for prior in PRIORS[:3]:
        assert_matches(result, oracle, prior)


@pytest.mark.parametrize("family", ["quasibinomial", "quasipoisson"])
def test_a_quasi_family_takes_weights_as_precisions(family):
    data, rng = outcome_table(50, [0.5, 0]), np.random.default_rng(1)
    data = data.assign(y=rng.beta(2 * np.exp(data.x0 / 2), 3), w=rng.uniform(0.2, 3, 50))
    result = fit(data, "y ~ x0 + x1", family=family, weights="w", prior=PRIORS[:3], **ALONE)
    blocks = [data.x0.array, data.x1.array]
    oracle = GlmOracle(family, np.ones((50, 1)), blocks, data.y * data.w, size=data.w)
    assert result.n == 50
    assert result.to_dict()["dispersion"] == pytest.approx(oracle.dispersion)
    for prior in PRIORS[:3]:
        assert_matches(result, oracle, prior)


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
    moved = other.coefficients[["mean", "mean_se"]][1:].mul([-1e3, -1, -1e-7], axis=0)
    errors = np.hypot(moved["mean_se"], true.coefficients["mean_se"][1:])
    assert (np.abs(moved["mean"] - true.coefficients["mean"][1:]) < 4 * errors).all()


@pytest.mark.parametrize("prior", [pytest.param("g(200)", marks=SLOW), "robust"])
def test_laplace_s_approximation_is_near_the_integral(prior):
    data = outcome_table(200, [0.7, 0.2])
    top = fit(data, family="binomial", prior=prior, average=False).view.top
    oracle = GlmOracle("binomial", np.ones((200, 1)), [data.x0.array, data.x1.array], data.y)
    true = [oracle.quadrature(terms, prior, count=1e4)[1] for terms in [(), *top.models]]
    # The Bayes factor leaves out the fixed columns' determinant, which is of order 1.
    weights = [
        oracle.moments(d @ oracle.newton(d)[0])[1].sum() for d in map(oracle.design, top.models)
    ]
    left_out = np.log(np.divide(weights, oracle.null_weight.sum())) / 2
    assert_allclose(top.log_bayes_factor - left_out, np.subtract(true[1:], true[0]), atol=0.03)


@pytest.mark.parametrize(
    ("n", "p", "rate", "options"),
    [
        pytest.param(60, 14, 0.1, {}, marks=SLOW),
        (25, 12, 0.5, {}),
        pytest.param(100, 60, 0.5, {"method": "sample", "precision": 0.05}, marks=SLOW),
    ],
)
def test_noise_is_not_selected(n, p, rate, options):
    rng = np.random.default_rng(n)
    for _ in range(1 if options else 4):
        data = frame(rng.normal(size=(n, p)), np.arange(n) < rate * n)
        result = fit(data, family="binomial", average=False, **options)
        assert result.mean_size < 2 and result.inclusion.max() < 0.9
        assert result.models == 2**p


@pytest.mark.parametrize(
    ("family", "y", "weights", "m"),
    [
        ("binomial", ROWS < 17, None, 3),
        ("binomial", ROWS < 3, 1 + ROWS % 2, 4),
        ("poisson", (ROWS < 6) * ROWS, None, 5),
        ("poisson", (ROWS < 3) * 2, ROWS * 0 + 2, 6),
        ("quasipoisson", (ROWS < 6) * ROWS, ROWS * 0 + 2.5, 5),
        ("quasibinomial", (ROWS + 1) / 30, ROWS * 0 + 30, 20),
    ],
)
def test_auto_counts_the_events(family, y, weights, m, tmp_path):
    data = frame(np.random.default_rng(0).normal(size=(20, 9)), y)
    result = fit(data, family=family, weights=weights, model_prior="uniform", average=False)
    assert reloaded(result, tmp_path).under(model_prior="auto").prior_mean_size == pytest.approx(
        9 / (1 + 9 - m / 3)
    )


def test_separation_names_its_terms():
    _, X, y = problem("empty cell", 0)
    assert "Separation: a model with x3 predicts" in " ".join(
        fit(frame(X, y), family="binomial").notes
    )
    _, X, y = problem("complete separation", 0)
    assert "a model with x1 + x2 predicts" in " ".join(fit(frame(X, y), family="binomial").notes)
    assert "Separation" not in fit(frame(*problem("plain", 0)[1:]), family="binomial").summary()


def test_a_fit_that_fails_ends_the_run(monkeypatch):
    made = Fitter.__init__

    def spoiled(self, *arguments):
        made(self, *arguments)
        self.problem.likelihood.rows.events[0] = np.nan

    monkeypatch.setattr(Fitter, "__init__", spoiled)
    for method in "exact", "sample":
        with pytest.raises(cbf.RunError, match="did not converge"):
            fit(outcome_table(50, [1, 0]), family="binomial", method=method)


@pytest.mark.parametrize("count", [1000, pytest.param(20_000, marks=SLOW)])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_models_on_the_edge_of_separation_converge(family, count):
    data, rng = outcome_table(40, np.r_[1, -1, 0.6, np.zeros(37)], family), np.random.default_rng(0)
    problem = prepare({"formula": "y ~ .", "data": data, "family": family, "max_size": 40})[0]()
    models = Models.from_flags(rng.random((count, 40)) < rng.uniform(0.2, 0.95, (count, 1)))
    fitter = Fitter(problem, kernel)
    assert 0.02 < fitter.separated(models).mean() < 0.98
    for prior, one_in in ("robust", 5), ("hyper-g", 20), ("eb-local", 20), ("g(1e9)", 20):
        fits = fitter.fit(problem.prior(prior), models[: count // one_in].positions)
        assert np.isfinite(fits.log_bayes_factor).all()


@SLOW
def test_a_response_that_a_candidate_copies_is_sampled():
    data = outcome_table(40, np.zeros(6)).eval("copy = y")
    result = fit(data, family="binomial", method="sample", precision=0.02)
    assert_allclose(
        result.inclusion, fit(data, family="binomial", average=False).inclusion, atol=0.06
    )
    assert result.inclusion["copy"] > 0.999
