import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize(("ci", "said"), [("true", "2 errors"), ("", "2 skipped")])
def test_a_skip_is_reported_and_fails_in_ci(tmp_path, ci, said):
    (tmp_path / "conftest.py").write_text(Path(__file__).with_name("conftest.py").read_text())
    (tmp_path / "test_a.py").write_text("import pytest\npytest.importorskip('absent')")
    (tmp_path / "test_b.py").write_text("import pytest\n@pytest.mark.skip\ndef test(): pass")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--continue-on-collection-errors"],
        cwd=tmp_path,
        env=os.environ | {"CI": ci, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert said in done.stdout
    assert bool(done.returncode) == bool(ci)
