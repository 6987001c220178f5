"""The job files and scripts in jobs/ run as users run them."""

import json
import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import clusterbf as cbf
from clusterbf.cli import app
from tests.builders import JOBS, reference


@pytest.fixture
def run_script(tmp_path, monkeypatch, capsys):
    """Run a script of jobs/ as the main program, in an empty folder, and return what it prints."""

    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [str(JOBS / name), *map(str, arguments)])
        runpy.run_path(sys.argv[0], run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("job", "n", "p"),
    [
        ("hald", 13, 4),
        ("crime", 47, 15),
        ("ozone", 203, 27),
        ("simulated", 60, 30),
        ("ozone35", 203, 35),
        ("growth", 72, 41),
        ("sdm", 88, 67),
        ("pima", 532, 7),
        ("fatalities", 335, 9),
    ],
)
def test_each_job_file_poses_its_problem(job, n, p):
    arguments = ["run", str(JOBS / f"{job}.toml"), "--max-size", "1", "--no-average", "--json"]
    found = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert (found["n"], len(found["terms"]), found["models"]) == (n, p, p + 1)
    assert not any(note.startswith("HETEROSKEDASTIC") for note in found["notes"])


def test_the_derived_data_are_what_their_script_makes(run_script, tmp_path):
    run_script("make_data.py", tmp_path)
    for name in ("ozone_complete.csv", "simulated.csv"):
        pd.testing.assert_frame_equal(
            pd.read_csv(tmp_path / name), pd.read_csv(JOBS / "data" / name)
        )
    for made in (tmp_path / "regions").iterdir():
        files = made, JOBS / "data" / "regions" / made.name
        pd.testing.assert_frame_equal(*(pd.read_csv(each, sep=" ") for each in files))


@pytest.mark.slow
def test_the_driver_script(run_script, tmp_path):
    assert "Predicted" in run_script("driver.py", "crime.h5")
    printed = reference("thesis_tables.csv").query("table == '6.8b' and prior == 'robust'")
    inclusion = cbf.load(tmp_path / "crime.h5").inclusion[printed.terms]
    assert list(inclusion) == pytest.approx(list(printed.value), abs=6e-4)


@pytest.mark.slow
def test_the_thesis_script(run_script, tmp_path):
    run_script("thesis.py", "made", "curves", "hald")
    folder = tmp_path / "made"
    figures = {path.stem.removeprefix("figure-") for path in folder.glob("*.png")}
    assert figures == {"5.1", "5.2", "5.3", "5.4", "5.5", "6.1", "6.2"}
    assert "\nx1 + x2 & $0.54" in (folder / "table-6.3a.tex").read_text()
    both = pd.read_csv(folder / "hald-beside-printed.csv")
    assert len(both) == 108
    assert list(both.ours) == pytest.approx(list(both.printed), abs=6e-4)


def test_the_sensitivity_to_b_is_as_section_5_3_describes():
    ratio = runpy.run_path(str(JOBS / "thesis.py"))["sensitivity_to_b"]
    assert ratio(1 / 2, 1, np.array([1, 100])) == pytest.approx([1, 11.87], abs=0.01)
    assert ratio(1 / 2, 0.001, np.array([100])) == pytest.approx([1.4], abs=0.05)
