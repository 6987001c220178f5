"""The chunked analysis by MCMC, as a job of many rounds for the tests of lost hosts and nodes."""

from functools import cache

from clusterbf.engines.mcmc.state import CHAINS, FIRST_KEPT
from tests.builders import OPTIONS, chunked_table, fit

SAMPLING = {"method": "sample", "precision": 0.01, "seed": 7}


@cache
def sampled_on_one_thread():
    return fit(chunked_table(), **OPTIONS, **SAMPLING, workers=1).to_dict()["posteriors"]


def hold_after_warm_up(lab):
    """Closes the gate in the first round whose draws are kept, and returns the run's flags."""
    sampled_on_one_thread()  # Compiles the kernel once, before any other process wants it.
    lab.env["GATED"] = "chains"
    lab.close_gate(2 * CHAINS * FIRST_KEPT + 70)
    return [f"--{name}={value}" for name, value in SAMPLING.items()]
