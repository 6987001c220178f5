import pytest

from clusterbf.errors import unknown

KNOWN = ["ric", "bic", "robust", "zellner-siow", "sdev", "gdp60", "x1", "male", "age", "income"]
CHOICES = f"Choose from: {', '.join(KNOWN)}."


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("robst", "robust"), ("BIC", "bic"), ("Zelner_Sow", "zellner-siow"), ("ncome", "income")],
)
def test_a_misspelling_gets_the_nearest_name_and_the_choices(typed, meant):
    message = str(unknown("name", typed, KNOWN))
    assert message == f"Unknown name {typed!r}. Did you mean {meant!r}? {CHOICES}"


@pytest.mark.parametrize("typed", ["aic", "1/sdev^2", "x2", "weight", ""])
def test_another_name_gets_only_the_choices(typed):
    assert str(unknown("name", typed, KNOWN)) == f"Unknown name {typed!r}. {CHOICES}"


def test_a_long_choice_is_cut_short():
    assert str(unknown("column", "y", map(str, range(2000)))).endswith("39 and 1,960 more.")
