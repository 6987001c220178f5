"""A file of format version 1 that must always open. Don't write it again when the code changes.

It holds `cbf.fit(FORMULA, DATA, weights="w", prior=PRIORS, model_prior=MODEL_PRIORS)`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import clusterbf as cbf
from tests.builders import JOBS, MODEL_PRIORS, contrasts
from tests.closeness import assert_allclose
from tests.comparing import assert_matches
from tests.oracle import Oracle

FORMULA, PRIORS = "y ~ x1 + scale(x2) + log(x3) + kiln", ["robust", "zellner-siow"]
DATA = pd.read_csv(JOBS / "data/hald.csv").assign(kiln=list("abcabcabcabca"), w=range(1, 14))
BLOCKS = [
    DATA.x1,
    (DATA.x2 - DATA.x2.mean()) / DATA.x2.std(),
    np.log(DATA.x3),
    contrasts(DATA.kiln),
]


@pytest.fixture(scope="module")
def stored():
    return cbf.load(Path(__file__).with_name("hald_version1.h5"))


@pytest.fixture(scope="module")
def oracle():
    return Oracle(np.ones((13, 1)), BLOCKS, DATA.y, DATA.w)


def test_its_names_and_settings(stored):
    assert stored.terms == ("x1", "scale(x2)", "log(x3)", "kiln")
    assert (stored.settings["formula"], stored.settings["weights"]) == (FORMULA, "w")
    assert stored.notes[0] == "kiln is a factor with 3 levels: a, b, c."
    assert stored.median_model == ("x1", "scale(x2)")


def test_its_probabilities(stored, oracle):
    assert_matches(stored, oracle, PRIORS, MODEL_PRIORS)
    other = "robust", "bernoulli(0.2)"
    assert_allclose(stored.under(*other).inclusion, oracle.posterior(*other).inclusion, atol=1e-9)


def test_its_coefficients_predictions_and_draws(stored, oracle):
    truth = oracle.posterior()
    average = truth.average()
    assert_allclose(stored.coefficients["mean"], average.mean, rtol=1e-8)
    assert_allclose(stored.covariance, average.covariance, rtol=1e-8)
    assert_allclose(stored.joint_inclusion, truth.joint, atol=1e-9)
    expected = average.predict(np.ones(2), np.column_stack(BLOCKS)[:2], DATA.w.to_numpy()[:2])
    assert_allclose(stored.predict(DATA[:2], weights="w")[["mean", "sd"]].T, expected, rtol=1e-8)
    assert_allclose(stored.draws().models.mean(), truth.inclusion, atol=0.03)
