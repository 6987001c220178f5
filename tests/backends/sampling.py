"""The chunked analysis by MCMC, as a job of many rounds for the tests of lost hosts and nodes."""

from functools import cache
from unittest.mock import patch

import pytest

from clusterbf.engines.mcmc.state import FIRST_KEPT_ROUND
from clusterbf.run.checkpoints import Checkpoints
from tests.builders import OPTIONS, chunked_table, fit

SAMPLING = {"method": "sample", "precision": 0.01, "seed": 7}


@cache
def sampled_on_one_thread():
    return fit(chunked_table(), **OPTIONS, **SAMPLING, workers=1).to_dict()["posteriors"]


def hold_after_warm_up(lab):
    """Closes the gate in the first round whose draws are kept, and returns the run's flags."""
    sampled_on_one_thread()  # Compiles the kernel once, before any other process wants it.
    lab.env["GATED"] = "chains"
    lab.close_gate(1000 * FIRST_KEPT_ROUND + 3)
    return [f"--{name}={value}" for name, value in SAMPLING.items()]


def warm_up_here(lab):
    """Leaves the checkpoints of the warm-up rounds, each of which would cost SLURM three jobs."""
    advance = Checkpoints.advance

    def advance_and_stop(store, round):
        advance(store, round)
        if round.number == FIRST_KEPT_ROUND:
            raise InterruptedError

    with patch.object(Checkpoints, "advance", advance_and_stop), pytest.raises(InterruptedError):
        fit(lab.data, **OPTIONS, **SAMPLING, out=lab.out)
