"""The command line, called in this process."""

import sys
from typing import NamedTuple

import pytest

from clusterbf.cli import main
from tests.builders import chunked_table


class Finished(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def clusterbf(monkeypatch, capsys, tmp_path):
    """Runs a command in a folder that holds data.csv."""
    monkeypatch.chdir(tmp_path)
    chunked_table().to_csv("data.csv", index=False)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["clusterbf", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return Finished(ended.value.code, *capsys.readouterr())

    return call
