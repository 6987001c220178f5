"""The page is whole in itself, has the result's numbers, and runs nothing that a name holds."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import clusterbf as cbf
from clusterbf import export
from tests.builders import regression

NAMES = ["<script>alert(1)</script>", '"><b onload=x>', "{{ 7*7 }} & $a$", "人口\x01"]
X, Y = regression(30, 4)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def figures(self):
        """The text in each image, by the image's description."""
        images = [attributes for tag, attributes in self.tags if tag == "img"]
        parsed = [ElementTree.fromstring(base64.b64decode(i["src"].split(",")[1])) for i in images]
        return {i["alt"]: list(svg.itertext()) for i, svg in zip(images, parsed, strict=True)}


@pytest.fixture(scope="module")
def result():
    incomplete = X.copy()
    incomplete[0, 0] = float("nan")
    return cbf.fit_arrays(incomplete, Y, names=NAMES, prior=["robust", "bic"])


@pytest.fixture(scope="module")
def page(result):
    return Page(export.to_html(result, draws=500, seed=2))


def test_the_page_refers_to_nothing_outside(page):
    links = [
        value for _, each in page.tags for key, value in each.items() if key in ("src", "href")
    ]
    assert all(link.startswith(("#", "data:image/svg+xml;")) for link in links)
    assert len(page.figures()) == 15


def test_names_stay_text(page):
    assert not {"script", "b"} & {tag for tag, _ in page.tags}
    assert set(NAMES) < set(page.texts)
    assert set(NAMES[:3]) < set(page.figures()["Bar chart of the inclusion probabilities"])


def test_tables_settings_and_notes(result, page):
    row = page.texts.index(NAMES[1])
    inclusion = [result.under(prior).inclusion[NAMES[1]] for prior in ("robust", "bic")]
    assert page.texts[row + 1 : row + 4] == [f"{value:.4f}" for value in (0.5, *inclusion)]
    assert f"{result.intervals(count=500, seed=2).loc[NAMES[0], 'upper']:.1f}" in page.texts
    assert result.notes
    assert {*result.notes, result.settings["formula"], "robust; bic"} < set(page.texts)


@pytest.mark.slow
def test_a_result_with_no_averages_and_no_provable_top_models():
    result = cbf.fit_arrays(*regression(30, 8), top=1).under(model_prior=[0] * 7 + [1, 0])
    page = Page(export.to_html(result))
    assert "--average" in " ".join(page.texts)
    assert "can't tell which models are best" in " ".join(page.texts)
    assert len(page.figures()) >= 3


@pytest.mark.slow
def test_one_term_and_too_few_rows_for_a_variance():
    page = Page(export.to_html(cbf.fit_arrays(X[:3, :1], Y[:3]), draws=100))
    assert "Coefficients with their intervals" in page.figures()
    assert "nan" not in page.texts


@pytest.mark.slow
def test_a_run_that_skipped_models_says_so_in_the_notes_and_the_figures():
    result = cbf.fit_arrays(*regression(400, 14), prior=["robust", "bic"], tolerance=0.01)
    assert result.omitted_mass_bound > 0
    page = Page(export.to_html(result.under(model_prior="uniform", tolerance=0.9)))
    assert "models were skipped" in " ".join(page.texts)
    assert "Models were skipped" in " ".join(page.figures()["Probability of each model size"])
