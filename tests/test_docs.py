"""The examples in the manual, the README and the public docstrings run, and show true values.

They run in a temporary folder that has the example jobs, as the repository's root does.
"""

import doctest
import pkgutil
import re
import shutil

import matplotlib.pyplot as plt
import pytest
from typer.testing import CliRunner

import clusterbf as cbf
from clusterbf import export, plots, sklearn
from clusterbf.cli import app
from tests.builders import JOBS, ROOT
from tests.examples import blocks, run

PAGES = ["README.md", *sorted(p.relative_to(ROOT).as_posix() for p in ROOT.glob("docs/**/*.md"))]
ON_CLUSTERS = {"docs/how-to/dask.md", "docs/how-to/mpi.md"}  # See backends/test_examples.py.

# The job whose saved result a page reads.
SAVED_JOBS = {
    "docs/how-to/figures.md": "crime",
    "docs/how-to/tables.md": "crime",
    "docs/reference/file-format.md": "hald",
}

PUBLIC_NAMES = [
    f"{module.__name__}.{name}"
    for module in (cbf, export, plots, sklearn)
    for name in module.__all__
    if name not in ("__version__", "export", "plots")
]

# The starts of the names of the cases that draw figures or run many analyses.
SLOW = (
    "docs/how-to/",
    "docs/tutorials/fine-mapping.md",
    "docs/tutorials/growth.md",
    "docs/tutorials/pbc.md",
    "clusterbf.export.to_html",
    "clusterbf.plots.",
)


def cases(names):
    return [
        pytest.param(name, marks=pytest.mark.slow if name.startswith(SLOW) else ())
        for name in names
    ]


@pytest.fixture
def beside_the_jobs(tmp_path, monkeypatch):
    shutil.copytree(JOBS, tmp_path / "jobs")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


def save_result_of(job):
    """Under the first of the job's six priors only, which is quicker."""
    done = CliRunner().invoke(app, ["run", f"jobs/{job}.toml", "--prior=robust", f"--out={job}.h5"])
    assert done.exit_code == 0, done.output


@pytest.mark.parametrize("page", cases(p for p in PAGES if blocks(p) and p not in ON_CLUSTERS))
def test_the_examples_of_a_page(page, beside_the_jobs):
    if page in SAVED_JOBS:
        save_result_of(SAVED_JOBS[page])
    names = {}
    for block in blocks(page):
        run(block, page, names)


@pytest.mark.parametrize("name", cases(PUBLIC_NAMES))
def test_the_examples_of_a_docstring(name, beside_the_jobs):
    """A class's members are included. Each example must import what it uses, as a reader must."""
    found = doctest.DocTestFinder().find(pkgutil.resolve_name(name), name, globs={})
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=flags), []
    for docstring in found:
        runner.run(docstring, out=report.append)
    assert not runner.failures, "".join(report)


@pytest.mark.parametrize("line", ["2 / 3  # 0.66", "2 / 3  # about 0.70", "[0.5, 0.5]  # 0.5"])
def test_a_wrong_number_on_a_page_is_caught(line):
    with pytest.raises(pytest.fail.Exception, match="but gives"):
        run(line, "README.md", {})


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs/reference/api.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"^\.\. auto\w+:: ([\w.]+)", page, re.MULTILINE))
    assert {f"clusterbf.{name}" for name in cbf.__all__} - listed == {"clusterbf.__version__"}


def anchors(path):
    """Those that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.+)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_links_of_the_readme():
    """Sphinx checks those of the manual."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    links = re.findall(r"\]\(([^)#:]+)(?:#([^)]+))?\)", readme)
    assert links
    for path, anchor in links:
        assert (ROOT / path).is_file()
        assert not anchor or anchor in anchors(ROOT / path)
