"""Results from disk."""

import os
from pathlib import Path

from clusterbf.engine.storage import read_record
from clusterbf.results import layout
from clusterbf.results.layout import check_destination
from clusterbf.results.result import Result

__all__ = ["check_destination", "load"]


def load(path: str | Path) -> Result:
    """The result that `--out` or `Result.save` wrote. Nothing in the file is run as code."""
    path = Path(os.path.expanduser(path))
    with layout.opened(path) as file:
        state = read_record(file["state"], layout.State)
        if layout.checksum(state).encode() != file.attrs["checksum"]:
            raise layout.damaged(path)
    return Result(state.plan, state.total, state.shown, state.package_version)
