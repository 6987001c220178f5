"""What a reader could misread: ratios, the names of priors, and an empty median model."""

import re

import numpy as np
import pytest
from matplotlib.figure import Figure

from clusterbf import export, plots
from clusterbf.report import digits
from tests.builders import fit, frame, outcome_table, planted_table, table


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1.0000034, "1.0000034"),
        (0.99987, "0.99987"),
        (1.0372, "1.037"),
        (1.0, "1.00"),
        (3.734, "3.73"),
        (0.25, "0.250"),
        (250.0, "250"),
        (2.5e7, "2.50e+07"),
        (3.9e-319, "<1e-12"),
        (0.0, "<1e-12"),
        (np.inf, ">1e+12"),
        (np.nan, "-"),
    ],
)
def test_a_ratio_as_text(value, text):
    assert digits.ratio(value) == text


@pytest.fixture(scope="module")
def in_awkward_units():
    data = outcome_table(400, [1, 1, -1, 1])
    scaled = data.assign(x0=data.x0 * 1e6, x1=data.x1 / 1e3, x2=data.x2 / 1e3)
    return fit(scaled, family="binomial")


def test_the_summary_bounds_vast_ratios_and_advises_on_units(in_awkward_units):
    text = in_awkward_units.summary(500)
    assert re.search(r"x0( +1\.00000\d+){3}\nx1( +>1e\+12){3}\nx2( +<1e-12){3}", text)
    assert "change in x0, x1, x2." in text


@pytest.fixture(scope="module")
def awkward_page(in_awkward_units):
    return export.to_html(in_awkward_units, draws=0)


@pytest.mark.slow
def test_ratios_can_be_told_from_one_and_vast_ones_are_bounds(in_awkward_units, awkward_page):
    result = in_awkward_units
    ratios, page = result.ratios(), awkward_page
    ends = ratios.loc["x0", ["ratio_given_inclusion", "lower", "upper"]].to_numpy(float)
    for text in result.summary(), page, export.to_markdown(ratios), export.to_latex(ratios):
        shown = np.array(re.findall(r"1\.00000\d+", text)[-3:], float)
        assert shown - 1 == pytest.approx(ends - 1, rel=0.05)
    assert re.search(r"x1( +>1e\+12){3}\nx2( +<1e-12){3}", result.summary())
    assert r"$<1 \times 10^{-12}$" in export.to_latex(ratios, decimals=2)
    assert r"{lrrrrr}" in export.to_latex(ratios)
    assert repr(float(ends[0])) in export.to_csv(ratios)


@pytest.mark.slow
def test_only_awkward_units_get_advice(in_awkward_units, awkward_page):
    for text in in_awkward_units.summary(500), awkward_page:
        assert re.search(r"change in x0, x1, x2\..*ratios\(per=", text)
    assert "per=" not in fit(outcome_table(400, [1, 0, -1]), family="binomial").summary(500)


def test_the_summary_says_that_robust_is_a_prior():
    assert "posterior (robust prior)" in fit(table(), prior=["robust", "bic"])._repr_html_()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"prior": ["robust", "bic"]}, {"model_prior": ["auto", "uniform"]}]
)
def test_no_column_or_curve_is_named_just_robust(options):
    result = fit(table(), **options)
    page = export.to_html(result, draws=0)
    for text in page, result._repr_html_():
        heads = re.findall(r"<th\b[^>]*>(.*?)</th>", text)
        assert ("posterior (robust prior)" if "prior" in options else "posterior") in heads
        assert "robust" not in heads
    assert "robust prior" in export.to_markdown(result.compare())
    extended = export.to_latex(result.compare().assign(place=range(5)))
    assert "robust prior" in extended and "place prior" not in extended
    for plot in (
        plots.dimension,
        plots.inclusion_across_priors,
        plots.model_probabilities,
        plots.models_needed,
    ):
        figure = plot(result, Figure()).figure
        texts = [each.get_text() for each in figure.findobj() if hasattr(each, "get_text")]
        assert not any(re.match(r"robust(?! prior)", text) for text in texts)


def test_a_paper_s_note_names_the_prior_unless_the_heading_says_that_it_is_one():
    result = fit(table(), prior=["robust", "bic"])
    note = export.paper_table({"robust": result, "bic prior": result.under("bic")}).split("Note")[1]
    assert "robust: prior robust" in note
    assert "bic" not in note


def note_on_the_median_model(result):
    return " ".join(note for note in result.notes if "median probability model is empty" in note)


@pytest.mark.parametrize(("copies", "options"), [(5, {}), (3, {"exclusive": "x1 + x2 + x3"})])
def test_near_copies_that_share_a_signal_are_explained(copies, options):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(200, 1))
    X = np.hstack([signal + 0.003 * rng.normal(size=(200, copies)), rng.normal(size=(200, 6))])
    result = fit(frame(X, signal[:, 0] + rng.normal(size=200)), **options)
    note = note_on_the_median_model(result)
    assert result.median_model == ()
    assert f"log Bayes factor of {result.top_models['log_bayes_factor'][:5].max():.1f}" in note
    assert "at least one term is in is 1.00" in note
    assert note in result.summary(1000)


def test_a_model_prior_that_outweighs_the_evidence_is_explained():
    result = fit(planted_table(60, [1.0, 0, 0], shared=0), model_prior="bernoulli(1e-9)")
    assert "The model prior outweighs" in note_on_the_median_model(result)


@pytest.mark.parametrize("effect", [0.0, 3.0])
def test_noise_or_a_clear_effect_needs_no_explanation(effect):
    result = fit(planted_table(100, [effect, 0, 0, 0], shared=0))
    assert len(result.median_model) == bool(effect)
    assert note_on_the_median_model(result) == ""
