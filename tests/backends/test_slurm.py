"""On a real slurmctld and three nodes."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

import clusterbf as cbf
from clusterbf.cli import app
from clusterbf.run.rounds import reduce_saved_round
from tests.backends.harness import BIN, CLUSTERBF, mpiexec, until
from tests.backends.private_slurm import LARGEST_ARRAY
from tests.backends.sampling import hold_after_warm_up, sampled_on_one_thread, warm_up_here
from tests.builders import CHUNKS, FLAGS, OPTIONS, ROOT, chunked_table, fit, table
from tests.comparing import assert_right

pytestmark = pytest.mark.cluster


def clusterbf(lab, slurm, *arguments):
    """Runs a command in this process, which spares the start of another. It must succeed."""
    env = lab.env | {"PATH": f"{slurm.wrappers}{os.pathsep}{lab.env['PATH']}"}
    done = CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def submit(lab, slurm, *flags):
    """Returns the numbers of the array and the merge job."""
    done = clusterbf(lab, slurm, *lab.arguments("submit"), *flags)
    return re.findall(r"as job (\d+)", done.stderr)


def ask(lab, slurm, verb, *flags):
    return clusterbf(lab, slurm, verb, lab.out, *flags).stdout


def log(lab, submission, name):
    return Path(f"{lab.out}.slurm/{submission}/{name}.log").read_text()


def outcome(lab, slurm):
    until(lambda: not slurm.queue())
    assert lab.out.exists(), "".join(map(read, lab.folder.rglob("*.log")))
    return cbf.load(lab.out)


def read(path):
    return path.read_text()


def test_odd_paths_stay_text_and_the_problem_is_frozen(lab, slurm):
    odd = lab.folder / """it's "a" $(touch x) `touch x` 100%a \\ #\n#SBATCH -p no"""
    odd.mkdir()
    lab.out = odd / "r é;.h5"
    comment = """a 'b' "c" \\d #e $(touch x)"""
    asks = ["--partition=main", "--time=30", "--cpus=2", "--memory=3G", "--shards=2"]
    flags = [f"--sbatch=--comment={comment}", "--sbatch=--hold"]
    lab.env |= {"SBATCH_PARTITION": "absent", "SBATCH_EXPORT": "NONE", "SBATCH_ARRAY_INX": "0-1"}
    lab.env |= {"SBATCH_WAIT": "1", "SBATCH_ERROR": "x"}
    run = lab.start(*slurm.inside, *lab.command("submit"), *asks, *flags, "--wait")
    array, merge = until(lambda: re.findall(r"as job (\d+)", run.stderr))
    chunked_table(seed=1).to_csv(lab.data, index=False)

    asked = slurm.call("squeue", "-h", f"--jobs={array}", "--format=%k|%P|%l|%C|%m")
    assert asked.strip() == f"{comment}|main|30:00|2|3G"
    asked = slurm.call("squeue", "-h", f"--jobs={merge}", "--format=%k|%P|%l|%C|%m|%K")
    assert asked.strip() == f"{comment}|main|10:00|1|1100M|N/A"
    by_hand = slurm.call("sbatch", "--parsable", f"{lab.out}.slurm/1/merge.sh").strip()
    assert slurm.call("squeue", "-h", f"--jobs={by_hand}", "--format=%k").strip() == comment
    slurm.call("scancel", by_hand)

    slurm.call("scontrol", "release", f"{array},{merge}")
    assert_right(run.output())
    assert lab.computed() == list(range(CHUNKS))
    assert sorted(path.name for path in odd.iterdir()) == ["r é;.h5", "r é;.h5.slurm"]
    assert not list(lab.folder.rglob("x"))


def test_a_cancelled_task_is_submitted_again_and_a_requeued_one_resumes(lab, slurm):
    lab.out = lab.folder / "100%a.h5"
    lab.close_gate()
    array, _ = submit(lab, slurm, "--checkpoint-every=1000", "--shards=2")
    shards = [psutil.Process(pid) for pid in lab.held(2)]
    slurm.call("scancel", f"{array}_0")
    slurm.call("scontrol", "requeue", f"{array}_1")
    until(lambda: not any(shard.is_running() for shard in shards))
    until(lambda: f"{array}_0" not in slurm.queue())

    saved, found = lab.saved(), json.loads(ask(lab, slurm, "status", "--json"))
    assert (found["state"], found["done"]) == ("running", len(saved))
    assert min(found["done"], found["running"], found["missing"]) > 0
    with pytest.raises(cbf.InputError, match="chunks are missing"):
        reduce_saved_round(lab.store, False)
    with pytest.raises(cbf.InputError, match="SLURM is still working"):
        clusterbf(lab, slurm, *lab.arguments(), "--top=3", "--force")

    lab.computed()
    again = lab.start(*slurm.inside, *lab.command("submit"), "--wait")
    until(lambda: "Submitted" in again.stderr or again.handle.poll())
    lab.open_gate()
    assert_right(again.output())
    assert lab.computed() == sorted(set(range(CHUNKS)) - saved)
    assert not lab.store.folder.exists()
    assert re.search("Stopped with .* saved.*Shard 1 is done", log(lab, 1, "shard-1"), re.DOTALL)
    until(lambda: not slurm.queue())
    assert "missing" not in log(lab, 1, "merge") + log(lab, 2, "merge")


def test_one_submit_outlasts_a_preemption_and_a_time_limit(lab, slurm):
    lab.close_gate(10)
    submit(lab, slurm, "--partition=spare", "--shards=1", "--checkpoint-every=1000")
    lab.held()
    slurm.preempt()
    until(lambda: Path(f"{lab.out}.slurm/2/merge.sh").exists())
    lab.close_gate(30)
    lab.held(2)
    until(lambda: "29" in (lab.gate / "enumerated").read_text().split())
    array = json.loads(Path(f"{lab.out}.slurm/2/jobs.json").read_text())[0][0]
    said = ask(lab, slurm, "status")
    assert "retry 1 of at most 10" in said
    assert "Dependency (1)" in said
    assert re.search(r"time limit is in (2 hours|1\d\d minutes)", said)
    slurm.call("scontrol", "update", f"JobId={array}", "EndTime=now+1")
    lab.held(3)
    saved = lab.saved()
    lab.computed()
    lab.open_gate()
    assert_right(outcome(lab, slurm))
    assert len(saved) > 10
    assert not saved & set(lab.computed())
    assert "preempted" in log(lab, 1, "merge")
    assert "time limit" in log(lab, 2, "merge")


def test_an_exact_run_loses_a_node_and_slurm_requeues_its_task(lab, slurm):
    lab.close_gate()
    submit(lab, slurm, "--shards=3")
    nodes = [slurm.node_of(pid) for pid in lab.held(3)]
    assert len(set(nodes)) == 3
    until(lab.saved)
    with slurm.without(nodes[0]):
        lab.open_gate()
        assert_right(outcome(lab, slurm))
    started = [log(lab, 1, f"shard-{i}").count(" chunks on ") for i in range(3)]
    assert sorted(started) == [1, 1, 2]


def test_a_sampled_run_loses_a_node_and_the_merge_job_submits_its_work(lab, slurm):
    warm_up_here(lab)
    submit(lab, slurm, *hold_after_warm_up(lab), "--shards=2", "--sbatch=--no-requeue")
    node = slurm.node_of(lab.held(2)[0])
    with slurm.without(node):
        lab.open_gate()
        assert outcome(lab, slurm).to_dict()["posteriors"] == sampled_on_one_thread()
    assert "Retry 1 of" in log(lab, 1, "merge")


def test_a_capped_run_whose_late_merge_jobs_find_their_rounds_closed(lab, slurm):
    data = table(n=100, p=70).round(4)
    data.to_csv(lab.data, index=False)
    on_threads = fit(data, **OPTIONS, max_size=3, average=True)
    flags = "--max-size=3", "--average", "--shards=2", "--wait"
    found = json.loads(clusterbf(lab, slurm, *lab.arguments("submit"), *flags).stdout)
    for mine, right in zip(found["posteriors"], on_threads.to_dict()["posteriors"], strict=True):
        assert [each["terms"] for each in mine["top"]] == [each["terms"] for each in right["top"]]
        assert mine["inclusion"] == pytest.approx(right["inclusion"], abs=1e-12)
        for name, each in right["coefficients"].items():
            assert mine["coefficients"][name]["mean"] == pytest.approx(each["mean"], abs=1e-12)
    until(lambda: not slurm.queue())
    assert sorted(path.name for path in Path(f"{lab.out}.slurm").glob("[0-9]*")) == ["1", "2"]
    assert not re.search("Error|missing", log(lab, 1, "merge") + log(lab, 2, "merge"))


def test_a_failure_that_repeats_stops_and_shows_its_cause(lab, slurm):
    lab.close_gate()
    run = lab.start(*slurm.inside, *lab.command("submit"), "--shards=1", "--wait")
    for count in 1, 2:
        for pid in lab.held(count):
            (lab.gate / f"fail-{pid}").touch()
    assert run.wait() == 1
    assert "the same way twice" in run.stderr
    found = json.loads(ask(lab, slurm, "status", "--json"))
    assert (found["state"], slurm.queue()) == ("failed", [])
    assert "ZeroDivisionError: a planted fault" in found["cause"]
    assert found["log"] == f"{lab.out}.slurm/2/shard-0.log"
    lab.assert_resumes_here()


def test_cancel_keeps_the_work_whatever_the_user_s_variables_would_hide(lab, slurm):
    lab.env |= {"SQUEUE_PARTITION": "spare", "SQUEUE_STATES": "CD", "SQUEUE_NAMES": "other"}
    lab.env |= {"SCANCEL_PARTITION": "spare", "SCANCEL_INTERACTIVE": "true"}
    lab.close_gate()
    submit(lab, slurm, "--shards=2", "--checkpoint-every=1000")
    lab.held(2)
    assert len(submit(lab, slurm)) <= 1
    assert len(slurm.queue()) == 3
    assert re.match(r"Cancelled jobs \d+ \d+\. [1-9][\d.]+% ", ask(lab, slurm, "cancel"))
    assert not slurm.queue()
    assert re.match("Stopped.*was cancelled", ask(lab, slurm, "status"), re.DOTALL)
    lab.assert_resumes_here()


def test_jobs_that_can_never_start_are_named_and_replaced(lab, slurm):
    run = lab.start(*slurm.inside, *lab.command("submit"), "--time=3:00:00", "--wait")
    assert run.wait() == 1
    assert re.search("limit of 2 hours.*will not start", run.stderr, re.DOTALL)
    until(lambda: "PartitionTimeLimit" in slurm.call("squeue", "--format=%r"))
    said = ask(lab, slurm, "status")
    assert re.match("Blocked.*PartitionTimeLimit.*a shorter --time", said, re.DOTALL)
    blocked = slurm.queue()
    submit(lab, slurm, "--sbatch=--hold")
    assert not set(blocked) & set(slurm.queue())
    assert re.match("Queued.*JobHeldUser", ask(lab, slurm, "status"), re.DOTALL)


def test_waiting_ends_when_a_task_is_requeued_and_held(lab, slurm):
    lab.close_gate(0)
    run = lab.start(*slurm.inside, *lab.command("submit"), "--shards=1", "--wait")
    array, _ = until(lambda: re.findall(r"as job (\d+)", run.stderr))
    lab.held()
    slurm.call("scontrol", "requeuehold", "State=SpecialExit", array)
    assert run.wait() == 1
    assert re.search("will not start the jobs as they are: job requeued in", run.stderr)
    assert ask(lab, slurm, "status").startswith("Blocked")


def test_flags_that_would_hide_the_job_or_its_logs_are_ignored(lab, slurm):
    flags = "--sbatch=-Q", "--sbatch=--out=moved.log", "--sbatch=-emoved.log"
    assert len(submit(lab, slurm, "--shards=1", *flags)) == 2
    assert_right(outcome(lab, slurm))
    assert "Shard 0 is done" in log(lab, 1, "shard-0")
    assert not list(lab.folder.rglob("moved.log"))


def test_another_job_with_the_same_number_is_left_alone(lab, slurm):
    submit(lab, slurm, "--shards=1", "--sbatch=--hold")
    slurm.drain()
    other = slurm.call("sbatch", "--parsable", "--hold", "--array=0-3", "--wrap=true").strip()
    record = Path(f"{lab.out}.slurm/1/jobs.json")
    array, merge = json.loads(record.read_text())
    record.write_text(json.dumps([[other, *array[1:]], merge]))
    assert ask(lab, slurm, "status").startswith("Stopped")
    assert "has no job" in ask(lab, slurm, "cancel")
    assert len(slurm.queue()) == 4


def test_the_array_keeps_within_the_site_s_limit(lab, slurm):
    done = clusterbf(lab, slurm, *lab.arguments("submit"), "--shards=50", "--sbatch=--hold")
    assert "largest array" in done.stderr
    assert len(slurm.queue()) == LARGEST_ARRAY + 1


@pytest.fixture
def scripts(lab):
    shutil.copytree(ROOT / "slurm", lab.folder / "slurm")
    (lab.folder / "job.toml").write_text(
        'data = "data.csv"\nformula = "y ~ ."\nprior = ["robust", "bic"]\ntop = 40\n'
        'json = true\npartition = "main"'
    )
    lab.out = lab.folder / "my results" / lab.out.name
    lab.out.parent.mkdir()
    return "job.toml", lab.out


@pytest.mark.parametrize("name", ["array", "dask"])
def test_the_scripts_to_copy(lab, slurm, scripts, name):
    """Each runs as it stands, on a small job."""
    lab.close_gate(0)
    if name == "array":
        lab.start(*slurm.inside, "sh", "slurm/array.sh", *scripts, FLAGS[-1], "--cpus=2")
    else:
        lab.start(
            *slurm.inside, "sbatch", "-ojob.log", "-t10", "slurm/dask.sh", *scripts, "--jobs=1"
        )
    worker = psutil.Process(lab.held()[0])
    if name == "dask":
        assert any(word.startswith("tls://") for word in worker.parent().cmdline())
    lab.open_gate()
    assert_right(outcome(lab, slurm))


def send_mpi(lab, slurm, scripts, *flags):
    mpiexec(2)
    sizes = ["--parsable", "--nodes=1", "--ntasks=2", "--cpus-per-task=1", "-t10", "-ojob.log"]
    script = "slurm/mpi.sh", *scripts, FLAGS[-1], "--checkpoint-every=1000"
    return lab.start(*slurm.inside, "sbatch", *sizes, *flags, *script).output().strip()


def test_the_mpi_script_is_requeued_within_a_grace_time_and_saves_on_a_signal(lab, slurm, scripts):
    lab.env |= {"SLURM_MEM_PER_NODE": "2048", "SLURM_CPU_BIND": "mask_cpu:0x100"}
    lab.close_gate(10)
    job = send_mpi(lab, slurm, scripts, "--partition=graceful")
    lab.held(2)
    slurm.preempt()
    until(lambda: "Restarts=1" in slurm.call("scontrol", "show", "job", job))
    before = lab.saved()
    assert before
    lab.close_gate(30)
    lab.held(4)
    slurm.call("scancel", "--full", "--signal=TERM", job)
    until(lambda: not slurm.queue())
    assert lab.saved() > before
    lab.assert_resumes_here()


def test_the_mpi_script_on_two_nodes_without_the_user_s_environment(lab, slurm, scripts):
    lab.env["SBATCH_EXPORT"] = "NONE"
    (lab.folder / ".venv" / "bin").mkdir(parents=True)
    program = lab.folder / ".venv" / "bin" / "clusterbf"
    command = shlex.join(["env", f"PYTHONPATH={lab.env['PYTHONPATH']}", *CLUSTERBF])
    program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    program.chmod(0o755)
    program.with_name("mpichversion").symlink_to(BIN / "mpichversion")
    send_mpi(lab, slurm, scripts, "--nodes=2")
    assert_right(outcome(lab, slurm))
