"""Results that release 0.2.0 wrote give the numbers that it gave. `write.py` made both."""

import json

import pytest

import clusterbf as cbf
from tests.posterior.drawing import quick
from tests.stored.answers import HERE, assert_alike, numbers, rows_of_every_family

FOLDER = HERE / "version2"
NAMES = sorted(path.stem for path in FOLDER.glob("*.json"))
DATA = rows_of_every_family()

pytestmark = pytest.mark.filterwarnings("ignore:The run's draws give this probability")


def load(name):
    return cbf.load(FOLDER / f"{name}.h5")


def said(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def test_no_fixture_is_lost():
    assert len(NAMES) == 15


@pytest.mark.parametrize(
    "name", quick(NAMES, "linear", "linear_wide", "linear_sampled", "binomial", "quasipoisson")
)
def test_it_answers_as_it_did(name):
    assert_alike(numbers(load(name), DATA), said(name))


@pytest.mark.parametrize("name", quick(NAMES, "poisson_offset"))
def test_it_answers_the_same_once_saved_again(name, tmp_path):
    load(name).save(tmp_path / "again.h5")
    assert_alike(numbers(cbf.load(tmp_path / "again.h5"), DATA), said(name))


@pytest.mark.parametrize("name", NAMES)
def test_its_summary_and_table_can_be_made(name):
    result = load(name)
    assert "Median probability model" in result.summary()
    assert "Intercept" in cbf.export.paper_table(result, level=0.9, draws=200)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["linear_absorbed", "linear_wide", "binomial_sampled", "binomial_separated", "quasipoisson"],
)
def test_its_report_can_be_made(name):
    assert "</html>" in cbf.export.to_html(load(name), data=DATA, draws=200)


@pytest.mark.parametrize(
    ("name", "subject"),
    [
        ("binomial_quasi_separated", "separation"),
        ("binomial_separated", "separation"),
        ("poisson_overdispersed", "overdispers"),
    ],
)
def test_it_keeps_its_caution(name, subject):
    assert subject in " ".join(load(name).notes).lower()


def test_the_fixtures_are_of_the_kinds_that_they_are_named_for():
    assert load("linear_drawn_averages").method == "exact"
    assert load("linear_drawn_averages").coefficients["mean_se"].any()
    assert (load("linear_capped").method, len(load("linear_capped").terms)) == ("exact", 64)
    assert len(load("linear_wide").terms) > 500
    assert load("binomial_limited").settings["max_columns"] < 31
