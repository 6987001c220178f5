"""Results that release 0.1.0 wrote give the answers that it gave. `write.py` made both."""

import json
import re
import shutil

import h5py
import numpy as np
import pytest

import clusterbf as cbf
from clusterbf.priors import names
from tests.posterior.drawing import quick
from tests.stored.answers import HERE, answers, assert_alike, rows

FOLDER = HERE / "version1"
NAMES = sorted(path.stem for path in FOLDER.glob("*.json"))


def said(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def assert_answers_as_said(result, name):
    """The summary's wording may change, but it still has every number that it had."""
    found, expected = answers(result), said(name)
    now, then = (
        set(re.findall(r"-?\d+\.\d+(?:e[-+]\d+)?", " ".join(each.pop("summary"))))
        for each in (found, expected)
    )
    assert then and then <= now
    assert_alike(found, expected)


def test_no_fixture_is_lost():
    assert len(NAMES) == 14


@pytest.mark.parametrize(
    "name", quick(NAMES, *sorted(set(NAMES) - {"priors", "tolerance", "model_priors"}))
)
def test_it_answers_as_it_did(name):
    assert_answers_as_said(cbf.load(FOLDER / f"{name}.h5"), name)


@pytest.mark.parametrize("name", quick(NAMES, "factors"))
def test_it_answers_the_same_once_saved_again(name, tmp_path):
    cbf.load(FOLDER / f"{name}.h5").save(tmp_path / "again.h5")
    assert_answers_as_said(cbf.load(tmp_path / "again.h5"), name)


@pytest.mark.slow
@pytest.mark.parametrize("saved_again", [False, True])
def test_its_priors_do_not_follow_today_s_definitions(saved_again, tmp_path, monkeypatch):
    path = FOLDER / "priors.h5"
    if saved_again:
        cbf.load(path).save(path := tmp_path / "again.h5")
    monkeypatch.setattr(names, "_definition", lambda *_: ("fixed", {"g": 2}))
    assert_answers_as_said(cbf.load(path), "priors")


def test_h5py_finds_every_path_that_it_found_with_the_same_values(tmp_path):
    cbf.load(FOLDER / "weak_heredity.h5").save(tmp_path / "again.h5")
    with h5py.File(FOLDER / "weak_heredity.h5") as old, h5py.File(tmp_path / "again.h5") as new:
        paths = []
        old.visit(paths.append)
        assert set(new.attrs) == set(old.attrs)
        for path in paths:
            if not path.startswith("state") and isinstance(old[path], h5py.Dataset):
                assert_alike(*(np.array(f[path][()]).tolist() for f in (new, old)), path)


def test_a_changed_value_is_noticed(tmp_path):
    shutil.copy(FOLDER / "arrays.h5", tmp_path)
    with h5py.File(tmp_path / "arrays.h5", "r+") as file:
        file["state/total/chunk_mass"][...] = 0
    with pytest.raises(cbf.InputError, match="damaged"):
        cbf.load(tmp_path / "arrays.h5")


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("weak_heredity", "y ~ (a + b + c)^2 + d", {"heredity": "weak", "max_size": 4}),
        ("weights", "y ~ a + b + c + d + e + h + sparse", {"weights": "w"}),
    ],
)
def test_the_same_analysis_is_known_and_not_run_again(name, formula, options, tmp_path, capsys):
    out = shutil.copy(FOLDER / f"{name}.h5", tmp_path / "out.h5")
    assert_alike(cbf.fit(formula, rows(), top=8, out=out, **options).to_dict(), said(name)["json"])
    assert "already holds this analysis" in capsys.readouterr().err
    assert out.read_bytes() == (FOLDER / f"{name}.h5").read_bytes()


def test_a_spline_keeps_the_fingerprint_that_it_had():
    """Of the transforms, this one takes no logarithm or BLAS, whose last bits vary by machine."""
    assert cbf.fit("y ~ bs(b, df=5)", rows()).to_dict()["fingerprint"].startswith("cf18b5d5")


def test_one_with_factors_is_run_again_for_its_reference_levels(tmp_path, capsys):
    out = shutil.copy(FOLDER / "factors.h5", tmp_path / "out.h5")
    formula = "y ~ a*f + flag + relevel(g, 'r') + I(b > 3)"
    found = cbf.fit(formula, rows(), always="c + factor(k)", top=8, out=out)
    assert "Running it again" in capsys.readouterr().err
    assert "flag[T.True]" in cbf.load(out).coefficients.index
    assert_alike(found.inclusion.to_dict(), said("factors")["json"]["posteriors"][0]["inclusion"])
    assert_alike(answers(found)["averaged predictions"], said("factors")["averaged predictions"])
