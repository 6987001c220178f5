"""A call in a process of its own, for a library that aborts when it is out of memory."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from clusterbf.errors import InputError

T = TypeVar("T")


def call_apart(function: Callable[..., T], *arguments: Any) -> T:
    """multiprocessing would run the user's script again, or fork a process that has threads."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((function, arguments)),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "RUST_BACKTRACE": "0"},
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace")
        killed = done.returncode == -9  # As Linux ends the process that has filled the memory.
        if killed or "memory allocation of" in said or "MemoryError" in said:
            raise MemoryError
        raise RuntimeError(said)
    outcome = pickle.loads(done.stdout)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _serve() -> None:
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        outcome = function(*arguments)
    except InputError as error:
        outcome = error
    pickle.dump(outcome, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)


if __name__ == "__main__":
    _serve()
