"""Puts the walk behind the gate, in every Python process that has this folder on its path."""

import os
import sys


def install():
    from holding import passes

    from clusterbf.engines.full.enumerator import Walker

    walk = Walker.walk

    def gated(self, chunk, floor, stop):
        return walk(self, chunk, floor, stop) if passes(chunk, stop) else None

    Walker.walk = gated


def install_for_chains():
    """A round's chunks are numbered on from the last round's, for two pairs of priors."""
    from holding import passes

    from clusterbf.engines.mcmc.chain import StoppedError
    from clusterbf.engines.mcmc.job import CHAINS, _Worker

    run = _Worker.run

    def gated(self, chunk, hint, stop):
        if not passes(2 * CHAINS * hint[0] + chunk, stop):
            raise StoppedError
        return run(self, chunk, hint, stop)

    _Worker.run = gated


def install_for_fits():
    from holding import passes

    from clusterbf.engines.generic.enumerator import Walker

    walk = Walker.walk

    def gated(self, chunks, floors, stop):
        through = all(passes(chunk, stop) for chunk in chunks)
        return walk(self, chunks, floors, stop) if through else None

    Walker.walk = gated


if "GATE" in os.environ and "resource_tracker" not in " ".join(sys.orig_argv):
    {"chains": install_for_chains, "fits": install_for_fits}.get(os.environ.get("GATED"), install)()
