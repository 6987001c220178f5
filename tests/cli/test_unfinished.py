"""A stopped sampled run shows its estimate so far, and goes on to another precision."""

import json
from pathlib import Path

import numpy as np
import pytest

import clusterbf as cbf
from clusterbf.engines.mcmc import effort
from clusterbf.engines.mcmc.job import McmcJob
from clusterbf.run.checkpoints import Checkpoints
from clusterbf.run.job import Round
from tests.run.analyses import LIGHT_FLAGS

FORMULA = "y ~ x1 + x2 + x3 + x4 + x5 + x6 + x7 + x8"
RUN = "run", "data.csv", f"--formula={FORMULA}", "--method=sample", "--no-average", "--out=out.h5"
OUT_OF_REACH = "--precision=1e-4"


def stop_once_there_is_an_estimate(clusterbf):
    def advance_and_stop(store, round):
        advance(store, round)
        if round.job.provisional(round.before):
            raise KeyboardInterrupt

    advance = Checkpoints.advance
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoints, "advance", advance_and_stop)
        patch.setattr(effort, "fewest_scans", lambda *_: 24)  # So that one round is not enough.
        assert clusterbf(*RUN, OUT_OF_REACH).status == 130


def stop_as_the_first_round_ends(clusterbf, *command):
    def stop(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Round, "following", stop)
        assert clusterbf(*command).status == 130


def assert_within_errors(document):
    (found,) = document["posteriors"]
    exact = cbf.fit(FORMULA, "data.csv", average=False).inclusion
    errors = np.array(list(found["inclusion_se"].values()))
    assert (abs(list(found["inclusion"].values()) - exact) < 5 * errors + 1e-6).all()


def files():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*")}


def test_a_stopped_run_is_shown_and_ends_at_once_under_a_coarser_precision(clusterbf, monkeypatch):
    stop_once_there_is_an_estimate(clusterbf)
    Path("out.h5.checkpoints/lock").unlink(missing_ok=True)
    before = files()
    assert clusterbf("show", "out.h5").out.startswith("UNFINISHED")
    so_far = json.loads(clusterbf("show", "out.h5", "--json").out)
    assert (so_far["unfinished"], so_far["posteriors"][0]["converged"]) == (True, False)
    assert_within_errors(so_far)
    assert "UNFINISHED" in clusterbf("export", "out.h5", "inclusion").err
    with pytest.warns(cbf.ReliabilityWarning, match="UNFINISHED"):
        assert cbf.load("out.h5").to_dict()["posteriors"] == so_far["posteriors"]
    assert files() == before

    for other in "--seed=1", "--top=3", "--prior=bic":
        assert "other data or settings" in clusterbf(*RUN, "--precision=0.05", other).err
    monkeypatch.setattr(McmcJob, "worker", lambda *_: pytest.fail("It is precise enough."))
    done = json.loads(clusterbf(*RUN, "--precision=0.05", "--json").out)
    assert (done["settings"]["precision"], done["posteriors"][0]["converged"]) == (0.05, True)
    assert done["posteriors"][0]["inclusion"] == so_far["posteriors"][0]["inclusion"]
    assert "precision was changed" in " ".join(done["notes"])
    assert "already holds" in clusterbf(*RUN, "--precision=0.05").err


def test_a_finer_precision_goes_on_from_a_stopped_run_but_not_from_a_finished_one(clusterbf):
    stop_as_the_first_round_ends(clusterbf, *RUN, "--precision=0.05")
    refused = clusterbf("show", "out.h5")
    assert (refused.status, refused.out) == (2, "")
    assert "no estimate until a round after their warm-up" in refused.err

    done = clusterbf(*RUN, "--precision=0.01", "--json")
    assert "Resuming" in done.err
    found = json.loads(done.out)
    assert max(found["posteriors"][0]["inclusion_se"].values()) <= 0.01
    assert_within_errors(found)

    coarser = clusterbf(*RUN, "--precision=0.02", "--json")
    assert coarser.out == done.out
    assert "finer --precision 0.01" in coarser.err
    finer = clusterbf(*RUN, "--precision=0.005")
    assert finer.status == 2
    assert "finished with --precision 0.01" in finer.err
    stop_as_the_first_round_ends(clusterbf, *RUN, "--precision=0.005", "--force")
    shown = clusterbf("show", "out.h5", "--json")
    assert shown.out == done.out
    assert "to be replaced" in shown.err


def test_a_stopped_enumeration_has_no_estimate(clusterbf):
    stop_as_the_first_round_ends(clusterbf, "run", "data.csv", *LIGHT_FLAGS, "--out=out.h5")
    refused = clusterbf("show", "out.h5")
    assert refused.status == 2
    assert "An enumeration has no estimate" in refused.err
