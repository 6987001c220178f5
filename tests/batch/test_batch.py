"""Batches: each analysis gives what it gives alone, and a resume repeats nothing that finished."""

import os
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import clusterbf as cbf
from clusterbf.batch import job, spool
from clusterbf.batch.worker import BatchWorker
from tests.builders import fit, frame, outcome_table, reloaded, survival_table, table
from tests.comparing import assert_same
from tests.genotypes import Region

pytestmark = pytest.mark.filterwarnings("ignore::clusterbf.ReliabilityWarning")


def fit_many(analyses=None, **options):
    return cbf.fit_many(analyses, **{"quiet": True, "workers": 1} | options)


@pytest.fixture
def ran(monkeypatch):
    """The names of the analyses that start in this process. One in `ran.stop_at` is interrupted."""

    class Names(list):
        stop_at = None

    names, entry = Names(), BatchWorker.entry

    def recording(self, number, metadata, stop):
        if metadata.name == names.stop_at:
            raise KeyboardInterrupt
        names.append(metadata.name)
        return entry(self, number, metadata, stop)

    monkeypatch.setattr(BatchWorker, "entry", recording)
    return names


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """It has a.csv to f.csv, each smaller than the last, and batch.csv, which lists them."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("abcdef"):
        table(60 - 5 * seed, 5, seed).to_csv(f"{name}.csv", index=False)
    Path("batch.csv").write_text("name,data\n" + "".join(f"{n},{n}.csv\n" for n in "abcdef"))
    return tmp_path


def resume(**options):
    return fit_many("batch.csv", **{"formula": "y ~ .", "out": "all.h5"} | options)


def assert_as_alone(found, alone):
    """In all that is reported, but for rounding."""

    def flat(node, path=""):
        if not isinstance(node, dict | list):
            return {path: node}
        items = node.items() if isinstance(node, dict) else enumerate(node)
        return {k: v for key, child in items for k, v in flat(child, f"{path}/{key}").items()}

    assert flat(found.to_dict()) == {
        path: pytest.approx(value, rel=1e-8, abs=1e-10) if isinstance(value, float) else value
        for path, value in flat(alone.to_dict()).items()
    }


def test_every_kind_of_analysis_gives_what_it_gives_alone():
    (z, ld, n), data = Region.simulated(2000, 12).statistics, table(50, 6)
    formulas = {
        "linear": {"formula": "y ~ .", "data": data, "prior": ["robust", "bic"]},
        "diluted": {"formula": "y ~ .", "data": data, "dilution": 1},
        "sampled": {"formula": "y ~ .", "data": data, "method": "sample", "precision": 0.02},
        "logistic": {"formula": "y ~ .", "data": outcome_table(90, [1, 0]), "family": "binomial"},
        "cox": {"formula": "Surv(time, status) ~ .", "data": survival_table(80, [1, 0])},
    }
    arrays = {"X": data.to_numpy()[:, :-1], "y": data["y"].to_numpy(), "intercept": False}
    results = fit_many(formulas | {"arrays": arrays, "z": {"z": z, "ld": ld, "n": n}}, top=20)
    alone = {name: cbf.fit(**options, top=20) for name, options in formulas.items()}
    alone |= {"arrays": cbf.fit_arrays(**arrays, top=20), "z": cbf.fit_summary(z, ld, n, top=20)}
    assert (list(results), results.errors) == (list(alone), {})
    for name, expected in alone.items():
        assert_as_alone(results[name], expected)
        rows = results.inclusion.query("analysis == @name").set_index("term")
        assert rows["inclusion"].to_dict() == pytest.approx(expected.inclusion.to_dict())
        assert list(rows["inclusion_se"]) == pytest.approx(list(expected.inclusion_se))
    assert results["linear"].predict(data).equals(alone["linear"].predict(data))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"average": False}, {}, {"max_size": 2}])
def test_a_wide_result_is_abridged_and_reports_the_same(options, tmp_path):
    region = Region.simulated(300, 700, z=(9, -8))
    given = {"X": region.X, "y": region.y, "precision": 0.02, **options}
    found = fit_many({"wide": given}, out=tmp_path / "all.h5")["wide"]
    alone = cbf.fit_arrays(**given, out=tmp_path / "alone.h5", quiet=True)
    assert (tmp_path / "all.h5").stat().st_size < (tmp_path / "alone.h5").stat().st_size / 3
    assert_as_alone(found, alone)
    assert_as_alone(reloaded(found, tmp_path), alone)
    assert list(found.credible_sets(0.99)["terms"]) == list(alone.credible_sets(0.99)["terms"])
    best = list(alone.credible_sets()["terms"][0])
    assert found.any_of(best) == pytest.approx(alone.any_of(best), abs=0.02)
    assert "Credible sets" in cbf.export.to_html(found)
    with pytest.raises(cbf.InputError, match="Run this analysis alone"):
        found.draws() if found.settings["method"] == "sample" else cbf.plots.density(found)


def test_one_bad_analysis_stops_no_other(folder, monkeypatch):
    Path("b.csv").unlink()
    analyses = {name: {"data": f"{name}.csv"} for name in "abcd"}
    analyses["c"]["precision"] = "fine"
    analyses["d"]["data"] = pd.DataFrame({"y": [1, 2, 4], "x": ["a", 1, None]})
    with pytest.warns(cbf.ReliabilityWarning, match="3 analyses had errors"):
        results = fit_many(analyses, formula="y ~ .")
    assert (list(results), list(results.errors)) == (["a"], ["b", "c", "d"])
    assert "There is no file" in results.errors["b"]
    assert set(results.inclusion["analysis"]) == {"a"}
    with pytest.raises(KeyError, match=r"The analysis c failed\. --precision takes"):
        results["c"]
    monkeypatch.setattr(BatchWorker, "job", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in fit_many(analyses).errors["a"]


def test_a_resume_runs_only_what_failed_or_is_new(folder, ran):
    Path("c.csv").rename("c.away")
    assert list(resume().errors) == ["c"]
    assert ran == list("abdefc")  # The largest files first.
    Path("c.away").rename("c.csv")
    os.utime("a.csv", (0, 0))
    with open("batch.csv", "a") as file:
        file.write("again,a.csv\n")
    ran.clear()
    results = resume()
    assert (ran, list(results), results.errors) == (["again", "c"], [*"abcdef", "again"], {})
    for name in "abcdef":
        assert_same(results[name], fit(f"{name}.csv"), 1e-12)
    ran.clear()
    assert (len(resume()), ran) == (7, [])
    assert (len(resume(prior="robust", mismatch="stop", seed=0)), ran) == (7, [])
    assert (len(resume(force=True)), len(ran)) == (7, 7)
    assert not Path("all.h5.checkpoints").exists()


def test_relabelled_variants_are_other_data(folder):
    z = pd.Series([7, 2, 0.4], list("abc"))
    given = {"ld": np.eye(3), "n": 5000, "out": "all.h5"}
    fit_many({"region": {"z": z}}, **given)
    with pytest.raises(cbf.InputError, match="other data or settings: region"):
        fit_many({"region": {"z": z.set_axis(list("cba"))}}, **given)


def test_flips_can_be_dropped_on_a_resume(folder, ran):
    z, ld, n = Region.simulated(5000, 60).statistics
    flipped = np.where(np.arange(60) == np.argsort(-np.abs(z))[1], -z, z)
    given = {"analyses": {"sound": {"z": z}, "flipped": {"z": flipped}}, "ld": ld, "n": n}
    given |= {"max_size": 2, "out": "all.h5"}
    assert list(fit_many(**given).errors) == ["flipped"]
    ran.clear()
    assert (len(fit_many(**given, mismatch="drop")), ran) == (2, ["flipped"])
    with pytest.raises(cbf.InputError, match=r"other data or settings: flipped\. "):
        fit_many(**given, mismatch="keep")


@pytest.mark.parametrize("in_memory", [False, True])
def test_one_response_can_be_corrected(in_memory, folder, ran):
    def run(data):
        data.to_csv("genes.csv", index=False)
        source = data if in_memory else "genes.csv"
        return fit_many(data=source, responses="y + x0", formula="~ .", out="all.h5")

    data = table(40, 4)
    assert list(run(data.assign(y=1.0)).errors) == ["y"]
    ran.clear()
    assert (list(run(data)), ran) == (["y", "x0"], ["y"])
    for column, changed in {"y": "y", "x1": "x0, y"}.items():
        with pytest.raises(cbf.InputError, match=rf"other data or settings: {changed}\. "):
            run(data.assign(**{column: data[column] ** 2}))


def test_a_stopped_batch_resumes_after_a_correction(folder, ran):
    good, ran.stop_at = Path("b.csv").read_text(), "e"
    Path("b.csv").write_text(good.replace("y", "w"))
    with pytest.raises(KeyboardInterrupt):
        resume()
    with pytest.raises(cbf.InputError, match="batch that has not finished"):
        cbf.load("all.h5")
    with pytest.raises(cbf.InputError, match="batch that has not finished"):
        fit("a.csv", out="all.h5")
    with pytest.raises(cbf.InputError, match=r"Can't join|no scheduler"):
        resume(scheduler="absent.json", workers=None)
    Path("b.csv").write_text(good)
    ran.clear()
    ran.stop_at = None
    assert (list(resume()), ran) == (list("abcdef"), list("bef"))


@pytest.mark.parametrize("damage", [lambda log: log[:-9], lambda log: log[:-9] + bytes(9)])
def test_a_damaged_record_is_computed_again(damage, folder, ran):
    ran.stop_at = "e"
    with pytest.raises(KeyboardInterrupt):
        resume()
    (log,) = Path("all.h5.checkpoints").glob("output-*")
    *_, last = spool.logged(log.parent)
    log.write_bytes(damage(log.read_bytes()))
    ran.clear()
    ran.stop_at = None
    assert (list(resume()), ran) == (list("abcdef"), [last.metadata.name, "e", "f"])


def test_finished_work_is_never_replaced_unasked(folder):
    before = resume()["a"].inclusion
    for options in {"prior": "bic"}, {"always": "x0"}:
        with pytest.raises(cbf.InputError, match="holds 6 analyses that this batch lacks"):
            resume(**options)
    shutil.copy("b.csv", "a.csv")
    with pytest.raises(cbf.InputError, match=r"other data or settings: a\. "):
        resume()
    with pytest.raises(cbf.InputError, match="holds the results of a batch"):
        fit("a.csv", out="all.h5")
    fit("a.csv", out="one.h5")
    with pytest.raises(cbf.InputError, match="not the file of a batch"):
        resume(out="one.h5")
    for own in "c.csv", "batch.csv":
        with pytest.raises(cbf.InputError, match="--out is"):
            resume(out=own, force=True)
    opened = cbf.load("all.h5")
    assert opened["a"].inclusion.equals(before)
    assert_same(resume(force=True)["a"], fit("b.csv"), 1e-12)
    with pytest.raises(cbf.InputError, match="has changed since it was opened"):
        opened["a"]


def test_the_cells_of_a_table_are_job_file_keys(folder):
    Path("sub").mkdir()
    Path("sub/batch.csv").write_text(
        "My analyses\n\n"
        "Name;Data;Prior;max-size;Average;Precision;Method\n"
        '007;../a.csv;["bic", "robust"];2;FALSE;;\n'
        ";;;;;;\n"
        "1e3;../b.csv;;;;0,02;sample\n"
    )
    results = fit_many("sub/batch.csv", formula="y ~ .", prior="g(10)", max_size=3)
    assert (list(results), results.errors) == (["007", "1e3"], {})
    first, second = (result.settings for result in results.values())
    assert (first["priors"], first["max_size"], first["average"]) == (["bic", "robust"], 2, False)
    assert (second["priors"], second["max_size"], second["precision"]) == (["g(10)"], 3, 0.02)
    as_frame = pd.DataFrame({"name": [1, 2], "data": "a.csv", "max_size": [2, None]})
    sizes = {n: r.settings["max_size"] for n, r in fit_many(as_frame, formula="y ~ .").items()}
    assert sizes == {"1": 2, "2": 5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data,top\na.csv,1\n", "needs the column name"),
        ("name,data\na,a.csv\na,b.csv\n", "a name of its own"),
        ("name,data\na,a.csv\n,b.csv\n", "no name in row 2"),
        ("name,data,priors\na,a.csv,bic\n", "Did you mean 'prior'"),
        ("name,data,out\na,a.csv,a.h5\n", "out is an option of the whole batch"),
        ("name,max-size,max_size\na,1,2\n", "twice"),
    ],
)
def test_a_bad_table_is_refused_whole(text, message, folder):
    Path("batch.csv").write_text(text)
    with pytest.raises(cbf.InputError, match=message):
        resume()
    assert not list(folder.glob("all.h5*"))


def test_the_file_is_plain_hdf5_and_damage_shows(folder):
    results = resume()
    with h5py.File("all.h5") as file:
        assert list(file["analyses/name"].asstr()) == list("abcdef")
        rows = slice(*file["analyses/rows"][1:3])
        assert list(file["inclusion/term"].asstr()[rows]) == list(results["b"].terms)
        assert list(file["inclusion/inclusion"][rows]) == list(results["b"].inclusion)
        start = file["state"].id.get_chunk_info(0).byte_offset
    with open("all.h5", "r+b") as file:
        file.seek(start + 100)
        file.write(b"damage")
    with pytest.raises(cbf.InputError, match="damaged"):
        cbf.load("all.h5")["a"]


def test_a_batch_in_memory_can_be_saved_and_sent(folder):
    results = resume(out=None)
    results.save("later.h5")
    with pytest.raises(cbf.InputError, match="exists"):
        results.save("a.csv")
    for copy in cbf.load("later.h5"), pickle.loads(pickle.dumps(results)):
        assert copy.inclusion.equals(results.inclusion)


def test_sets_of_all_the_analyses():
    regions = {str(seed): Region.simulated(500, 10, seed=seed) for seed in range(2)}
    results = fit_many(
        {name: {"data": frame(*r[:2])} for name, r in regions.items()}, formula="y ~ ."
    )
    sets = results.credible_sets(level=0.9)
    for name, region in regions.items():
        expected = fit(frame(*region[:2])).credible_sets(level=0.9)
        assert list(sets["terms"][sets["analysis"] == name]) == list(expected["terms"]) != []


@pytest.mark.slow
def test_child_processes_give_what_threads_give(folder, ran, monkeypatch):
    monkeypatch.setattr(job, "PROCESS_SECONDS", 0)
    results = resume(workers=2)
    assert not ran
    assert np.array_equal(results.inclusion, resume(out=None).inclusion)
