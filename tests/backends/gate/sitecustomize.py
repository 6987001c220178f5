"""Puts every chunk behind the gate, in each Python process that has this folder on its path."""

import os
import sys


def install_for_enumerations():
    from holding import passes

    from clusterbf.engines.common.enumerator import Enumerator

    ungated = Enumerator.enumerate_chunk

    def gated(self, chunk, hint, stop):
        return ungated(self, chunk, hint, stop) if passes(chunk, stop) else None

    Enumerator.enumerate_chunk = gated


def install_for_chains():
    """Round r's chunks are numbered from 1000 r."""
    from holding import passes

    from clusterbf.engines.mcmc.chain import ChainStoppedError
    from clusterbf.engines.mcmc.job import ChainWorker

    run = ChainWorker.run

    def gated(self, chunk, hint, stop):
        if not passes(1000 * hint[0] + chunk, stop):
            raise ChainStoppedError
        return run(self, chunk, hint, stop)

    ChainWorker.run = gated


if "GATE" in os.environ and "resource_tracker" not in " ".join(sys.orig_argv):
    if os.environ.get("GATED") == "chains":
        install_for_chains()
    else:
        install_for_enumerations()
