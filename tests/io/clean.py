"""One small table, and the design that every way of saving it must give."""

import zipfile
from pathlib import Path

import pandas as pd

from clusterbf.design.build import build_design

FILES = Path(__file__).parents[1] / "data" / "files"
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


def write_ods(frame, path):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p>'
        held = "" if pd.isna(value) else f' office:value-type="float" office:value="{value}"'
        return f"<table:table-cell{held}>"

    def row(values):
        return "".join(f"{cell(value)}</table:table-cell>" for value in values)

    lines = [frame.columns, *frame.to_numpy()]
    rows = "".join(f"<table:table-row>{row(line)}</table:table-row>" for line in lines)
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        file.writestr("content.xml", f'<table:table table:name="a">{rows}</table:table>')
