"""One run that every backend in turn takes further, until a signal stops it."""

import psutil
import pytest

import clusterbf as cbf
from tests.backends.harness import mpiexec, until
from tests.builders import OPTIONS, chunked_table
from tests.comparing import assert_right

pytestmark = pytest.mark.cluster


def test_a_run_that_prunes_passes_through_every_backend(lab, slurm):
    data = chunked_table()
    data.assign(y=data.y + data.iloc[:, :3].sum(axis=1)).to_csv(lab.data, index=False)
    whole = cbf.fit("y ~ .", lab.data, **OPTIONS, tolerance=1e-2, average=True, workers=1)
    assert whole.estimate.evaluated.sum() < whole.models
    flags = ["--tolerance=1e-2", "--average"]
    run, submit = ([*lab.command(verb), *flags] for verb in ("run", "submit"))
    legs = [
        [*run, "--workers=2"],
        [*submit, "--shards=1", "--wait"],
        [*run, "--backend=dask", "--workers=1"],
        [*mpiexec(2), *run, "--backend=mpi"],
    ]
    for number, command in enumerate(legs, 1):
        before = lab.saved()
        lab.close_gate(number * whole.estimate.record.chunks // 5)
        leg = lab.start(*slurm.inside, *command)
        lab.held()
        until(lambda before=before: lab.saved() > before)
        if "submit" in command:
            slurm.drain()
        elif "--backend=mpi" in command:
            psutil.Process(lab.held()[0]).terminate()
        else:
            leg.handle.terminate()
        assert leg.wait() != 0
        assert not before & set(lab.computed())
        for path in lab.gate.glob("held-*"):
            path.unlink()
    lab.open_gate()
    assert_right(lab.start(*slurm.inside, *submit, "--wait").output(), whole.to_dict())
