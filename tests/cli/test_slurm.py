"""What needs no SLURM: dry runs, their scripts run by hand, and a site that we make up."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import clusterbf as cbf
from clusterbf.analysis.pipeline import checkpoints
from clusterbf.backends.slurm import commands, logs, queue
from clusterbf.backends.slurm.scripts import allocation, requested_flags
from clusterbf.backends.slurm.shard import run_shard
from clusterbf.backends.slurm.sharding import assign_chunks, shard_count
from clusterbf.backends.slurm.submissions import last_sent
from clusterbf.errors import RunError
from clusterbf.kernel.common import loading
from clusterbf.options import SlurmRequest
from clusterbf.run.job import Round
from clusterbf.run.rounds import reduce_saved_round
from tests.builders import CHUNKS, chunked_table, table
from tests.run.analyses import LIGHT_FLAGS, assert_light_right

SUBMIT = "submit", "data.csv", *LIGHT_FLAGS, "--out=out.h5"
SAMPLED = "--method=sample", "--formula=y ~ x1 + x2 + x3 + x4 + x5 + x6"
STARTED = "Shard 0: 64 chunks on 1 core of n1.\n"
TIME_LIMIT = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 12:00 DUE TO TIME LIMIT ***\n"
OUT_OF_MEMORY = "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.batch.\n"


@pytest.fixture(autouse=True)
def site(monkeypatch):
    """Stands for the site's commands, so that no test here reaches a real cluster."""
    calls = []

    def call(*command, folder=None):
        calls.append(command)
        sizes = [int(flag[10:]) + 1 for flag in command if flag.startswith("--array=0-")]
        if sizes and sizes[0] > 10:
            raise RunError("sbatch failed: QOSMaxSubmitJobPerUserLimit")
        if "--partition=uncounted" in command and any("--mem=" in flag for flag in command):
            raise RunError("sbatch failed: Memory specification can not be satisfied")
        if "--partition=absent" in command:
            raise RunError("sbatch failed: invalid partition specified")
        return f"a banner\n{len(calls)}\n" if command[0] == "sbatch" else ""

    monkeypatch.setattr(commands, "run_command", call)
    monkeypatch.setattr(commands, "available", lambda: True)
    return calls


def shard(clusterbf, index, submission=1):
    return clusterbf("shard", "out.h5", f"--submission={submission}", f"--index={index}")


def merge_job(clusterbf, submission):
    return clusterbf("merge", "out.h5", f"--submission={submission}")


def sent(site):
    return [call for call in site if call[0] == "sbatch"]


@pytest.mark.parametrize("by_script", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_status_and_merge_follow_the_shards_of_a_dry_run(clusterbf, site, by_script):
    done = clusterbf(*SUBMIT, "--shards=2", "--dry-run")
    assert "#SBATCH --array=0-1" in done.out
    assert not [call for call in site if call[0] == "sbatch"]
    Path("data.csv").unlink()

    assert shard(clusterbf, 0).status == 0
    found = json.loads(clusterbf("status", "out.h5", "--json").out)
    assert (found["state"], found["done"] + found["missing"]) == ("stopped", CHUNKS)
    assert found["share_done"] == pytest.approx(0.5, abs=0.05)
    refused = clusterbf("merge", "out.h5")
    assert refused.status == 2
    assert f"{found['missing']} of the 64 chunks are missing" in refused.err

    if by_script:
        environment = os.environ | {"SLURM_ARRAY_TASK_ID": "1"}
        subprocess.run(["sh", "out.h5.slurm/1/shard.sh"], env=environment, check=True)
    else:
        shard(clusterbf, 1)
    assert "clusterbf merge" in clusterbf("status", "out.h5").out
    assert_light_right(clusterbf("merge", "out.h5", "--json").out)
    assert clusterbf("status", "out.h5").out.startswith("Finished")


@pytest.mark.slow
def test_a_run_finishes_what_shards_began(clusterbf):
    clusterbf(*SUBMIT, "--shards=2", "--dry-run")
    shard(clusterbf, 1)
    assert clusterbf(*SUBMIT, "--top=3", "--dry-run").status == 2
    done = clusterbf("run", *SUBMIT[1:], "--json")
    assert "Resuming" in done.err
    assert_light_right(done.out)
    assert "already holds" in clusterbf(*SUBMIT).err


def test_a_sampled_run_is_submitted_again_with_another_precision(clusterbf):
    def submit(precision, *flags):
        return clusterbf(*SUBMIT, *SAMPLED, f"--precision={precision}", "--shards=2", *flags)

    def parts():
        return sorted(Path("out.h5.checkpoints").glob("part-*"))

    submit(0.001)
    shard(clusterbf, 0)
    saved = parts()
    assert submit(0.05, "--dry-run").status == 0
    assert saved == parts() != []
    assert submit(0.02, "--seed=1").status == 2
    assert "goes on from its checkpoints" in submit(0.02).err
    while not Path("out.h5").exists():
        last = last_sent(Path("out.h5"))
        for index in range(len(last.assignment["shards"])):
            assert shard(clusterbf, index, last.number).status == 0
        assert "Nothing to do" not in merge_job(clusterbf, last.number).err
    result = cbf.load("out.h5")
    assert (result.problem.precision, result.converged) == (0.02, True)


def test_while_slurm_does_not_answer_only_submit_is_refused(clusterbf, monkeypatch):
    def down(*command, folder=None):
        raise RunError("squeue failed: Unable to contact slurm controller")

    clusterbf(*SUBMIT, "--shards=2")
    shard(clusterbf, 1)
    monkeypatch.setattr(commands, "run_command", down)
    assert clusterbf(*SUBMIT).status == 1
    found = clusterbf("status", "out.h5").out
    assert "32 done" in found
    assert "Unable to contact" in found
    assert_light_right(clusterbf("run", *SUBMIT[1:], "--json").out)


@pytest.mark.parametrize(
    "average", ["--no-average", pytest.param("--average", marks=pytest.mark.slow)]
)
def test_pruning_gives_the_same_result_across_shards_and_a_resume(clusterbf, average):
    data = chunked_table()
    data.assign(y=data.y + 9 * data.iloc[:, :8].sum(axis=1)).to_csv("data.csv", index=False)
    flags = [*SUBMIT[1:], "--tolerance=1e-4", average, "--json"]
    (whole, _) = json.loads(clusterbf("run", *flags, "--out=whole.h5").out)["posteriors"]
    clusterbf("submit", *flags, "--shards=2", "--dry-run")
    assert shard(clusterbf, 0).status == 0
    (parts, _) = json.loads(clusterbf("run", *flags).out)["posteriors"]
    assert 0 < whole["omitted_mass_bound"] <= 1e-4
    assert parts["omitted_mass_bound"] == pytest.approx(whole["omitted_mass_bound"], rel=1e-9)
    assert parts["inclusion"] == pytest.approx(whole["inclusion"], abs=1e-12)
    assert [each["terms"] for each in parts["top"]] == [each["terms"] for each in whole["top"]]


def test_a_dry_run_does_not_bind_the_next_command(clusterbf):
    clusterbf(*SUBMIT, "--top=3", "--dry-run")
    assert clusterbf(*SUBMIT).status == 0
    assert shard(clusterbf, 0, submission=1).status == 2
    assert clusterbf(*SUBMIT, "--top=3").status == 2


def test_bad_input_that_a_shard_finds_reaches_the_user(clusterbf):
    data = chunked_table().iloc[:8]
    data.assign(y=data.x1 + data.x2 - data.x7 + data.x11 - data.x14).to_csv("data.csv", index=False)
    assert clusterbf(*SUBMIT, "--shards=1", "--max-size=16").status == 0
    assert shard(clusterbf, 0).status == 2
    assert "exact" in clusterbf("status", "out.h5").out
    refused = clusterbf("merge", "out.h5")
    assert refused.status == 2
    assert "exact" in refused.err
    assert clusterbf(*SUBMIT, "--max-size=2").status == 0


def test_an_account_s_limit_on_jobs_shrinks_the_array(clusterbf, site):
    assert "Submitted 8 shards" in clusterbf(*SUBMIT, "--shards=32").out
    shards = json.loads(Path("out.h5.slurm/1/shards.json").read_text())["shards"]
    assert (len(shards), sorted(np.concatenate(shards))) == (8, list(range(CHUNKS)))
    merge = sent(site)[-1]
    assert f"--dependency=afterany:{site.index(merge)}" in merge


def test_the_array_leaves_room_for_the_merge_job(clusterbf, site, monkeypatch):
    def limited(*command, folder=None):
        if command[-1].endswith("merge.sh") and "--array=0-7" in sent(site)[-1]:
            raise RunError("sbatch failed: AssocMaxSubmitJobLimit")
        return call(*command)

    call = commands.run_command
    monkeypatch.setattr(commands, "run_command", limited)
    assert "Submitted 4 shards" in clusterbf(*SUBMIT, "--shards=8").out
    first = site.index(sent(site)[0]) + 1
    assert ("scancel", "--quiet", str(first)) in site


def test_a_refused_submission_does_not_bind_the_next_command(clusterbf):
    assert "invalid partition" in clusterbf(*SUBMIT, "--partition=absent").err
    assert clusterbf(*SUBMIT, "--top=3").status == 0


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--partition=a\ntouch x", "line break"),
        ("--sbatch=--comment=a\ntouch x", "line break"),
        ("--sbatch=qos", "not an sbatch flag"),
        ("--sbatch=--array=1-2", "--shards"),
        ("--sbatch=--arr=1-2", "--shards"),
        ("--shards=0", "--shards"),
        ("--backend=mpi", "slurm/mpi.sh"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_written(clusterbf, flag, said):
    done = clusterbf(*SUBMIT, flag)
    assert done.status == 2
    assert said in done.err
    assert os.listdir() == ["data.csv"]


def test_submit_needs_a_place_and_status_a_run(clusterbf):
    assert "--out" in clusterbf(*SUBMIT[:-1]).err
    for out in "out.h5", ".":
        assert clusterbf("status", out).status == clusterbf("merge", out).status == 2


def test_workers_on_the_command_line_outrank_a_job_file_s_cpus(clusterbf):
    Path("job.toml").write_text('data = "data.csv"\ncpus = 4')
    done = clusterbf("submit", "job.toml", *SUBMIT[2:], "--workers=3", "--dry-run")
    assert "--cpus-per-task=3" in done.out


def test_a_dry_run_discards_no_work_even_with_force(clusterbf):
    clusterbf(*SUBMIT, "--shards=2", "--dry-run")
    shard(clusterbf, 0)
    before = sorted(Path("out.h5.checkpoints").glob("*.h5"))
    assert clusterbf(*SUBMIT, "--top=3", "--dry-run", "--force").status == 2
    assert sorted(Path("out.h5.checkpoints").glob("*.h5")) == before


@pytest.mark.parametrize("merge_job_is_first", [pytest.param(True, marks=pytest.mark.slow), False])
def test_waiting_ends_with_the_shards(clusterbf, monkeypatch, merge_job_is_first):
    def never_idle(out):
        run_shard(checkpoints(out), 1, 1, 60)
        yield
        run_shard(checkpoints(out), 1, 0, 60)
        if merge_job_is_first:
            reduce_saved_round(checkpoints(out), False)
        yield
        pytest.fail("The shards are done.")

    monkeypatch.setattr(queue, "until_idle", never_idle)
    assert_light_right(clusterbf(*SUBMIT, "--shards=2", "--wait", "--json").out)
    assert_light_right(clusterbf("merge", "out.h5", "--json").out)


@pytest.mark.slow
def test_work_is_submitted_again_while_there_is_progress_and_up_to_a_limit(clusterbf, site):
    clusterbf(*SUBMIT, "--shards=2", "--retries=3")
    for submission in 1, 2, 3:
        shard(clusterbf, 0, submission)
        assert f"Retry {submission} of at most 3" in merge_job(clusterbf, submission).err
    count = len(sent(site))
    assert "Nothing to do" in merge_job(clusterbf, 1).err
    shard(clusterbf, 0, 4)
    assert merge_job(clusterbf, 4).status == 1
    assert len(sent(site)) == count
    found = json.loads(clusterbf("status", "out.h5", "--json").out)
    assert (found["state"], found["missing"]) == ("failed", CHUNKS // 16)
    assert "--retries" in found["cause"]

    clusterbf(*SUBMIT, "--shards=1")
    shard(clusterbf, 0, 5)
    assert merge_job(clusterbf, 5).status == 0
    assert_light_right(cbf.load("out.h5"))


def test_two_tries_that_save_nothing_are_the_last(clusterbf):
    clusterbf(*SUBMIT, "--shards=1")
    for submission, status in (1, 0), (2, 1):
        Path(f"out.h5.slurm/{submission}/shard-0.log").write_text(STARTED + TIME_LIMIT)
        assert merge_job(clusterbf, submission).status == status
    said = clusterbf("status", "out.h5").out
    assert re.match("Failed.*saved nothing.*More --time.*2/shard-0.log", said, re.DOTALL)


def test_status_says_so_if_the_nodes_can_t_submit(clusterbf, monkeypatch):
    def refusing(*command, folder=None):
        if command[0] == "sbatch":
            raise RunError("sbatch failed: Access/permission denied")
        return ""

    clusterbf(*SUBMIT, "--shards=2")
    shard(clusterbf, 0)
    monkeypatch.setattr(commands, "run_command", refusing)
    assert merge_job(clusterbf, 1).status == 1
    assert re.match("Failed.*permission denied", clusterbf("status", "out.h5").out, re.DOTALL)


def test_a_merge_job_that_runs_out_of_time_sends_a_longer_one(clusterbf, site, monkeypatch):
    clusterbf(*SUBMIT, "--shards=1")
    shard(clusterbf, 0)
    Path("out.h5.slurm/1/merge.log").write_text(TIME_LIMIT)
    with monkeypatch.context() as patch:
        patch.setattr(Round, "following", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert merge_job(clusterbf, 1).status == 128 + signal.SIGTERM
    assert "--time=40" in sent(site)[-1]
    assert merge_job(clusterbf, 2).status == 0
    assert_light_right(cbf.load("out.h5"))


def test_the_merge_job_asks_for_its_own_sizes_unless_the_site_refuses_them(clusterbf, site):
    def asked(*flags):
        clusterbf(*SUBMIT, "--time=2-0", *flags)
        return set(sent(site)[-1])

    large = ["--exclusive", "--gres=gpu:1", "--mem-per-cpu=9G", "-c8", "-N1"]
    flags = asked("--account=a", "--sbatch=--qos=long", *(f"--sbatch={each}" for each in large))
    assert flags >= {"--account=a", "--qos=long", "--cpus-per-task=1", "--mem=1100M", "--time=10"}
    assert not flags & {*large, "--time=2-0", "--cpus-per-task=8"}
    assert "--time=2-0" in asked("--partition=uncounted")
    Path("out.h5.slurm/2/merge.log").write_text(OUT_OF_MEMORY)
    assert "--mem=4100M" in asked()


@pytest.mark.parametrize(
    ("text", "cause", "permanent"),
    [
        (STARTED + TIME_LIMIT + "Stopped with 3.0% done and saved.\n", "time limit", False),
        (STARTED + OUT_OF_MEMORY, "memory", True),
        (STARTED + TIME_LIMIT + STARTED + "5.0% done\n", "without a message", False),
        (STARTED + "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 12:00 ***", "cancelled", True),
        (STARTED + "Error: Can't write a: No space left.\x1b\n", "No space left", True),
        ("slurm_script: 9: exec: /env/bin/python: not found\n", "python: not found", True),
    ],
)
def test_causes_are_read_from_logs(tmp_path, text, cause, permanent):
    (tmp_path / "log").write_text(text)
    found = logs.exit_cause(tmp_path / "log")
    assert (cause in found.cause, found.permanent, found.cause.isprintable()) == (
        True,
        permanent,
        True,
    )


def test_a_job_s_own_sizes_are_not_passed_to_those_that_it_submits(monkeypatch):
    for name in "JOB_ID", "MEM_PER_NODE", "ARRAY_TASK_ID", "CONF", "CLUSTERS":
        monkeypatch.setenv(f"SLURM_{name}", "1")
    passed = {name for name in commands.environment_for("sbatch") if name.startswith("SLURM_")}
    assert passed == {"SLURM_CONF", "SLURM_CLUSTERS"}
    assert "SLURM_CLUSTERS" not in commands.environment_for("squeue")


@pytest.fixture
def loaded(monkeypatch):
    """The kernels and stages that are asked for, and so compiled if they are not in the cache."""
    asked, load = set(), loading._load
    monkeypatch.setattr(loading, "_load", lambda code, *rest: asked.add(code) or load(code, *rest))
    return asked


@pytest.mark.parametrize(
    "flags",
    [
        [],
        pytest.param(["--tolerance=1e-4"], marks=pytest.mark.slow),
        pytest.param(["--method=sample", "--precision=.02"], marks=pytest.mark.slow),
    ],
)
def test_compile_prepares_just_what_the_run_needs(clusterbf, loaded, flags):
    assert "ready" in clusterbf("compile", *SUBMIT[1:], *flags).err
    assert os.listdir() == ["data.csv"]
    ahead = set(loaded)
    loaded.clear()
    assert clusterbf("run", *SUBMIT[1:], *flags).status == 0
    assert loaded == ahead


@pytest.mark.slow
def test_compile_alone_prepares_each_method(clusterbf, loaded):
    assert clusterbf("compile").status == 0
    ahead = set(loaded)
    table(n=100, p=70).to_csv("wide.csv", index=False)
    for run in ["data.csv"], ["wide.csv", "--max-size=2"], ["wide.csv", "--precision=0.1"]:
        assert clusterbf("run", *run, "--formula=y ~ .").status == 0
    assert loaded == ahead


def test_compile_refuses_options_without_data_and_a_cache_it_can_t_write(clusterbf, monkeypatch):
    assert "its data" in clusterbf("compile", "--prior=bic").err
    monkeypatch.setenv("CLUSTERBF_CACHE", "data.csv/cache")
    assert "CLUSTERBF_CACHE" in clusterbf("compile", *SUBMIT[1:]).err


def test_work_that_is_taken_up_again_is_compiled_before_it_is_sent(clusterbf, loaded):
    clusterbf(*SUBMIT, "--shards=2")
    needed = set(loaded)
    for again in lambda: merge_job(clusterbf, 1), lambda: clusterbf(*SUBMIT):
        loaded.clear()
        assert again().status == 0
        assert loaded == needed


def test_flags_are_one_word_each():
    flags = SlurmRequest(time=5, sbatch=["--qos long", "-C avx512", "--exclusive", "--comment=a b"])
    assert requested_flags(flags) == [
        "--time=5",
        "--qos=long",
        "-Cavx512",
        "--exclusive",
        "--comment=a b",
    ]


@pytest.mark.parametrize(
    ("state", "reason", "blocked"),
    [
        ("PENDING", "Job's account not permitted to use this partition (p allows a not b)", True),
        ("PENDING", "Job's QOS not permitted to use this partition (p denies q including q)", True),
        ("PENDING", "Job's account not known, so it can't use this partition (p allows a)", True),
        ("PENDING", "uid 7 not in group permitted to use this partition (p)", True),
        ("PENDING", "JobHoldMaxRequeue", True),
        ("PENDING", "ReservationDeleted", True),
        ("PENDING", "launch failed requeued held", True),
        ("PENDING", "launch failure limit exceeded requeued held", True),
        ("PENDING", "user env retrieval failed requeued held", True),
        ("REQUEUE_HOLD", "job requeued in held state", True),
        ("RESV_DEL_HOLD", "Reservation r was deleted", True),
        ("PENDING", "JobHeldUser", False),
        ("PENDING", "Reservation", False),
        ("PENDING", "ReqNodeNotAvail, Reserved for maintenance", False),
        ("PENDING", "QOSMaxJobsPerUserLimit", False),
    ],
)
def test_which_tasks_count_as_blocked(monkeypatch, state, reason, blocked):
    line = f"7|0|{state}|1|5:00|N/A|{reason}|shard.sh\n"
    monkeypatch.setattr(commands, "run_command", lambda *command, folder=None: line)
    (task,) = commands.squeue([commands.JobId("7", script="shard.sh")])
    assert task.blocked == blocked
    assert (reason in queue.blocked_message([(None, task)])) == blocked


def test_status_names_the_reason_only_of_a_blocked_task(clusterbf, monkeypatch):
    clusterbf(*SUBMIT, "--shards=1")
    number, _, script, _ = json.loads(Path("out.h5.slurm/1/jobs.json").read_text())[0]
    for reason, state in ("JobHoldMaxRequeue", "blocked"), ("JobHeldUser", "running"):
        line = f"{number}|0|PENDING|1|5:00|N/A|{reason}|{script}\n"
        monkeypatch.setattr(commands, "run_command", lambda *command, folder=None, line=line: line)
        found = json.loads(clusterbf("status", "out.h5", "--json").out)
        assert (found["state"], reason in (found["cause"] or "")) == (state, state == "blocked")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ("7", "long", "east", 1)),
        ({"time": 5, "partition": "a,b", "cpus": 2}, ("5", "a", "east", 2)),
        ({"time": 5, "sbatch": ["-t 9", "-pb", "-Mwest,north", "-c4"]}, ("9", "b", "west", 4)),
        ({"sbatch": ["--part=b", "--cluster=west", "--time-min=1"]}, ("7", "b", "west", 1)),
    ],
)
def test_flags_and_variables_rank_as_in_sbatch(monkeypatch, given, expected):
    monkeypatch.delenv("SLURM_CLUSTERS", raising=False)
    for name, value in {"TIMELIMIT": "7", "PARTITION": "long", "CLUSTERS": "east"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    assert allocation(SlurmRequest(**given)) == expected


def test_the_limits_and_the_merge_job_are_those_of_the_chosen_cluster(clusterbf, site, monkeypatch):
    def on_clusters(*command, folder=None):
        answer = call(*command).rstrip()
        if command[0] == "scontrol" and "--clusters=west" in command:
            return "PartitionName=short MaxTime=00:30:00\nMaxArraySize = 3\n"
        return answer + ";west" * (command[0] == "sbatch")

    call = commands.run_command
    monkeypatch.setattr(commands, "run_command", on_clusters)
    monkeypatch.setenv("SBATCH_TIMELIMIT", "60")
    done = clusterbf(*SUBMIT, "--shards=8", "--sbatch=-Mwest,east", "--sbatch=-pshort")
    assert "limit of 30 minutes" in done.err
    assert "Submitted 3 shards" in done.out
    assert sent(site)[-1][-2] == "--clusters=west"


def test_time_limits():
    limits = {"5": 300, "5:30": 330, "2:00:01": 7201, "1-2": 93600, "1-0:1": 86460, "0": None}
    assert {text: commands.parse_duration(text) for text in limits} == limits
    assert commands.parse_duration("UNLIMITED") is None


@pytest.mark.parametrize(
    ("cpus", "limit", "largest", "count", "warns"),
    [
        (1, None, 1001, 100, False),
        (4, None, 1001, 25, False),
        (1, 600, 1001, 200, False),
        (1, 600, 50, 50, True),
    ],
)
def test_the_array_is_sized_from_the_work(cpus, limit, largest, count, warns):
    said = []
    assert (
        shard_count(np.full(6000, 10), SlurmRequest(cpus=cpus), limit, largest, said.append)
        == count
    )
    assert bool(said) == warns


def test_uneven_chunks_make_even_shards():
    work = np.random.default_rng(0).lognormal(sigma=2, size=5000)
    chunks = np.arange(0, 5000, 2)
    shards = assign_chunks(work, chunks, 7)
    assert sorted(np.concatenate(shards)) == chunks.tolist()
    loads = [work[shard].sum() for shard in shards]
    assert max(loads) < 1.001 * min(loads)
