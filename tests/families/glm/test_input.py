"""Responses, offsets and options that a family takes, and those that it refuses."""

import numpy as np
import pandas as pd
import pytest

import clusterbf as cbf
from tests.builders import fit, outcome_table
from tests.closeness import assert_allclose

DATA = outcome_table(60, [1, 0])


@pytest.mark.parametrize(
    ("y", "event"),
    [
        (DATA.y, "y = 1"),
        (DATA.y == 1, "y = true"),
        (np.where(DATA.y, "Yes", "No"), "y = Yes"),
        (pd.Categorical.from_codes(DATA.y, ["well", "ill"]), "y = ill"),
    ],
)
def test_the_summary_names_the_event(y, event):
    true = fit(DATA, family="binomial").coefficients["mean"]
    from_arrays = cbf.fit_arrays(DATA[["x0", "x1"]], y, family="binomial", quiet=True)
    for result in fit(DATA.assign(y=y), family="Binomial"), from_arrays:
        assert f"the event is {event}" in result.summary()
        assert_allclose(result.coefficients["mean"], true)
        assert_allclose(result.residuals(), DATA.y - result.fitted())


def with_cell(value):
    return DATA.assign(y=[value if i == 6 else each for i, each in enumerate(DATA.y)])


@pytest.mark.parametrize(
    ("data", "formula", "options", "message"),
    [
        (with_cell(2), "y ~ .", {}, "y is 2 in .*row.* 6"),
        (with_cell(0.5), "y ~ .", {}, "y is 0.5 in .*row.* 6"),
        (with_cell(2).replace({"y": {0: "no", 1: "yes", 2: "ys"}}), "y ~ .", {}, "'ys' in .* 6"),
        (with_cell(-1), "y ~ .", {"family": "poisson"}, "y is -1 in .* 6"),
        (with_cell(1.5), "y ~ .", {"family": "poisson"}, "y is 1.5 in .* 6.*quasipoisson"),
        (with_cell(-1), "y ~ .", {"family": "quasipoisson"}, "y is -1 in .* 6"),
        (with_cell(2), "cbind(y, 1 - y) ~ .", {}, "is 2 and -1 in .* 6"),
        (DATA, "cbind(y, 1 - y) ~ .", {"family": "poisson"}, "need --family binomial"),
        (DATA.assign(y=0), "y ~ .", {}, "is constant"),
        (DATA.assign(w=0.5), "y ~ .", {"weights": "w"}, "whole number"),
        (DATA.assign(z=DATA.y), "y ~ .", {"always": "z"}, "predict the response 'y' perfectly"),
        (DATA, "y ~ x0 + offset(log(x1))", {}, "makes NaN"),
        (DATA, "y ~ .", {"prior": "tess1"}, "The prior tess1 .* no meaning"),
        (DATA, "y ~ .", {"dilution": 1}, "--dilution is for linear"),
        (DATA.assign(f=np.arange(60) % 3), "y ~ .", {"absorb": "f"}, "--absorb is for linear"),
        (DATA, "y ~ .", {"family": None}, "--family binomial"),
        (DATA, "y ~ .", {"family": "logit"}, "binomial"),
    ],
)
def test_what_is_refused(data, formula, options, message):
    with pytest.raises(cbf.InputError, match=message):
        fit(data, formula, **{"family": "binomial"} | options)


def test_the_family_trials_and_offset_are_part_of_an_analysis():
    data = DATA.assign(t=np.arange(60) / 60)
    asked = [("y ~ x0", family) for family in ("gaussian", "binomial", "poisson")]
    asked += [("t ~ x0", family) for family in ("quasibinomial", "quasipoisson")]
    asked += [("y ~ x0 + offset(t)", "poisson"), ("y ~ x0 + offset(2 * t)", "poisson")]
    found = {
        fit(data, text, family=family, average=False).problem.fingerprint for text, family in asked
    }
    both = (data.assign(f=f) for f in (1, 2))
    found |= {fit(d, "cbind(y, f) ~ x0", family="binomial").problem.fingerprint for d in both}
    assert len(found) == 9
