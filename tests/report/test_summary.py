import re

import pytest

from tests.builders import fit, table

SIX = ["R1", "R2", "TESS1", "TESS2", "Li", "JZS"]


def words(text):
    return " ".join(text.split())


def test_it_has_the_numbers_and_the_notes():
    data = table()
    data.loc[3, "x1"] = None
    result = fit(data)
    text = words(result.summary())
    assert "29 rows, 5 candidates, 32 models" in text
    assert f"x2 0.5000 {result.inclusion['x2']:.4f}" in text
    assert f"Median probability model: {' + '.join(result.median_model)}" in text
    best = result.top_models.iloc[0]
    assert f"#1: {' + '.join(best['terms'])} {best['size']} {best['probability']:.4f}" in text
    assert f"x0 {result.coefficients.loc['x0', 'mean']:#.4g}" in text
    assert result.notes
    assert all(words(note) in text for note in result.notes)


@pytest.mark.parametrize("width", [60, 80, 120])
def test_many_long_names_and_pairs_fit_and_lose_nothing(width):
    data = table(n=60, p=41)
    data.columns = [f"{'share_of_gdp_' * (j % 7)}{j}_x" for j in range(41)] + ["y"]
    priors = [*SIX[:5], "robust(a=0.25, b=12.5, rho=0.333333)"]
    result = fit(data, prior=priors, model_prior=["PMSB", "PMD"], max_size=2, average=True)
    text = result.summary(width)
    assert max(map(len, text.splitlines())) <= width
    assert "…" not in text
    numbers = set(re.findall(r"\d\.\d{4}", text))
    assert {f"{value:.4f}" for value in result.compare().to_numpy().flat} <= numbers
    first_column = "".join(line.split()[0] for line in text.splitlines() if line)
    assert all(term in first_column for term in result.terms)


def test_names_stay_text():
    names = {"x0": "<b>a&b</b>", "x1": "[bold]c[/bold]", "x2": "d\x1b[2J", "x3": ":smile:"}
    result = fit(table().rename(columns=names))
    text, page = result.summary(), result._repr_html_()
    assert "[bold]c[/bold]" in text
    assert ":smile:" in text
    assert "\x1b" not in text
    assert "&lt;b&gt;a&amp;b&lt;/b&gt;" in page
    assert "<b>" not in page
    assert f"<td>{result.inclusion.iloc[4]:.4f}</td>" in page


def test_a_size_cap_that_holds_the_posterior_back_is_noted():
    data = table(n=200, p=12)
    capped = fit(data, max_size=1)
    assert f"the largest allowed, hold {capped.dimension[1]:.2f}" in " ".join(capped.notes)
    assert fit(data, max_size=10).notes == ()


def test_it_explains_its_labels():
    text = words(fit(table()).summary())
    assert "log marginal likelihood against the null model" in text
    assert "probability log Bayes factor" in text
    assert '"If in" means given that the term is in the model.' in text
