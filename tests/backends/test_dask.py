"""On real clusters of processes, all on loopback."""

import json
import os
import pickle
import re
import signal
import sys
import threading

import nbclient
import nbformat
import psutil
import pytest
from distributed import Client

import clusterbf as cbf
from clusterbf.backends.dask.cluster import local_cluster
from tests.backends.harness import listening, until
from tests.builders import CHUNKS, JOBS, OPTIONS, ROOT, chunked_table
from tests.comparing import assert_right

pytestmark = pytest.mark.cluster


@pytest.fixture
def client():
    """A scheduler with no workers yet."""
    with local_cluster(0) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def start_worker(lab, client, first="pass", threads=1):
    """`first` is Python code that the worker's process runs before Dask starts."""
    code = f"import sys; {first}; from distributed.cli.dask_worker import main; main()"
    flags = f"--no-nanny --nthreads={threads} --host=127.0.0.1 --dashboard-address=127.0.0.1:0"
    address = client.scheduler.address
    return lab.start(sys.executable, "-c", code, address, *flags.split(), "--no-dashboard")


def in_background(action):
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    return thread


def assert_clean(client):
    scheduler = client.cluster.scheduler
    until(lambda: not scheduler.tasks)
    until(lambda: "clusterbf" not in str([*scheduler.worker_plugins, *scheduler.plugins]))
    assert client.submit(abs, -2).result(timeout=120) == 2


def test_workers_join_and_die_and_none_is_sent_the_problem_twice(lab, client):
    """With no failure allowed, Dask gives up on the dead worker's tasks, and we try them again."""
    client.cluster.scheduler.allowed_failures = 0
    lab.close_gate()

    def replace_the_only_worker():
        first = start_worker(lab, client)
        lab.held()
        first.kill()
        lab.open_gate()
        start_worker(lab, client)

    thread = in_background(replace_the_only_worker)
    sent = []
    submit = client.submit
    client.submit = lambda *task, **flags: sent.append(task[1:]) or submit(*task, **flags)
    assert_right(cbf.fit("y ~ .", chunked_table(), **OPTIONS, client=client))
    thread.join()
    handed_out = [chunk for chunks, _ in sent for chunk in chunks]
    assert len(handed_out) > len(set(handed_out)) == CHUNKS
    assert max(len(pickle.dumps(task)) for task in sent) < 500
    assert_clean(client)


def test_an_interrupt_cancels_the_tasks_and_leaves_the_client_usable(lab, client):
    lab.close_gate()
    start_worker(lab, client)
    in_background(lambda: lab.held() and until(lab.saved) and os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        cbf.fit("y ~ .", lab.data, **OPTIONS, client=client, out=lab.out, checkpoint_every=0.05)
    assert_clean(client)  # The gate is shut, so the one thread is free only if its task stopped.

    (lab.folder / "cluster.json").write_text(json.dumps({"address": client.scheduler.address}))
    lab.assert_resumes(*lab.command(), "--scheduler=cluster.json")
    assert_right(cbf.fit("y ~ .", chunked_table(), **OPTIONS, scheduler=client.scheduler.address))

    exact = chunked_table().iloc[:6].round()
    with pytest.raises(cbf.InputError, match="exact"):
        cbf.fit("y ~ .", exact.assign(y=exact.x1 + exact.x2 - exact.x7), max_size=16, client=client)


@pytest.mark.parametrize("method", ["exact", "sample"])
def test_a_worker_without_clusterbf_is_named_when_it_joins(lab, client, method):
    del lab.env["GATE"]
    start_worker(lab, client, "sys.modules['clusterbf'] = None")
    with pytest.raises(cbf.RunError, match=r"worker tcp://127\S+ has no clusterbf\. Install"):
        cbf.fit("y ~ .", chunked_table(), **OPTIONS, method=method, client=client)
    assert_clean(client)


def test_a_worker_with_another_version_is_named_at_the_start(lab, client):
    del lab.env["GATE"]
    start_worker(lab, client, "import clusterbf.version as v; v.__version__ = '0.0.1'")
    client.wait_for_workers(1, timeout=120)
    with pytest.raises(cbf.RunError, match=r"has clusterbf 0\.0\.1"):
        cbf.fit("y ~ .", chunked_table(), **OPTIONS, client=client)


def test_a_lost_scheduler_ends_the_run(client):
    def close_once_there_are_tasks():
        until(lambda: client.cluster.scheduler.tasks)
        client.cluster.close()

    thread = in_background(close_once_there_are_tasks)
    with pytest.raises(cbf.RunError, match="scheduler is gone"):
        cbf.fit("y ~ .", chunked_table(), **OPTIONS, client=client)
    thread.join()


def test_a_frozen_worker_holds_up_neither_the_start_nor_the_end(lab, client, monkeypatch, capsys):
    monkeypatch.setenv("CLUSTERBF_DASK_PATIENCE", "20")
    frozen, _ = start_worker(lab, client), start_worker(lab, client)
    client.wait_for_workers(2, timeout=120)
    frozen.handle.suspend()
    assert_right(cbf.fit("y ~ .", chunked_table(), **OPTIONS, client=client))
    assert "is silent" in capsys.readouterr().err
    frozen.handle.resume()
    assert_clean(client)
    until(lambda: "clusterbf" not in str(client.run(lambda dask_worker: [*dask_worker.plugins])))


def test_a_frozen_scheduler_holds_up_no_exit(lab):
    """One run is sent SIGTERM, and the other gives up by itself."""
    lab.close_gate(CHUNKS - 1)
    file, here = "--scheduler-file=cluster.json", "--host=127.0.0.1"
    flags = file, here, "--dashboard-address=127.0.0.1:0", "--no-dashboard"
    dask = sys.executable, "-m"
    scheduler = lab.start(*dask, "distributed.cli.dask_scheduler", *flags, "--port=0", gated=False)
    worker = lab.start(*dask, "distributed.cli.dask_worker", *flags, "--no-nanny", "--nthreads=8")
    until(lambda: "Registered to" in worker.stderr)
    command = [*lab.command(), "--scheduler=cluster.json"]
    lab.env["CLUSTERBF_DASK_PATIENCE"] = "6"
    left_alone = lab.start(*command, "--out=other.h5")
    lab.env["CLUSTERBF_DASK_PATIENCE"] = "1000"
    stopped = lab.start(*command)
    until(lambda: lab.saved() and "models of" in left_alone.stderr)
    scheduler.handle.suspend()
    stopped.handle.terminate()
    assert stopped.handle.wait(60) == 128 + signal.SIGTERM
    assert left_alone.handle.wait(60) == 1
    assert "scheduler has been silent for 6 seconds" in left_alone.stderr
    assert "Traceback" not in stopped.stderr + left_alone.stderr
    lab.assert_resumes_here()


def test_overlapping_runs_and_a_killed_one_leave_the_workers_as_they_were(lab, client):
    def state(dask_worker):
        import scipy.linalg  # noqa: F401
        from threadpoolctl import threadpool_info

        held = [each for name, each in dask_worker.plugins.items() if "clusterbf" in name]
        threads = {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}
        return [bool(getattr(each, "ready", None)) for each in held], threads

    def now():
        return next(iter(client.run(state).values()))

    lab.close_gate(CHUNKS - 1)
    three = (
        "import scipy.linalg, threading, threadpoolctl; "
        "threading.Thread(target=threadpoolctl.threadpool_limits, args=[3]).start()"
    )
    start_worker(lab, client, three, threads=2)
    client.wait_for_workers(1, timeout=120)
    assert now() == ([], {3})
    command = [*lab.command(), f"--scheduler={client.scheduler.address}"]
    first = lab.start(*command, "--out=other.h5")
    until(lambda: now() == ([True], {1}))
    second = lab.start(*command)
    until(lambda: now() == ([True, True], {1}))
    first.kill()
    until(lambda: now()[0] == [True])
    assert now()[1] == {1}
    lab.open_gate()
    assert_right(second.output())
    until(lambda: now() == ([], {3}))
    assert_clean(client)


def test_our_own_cluster_is_on_loopback_outlives_a_worker_and_saves_on_ctrl_c(lab):
    lab.close_gate()
    run = lab.start(*lab.command(), "--backend=dask", "--workers=2", "--checkpoint-every=1000")
    victim, _ = lab.held(2)
    assert listening(run.handle) == {"127.0.0.1"}
    family = len(run.handle.children(recursive=True))
    psutil.Process(victim).kill()
    until(lambda: not psutil.pid_exists(victim))
    until(lambda: len(run.handle.children(recursive=True)) >= family)
    os.killpg(run.handle.pid, signal.SIGINT)  # As a terminal does.
    assert run.wait() == 130
    assert "Traceback" not in run.stderr
    lab.assert_resumes(*lab.command(), "--backend=dask", "--workers=1")


def test_the_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(JOBS / "dask.ipynb", as_version=4)
    check = (
        "from tests.backends.harness import listening; import psutil\n"
        "assert listening(psutil.Process()) == {'127.0.0.1'}\n"
        "assert result.models == 2**27 and abs(result.dimension.sum() - 1) < 1e-12"
    )
    closing = next(i for i, cell in enumerate(notebook.cells) if "client.close()" in cell.source)
    notebook.cells.insert(closing, nbformat.v4.new_code_cell(check))
    at_once = "import clusterbf._util.progress as progress; progress.QUIET_SECONDS = 0"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(at_once))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    nbclient.execute(notebook, cwd=str(JOBS), timeout=300, kernel_name="python3")
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert any("temp1" in data.get("text/html", "") for data in shown)
    said = "".join(
        output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", [])
    )
    assert re.search(r"\r[━·]{40} +[\d.]+% ", said)
    assert "Warning" not in said
