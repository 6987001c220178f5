"""For GLMs: the sampler against the enumeration, and both on every backend."""

import json
import warnings

import numpy as np
import psutil
import pytest

import clusterbf as cbf
from clusterbf.analysis.pipeline import prepare
from clusterbf.engines.mcmc import moves
from clusterbf.families.glm import kernel
from clusterbf.families.glm.fitting.marginal import LaplaceMarginal
from tests.backends.conftest import lab, slurm, slurm_daemons
from tests.backends.harness import CLUSTERBF, free_shared_memory, mpiexec, until
from tests.builders import fit, outcome_table, overdispersed_table, reloaded, survival_table
from tests.closeness import assert_allclose
from tests.comparing import assert_within_errors

__all__ = ["lab", "slurm", "slurm_daemons"]

EFFECTS = np.resize([0.8, 0, 0.3, -0.4], 10)
SLOW = pytest.mark.slow
CLUSTERS = [pytest.param(name, marks=pytest.mark.cluster) for name in ("dask", "mpi")]


def assert_close_averages(found, exact, within=0.06):
    found, exact = found.coefficients, exact.coefficients
    assert_allclose((found["mean"] - exact["mean"]) / exact["sd"], 0, atol=within)
    assert_allclose(found["sd"], exact["sd"], rtol=2 * within)


@pytest.mark.parametrize(
    ("family", "formula", "options"),
    [
        pytest.param("binomial", "y ~ . + I(y * (x1 > 1.3) + 0) + I(x0 + x2)", {}, marks=SLOW),
        ("poisson", "y ~ (x0 + x1 + x2 + x3)^2", {"heredity": "strong", "always": "x4"}),
        pytest.param(
            "quasipoisson",
            "y ~ . + group(x1, x2)",
            {"max_size": 3, "exclusive": "x0 + x4"},
            marks=SLOW,
        ),
    ],
)
def test_the_sampler_is_within_its_errors(family, formula, options, tmp_path):
    data, options = outcome_table(100, EFFECTS, family), options | {"family": family}
    exact = fit(data, formula, **options)
    found = reloaded(fit(data, formula, method="sample", precision=0.005, **options), tmp_path)
    assert_within_errors(found, exact)
    assert_close_averages(found, exact)
    assert found.top_models["terms"][:5].tolist() == exact.top_models["terms"][:5].tolist()
    with warnings.catch_warnings(action="ignore"):
        assert found.any_of("x3 + x0") == pytest.approx(exact.any_of("x3 + x0"), abs=0.02)
    other = {"model_prior": "beta-binomial(1, 2)"}
    assert_allclose(found.under(**other).inclusion, exact.under(**other).inclusion, atol=0.03)
    assert "Top models found" in found.under(**other).summary()


@SLOW
def test_inactive_terms_move_by_metropolis_steps_alone(monkeypatch):
    for name in "ALL_ACTIVE_COLUMNS", "FEWEST_ACTIVE_TERMS", "MOST_ACTIVE_COLUMNS":
        monkeypatch.setattr(moves, name, 2)
    data = outcome_table(100, np.r_[1.2, 0.5, np.zeros(8)])
    found = fit(data, family="binomial", method="sample", precision=0.01, average=False)
    assert_within_errors(found, fit(data, family="binomial", average=False))


@pytest.mark.parametrize("options", [{}, {"max_size": 2}, {"max_size": 3, "heredity": "strong"}])
def test_rao_blackwellised_inclusion_is_unbiased_and_positive_even_at_the_cap(options):
    data = outcome_table(100, [1.5, 1, 0.3, 0])
    result = fit(data, "y ~ . + x0:x2", family="binomial", average=False, **options)
    marginal, models = LaplaceMarginal(result.problem, kernel), result.view.top.models
    estimates = np.array([marginal.inclusion_from(0, models[[i]]) for i in range(len(models))])
    assert_allclose(result.top_models["probability"] @ estimates, result.inclusion, atol=1e-7)
    assert (estimates[0, :4] > 0).all()


@pytest.mark.parametrize(
    "rules",
    [
        {"model_prior": "bernoulli(0.002)", "max_size": 3, "heredity": "strong"},
        pytest.param({"model_prior": "bernoulli(0.002)"}, marks=SLOW),
        pytest.param({"max_size": 3}, marks=SLOW),
        pytest.param({"max_size": 3, "seed": 1}, marks=SLOW),
        pytest.param({"exclusive": "x0 + x3"}, marks=SLOW),
    ],
)
def test_terms_that_few_drawn_models_hold(rules):
    """The enumeration keeps every model, while the chains hardly meet those with these terms."""
    options = {"family": "binomial"} | rules
    data, formula = outcome_table(150, [2, 1.5, -1.5, *[0] * 7]), "y ~ . + x0:x2"
    exact = fit(data, formula, **options).coefficients
    found = fit(data, formula, method="sample", precision=0.01, **options).coefficients
    assert exact["inclusion"].min() < 1e-3
    sd = exact["sd_given_inclusion"]
    assert_allclose((found - exact.astype(float))["mean_given_inclusion"] / sd, 0, atol=0.12)
    assert_allclose(found["sd_given_inclusion"], sd, rtol=0.12)


def test_over_500_columns_under_a_cap(tmp_path):
    data = outcome_table(80, np.r_[3, np.zeros(519)])
    result = reloaded(fit(data, family="binomial", max_size=1), tmp_path)
    alone = fit(data, "y ~ x0", family="binomial")
    assert result.top_models["log_bayes_factor"][0] == pytest.approx(
        alone.view.top.log_bayes_factor[0]
    )
    found, true = (each.predict(data, "best") for each in (result, alone))
    assert_allclose((found["mean"] - true["mean"]) / true["sd"], 0, atol=0.08)
    assert result.covariance.loc["x0", "x0"] == pytest.approx(result.coefficients["sd"]["x0"] ** 2)


@pytest.mark.parametrize(
    ("n", "p", "method"), [(500, 24, "exact"), (500, 32, "sample"), (20_000, 24, "sample")]
)
def test_auto_goes_by_the_cost_of_a_fit(n, p, method):
    given = {"formula": "y ~ .", "data": outcome_table(n, np.zeros(p)), "family": "binomial"}
    assert prepare(given)[0]().method == method


def command(lab, verb, method):
    outcome_table(100, EFFECTS).to_csv(lab.data, index=False)
    asked = "--formula=y ~ .", "--family=binomial", f"--method={method}", "--precision=0.02"
    saving = "--out", lab.out, "--checkpoint-every=0.05", "--chunk-bits=4", "--json"
    return [*CLUSTERBF, verb, lab.data, *asked, *saving]


def assert_as_on_one_thread(found, lab, method):
    options = {"family": "binomial", "method": method, "precision": 0.02, "chunk_bits": 4}
    (true,) = fit(lab.data, workers=1, **options).to_dict()["posteriors"]
    (found,) = found["posteriors"]
    assert found["inclusion"] == pytest.approx(true["inclusion"], abs=1e-12)
    assert [each["terms"] for each in found["top"]] == [each["terms"] for each in true["top"]]
    assert found["coefficients"]["x1"] == pytest.approx(true["coefficients"]["x1"], abs=1e-9)


@pytest.mark.parametrize(
    ("method", "gated", "first"), [("exact", "fits", 20), ("sample", "chains", 2003)]
)
@pytest.mark.parametrize("backend", [pytest.param("threads", marks=SLOW), *CLUSTERS])
def test_it_is_killed_and_resumes(lab, backend, method, gated, first):
    lab.env["GATED"] = gated
    lab.close_gate(first)
    launcher = mpiexec(2) if backend == "mpi" else []
    run = lab.start(*launcher, *command(lab, "run", method), f"--backend={backend}", "--workers=2")
    free_shared_memory(psutil.Process(lab.held()[0]))
    until(lab.saved)
    run.kill()
    assert not lab.out.exists()
    fit(lab.data, family="binomial", method=method, precision=0.02, chunk_bits=4, out=lab.out)
    assert_as_on_one_thread(cbf.load(lab.out).to_dict(), lab, method)


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("backend", "method"), [("dask", "sample"), ("mpi", "exact"), ("slurm", "exact")]
)
@pytest.mark.parametrize("family", ["cox", "negative-binomial"])
def test_the_families_with_kernels_of_their_own(lab, request, family, backend, method):
    if family == "cox":
        data, formula = survival_table(100, EFFECTS[:6]), "Surv(time, status) ~ . + strata(x5 > 0)"
    else:
        data, formula = overdispersed_table(100, EFFECTS[:6], 0.5), "y ~ ."
    data.to_csv(lab.data, index=False)
    options = {"family": family, "method": method, "precision": 0.02, "chunk_bits": 3}
    asked = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    asked = lab.data, f"--formula={formula}", *asked, "--out", lab.out
    if backend == "slurm":
        inside = request.getfixturevalue("slurm").inside
        lab.start(*inside, *CLUSTERBF, "submit", *asked, "--shards=2", "--wait").output()
    else:
        launcher, where = mpiexec(2) if backend == "mpi" else [], f"--backend={backend}"
        lab.start(*launcher, *CLUSTERBF, "run", *asked, where, "--workers=2").output()
    found, true = cbf.load(lab.out), fit(lab.data, formula, workers=1, **options)
    assert_allclose(found.inclusion, true.inclusion, atol=1e-12)
    assert_allclose(found.predict(data)["mean"], true.predict(data)["mean"], rtol=1e-8)


@pytest.mark.cluster
def test_under_slurm(lab, slurm):
    run = lab.start(*slurm.inside, *command(lab, "submit", "exact"), "--shards=2", "--wait")
    assert_as_on_one_thread(json.loads(run.output()), lab, "exact")
