import io
import json
import subprocess
import sys

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from typer.testing import CliRunner

from clusterbf.cli import app
from tests.builders import fit, table


@pytest.fixture(scope="module")
def result():
    return fit(table(), prior=["robust", "bric"])


@pytest.fixture(scope="module")
def saved(result, tmp_path_factory):
    result.save(path := tmp_path_factory.mktemp("saved") / "run.h5")
    return path


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_show(result, saved):
    assert invoke("show", saved).stdout == result.summary() + "\n"
    assert json.loads(invoke("show", saved, "--json").stdout) == result.to_dict()
    shown = invoke("show", saved, "--json", "--prior", "bric", "--model-prior", "PMD")
    assert json.loads(shown.stdout) == result.under("bric", "uniform").to_dict()


def test_predict_prints_csv(result, saved, tmp_path):
    new, path = table(n=4, seed=1), tmp_path / "new.csv"
    new[new.columns[::-1]].to_csv(path, sep=";", decimal=",", index=False)
    printed = pd.read_csv(io.StringIO(invoke("predict", saved, path).stdout))
    assert list(printed) == ["mean", "sd", "lower", "upper", "outside_span"]
    assert_frame_equal(printed, result.predict(new))
    options = "--model", "best", "--level", 0.5, "--seed", 3, "--draws", 99, "--prior", "bric"
    printed = pd.read_csv(io.StringIO(invoke("predict", saved, path, *options).stdout))
    assert_frame_equal(printed, result.under("bric").predict(new, "best", 0.5, count=99, seed=3))
    assert invoke("predict", saved, path, "--no-intervals").stdout.startswith("mean,sd,outside")


def test_predict_notes_missing_values_apart_from_the_csv(saved, tmp_path):
    new = table(n=3, seed=1)
    new.loc[1, "x0"] = None
    new.to_csv(tmp_path / "new.csv", index=False)
    done = invoke("predict", saved, tmp_path / "new.csv")
    assert pd.read_csv(io.StringIO(done.stdout))["mean"].isna().tolist() == [False, True, False]
    assert "1 of the 3 rows" in done.stderr


def test_bad_input_exits_with_2_and_one_message(clusterbf, saved, tmp_path):
    new = tmp_path / "new.csv"
    table().drop(columns="x3").to_csv(new, index=False)
    for arguments, cause in [(["predict", saved, new], "x3"), (["show", new], "not a clusterbf")]:
        done = clusterbf(*arguments)
        assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
        assert cause in done.err


@pytest.mark.slow
def test_weights_stay_with_their_rows_past_an_empty_one(result, saved, tmp_path):
    new = table(n=3, seed=1).assign(w=[1.0, 2.0, 9.0])
    new.loc[1] = None
    new.to_csv(tmp_path / "new.csv", index=False)
    printed = invoke("predict", saved, tmp_path / "new.csv", "--weights", "w").stdout
    assert_frame_equal(pd.read_csv(io.StringIO(printed)), result.predict(new, weights=[1, 1, 9]))


@pytest.mark.slow
def test_predict_notes_the_weights_that_it_was_not_given(clusterbf):
    data = table().assign(w=range(1, 31))
    data.to_csv("new.csv", index=False)
    fit(data, weights="w").save("run.h5")
    assert "weighted by w" in clusterbf("predict", "run.h5", "new.csv").err
    assert clusterbf("predict", "run.h5", "new.csv", "--weights", "w").err == ""


@pytest.mark.slow
def test_every_command_can_accept_a_larger_bound_as_the_refusal_advises(clusterbf):
    data = table(n=200, p=16)
    data["y"] += data[[f"x{j}" for j in range(9)]].sum(axis=1) * 0.6
    fit(data, tolerance=1e-4, average=False).save("run.h5")
    for command in (["show"], ["export", "inclusion"], ["report"]):
        arguments = command[0], "run.h5", *command[1:], "--model-prior", "bernoulli(0.1)"
        assert "--tolerance" in clusterbf(*arguments).err
        assert clusterbf(*arguments, "--tolerance", 0.5).status == 0


@pytest.mark.slow
def test_show_does_not_import_the_formula_library(saved):
    command = [sys.executable, "-X", "importtime", "-m", "clusterbf", "show", saved]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " pandas\n" in imported
    assert " formulaic\n" not in imported
