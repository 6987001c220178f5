"""Holds a run at a known point.

In the folder $GATE, the file `closed` holds the first chunk that must wait. A waiting process
writes `held-PID`. The file `fail-PID` makes it raise, and `walked` lists the chunks done.
"""

import os
import time
from pathlib import Path


def must_wait(gate, chunk):
    try:
        return chunk >= int((gate / "closed").read_text())
    except FileNotFoundError:
        return False


def passes(chunk, stop):
    """Waits while the gate is closed to the chunk. False if the worker is stopped first."""
    gate = Path(os.environ["GATE"])
    while not stop[0] and must_wait(gate, chunk):
        (gate / f"held-{os.getpid()}").touch()
        if (gate / f"fail-{os.getpid()}").exists():
            raise ZeroDivisionError("a planted fault")
        time.sleep(0.02)
    if not stop[0]:
        with (gate / "enumerated").open("a") as log:
            log.write(f"{chunk}\n")
    return not stop[0]
