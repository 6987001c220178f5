"""What leads a summary is also a ReliabilityWarning, raised at the caller's line."""

import warnings

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline
from typer.testing import CliRunner

import clusterbf as cbf
from clusterbf.cli import app
from clusterbf.engines.mcmc import adaptation
from clusterbf.sklearn import BMAClassifier, BMARegressor
from tests.builders import JOBS, candidates, outcome_table, table

EPILEPSY, COUNTS = JOBS / "data/epilepsy.csv", "y ~ lbase + lage + treated"
SAMPLED = {"method": "sample", "precision": 0.001}


def raised(call):
    """The result, and the texts of its ReliabilityWarnings, which must point to this file."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call()
    own = [each for each in caught if each.category is cbf.ReliabilityWarning]
    assert all(each.filename == __file__ for each in own)
    return result, [str(each.message) for each in own]


@pytest.fixture
def no_budget(monkeypatch):
    monkeypatch.setattr(adaptation, "BUDGET_SECONDS", 1e-6)


def test_it_is_a_user_warning():
    assert issubclass(cbf.ReliabilityWarning, UserWarning)


@pytest.mark.parametrize("options", [{}, {"method": "sample", "precision": 0.02}])
def test_a_sound_run_has_none(options):
    assert raised(lambda: cbf.fit("y ~ .", table(), **options))[1] == []


def test_a_run_that_did_not_converge(no_budget):
    result, texts = raised(lambda: cbf.fit("y ~ .", table(40, 12), **SAMPLED))
    assert not result.converged
    assert texts == [result.notes[0]]
    assert texts[0].startswith("NOT CONVERGED")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "data"),
    [
        (BMARegressor, table(40, 12)),
        (BMAClassifier, outcome_table(80, np.full(8, 0.4))),
    ],
)
def test_an_estimator_in_a_pipeline_that_did_not_converge(estimator, data, no_budget):
    pipeline = make_pipeline(estimator(**SAMPLED))
    (text,) = raised(lambda: pipeline.fit(candidates(data), data.y))[1]
    assert text.startswith("NOT CONVERGED")


def test_overdispersion_is_raised_once_and_again_from_a_finished_run_s_file(tmp_path):
    options = {"family": "poisson", "prior": ["robust", "bic"], "out": tmp_path / "out.h5"}
    for _ in range(2):
        result, texts = raised(lambda: cbf.fit(COUNTS, EPILEPSY, **options))
        assert texts == [result.notes[0]]
    assert "OVERDISPERSED" in texts[0]
    assert "OVERDISPERSED" in cbf.export.paper_table(result)
    figure = cbf.plots.inclusion(result, Figure()).figure
    assert any("OVERDISPERSED" in str(each) for each in figure.findobj())


def test_named_models_warn_only_if_none_of_them_accounts_for_the_dispersion():
    def texts(models, data):
        return raised(lambda: cbf.compare_models(models, data, family="poisson"))[1]

    (text,) = texts(["y ~ 1", "y ~ lbase", COUNTS], EPILEPSY)
    assert text.startswith("OVERDISPERSED")
    counts = outcome_table(200, [2, 0, 0], "poisson")
    assert texts(["y ~ x1", "y ~ x2"], counts)
    assert texts(["y ~ x1", "y ~ x0"], counts) == []


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_the_command_line_says_it_once(flags):
    arguments = ["run", str(EPILEPSY), f"--formula={COUNTS}", "--family=poisson", *flags]
    done, texts = raised(lambda: CliRunner().invoke(app, arguments))
    assert (done.stderr if flags else done.output).count("OVERDISPERSED") == 1
    assert texts == []


def test_reweighting_that_misses_the_precision():
    result = cbf.fit("y ~ .", table(), method="sample", precision=0.002)
    other, texts = raised(lambda: result.under(model_prior="beta-binomial(1, 2)"))
    assert result.converged and not other.converged
    assert len(texts) == 1 and "reweighted" in texts[0]
