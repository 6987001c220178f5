"""Figures show the result's numbers, say what they leave out, and have room for their text."""

import io
from itertools import combinations

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import clusterbf as cbf
from clusterbf import plots
from tests.builders import frame, regression
from tests.closeness import assert_allclose
from tests.oracle import Oracle

PRIORS = ["robust", "tess1", "bic"]
X, Y = regression(40, 6)
ROWS = ["inclusion", "top_models", "joint_inclusion", "coefficients"]
EVERY = [getattr(plots, name) for name in plots.__all__ if name not in ("calibration", "survival")]


@pytest.fixture(scope="module")
def result():
    return cbf.fit_arrays(X, Y, prior=PRIORS, model_prior=["scott-berger", "uniform"])


@pytest.fixture(scope="module")
def truncated():
    return cbf.fit_arrays(X, Y, prior=PRIORS, top=3)


@pytest.fixture(scope="module")
def oracle():
    return Oracle.plain(X, Y)


@pytest.fixture(scope="module")
def wide():
    names = [f"{j} share of the adult population in towns; " * (1 + j % 3) + "%" for j in range(41)]
    return cbf.fit_arrays(*regression(70, 41), names=names, max_size=2, prior=PRIORS, top=50)


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def words(ax):
    return " ".join(" ".join(text.get_text() for text in ax.texts).split())


def test_axes_are_taken_and_returned(result):
    for plot in EVERY:
        figure = Figure((3, 2))
        ax = figure.subplots()
        assert plot(result, ax=ax) is ax
        assert ax.has_data()
        assert tuple(figure.get_size_inches()) == (3, 2)


def test_without_axes_the_figure_is_pyplots(result):
    matplotlib.use("agg")
    assert plots.inclusion(result).figure is pyplot.gcf()
    pyplot.close("all")


def test_inclusion_bars(result, oracle):
    ax = plots.inclusion(result.under("bic", "uniform"), Figure())
    drawn = {labels(ax)[round(bar.get_center()[1])]: bar.get_width() for bar in ax.patches}
    expected = dict(zip(result.terms, oracle.posterior("bic", "uniform").inclusion, strict=True))
    assert drawn == pytest.approx(expected)
    assert labels(ax) == sorted(expected, key=expected.get, reverse=True)
    assert labels(plots.inclusion(result, Figure(), sort=False)) == list(result.terms)


def test_the_map_of_top_models(result, oracle):
    ax = plots.top_models(result, Figure(), count=4)
    best = oracle.posterior().ranked[:4]
    for cells, model in zip(ax.collections[0].get_array().T, best, strict=True):
        estimate, _ = oracle.estimate(oracle.models.index(model.terms))
        drawn = dict(zip(np.array(labels(ax))[~cells.mask], cells.compressed(), strict=True))
        assert drawn == {result.terms[j]: np.sign(estimate[j]) for j in model.terms}
    wide = plots.top_models(result, Figure(), count=4, proportional=True).collections[0]
    assert_allclose(np.diff(wide.get_coordinates()[0, :, 0]), [m.probability for m in best])
    assert f"Top 4 of 64 models: {sum(model.probability for model in best):.1%}" in words(ax)


def test_density_panels(result, oracle):
    first = plots.density(result, ["x4", "Intercept"], Figure())
    spike, other = 1 - oracle.posterior().inclusion[3], first.figure.axes[-1]
    assert first.get_xlabel() == f"x4\nP(zero) = {spike:.3f}"
    assert_allclose(first.lines[1].get_ydata(), [0, spike])
    assert (other.get_xlabel(), len(other.lines)) == ("Intercept\nP(zero) = 0.000", 1)
    at, height = first.lines[0].get_data()
    mean = oracle.posterior().average().mean_given_inclusion[4]
    assert np.trapezoid(at * height, at) == pytest.approx(mean, abs=0.002)
    with pytest.raises(cbf.InputError, match="leave out ax"):
        plots.density(result, "x1 + x2", Figure().subplots())


@pytest.mark.parametrize(
    ("options", "count"),
    [({}, 6), ({"priors": "bic", "model_priors": ["PMD", "bernoulli(0.1)"]}, 2)],
)
def test_inclusion_across_priors(result, oracle, options, count):
    ax = plots.inclusion_across_priors(result, Figure(), **options)
    order, lines = [result.terms.index(name) for name in labels(ax)], ax.lines[:-1]
    assert len({(line.get_marker(), line.get_fillstyle()) for line in lines}) == len(lines) == count
    for line in lines:
        assert_allclose(
            line.get_xdata(), oracle.posterior(*line.get_label().split(", ")).inclusion[order]
        )


def test_residuals(result, oracle):
    fitted, _ = oracle.posterior().average().predict(np.ones(len(Y)), X)
    drawn = plots.residuals(result, ax=Figure()).lines[0].get_xydata()
    assert_allclose(drawn, np.column_stack([fitted, Y - fitted])[np.argsort(fitted)])
    rows = frame(X, Y).iloc[:9]
    z, ordered = plots.residuals(result, rows, Figure(), kind="normal").lines[0].get_data()
    assert_allclose(ordered, np.sort((Y - fitted)[:9]))
    assert_allclose(z[[0, 4, 8]], [-1.5932, 0, 1.5932], atol=1e-4)


def test_residuals_are_scaled_by_their_weights():
    rows = frame(X, Y).assign(w=np.arange(len(Y)) % 4)
    result, kept = cbf.fit("y ~ x1 + x3", rows, weights="w"), rows["w"] > 0
    expected = (result.residuals() * np.sqrt(rows["w"] / 2))[kept]
    for data in None, rows:
        ax = plots.residuals(result, data, Figure(), kind="normal")
        assert_allclose(ax.lines[0].get_ydata(), np.sort(expected))
        assert ax.texts[0].get_text() == str(expected.idxmin())


def test_the_log_odds_ratio_is_white_at_zero(result):
    ax = plots.joint_inclusion(result, Figure(), kind="jointness_dw", sort=False)
    mesh = ax.collections[0]
    assert_allclose(
        mesh.get_array().filled(np.nan), result.jointness_dw.clip(-3, 3), equal_nan=True
    )
    assert result.jointness_dw.isna().to_numpy().diagonal().all()
    assert min(mesh.to_rgba(0)) > 0.95


def test_conditional_inclusion_is_of_the_row_given_the_column(result, oracle):
    ax = plots.joint_inclusion(result, Figure(), kind="conditional")
    order = [result.terms.index(name) for name in labels(ax)]
    joint = oracle.posterior().joint[np.ix_(order, order)]
    assert_allclose(ax.collections[0].get_array(), joint / np.diag(joint))


@pytest.mark.parametrize("standardize", [True, False])
def test_coefficients_and_their_intervals(result, standardize):
    ax = plots.coefficients(result, Figure(), level=0.8, standardize=standardize, seed=3)
    order = [result.terms.index(name) for name in labels(ax)]
    scale = (X.std(axis=0) / Y.std())[order] if standardize else np.ones(6)
    ends = result.intervals(0.8, seed=3).loc[labels(ax), ["lower", "upper"]]
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], ends * scale[:, None])
    assert_allclose(ax.lines[-1].get_xdata(), result.coefficients["mean"][labels(ax)] * scale)


@pytest.mark.parametrize("cumulative", [False, True])
def test_dimension_curves(result, oracle, cumulative):
    *lines, dashed = plots.dimension(result, Figure(), cumulative=cumulative).lines
    add_up = np.cumsum if cumulative else np.array
    assert [line.get_label() for line in lines] == [f"{prior} prior" for prior in PRIORS]
    assert len({line.get_marker() for line in lines}) == 3
    for line, prior in zip(lines, PRIORS, strict=True):
        assert_allclose(line.get_ydata(), add_up(oracle.posterior(prior).dimension))
    assert dashed.get_linestyle() == "--"
    assert_allclose(dashed.get_ydata(), add_up([1 / 7] * 7))


@pytest.mark.parametrize("same_models", [False, True])
def test_boxes_are_of_the_models_kept(truncated, oracle, same_models):
    ax = plots.model_probabilities(truncated, Figure(), same_models=same_models)
    for prior, box, whisker in zip(
        PRIORS, ax.patches, ax.collections[0].get_segments(), strict=True
    ):
        chosen = oracle.posterior("robust" if same_models else prior).ranked[:3]
        kept = oracle.posterior(prior).probabilities[[oracle.models.index(m.terms) for m in chosen]]
        drawn = [whisker[0, 0], box.get_x(), box.get_x() + box.get_width(), whisker[1, 0]]
        assert_allclose(drawn, np.quantile(np.log10(kept), [0, 0.25, 0.75, 1]))
        assert f"{kept.sum():.1%}" in words(ax)
    assert "top 3 of 64 models" in words(ax)


def test_boxes_hold_probabilities_too_small_for_a_float():
    ax = plots.model_probabilities(cbf.fit_arrays(*regression(20_000, 3)), Figure())
    assert -1e5 < ax.collections[0].get_segments()[0][0, 0] < -400


def test_models_needed(result, truncated, oracle):
    sums = [np.cumsum([m.probability for m in oracle.posterior(prior).ranked]) for prior in PRIORS]
    needed = [1 + (each < level).sum() for level in (0.2, 0.5, 0.7, 0.9) for each in sums]
    assert min(needed) <= 3 < max(needed)
    assert [bar.get_width() for bar in plots.models_needed(result, Figure()).patches] == needed
    ax = plots.models_needed(truncated, Figure())
    assert [text.get_text() for text in ax.texts[:12]] == [
        str(n) if n <= 3 else "> 3" for n in needed
    ]
    assert f"top 3 of 64 models, which hold {min(each[2] for each in sums):.1%} to" in words(ax)


@pytest.mark.parametrize("plot", EVERY)
@pytest.mark.parametrize("case", ["result", pytest.param("wide", marks=pytest.mark.slow)])
def test_no_text_is_clipped_or_overlaps(plot, case, request):
    figure = Figure()
    ax = plot(request.getfixturevalue(case), ax=figure)
    FigureCanvasAgg(figure).draw()
    inside = figure.get_tightbbox()
    assert min(inside.min) >= 0
    assert all(inside.max <= figure.get_size_inches())
    texts = [text for each in figure.axes for text in (*each.texts, each.xaxis.label)]
    for axis in (axis for each in figure.axes for axis in (each.xaxis, each.yaxis)):
        low, high = sorted(axis.get_view_interval())
        ticks = zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=True)
        texts += [text for at, text in ticks if low <= at <= high]
    boxes = [text.get_window_extent().padded(-0.5) for text in texts if text.get_text()]
    boxes += [ax.get_legend().get_window_extent()] if ax.get_legend() else []
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


@pytest.mark.parametrize("name", [*ROWS, "inclusion_across_priors", "density"])
def test_names_are_not_set_as_mathematics(name):
    names = ["US$ per $", r"$\nonsense{$", "_a^b"]
    figure, image = Figure(), io.StringIO()
    getattr(plots, name)(cbf.fit_arrays(X[:, :3], Y, names=names), ax=figure)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(image, format="svg")
    assert all(f">{each}</text>" in image.getvalue() for each in names)


def test_a_long_name_breaks_between_its_words():
    names = ["tricalcium_silicate_percent_of_weight", "Equipment investment as a share of GDP"]
    ax = plots.inclusion(cbf.fit_arrays(X[:, :2], Y, names=names), Figure(), sort=False)
    assert [label.get_text().split("\n")[1] for label in ax.get_yticklabels()] == [
        "weight",
        "of GDP",
    ]


def test_names_that_differ_only_in_the_middle_stay_distinct():
    names = ["a" * 50 + str(j) + "z" * 50 for j in range(3)]
    ax = plots.inclusion(cbf.fit_arrays(X[:, :3], Y, names=names), Figure())
    assert len(set(labels(ax))) == 3


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        (plots.top_models, {"count": 0}, "from 1 up"),
        (plots.joint_inclusion, {"kind": "conditonal"}, "Did you mean 'conditional'"),
        (plots.models_needed, {"levels": [20, 50]}, "between 0 and 1"),
        (plots.dimension, {"priors": "berger"}, "not part of this run"),
        (plots.dimension, {"priors": []}, "at least one"),
        (plots.density, {"terms": ["x9"]}, "Unknown term"),
        (plots.residuals, {"kind": "qq"}, "fitted, normal"),
        (plots.inclusion_across_priors, {"priors": []}, "at least one"),
        (plots.inclusion, {"ax": "robust"}, "one matplotlib Axes"),
    ],
)
def test_bad_arguments(result, plot, options, message):
    with pytest.raises(cbf.InputError, match=message):
        plot(result, **options)


@pytest.mark.parametrize("plot", [plots.coefficients, plots.joint_inclusion])
def test_without_averaging_the_error_says_how_to_get_it(plot):
    with pytest.raises(cbf.InputError, match="--average"):
        plot(cbf.fit_arrays(X, Y, average=False))
