"""Interval ends against the mixture of the same draws' normals, evaluated in double precision."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

from clusterbf._util import progress
from clusterbf.families.gaussian import prediction
from clusterbf.options import ReadOptions
from clusterbf.posterior.draws import DrawOptions
from tests.builders import crime, fit, table
from tests.closeness import assert_allclose
from tests.posterior.drawing import quick


def rivals():
    """Either of two near copies explains y, so a row where they differ has two narrow modes."""
    data = table(n=200, p=3)
    noise = np.random.default_rng(1).standard_normal((2, 200))
    return data.assign(x1=data["x0"] + 1e-3 * noise[0], y=data["x0"] + 0.02 * noise[1])


def near_copy():
    data = table(p=4)
    return data.assign(x1=data["x0"] + 1e-8 * np.random.default_rng(1).standard_normal(30))


def close_fit():
    data = table(p=4)
    return data.assign(y=data["x0"] + 1e-9 * np.random.default_rng(1).standard_normal(30))


CASES = {
    "crime": crime,
    "many rows": lambda: table(n=20_000, p=8),
    "heavy tails": lambda: table(n=4, p=2),
    "dependent": lambda: table().eval("x4 = x0 + x1"),
    "rivals": rivals,
    "near copy": near_copy,
    "close fit": close_fit,
}


@cache
def fitted(case):
    """A result, and new rows: its own, some with their columns shuffled, and some far out."""
    data = CASES[case]()
    own, rng = data.drop(columns="y")[:30], np.random.default_rng(0)
    shuffled = own.apply(lambda column: rng.permutation(column))[:10]
    new = pd.concat([own, shuffled, shuffled[:3] * 100, shuffled[:2] * 3e29], ignore_index=True)
    return fit(data), new


def normals(result, new, weights):
    """The means and sds, (draws, rows)."""
    rows = prediction.read(result.problem, new, weights, ReadOptions())
    drawn = result.view.conditional.draw_scales(None, DrawOptions(4000, 0, 1))
    fit_, leverage = np.zeros((2, drawn.which.max() + 1, len(new)))
    for fits in drawn.fits:
        for position, columns, estimate, root in zip(
            fits.positions, fits.columns, fits.estimate, fits.root, strict=True
        ):
            fit_[position] = rows.slopes[:, columns] @ estimate
            leverage[position] = ((rows.slopes[:, columns] @ root) ** 2).sum(axis=1)
    unit, t = result.problem.regression.lengths[-1], 1 - drawn.u[:, None]
    sd = unit * drawn.sigma[:, None] * np.sqrt(rows.spread + t * leverage[drawn.which])
    return rows.centre + unit * t * fit_[drawn.which], sd


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", quick(CASES, "dependent"))
def test_the_error_is_well_below_that_of_the_draws(case):
    result, new = fitted(case)
    weights = np.repeat([1, np.inf], len(new))
    new = pd.concat([new, new], ignore_index=True)
    mean, sd = normals(result, new, weights)
    for level in 0.01, 0.5, 0.95, 0.999, 1 - 1e-12:
        found = result.predict(new, level=level, weights=weights)
        for sign, end in (1, found["lower"]), (-1, found["upper"]):
            beyond = ndtr(sign * (end.to_numpy() - mean) / sd)
            errors = np.abs(beyond.mean(axis=0) - (1 - level) / 2) / beyond.std(axis=0) * 4000**0.5
            assert errors.max() < 0.5, level
            assert errors.mean() < 0.15, level


@pytest.mark.parametrize("weights", quick([1, np.inf], 1))
def test_an_interval_does_not_depend_on_the_other_rows(weights):
    result, new = fitted("crime")
    crowd = new.sample(260, replace=True, random_state=0)
    together = result.predict(crowd, weights=weights)[["lower", "upper"]]
    for row in range(0, len(new), 21):
        alone = result.predict(new.loc[[row]], weights=weights)[["lower", "upper"]]
        width = np.ptp(alone.to_numpy())
        assert_allclose(together.loc[[row]] - alone.to_numpy(), 0, atol=1e-7 * width)


@pytest.mark.filterwarnings("error")
def test_a_row_that_no_draw_is_in_doubt_about():
    result = fit(table(p=2), "y ~ 0 + x0 + x1")
    found = result.predict(pd.DataFrame({"x0": [0.0, 1], "x1": [0.0, 1]}), weights=np.inf)
    assert found.loc[0, ["lower", "upper"]].tolist() == [0, 0]
    assert found.loc[1, "lower"] < found.loc[1, "mean"] < found.loc[1, "upper"]


def test_only_a_long_prediction_shows_progress(monkeypatch, capsys):
    result, new = fitted("crime")
    for short, shown in (np.inf, False), (0, True):
        monkeypatch.setattr(progress, "QUIET_SECONDS", short)
        result.predict(new)
        out, err = capsys.readouterr()
        assert not out
        assert ("% done" in err) == shown
