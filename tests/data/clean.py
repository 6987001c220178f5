"""One small table, and the design that every way of saving it must give."""

from pathlib import Path

from clusterbf.design.formula.build import build_design

FILES = Path(__file__).parent / "files"
CLEAN = """y,größe,age,kind
12.5,1.125,31,None
9.25,NA,45,some
-14,0.5,28,None
8.5,7.75,,some
11,3e-2,39,some
NaN,4.5,61,None
13.5,6.25,24,None
"""


def assert_clean(table):
    design = build_design("y ~ .", table)
    assert [term.name for term in design.terms] == ["größe", "age", "kind"]
    assert design.y.tolist() == [12.5, -14, 11, 13.5]
    expected = [[1.125, 31, 1], [0.5, 28, 1], [0.03, 39, -1], [6.25, 24, 1]]
    assert design.candidates.tolist() == expected
    assert any(note.startswith("Dropped 3 of 7 rows") for note in design.notes)
