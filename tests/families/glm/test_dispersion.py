"""Overdispersion, the quasi families, and what weights mean."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import clusterbf as cbf
from tests import builders
from tests.builders import ROOT, frame, outcome_table
from tests.closeness import assert_allclose

pytestmark = pytest.mark.filterwarnings("ignore:OVERDISPERSED")
CASES = ROOT / "tests/data/cases"
fit = partial(builders.fit, average=False)


def warned(result):
    return result.summary().startswith("OVERDISPERSED")


def test_overdispersed_counts_lead_the_summary():
    data = outcome_table(60, [1, 0], "poisson")
    lead = fit(data.assign(y=3 * data.y), family="poisson").summary().split("\n\n")[0]
    assert lead.startswith("OVERDISPERSED") and "quasipoisson" in lead
    assert not warned(fit(data.assign(y=3 * data.y), family="quasipoisson"))
    assert not warned(fit(data, family="poisson"))


@pytest.mark.parametrize("others", [0, np.arange(300) % 2])
def test_a_few_large_counts_among_zeros_and_ones_are_overdispersed(others):
    data = outcome_table(300, [0, 0]).assign(y=np.where(np.arange(300) < 6, 20, others))
    assert warned(fit(data, family="poisson"))
    assert fit(data, family="quasipoisson").inclusion.max() < 0.5


def test_proportions_that_are_nearly_all_or_nothing_are_overdispersed():
    data = outcome_table(60, [0, 0]).assign(y=np.r_[0.5, 0.1, np.arange(58) % 2], trials=30)
    assert warned(fit(data, family="binomial", weights="trials"))
    assert fit(data, family="quasibinomial", weights="trials").inclusion.max() < 0.5


@pytest.mark.parametrize("family", ["quasibinomial", "quasipoisson"])
def test_precision_weights_have_no_scale(family):
    data = outcome_table(30, np.zeros(8)).assign(y=np.linspace(0.1, 0.7, 30), w=np.arange(1, 31))
    found, true = (fit(data, family=family, weights=w) for w in ("w / 1000", "w"))
    assert_allclose(found.inclusion, true.inclusion, atol=1e-7)


def test_overdispersed_proportions():
    """Collett's (1991) rotifers, from R's MASS (GPL-2 or GPL-3), with three terms of noise."""
    data = pd.read_csv(CASES / "rotifer.csv")
    data[["a", "b", "c"]] = np.random.default_rng(3).normal(size=(40, 3))
    terms = "~ density + species + a + b + c"
    plain = fit(data, f"cbind(y, total - y) {terms}", family="binomial")
    assert warned(plain) and "--family quasibinomial" in plain.notes[0]
    assert warned(fit(data, f"I(y / total) {terms}", family="binomial", weights="total"))
    quasi = fit(data, f"cbind(y, total - y) {terms}", family="quasibinomial")
    assert quasi.n == 40 and not warned(quasi)
    assert quasi.to_dict()["dispersion"] == pytest.approx(plain.to_dict()["dispersion"])
    assert plain.inclusion[2:].max() > 0.9 > 0.5 > quasi.inclusion[2:].max()
    shares = fit(data, f"I(y / total) {terms}", family="quasibinomial", weights="total")
    assert_allclose(shares.inclusion, quasi.inclusion, atol=1e-7)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(i, marks=pytest.mark.slow) for i in range(2, 8))]
)
@pytest.mark.parametrize("level", [-4, -2.5])
def test_rare_poisson_counts_are_not_called_overdispersed(level, seed):
    """One event where the mean is tiny makes Pearson's statistic huge."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 2))
    y = rng.poisson(np.exp(level + 2 * X[:, 0]))
    y[np.argsort(X[:, 0])[20]] = 1
    assert not warned(fit(frame(X, y), family="poisson"))


def test_a_saturated_table_is_not_called_overdispersed():
    table = pd.DataFrame({"a": [*"xxyy"], "b": [*"uvuv"], "y": [90, 10, 20, 80]})
    assert not warned(fit(table, "y ~ a*b", family="poisson"))
    assert not warned(fit(table, "cbind(y, 100 - y) ~ a*b", family="binomial"))


@pytest.mark.parametrize(
    ("family", "twos", "weights"),
    [("quasipoisson", 0, None), ("quasipoisson", 2, None), ("quasibinomial", 0, "w")],
)
def test_a_quasi_family_refuses_zeros_and_ones(family, twos, weights):
    data = outcome_table(100, [1, 0]).assign(w=np.linspace(0.5, 3, 100))
    data.loc[: twos - 1, "y"] = 2
    with pytest.raises(cbf.InputError, match=f"0 or 1.*--family {family[5:]}"):
        fit(data, "y ~ x0 + x1", family=family, weights=weights)


def test_a_weighted_rate_is_a_count_with_an_offset():
    path, family = CASES / "rate_weights.csv", "quasipoisson"
    rate = fit(path, "rate ~ x0 + x1 + x2", weights="years", family=family)
    count = fit(path, "count ~ x0 + x1 + x2 + offset(log(years))", family=family)
    assert rate.to_dict()["dispersion"] == pytest.approx(1.12, abs=0.005)
    assert_allclose(rate.inclusion, count.inclusion, atol=1e-7)


def test_weights_that_are_read_as_frequencies_get_a_note():
    data = outcome_table(60, [1, 0]).assign(w=1 + np.arange(60) % 3)

    def noted(table):
        result = fit(table, "y ~ x0", family="binomial", weights="w")
        return any("Survey weights" in note for note in result.notes)

    assert noted(data)
    assert not noted(data.assign(y=data.y / data.w))


@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
def test_structural_zeros_by_a_tiny_exposure_are_left_out(family):
    data = pd.read_csv(CASES / "tiny_offset.csv")
    formula = "flow ~ o + t + dist + z + offset(log(off))"
    found, true = (fit(each, formula, family=family) for each in (data, data[data.off == 1]))
    assert found.n == true.n == 72
    assert found.log_normalizer == pytest.approx(true.log_normalizer, abs=1e-6)
    assert_allclose(found.inclusion, true.inclusion, atol=1e-7)
