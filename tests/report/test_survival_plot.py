"""The survival plot draws the result's curves, and a Cox result has every table and figure."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import clusterbf as cbf
from clusterbf import export, plots
from tests.builders import fit, table
from tests.closeness import assert_allclose

VETERAN = Path(__file__).parents[2] / "jobs/data/veteran.csv"
NEW = pd.DataFrame({"karno": [40, np.nan, 80], "age": 60}, index=["_frail", "unknown", "$fit$"])


@pytest.fixture(scope="module")
def result():
    return fit(VETERAN, "Surv(time, status) ~ karno + age")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_curves_step_down_from_one(result):
    ax, curves = plots.survival(result, NEW, ax=Figure()), result.survival(NEW).dropna()
    assert legend(ax) == ["_frail", "$fit$"]
    for line, curve in zip(ax.lines, curves.to_numpy(), strict=True):
        assert line.get_drawstyle() == "steps-post"
        assert_allclose(line.get_xdata(), [0, *curves.columns])
        assert_allclose(line.get_ydata(), [1, *curve])
    assert "1 row with a missing value" in ax.texts[0].get_text()


def test_curves_take_times_and_labels(result):
    ax = plots.survival(result, NEW, [30, 90], ["a", "b", "c"], Figure())
    assert legend(ax) == ["a", "c"]
    assert_allclose(ax.lines[1].get_ydata(), result.survival(NEW, [30, 90]).iloc[2])
    assert legend(plots.survival(result, NEW, None, {"_frail": "a"}, Figure())) == ["a", "$fit$"]
    with pytest.raises(cbf.InputError, match="3 labels"):
        plots.survival(result, NEW, labels=["a"])
    with pytest.raises(cbf.InputError, match="No new row"):
        plots.survival(result, NEW.iloc[[1]])


def test_another_family_is_refused():
    with pytest.raises(cbf.InputError):
        plots.survival(fit(table()), table())


@pytest.mark.parametrize("always", [None, "trt"])
def test_tables_and_the_report_do_without_an_intercept(always):
    result = fit(VETERAN, "Surv(time, status) ~ karno + age", always=always)
    expected = [*filter(None, [always]), "karno", "Age"]
    text = export.paper_table(result, ratios=True, labels={"age": "Age"})
    assert [line.split()[1] for line in text.split("\n\n")[0].splitlines()[2:]] == expected
    assert "Hazard ratio" in text
    ax = plots.coefficients(result, Figure(), labels={"age": "Age"}, draws=200)
    assert [label.get_text() for label in ax.get_yticklabels()] == expected
    page = export.to_html(result, data=VETERAN, draws=200)
    assert "Hazard ratios, given inclusion" in page
    assert "no residual plots" in page
