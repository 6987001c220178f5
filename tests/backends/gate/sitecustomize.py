"""Holds a run at a known point, in every Python process that has this folder on its path.

In the folder $GATE, the file `closed` holds the first chunk that must wait. A waiting process
writes `held-PID`. The file `fail-PID` makes it raise, and `walked` lists the chunks done.
"""

import os
import sys
import time
from pathlib import Path


def hold(gate, chunk, stop):
    while True:
        try:
            if chunk < int((gate / "closed").read_text()):
                return
        except FileNotFoundError:
            return
        (gate / f"held-{os.getpid()}").touch()
        if (gate / f"fail-{os.getpid()}").exists():
            raise ZeroDivisionError("a planted fault")
        if stop[0]:
            return
        time.sleep(0.02)


def install(gate):
    from clusterbf.engine.walker import Walker

    walk = Walker.walk

    def gated(self, chunk, floor, stop):
        hold(gate, chunk, stop)
        if stop[0]:
            return None
        with (gate / "walked").open("a") as log:
            log.write(f"{chunk}\n")
        return walk(self, chunk, floor, stop)

    Walker.walk = gated


if "GATE" in os.environ and "resource_tracker" not in " ".join(sys.orig_argv):
    install(Path(os.environ["GATE"]))
