"""CSV keeps every digit, LaTeX compiles, and names stay text in both."""

import csv
import io
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import clusterbf as cbf
from clusterbf import export
from tests.builders import regression

FORMULAS = ["=1+1", "+a", "-2+3", "@SUM(A1)"]
SIGNS = ["[a] 5% & $x_1$", r"*\input{nowhere}", "#a^b~c", "a<b>c|d--e", '!`q\' "r"']


def fit_named(names, **options):
    return cbf.fit_arrays(*regression(30, len(names)), names=names, **options)


@pytest.fixture(scope="module")
def result():
    return fit_named(["a", "b, c", "año"], prior=["robust", "bic"], model_prior=["uniform", "PMSB"])


def test_csv_reads_back(result, tmp_path):
    text = export.to_csv(result.coefficients, tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text(encoding="utf-8") == text
    back = pd.read_csv(io.StringIO(text), index_col=0)
    pd.testing.assert_frame_equal(back, result.coefficients, rtol=1e-13, atol=0)


def test_compared_columns_keep_their_priors(result):
    back = pd.read_csv(io.StringIO(export.to_csv(result.compare())), index_col="term")
    assert len(back.columns) == 4
    for prior, model_prior in result.pairs:
        expected = result.under(prior, model_prior).inclusion.to_dict()
        assert back[f"{model_prior}, {prior}"].to_dict() == pytest.approx(expected)


def test_models_are_written_as_text(result):
    back = pd.read_csv(io.StringIO(export.to_csv(result.top_models)))
    assert list(back) == ["terms", "size", "probability", "log_bayes_factor"]
    assert {"(null model)", "a + b, c + año"} < set(back["terms"])


def test_no_csv_cell_is_a_spreadsheet_formula():
    result = fit_named(FORMULAS)
    heads, *rows = csv.reader(io.StringIO(export.to_csv(result.joint_inclusion)))
    assert heads[1:] == [row[0] for row in rows] == [f"'{name}" for name in FORMULAS]
    models = [row[0] for row in csv.reader(io.StringIO(export.to_csv(result.top_models)))]
    assert {model[0] for model in models[1:]} == {"'", "("}
    assert export.to_csv(pd.Series({"a": -1.5}, name="x")).endswith('"a",-1.5\n')


def test_latex_numbers():
    table = pd.DataFrame({"x": [-1.23456e-7, 0.5, np.nan, np.inf, 1234.0], "in": True, "k": 3})
    assert export.to_latex(table).splitlines()[4:9] == [
        r"$-1.235 \times 10^{-7}$ & yes & $3$ \\",
        r"$0.5000$ & yes & $3$ \\",
        r" & yes & $3$ \\",
        r"$\infty$ & yes & $3$ \\",
        r"$1234.00$ & yes & $3$ \\",
    ]
    assert "$0.00$ & yes & $3$ \\\\\n$0.50$" in export.to_latex(table, decimals=2)


def test_latex_groups_priors_under_their_model_prior(result):
    groups, rules, heads = export.to_latex(result.compare()).splitlines()[2:5]
    assert rules == r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}"
    assert groups.endswith(r"\multicolumn{2}{c}{uniform} & \multicolumn{2}{c}{scott-berger} \\")
    assert heads == r"term & robust prior & bic prior & robust prior & bic prior \\"


def test_latex_escapes_names():
    rows = export.to_latex(fit_named(SIGNS).inclusion).splitlines()[4:6]
    assert rows[0].startswith(r"{[}a] 5\% \& \$x\_1\$ & $")
    assert rows[1].startswith(r"{*}\textbackslash{}input\{nowhere\} & $")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_latex_compiles(result, tmp_path):
    odd = fit_named(SIGNS)
    tables = [odd.inclusion, odd.top_models, odd.coefficients, odd.jointness, result.compare()]
    papers = [
        export.paper_table(each, format="latex") for each in (odd, {"5% & $": odd, "#": result})
    ]
    body = "\n\n".join([*map(export.to_latex, tables), *papers])
    source = (
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    (tmp_path / "paper.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stdout.decode(errors="replace")


def test_markdown_renders_names_as_they_are():
    names = [*SIGNS, "<b>x</b> &amp;", "_a_ b_c **d**", "![e](f) ~~g~~", "h\\|i"]
    table = pd.DataFrame({"a|b": -0.5, "k": range(len(names))}, pd.Index(names, name="term"))
    tokens = (
        MarkdownIt().enable(["table", "strikethrough"]).parse(export.to_markdown(table, decimals=2))
    )
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    rows = np.reshape([cell[0].content for cell in cells], (-1, 3)).tolist()
    assert rows == [
        ["term", "a|b", "k"],
        *([name, "-0.50", str(k)] for k, name in enumerate(names)),
    ]


def test_bad_arguments(result, tmp_path):
    with pytest.raises(cbf.InputError, match="plain file"):
        export.to_csv(result.inclusion, tmp_path)
    with pytest.raises(cbf.InputError, match=r"result\.coefficients"):
        export.to_csv(result)
    with pytest.raises(cbf.InputError, match="decimals"):
        export.to_latex(result.inclusion, decimals=-1)


def test_writing_a_table_does_not_load_matplotlib():
    code = (
        "import sys; from clusterbf.export import paper_table, to_csv; import clusterbf.plots; "
        "sys.exit('matplotlib' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
