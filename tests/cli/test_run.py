import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from clusterbf import load
from clusterbf.cli.parameters import RUN_OPTIONS
from tests.builders import JOBS, ROOT, chunked_table
from tests.run.analyses import LIGHT_FLAGS, assert_light_right

JOB = 'data = "../data.csv"\nformula = "y ~ x1 + x2 + x3"\n'


def write_job(text):
    Path("jobs").mkdir()
    Path("jobs/job.toml").write_text(text)
    return "jobs/job.toml"


def test_json_is_alone_on_standard_output(clusterbf):
    done = clusterbf("run", "data.csv", *LIGHT_FLAGS, "--json", "--out=out.h5")
    assert done.status == 0
    assert_light_right(done.out)
    assert "65,536 models" in done.err
    assert clusterbf("show", "out.h5", "--json").out == done.out


def test_the_default_is_a_summary(clusterbf):
    done = clusterbf("run", JOBS / "hald.toml")
    assert done.status == 0
    assert "x1" in done.out
    assert "robust" in done.out


def test_paths_are_relative_to_the_job_file_and_the_command_line_wins(clusterbf):
    keys = 'out = "out.h5"\nprior = ["bic", "ric"]\nmax-size = 2\ntop = 2\naverage = true\n'
    job = write_job(f'\ufeff{JOB}{keys}json = true\npartition = "for submit"')
    found = json.loads(clusterbf("run", job, "--prior=JZS", "--top=ALL", "--no-average").out)
    (posterior,) = found["posteriors"]
    assert (posterior["prior"], found["models"], len(posterior["top"])) == ("zellner-siow", 7, 7)
    assert not posterior.get("coefficients")
    assert Path("jobs/out.h5").exists()


def test_a_zero_on_the_command_line_wins_too(clusterbf):
    job = write_job(f'{JOB}tolerance = 0.5\nscheduler = "absent.json"')
    assert clusterbf("run", job, "--tolerance=0", "--backend=threads", "--out=o.h5").status == 0
    assert load("o.h5").problem.tolerance == 0


@pytest.mark.parametrize(
    "given", ["[1, 2, 3, 4]", "{x1 = 0.9, x2 = 0.5, x3 = 0.1}", '["uniform", [1, 2, 3, 4]]']
)
def test_a_job_file_takes_every_form_of_model_prior(clusterbf, given):
    done = clusterbf("run", write_job(f"{JOB}model_prior = {given}"), "--json", "--no-average")
    assert len(json.loads(done.out)["posteriors"]) == 1 + ("uniform" in given)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        pytest.param(JOB + "prior = " + "[" * 3000 + "]" * 3000, "too deeply", id="deep list"),
        pytest.param(JOB + "prior" + ".a" * 900 + " = 1", "too deeply", id="deep table"),
        pytest.param(JOB + "prior = 0x" + "f" * 5000, "digits", id="long number"),
        (JOB + "weights = {a = 1}", "'weights' takes a column"),
        (JOB + "missing = true", "'missing' takes a code"),
        (JOB + 'out = "a\\u0000b"', "null character"),
        (JOB + 'priors = "bic"', "Did you mean 'prior'"),
        (JOB + 'workers = "two"', "'workers' takes a whole number"),
        (JOB + "workers = true", "'workers' takes a whole number"),
        (JOB + "cpus = 0", "'cpus' takes a whole number"),
        (JOB + "out = 3", "'out' takes text"),
        (JOB + 'force = "no"', "true or false"),
        (JOB + "prior = [1]", "'prior' takes"),
        (JOB + "max_size = 1\nmax-size = 2", "twice"),
        (JOB + "prior = bic", "not valid TOML"),
        (JOB + 'out = "job.toml"\nforce = true', "is the job file"),
        ('formula = "y ~ ."', "names no data"),
        ('data = "../data.csv"', "no formula"),
        ('data = "absent.csv"\nformula = "y ~ ."', "absent.csv"),
    ],
)
def test_a_bad_job_file_gets_one_message(clusterbf, text, said):
    done = clusterbf("run", write_job(text))
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert said in done.err


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--prior=robsut", "robust"),
        ("--formula=y ~ x111", "x11"),
        ("--top=many", "top"),
        ("--top=-1", "top"),
        ("--out=absent/out.h5", "Can't write"),
        ("--out=.", "--out"),
        ("--workers=two", "--workers"),
    ],
)
def test_a_bad_option_exits_with_2(clusterbf, flag, said):
    done = clusterbf("run", "data.csv", "--formula=y ~ .", flag)
    assert (done.status, done.out) == (2, "")
    assert said in done.err


@pytest.mark.parametrize(
    ("change", "flag", "said"),
    [
        (lambda data: data.assign(y=1), "--top=5", "constant"),
        (lambda data: data.assign(y=data.x1 - data.x2), "--top=5", "exactly by x1, x2"),
        (lambda data: data.assign(x3=data.x3.mask(data.index == 4, np.inf)), "--top=5", "x3"),
        (lambda data: data, "--formula=y ~ (x0+x1+x2+x3+x4+x5+x6+x7+x8)^2", "memory"),
    ],
)
def test_bad_data_exits_with_2_and_leaves_nothing(clusterbf, change, flag, said):
    change(chunked_table()).to_csv("data.csv", index=False)
    done = clusterbf("run", "data.csv", "--formula=y ~ .", "--top=all", "--out=out.h5", flag)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert said in done.err
    assert list(Path().iterdir()) == [Path("data.csv")]


@pytest.mark.parametrize("verb", ["run", "submit", "compile"])
def test_a_misspelt_family_is_refused_before_the_data_are_read(clusterbf, verb):
    job = write_job('data = "absent.csv"\nformula = "y ~ ."\nfamily = "binomal"')
    for arguments in [job], ["absent.csv", "--formula=y ~ .", "--family=Binomal"]:
        done = clusterbf(verb, *arguments)
        assert (done.status, done.err.count("\n")) == (2, 1)
        assert "--family" in done.err
        assert "Did you mean 'binomial'" in done.err


def test_help_gives_the_declared_defaults(clusterbf):
    text = " ".join(clusterbf("submit", "--help").out.split())
    for default in "robust", "1000", "0.005", "60", "10":
        assert f"Default: {default}." in text


def test_a_file_that_can_not_be_read_ends_the_run_with_a_message(clusterbf):
    Path("out.h5.checkpoints/plan-0.h5").mkdir(parents=True)
    done = clusterbf("run", "data.csv", "--formula=y ~ x1", "--out=out.h5")
    assert done.status == 1
    assert "Is a directory: 'out.h5.checkpoints/plan-0.h5'" in done.err


def test_not_even_force_writes_over_the_data(clusterbf):
    before = Path("data.csv").read_bytes()
    done = clusterbf("run", "data.csv", "--formula=y ~ x1", "--out=./data.csv", "--force")
    assert (done.status, Path("data.csv").read_bytes()) == (2, before)


@pytest.mark.slow
def test_a_name_that_starts_with_a_tilde_is_a_name(clusterbf):
    Path("~$copy.csv").write_bytes(Path("data.csv").read_bytes())
    assert (
        clusterbf("run", "~$copy.csv", "--formula=y ~ x1", "--no-average", "--out=~$run.h5").status
        == 0
    )
    assert clusterbf("report", "~$run.h5").status == 0
    assert Path("~$run.html").exists()


def test_codes_for_missing_values_are_a_note_and_no_warning(clusterbf, recwarn):
    table = chunked_table()
    table.loc[[0, 1], "x1"], table.loc[2, "x2"] = -999, 99
    table.to_csv("data.csv", index=False)
    run = "run", "data.csv", "--formula", "y ~ x1 + x2", "--no-average"
    assert "--missing x1=-999" in clusterbf(*run).err
    flags = clusterbf(*run, "--missing", "-999", "--missing", "x2=99")
    job = clusterbf("run", write_job(JOB + "missing = {x1 = -999, x2 = [99]}"))
    assert all("Dropped 3 of 50 rows" in done.out for done in (flags, job))
    assert not recwarn


def test_every_option_is_documented():
    page = (ROOT / "docs/reference/command-line.md").read_text()
    flags = [
        f"`{option.flag}" for group in RUN_OPTIONS for option in group.options() if option.help
    ]
    assert [flag for flag in flags if flag not in page] == []


@pytest.mark.parametrize(
    ("arguments", "heavy"),
    [
        (["--help"], {"numpy", "pandas", "rich.console"}),
        pytest.param(
            ["run", "jobs/hald.toml"],
            {"matplotlib", "distributed", "mpi4py", "scipy.stats"},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            ["show", "tests/stored/hald_version1.h5"],
            {"numba", "formulaic", "matplotlib"},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_command_imports_no_heavy_library_that_it_does_not_use(arguments, heavy):
    command = [sys.executable, "-X", "importtime", "-m", "clusterbf", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not heavy & imported
