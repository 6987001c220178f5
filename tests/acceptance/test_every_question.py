"""Random combinations of family, formula and options: saving changes none of the answers."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit

import clusterbf as cbf
from tests.acceptance.sweeps import sweep
from tests.builders import JOBS, fit, reloaded
from tests.stored.answers import assert_alike, numbers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FAMILIES = "gaussian", "binomial", "poisson", "quasibinomial", "quasipoisson"
TERMS = (
    "a*b + c",
    "a*f + b + rare",
    "a + b + I(a + b) + rare",
    "group(a, b) + f + poly(c, 2) + rare",
    "0 + a + b + c + rare",
)
FIGURES = "coefficients", "density", "top_models", "joint_inclusion", "dimension", "inclusion"


def random_analysis(seed):
    """A table, a formula and options."""
    rng, family = np.random.default_rng(seed), FAMILIES[seed % len(FAMILIES)]

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    n = one_of(16, 40, 120)
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=[*"abcd"])
    data = data.assign(
        f=np.resize([*"pqr"], n), rare=1.0 * (np.arange(n) < 2), w=1 + np.arange(n) % 3
    )
    eta = one_of(0, 1, 4) * data.a + one_of(0, -1.5)
    response = "y"
    if family == "gaussian":
        data["y"] = rng.normal(eta)
    elif "poisson" in family:
        data["y"] = rng.poisson(np.exp(eta.clip(upper=5) + ("quasi" in family)))
    else:
        trials = 6 if "quasi" in family else one_of(1, 1, 6)
        data["y"] = rng.binomial(trials, expit(eta))
        response = "y" if trials == 1 else f"cbind(y, {trials} - y)"
    data.loc[[n - 2, n - 1], "y"] = 0, 1
    terms = one_of(*TERMS)
    offset = " + offset(log(w))" * (family != "gaussian" and one_of(False, True))
    options = {
        "family": family,
        "prior": one_of("robust", "bic", "eb-local", "hyper-g", "bric", ["zellner-siow", "bic"]),
        "model_prior": one_of("auto", "uniform", "bernoulli(0.01)", ["auto", "uniform"]),
        "heredity": one_of(None, "strong", "weak") if "*" in terms else None,
        "max_size": one_of(None, 1, 2),
        "always": one_of(None, "d"),
        "weights": one_of(None, "w"),
        "exclusive": one_of((), "a + rare") if "a + b" in terms else (),
        "average": one_of(None, None, None, False),
        "top": one_of(3, 1000),
    }
    sampled = one_of({}, {}, {"method": "sample", "precision": 0.05})
    return data, f"{response} ~ {terms}{offset}", options | sampled


@pytest.mark.parametrize("seed", sweep(range(20), quick=[0, 1]))
def test_every_question_has_the_same_answer_after_saving(seed, tmp_path):
    data, formula, options = random_analysis(seed)
    result = fit(data, formula, **options)
    loaded = reloaded(result, tmp_path)
    before, after = numbers(result, data), numbers(loaded, data)
    if after["probability"] == "refused":  # Without rows, only the kept models are known.
        del before["probability"]
    assert_alike(after, before)
    assert loaded.summary() == result.summary()
    assert result.dimension.sum() == pytest.approx(1)
    if result.averaged:
        assert np.isfinite(loaded.coefficients[["mean", "sd", "mean_se"]]).all(axis=None)
        assert np.isfinite(loaded.fitted(data)).all()
        assert "inclusion" in cbf.export.paper_table(loaded, format="csv").casefold()
        figure = getattr(cbf.plots, FIGURES[seed % len(FIGURES)])
        assert figure(loaded, ax=Figure()).has_data()


def test_a_product_that_no_allowed_model_has_room_for():
    options = {"family": "binomial", "heredity": "strong", "max_size": 2}
    result = fit(JOBS / "data/pima.csv", "type ~ glu*bmi", **options)
    assert result.coefficients.loc["glu:bmi", ["mean", "sd", "inclusion"]].tolist() == [0, 0, 0]
    assert "glu:bmi" in result.summary()
