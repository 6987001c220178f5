"""--vcov against a jackknife that refits without each cluster, and the check of its default."""

import json
import warnings
from functools import partial
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import clusterbf as cbf
from clusterbf.design.arrays import design_from_arrays
from clusterbf.families.gaussian.vcov.diagnostic import p_value, variance_ratios
from clusterbf.families.gaussian.vcov.jackknife import Jackknife
from clusterbf.families.registry import marginal_likelihood_of
from clusterbf.models import Models
from clusterbf.problem.reduction import reduce_dense
from clusterbf.problem.within_transformation import absorb_effects
from clusterbf.sklearn import BMARegressor
from tests.backends.conftest import lab, slurm, slurm_daemons
from tests.backends.harness import CLUSTERBF, mpiexec
from tests.benchmarks import vcov as simulation
from tests.builders import reloaded
from tests.closeness import assert_allclose
from tests.comparing import assert_within_errors

__all__ = ["lab", "slurm", "slurm_daemons"]

G_PRIOR = 50
fit = partial(cbf.fit, quiet=True)


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    state = np.repeat(np.arange(30), rng.integers(1, 12, 30))
    n = len(state)
    table = pd.DataFrame(rng.normal(size=(n, 4)) + rng.normal(size=(30, 4))[state] + 3)
    table = table.set_axis(["x", "a", "b", "c"], axis=1)
    errors = rng.normal(size=30)[state] + rng.normal(size=n)
    table = table.assign(
        y=5 + table.x + 0.4 * table.a + errors,
        state=[f"s{each}" for each in state],
        year=rng.integers(4, size=n),
        w=rng.uniform(0.5, 2, n),
    )
    return table.sample(frac=1, random_state=0)


def refitted(data, columns, vcov, weights=None, absorb=None, intercept=True):
    """β̂, Σ and G, by one least-squares fit without each cluster."""
    root = np.sqrt(data[weights].to_numpy() if weights else np.ones(len(data)))[:, None]
    both = data[[*columns, "y"]].to_numpy() * root
    if absorb:
        dummies = pd.get_dummies(data[absorb.split(" + ")].astype(str)).to_numpy(float) * root
        both = both - dummies @ np.linalg.lstsq(dummies, both, rcond=None)[0]
    X, y = np.hstack([both[:, :-1], *[root] * intercept]), both[:, -1]
    ids = np.arange(len(y)) if vcov == "hetero" else pd.factorize(data.state)[0]

    def slopes(rows):
        return np.linalg.lstsq(X[rows], y[rows], rcond=None)[0][: len(columns)]

    beta, count = slopes(ids >= 0), ids.max() + 1
    moves = np.array([slopes(ids != g) - beta for g in range(count)])
    return beta, (count - 1) / count * moves.T @ moves, count


def oracle(beta, covariance, count):
    """Under a g-prior, with column 0 in every model: each model's log B and posterior mean."""
    xx = np.linalg.inv(covariance)
    xy, yy = xx @ beta, beta @ xx @ beta + count - 1

    def least_squares(columns):
        b = np.zeros(len(beta))
        b[columns] = np.linalg.solve(xx[np.ix_(columns, columns)], xy[columns])
        return b, yy - b @ xy

    (null, total), found = least_squares([0]), {}
    for size in range(len(beta)):
        for model in combinations(range(1, len(beta)), size):
            b, sse = least_squares([0, *model])
            log_b = (count - 2 - size) * np.log1p(G_PRIOR)
            log_b -= (count - 2) * np.log1p(G_PRIOR * sse / total)
            found[model] = log_b / 2, null + G_PRIOR / (1 + G_PRIOR) * (b - null)
    return found


@pytest.mark.parametrize("vcov", ["hetero", "cluster(state)"])
@pytest.mark.parametrize(
    "options",
    [{}, {"weights": "w"}, {"absorb": "year"}, {"absorb": "state + year", "weights": "w"}, None],
)
def test_the_posterior_is_that_of_the_refitted_jackknife(data, vcov, options):
    formula, intercept = "y ~ a + b + c" + " - 1" * (options is None), options is not None
    options = options or {}
    priors = {"prior": f"g({G_PRIOR})", "model_prior": "uniform"}
    result = fit(formula, data, always="x", vcov=vcov, **priors, **options)
    models = oracle(*refitted(data, ["x", "a", "b", "c"], vcov, intercept=intercept, **options))
    logs, means = map(np.array, zip(*models.values(), strict=True))
    probability = np.exp(logs - np.logaddexp.reduce(logs))
    inclusion = [probability[[j in model for model in models]].sum() for j in (1, 2, 3)]
    assert_allclose(result.inclusion, inclusion, rtol=1e-8)
    found = result.coefficients["mean"][["x", "a", "b", "c"]]
    assert_allclose(found, probability @ means, rtol=1e-7)
    assert result.n == len(data)
    if intercept and "absorb" not in options:
        w, residuals = data.w if options else np.ones(len(data)), result.residuals()
        assert abs(w @ residuals) < 1e-8
        total = w @ (data.y - np.average(data.y, weights=w)) ** 2
        assert_allclose(result.r_squared, 1 - w @ residuals**2 / total, rtol=1e-9)
    assert result.fitted().notna().all()


DILUTED = {"vcov": "cluster(state)", "prior": f"g({G_PRIOR})", "dilution": 1.5}


def diluted_oracle(data, terms, odds=1.0):
    """With x in every model, and these prior odds for each term, which is a tuple of columns."""
    columns = ["x", *(column for term in terms for column in term)]
    fits = oracle(*refitted(data, columns, DILUTED["vcov"]))
    fixed, both = np.column_stack([np.ones(len(data)), data.x]), data[columns].to_numpy()
    residuals = both - fixed @ np.linalg.lstsq(fixed, both, rcond=None)[0]

    def positions(*some):
        return [columns.index(column) for term in some for column in term]

    def det(*some):
        return np.linalg.det(residuals[:, positions(*some)].T @ residuals[:, positions(*some)])

    models = [each for size in range(len(terms) + 1) for each in combinations(terms, size)]
    held = np.array([[term in model for term in terms] for model in models])
    prior = np.array([det(*model) / np.prod([det(term) for term in model]) for model in models])
    prior = prior ** DILUTED["dilution"] * odds ** held.sum(axis=1)
    prior /= prior.sum()
    logs, means = map(np.array, zip(*(fits[*positions(*each)] for each in models), strict=True))
    weights = prior * np.exp(logs)
    probability = weights / weights.sum()
    return SimpleNamespace(
        held=held,
        probability=probability,
        inclusion=probability @ held,
        prior_inclusion=prior @ held,
        log_normalizer=np.log(weights.sum()),
        mean=pd.Series(probability @ means, columns),
    )


@pytest.fixture
def correlated(data):
    """The formula, the data and the terms. One term has two columns, and d is close to a."""
    data["d"], data["e"] = data.a + np.random.default_rng(2).normal(size=len(data)), data.w
    return "y ~ a + group(b, c) + d + e", data, [("a",), ("b", "c"), ("d",), ("e",)]


def test_dilution_takes_the_rows_correlations(correlated, tmp_path):
    formula, data, terms = correlated
    result = fit(formula, data, always="x", model_prior="uniform", tolerance=0.01, **DILUTED)
    true = diluted_oracle(data, terms)
    for found in result, reloaded(result, tmp_path):
        assert_allclose(found.inclusion, true.inclusion, rtol=1e-8)
        assert_allclose(found.prior_inclusion, true.prior_inclusion, rtol=1e-8)
        assert_allclose(found.log_normalizer, true.log_normalizer, atol=1e-8)
        assert_allclose(found.top_models.probability, np.sort(true.probability)[::-1], rtol=1e-8)
        assert_allclose(found.coefficients["mean"].iloc[1:], true.mean, rtol=1e-5)
        held = true.held
        only = true.probability[(held == [1, 0, 1, 0]).all(axis=1)].item()
        assert_allclose(found.probability("a + d"), only, rtol=1e-8)
        assert_allclose(found.any_of("a + d"), true.probability @ (held[:, 0] | held[:, 2]), 1e-5)
        assert_allclose(found.draws(4000).coefficients.a.mean(), true.mean.a, atol=0.02)
        other, sparse = found.under(model_prior="bernoulli(0.2)"), diluted_oracle(data, terms, 0.25)
        assert_allclose(other.inclusion, sparse.inclusion, rtol=1e-8)
        assert_allclose(other.log_normalizer, sparse.log_normalizer, atol=1e-8)


def test_the_sampler_and_its_neighbours_take_that_dilution(correlated, tmp_path):
    formula, data, terms = correlated
    options = {"model_prior": "uniform", "method": "sample", "precision": 0.01}
    found = reloaded(fit(formula, data, always="x", **options, **DILUTED), tmp_path)
    true = diluted_oracle(data, terms)
    assert_within_errors(found, true)
    assert_allclose(found.coefficients["mean"].iloc[1:], true.mean, atol=0.01)
    marginal, models = marginal_likelihood_of(found.problem), Models.from_flags(true.held)
    estimates = [marginal.inclusion_from(0, models[[i]]) for i in range(len(models))]
    assert_allclose(true.probability @ estimates, true.inclusion, rtol=1e-5)


def test_dilution_rules_out_dependent_columns(data):
    run = partial(fit, "y ~ x + a + I(x + a) + I(2*a)", data, **DILUTED)
    exact = run()
    assert len(exact.top_models) == 1 + 4 + 5
    assert_within_errors(run(method="sample", precision=0.01), exact)


@pytest.mark.slow
def test_dilution_over_500_columns(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1100, 510)) + rng.normal(size=(1100, 1))
    y = X[:, 0] + X[:, 1] + rng.normal(size=1100)
    options = DILUTED | {"vcov": "hetero", "max_size": 2, "model_prior": "uniform"}
    result = reloaded(cbf.fit_arrays(X, y, quiet=True, **options), tmp_path)
    factors = (1 - np.corrcoef(X.T)[np.triu_indices(510, 1)] ** 2) ** DILUTED["dilution"]
    best = result.top_models.iloc[0]
    log_prior = np.log(factors[0] / (1 + 510 + factors.sum()))
    assert best.terms == result.terms[:2]
    assert_allclose(result.log_normalizer, best.log_bayes_factor + log_prior, atol=1e-6)
    assert_allclose(result.probability(best.terms), 1, atol=1e-6)
    assert_allclose(result.predict(X)["mean"], X[:, 0] + X[:, 1], atol=1)
    assert_allclose(result.draws(100).coefficients.iloc[:, 1:3].mean(), 1, atol=0.15)


@pytest.mark.cluster
def test_mpi_and_slurm_give_the_answer_of_threads(correlated, lab, slurm):
    formula, data, _ = correlated
    data.to_csv(lab.data, index=False)
    asked = lab.data, f"--formula={formula}", "--vcov=cluster(state)", "--dilution=1"
    asked += "--chunk-bits=1", "--json"
    (true,) = json.loads(lab.start(*CLUSTERBF, "run", *asked).output())["posteriors"]
    for command in (
        [*mpiexec(2), *CLUSTERBF, "run", *asked, "--backend=mpi"],
        [*slurm.inside, *CLUSTERBF, "submit", *asked, "--out", lab.out, "--shards=2", "--wait"],
    ):
        (found,) = json.loads(lab.start(*command).output())["posteriors"]
        assert found["inclusion"] == pytest.approx(true["inclusion"], abs=1e-12)
        assert [each["terms"] for each in found["top"]] == [each["terms"] for each in true["top"]]
        assert found["coefficients"]["a"] == pytest.approx(true["coefficients"]["a"], abs=1e-9)


def test_sds_are_the_jackknifes_times_students_factor(data):
    data["y"] += 3 * (data.a + data.b + data.c)
    result = fit("y ~ a + b + c", data, always="x", vcov="cluster(state)")
    _, covariance, count = refitted(data, ["x", "a", "b", "c"], "cluster(state)")
    expected = np.sqrt(covariance.diagonal() * (count - 1) / (count - 4 - 3))
    assert_allclose(result.coefficients["sd"].iloc[1:], expected, rtol=0.1)


def test_predictions_and_draws_are_on_the_scale_of_the_rows(data):
    data["y"] *= 1000
    usual, robust = (fit("y ~ x + a + b", data, vcov=v) for v in ("iid", "cluster(state)"))
    new = data[["x", "a", "b"]]
    ratio = robust.predict(new)["sd"] / usual.predict(new)["sd"]
    assert 0.95 < ratio.min() < ratio.max() < 1.25
    assert abs(robust.score(data).mean() - usual.score(data).mean()) < 0.05
    assert_allclose(robust.draws(2000).sigma.mean(), robust.residuals().std(), rtol=0.1)


def test_a_saved_result_is_whole(data, tmp_path):
    data["f"] = np.resize(list("pqr"), len(data))
    result = fit("y ~ a + f", data, always="x", vcov="cluster(state)", out=tmp_path / "r.h5")
    loaded = cbf.load(tmp_path / "r.h5")
    assert loaded.summary() == result.summary()
    assert "errors clustered by state (30 clusters)" in str(loaded.summary())
    assert loaded.settings["vcov"] == "cluster(state)"
    pd.testing.assert_frame_equal(loaded.predict(data), result.predict(data))
    with pytest.raises(cbf.InputError, match="effective sample sizes"):
        loaded.under("tess1")


def test_the_clusters_are_no_candidate_and_their_missing_values_drop_rows(data):
    data.loc[data.index[:3], "state"] = None
    with pytest.warns(UserWarning, match="Dropped 3"):
        result = fit("y ~ . - w - year", data, vcov="cluster(state)")
    assert (result.terms, result.n) == (("x", "a", "b", "c"), len(data) - 3)
    assert_allclose(result.residuals().iloc[3:].mean(), 0, atol=1e-10)


def test_a_copy_of_a_column_changes_no_bayes_factor(data):
    models = ["y ~ 1", "y ~ a + x", "y ~ b"]
    plain = cbf.compare_models(models, data, vcov="hetero")
    copied = cbf.compare_models([*models, "y ~ I(a + x) + x"], data, vcov="hetero")
    assert_allclose(copied.log_bayes_factor, plain.log_bayes_factor.iloc[[0, 1, 2, 1]], atol=1e-8)


def test_compared_models_share_one_jackknife(data):
    options = {"absorb": "year", "weights": "w", "vcov": "cluster(state)"}
    table = cbf.compare_models(
        ["y ~ 1", "y ~ a", "y ~ b + c"], data, always="x", prior=f"g({G_PRIOR})", **options
    )
    models = oracle(*refitted(data, ["x", "a", "b", "c"], **options))
    expected = [models[model][0] for model in [(), (1,), (2, 3)]]
    assert_allclose(table.log_bayes_factor, expected, atol=1e-8)


def test_arrays_the_estimator_and_the_sampler_agree_with_the_formula(data):
    expected = fit("y ~ x + a + b", data, vcov="cluster(state)").inclusion
    X = data[["x", "a", "b", "state"]]
    result = cbf.fit_arrays(X, data.y, vcov="cluster(state)")
    assert_allclose(result.inclusion, expected, rtol=1e-9)
    assert_allclose(result.fitted(), result.predict(X)["mean"], rtol=1e-9)
    X = X.assign(state=pd.factorize(X.state)[0])
    model = BMARegressor(vcov="cluster(state)").fit(X, data.y)
    assert_allclose(model.inclusion_, [*expected, 0], rtol=1e-9)
    assert_allclose(model.predict(X), result.fitted(), rtol=1e-9)


@pytest.mark.parametrize("absorb", [None, "state + year"])
@pytest.mark.parametrize("treated", [1, 3, 4])
def test_a_column_needs_four_clusters(absorb, treated):
    data = simulation.panel(np.random.default_rng(0))
    data["law"] = 1.0 * (data.state < treated) * (data.year > 4)
    run = partial(fit, "y ~ x + law", data, absorb=absorb, vcov="cluster(state)")
    if treated == 4:
        assert run().terms == ("x", "law")
    else:
        with pytest.raises(cbf.InputError, match="fewer than four clusters identify law"):
            run()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a + I(x == max(x))", {"vcov": "hetero"}, "leverage 1"),
        ("y ~ a + b + c", {"vcov": "cluster(year)"}, "at least 6 clusters for 3 columns"),
        ("y ~ a", {"vcov": "hetero", "prior": "tess1"}, "effective sample sizes"),
        ("year ~ a", {"vcov": "hetero", "family": "poisson"}, "family poisson"),
        ("y ~ a", {"vcov": "robust"}, "iid, hetero or cluster"),
        ("y ~ a", {"vcov": "cluster(state + year)"}, "takes one column"),
        ("y ~ a + I(2*y)", {"vcov": "hetero"}, "exactly"),
    ],
)
def test_refusals(data, formula, options, message):
    formula = formula.replace("max(x)", str(data.x.max()))
    with pytest.raises(cbf.InputError, match=message):
        fit(formula, data, **options)


def test_the_default_stops_in_a_panel_with_correlated_errors():
    data = simulation.panel(np.random.default_rng(0), states=100, years=20, persistence=0.9)
    with pytest.raises(cbf.InputError, match=r'--vcov "cluster\(state\)"'):
        fit("y ~ .", data, absorb="state + year")
    with pytest.raises(cbf.InputError, match="beyond chance"):
        cbf.compare_models(["y ~ x", "y ~ z1"], data, absorb="state + year")
    assert fit("y ~ .", data, absorb="state + year", vcov="iid").settings["vcov"] == "iid"


def test_the_default_warns_of_heteroskedastic_errors(tmp_path):
    data, out = simulation.unequal(np.random.default_rng(0), rows=1000), tmp_path / "r.h5"
    with pytest.warns(cbf.ReliabilityWarning, match="HETEROSKEDASTIC"):
        fit("y ~ .", data, out=out)
    assert "HETEROSKEDASTIC" in str(cbf.load(out).summary()).splitlines()[0]
    with warnings.catch_warnings(action="error"):
        assert not fit("y ~ .", data, vcov="iid", out=out).notes


@pytest.mark.parametrize(("rows", "size"), [(25, 1), (300, 1), (60, 5)])
def test_the_p_value_is_that_of_simulated_normal_errors(rows, size):
    rng, ids = np.random.default_rng(0), np.arange(rows) // size
    X = np.column_stack([np.ones(rows), rng.standard_t(4, rows)])
    design = design_from_arrays(X[:, 1], rng.normal(size=rows))
    jackknife = Jackknife(design, reduce_dense(design).regression, ids if size > 1 else None)
    count, whole = ids.max() + 1, np.linalg.pinv(X)
    moves = np.array([np.linalg.pinv(X * (ids != g)[:, None])[1] - whole[1] for g in range(count)])
    y = np.column_stack([design.y, rng.normal(size=(rows, 20_000))])
    usual = ((y - X @ (whole @ y)) ** 2).sum(axis=0) / (rows - 2) * (whole[1] @ whole[1])
    ratios = (count - 1) / count * ((moves @ y) ** 2).sum(axis=0) / usual
    assert_allclose(variance_ratios(jackknife), ratios[:1], rtol=1e-9)
    assert_allclose(p_value(jackknife, np.quantile(ratios, 0.99)), 0.01, rtol=0.25)


def test_the_p_value_allows_for_effects_that_cross_the_clusters():
    data = simulation.panel(np.random.default_rng(0), states=8, years=6)
    data.loc[3, "x"] = 6
    design = absorb_effects(design_from_arrays(data[["x"]], data.y, absorb=data[["state", "year"]]))
    jackknife = Jackknife(design, reduce_dense(design).regression, design.levels[0])
    dummies = pd.get_dummies(data[["state", "year"]].astype(str)).to_numpy(float)
    both = np.column_stack([data.x, np.random.default_rng(0).normal(size=(48, 40_000))])
    both -= dummies @ (np.linalg.pinv(dummies) @ both)
    x, y = both[:, 0], both[:, 1:]
    beta, kept = x @ y / (x @ x), x * (data.state.to_numpy() != np.arange(8)[:, None])
    variances = 7 / 8 * ((kept @ y / (kept @ x)[:, None] - beta) ** 2).sum(axis=0)
    usual = ((y - np.outer(x, beta)) ** 2).sum(axis=0) / (48 - 14) / (x @ x)
    assert_allclose(p_value(jackknife, np.quantile(variances / usual, 0.99)), 0.01, rtol=0.25)


@pytest.mark.slow
def test_a_small_simulation_of_placebos_coverage_and_false_alarms():
    placebos, coverage = simulation.placebos_and_coverage(
        simulation.panel, "cluster(state)", "state + year", 60
    )
    assert placebos <= 0.05
    assert coverage >= 0.9
    assert simulation.alarms(partial(simulation.panel, persistence=0), "state + year", 101) < 0.01
