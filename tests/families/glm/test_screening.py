"""An enumeration that screens its lightest models, against one that fits them all."""

from types import SimpleNamespace

import numpy as np
import pytest

import clusterbf as cbf
from clusterbf.families.glm.fitting import screening
from clusterbf.families.glm.fitting.fitter import Fitter
from tests.builders import fit, outcome_table, overdispersed_table, reloaded, survival_table
from tests.closeness import assert_allclose

SLOW = pytest.mark.slow
EFFECTS = np.resize([0.0, 0.9, 0, 0.25, -0.5], 13)
BINOMIAL = {"family": "binomial"}


def both(monkeypatch, data, **options):
    """The two results, and the share of the models that the first fitted."""
    fits, original = [], Fitter.fit

    def counted(self, prior, terms, starts=None, order=None, stop=None):
        fits.append(0 if order is None else len(order))
        return original(self, prior, terms, starts, order, stop)

    monkeypatch.setattr(Fitter, "fit", counted)
    screened = fit(data, top=100, **options)
    share = sum(fits) / screened.models / len(screened.problem.priors)
    with monkeypatch.context() as patch:
        patch.setattr(screening, "MIN_MODELS", np.inf)
        return screened, fit(data, top=100, **options), share


@pytest.mark.parametrize(
    ("data", "options", "most_fitted"),
    [
        (outcome_table(400, EFFECTS), BINOMIAL, 0.3),
        (outcome_table(200, EFFECTS, "poisson"), {"family": "poisson", "always": "I(x0^2)"}, 0.3),
        pytest.param(outcome_table(40, 3 * EFFECTS), BINOMIAL, 1.01, marks=SLOW),
        pytest.param(outcome_table(150, 0 * EFFECTS), BINOMIAL, 1.01, marks=SLOW),
        pytest.param(
            outcome_table(300, EFFECTS).eval("copy = x1\nempty = y * (x0 > 1.5)"),
            BINOMIAL | {"model_prior": ["auto", {"x1": 1e-4, "x2": 0.99}], "exclusive": "x3 + x4"},
            1.01,
            marks=SLOW,
        ),
        pytest.param(
            outcome_table(300, EFFECTS[:6]).eval("x2 = floor(x2).clip(-1, 1)"),
            BINOMIAL | {"formula": "y ~ (. - x2 + factor(x2))^2", "heredity": "strong"},
            1.01,
            marks=SLOW,
        ),
        pytest.param(
            survival_table(200, EFFECTS), {"formula": "Surv(time, status) ~ ."}, 0.3, marks=SLOW
        ),
        pytest.param(
            overdispersed_table(150, EFFECTS, 0.5), {"family": "negative-binomial"}, 0.6, marks=SLOW
        ),
    ],
)
def test_probabilities_hold_under_any_prior_on_the_size(monkeypatch, data, options, most_fitted):
    screened, whole, share = both(monkeypatch, data, average=False, **options)
    assert share < most_fitted
    assert screened.top_models["terms"].map(len).tolist() == whole.top_models["size"].tolist()
    assert_allclose(*(r.top_models["log_bayes_factor"] for r in (screened, whole)), atol=1e-6)
    for model_prior in *options.get("model_prior", ()), "auto", "bernoulli(1e-4)", "bernoulli(0.9)":
        found, true = (each.under(model_prior=model_prior) for each in (screened, whole))
        assert_allclose(found.inclusion, true.inclusion, atol=0.002)
        assert found.log_normalizer == pytest.approx(true.log_normalizer, abs=0.01)


@pytest.mark.parametrize("prior", ["bic", pytest.param("unit-information", marks=SLOW)])
def test_a_single_fit_keeps_its_digits_and_no_rough_value_is_stored(monkeypatch, tmp_path, prior):
    data = outcome_table(1000, EFFECTS)
    screened, whole, share = both(monkeypatch, data, prior=prior, **BINOMIAL)
    assert share < 0.5
    assert_allclose(screened.inclusion, whole.inclusion, atol=1e-8, rtol=0)
    light = "x0 + x2 + x3 + x5 + x7 + x9"
    assert screened.probability(light) == pytest.approx(whole.probability(light), rel=1e-6, abs=0)
    with pytest.raises(cbf.InputError, match="not among those that the run kept"):
        reloaded(screened, tmp_path).probability(light)


def test_the_chunks_decide_nothing():
    data, options = outcome_table(400, EFFECTS), BINOMIAL | {"average": False}
    assert_allclose(
        fit(data, chunk_bits=7, **options).inclusion, fit(data, **options).inclusion, atol=1e-8
    )


def test_sizes_with_no_known_weight_take_no_place_among_the_top_models():
    problem = SimpleNamespace(top=2, space=SimpleNamespace(log_counts=np.zeros(3)))
    weights = [np.zeros(1), np.array([9.0, 5.0, 1.0]), np.full(2, np.nan)]
    assert (
        screening._lightest_fitted(problem, weights, np.zeros(3), 0.0)[1] == 5.0 - screening._SLACK
    )
