"""Summary statistics and batches, from the command line."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest

import clusterbf as cbf
from tests.genotypes import Region


@pytest.fixture
def regions(clusterbf):
    Path("in").mkdir()
    for seed, name in enumerate("ab"):
        Region.simulated(2000, 12, seed=seed).write(f"in/{name}")
    Path("in/regions.tsv").write_text("name\tdata\tld\na\ta.z\ta.ld\n=b\tb.z\tb.ld\nc\tc.z\tb.ld\n")


def alone(name):
    return cbf.fit_summary(f"in/{name}.z", f"in/{name}.ld", 2000)


def test_one_region_from_flags_or_a_job_file(clusterbf, regions):
    Path("in/job.toml").write_text('data = "a.z"\nld = "a.ld"\nn = 2000\nmismatch = "drop"\n')
    for arguments in ["in/job.toml"], ["in/a.z", "--ld=in/a.ld", "--n=2e3"]:
        document = json.loads(clusterbf("run", *arguments, "--json", "--out=a.h5", "--force").out)
        assert document["posteriors"] == alone("a").to_dict()["posteriors"]
    sets = pd.read_csv(io.StringIO(clusterbf("export", "a.h5", "credible_sets", "--level=0.9").out))
    assert list(sets["terms"]) == list(alone("a").credible_sets(0.9)["terms"].map(" + ".join))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run in/a.z --ld=in/a.ld", "need the sample size"),
        ("run in/a.z --n=100", "Give --ld too"),
        ("run in/a.z --ld=in/a.ld --n=2000 --out=in/a.ld --force", "--out is the LD file"),
        ("run --formula=y~.", "no data file"),
        ("run --batch=in/regions.tsv --precision=7", "--precision takes"),
        ("export data.csv errors", "of a whole batch"),
    ],
)
def test_bad_commands(arguments, message, clusterbf, regions):
    done = clusterbf(*arguments.split())
    assert (done.status, done.out) == (2, "")
    assert message in done.err


def test_a_batch_with_a_failure_writes_its_file_and_exits_with_1(clusterbf, regions):
    command = "run", "--batch=in/regions.tsv", "--n=2000", "--out=all.h5"
    done = clusterbf(*command)
    assert done.status == 1
    assert done.out.startswith("3 analyses: 2 finished, 1 failed.")
    assert "- c: There is no file" in done.out
    assert clusterbf("show", "all.h5") == (0, done.out, "")
    assert "1 analysis failed" in clusterbf("status", "all.h5").out
    assert list(json.loads(clusterbf("show", "all.h5", "--json").out)["errors"]) == ["c"]

    def exported(*arguments):
        return pd.read_csv(io.StringIO(clusterbf("export", "all.h5", *arguments).out))

    assert list(exported("errors")["analysis"]) == ["c"]
    assert set(exported("credible_sets")["analysis"]) == {"a", "'=b"}
    assert list(exported("inclusion")) == ["analysis", "term", "inclusion", "inclusion_se"]
    assert list(exported("inclusion")["inclusion"][12:]) == pytest.approx(
        list(alone("b").inclusion)
    )
    assert len(exported("coefficients", "--analysis=a")) == 13
    assert clusterbf("show", "all.h5", "--analysis=a").out.strip() == alone("a").summary()
    assert "--analysis NAME" in clusterbf("report", "all.h5").err
    assert "The analysis c failed" in clusterbf("show", "all.h5", "--analysis=c").err

    Path("in/c.z").write_text(Path("in/b.z").read_text())
    assert clusterbf(*command).status == 0
    assert list(cbf.load("all.h5")) == ["a", "=b", "c"]


def test_responses(clusterbf):
    done = clusterbf("run", "data.csv", "--responses=y + x1?", "--formula=~ .", "--json")
    table = pd.DataFrame(json.loads(done.out)["inclusion"])
    assert list(table["analysis"].unique()) == ["y", *(f"x1{j}" for j in range(6))]
    assert set(table["term"]) == {f"x{j}" for j in range(10)}
