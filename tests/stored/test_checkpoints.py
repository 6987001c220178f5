"""A run that an earlier release began must not be resumed, as its formulas may have changed."""

import re
import shutil

import pytest

import clusterbf as cbf
from tests.stored.answers import HERE, rows


@pytest.mark.parametrize(("version", "release"), [("version1", "0.1.0"), ("version2", "0.2.0")])
def test_its_checkpoints_are_refused_and_left_in_place(version, release, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in folder.iterdir() if path.name != "lock"}

    def resume(**options):
        formula, out = "y ~ a + b + c + d + e + h", tmp_path / "unfinished.h5"
        return cbf.fit(formula, rows(), top=3, out=out, **options)

    name = "unfinished.h5.checkpoints"
    folder = shutil.copytree(HERE / version / name, tmp_path / name)
    before = contents()
    refusal = f"written by clusterbf {re.escape(release)}.*Finish the run"
    with pytest.raises(cbf.InputError, match=refusal):
        resume()
    assert contents() == before
    assert resume(force=True).models == 64
