"""A run is resumed, and its result is known, on a machine that rounds differently."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.introspect import opt_func_info

import clusterbf as cbf
from clusterbf.analysis import pipeline
from clusterbf.analysis.build import build_problem
from clusterbf.design.formula.functions import FUNCTIONS
from clusterbf.engines.choice import chosen
from clusterbf.run.job import Round
from tests.backends.harness import Lab
from tests.builders import OPTIONS, chunked_table, table
from tests.comparing import assert_same

RUNS = {
    "full": {"chunk_bits": 4},
    "averaged": {"chunk_bits": 4, "average": None},
    "capped": {"max_size": 2, "chunk_bits": 8},
    "sample": {"method": "sample", "precision": 0.02},
}


def positive(data):
    return data.assign(y=np.exp(data["y"] / 10), z=np.resize([2.0, 3, 5], len(data)))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.h5"


@pytest.fixture
def move(monkeypatch):
    """To a machine whose logarithms are one bit higher."""
    log = FUNCTIONS["log"]
    return lambda: monkeypatch.setitem(FUNCTIONS, "log", lambda x: np.nextafter(log(x), np.inf))


def fit(formula="log(y) ~ .", data=None, **options):
    data = positive(table()) if data is None else data
    return cbf.fit(formula, data, workers=1, **{"average": False} | options)


def cut_short(run, out):
    """The run fails as its first round ends, with its chunks saved."""

    def fail(*_):
        raise OSError("the machine is gone")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="gone"):
        patch.setattr(Round, "following", fail)
        run(out=out, checkpoint_every=1e-6)
    assert pipeline.checkpoints(out).holds_work()


@pytest.mark.parametrize(
    "kind", ["full", *(pytest.param(kind, marks=pytest.mark.slow) for kind in list(RUNS)[1:])]
)
def test_checkpoints_and_results_are_known(kind, out, move, capsys):
    def run(**more):
        data = positive(table(p=70 if kind == "capped" else 7))
        return fit("log(y) ~ . - z + factor(log(z))", data, **RUNS[kind], **more)

    whole = run()
    cut_short(run, out)
    move()
    assert run().problem.columns != whole.problem.columns
    capsys.readouterr()
    resumed = run(out=out)
    assert "Resuming" in capsys.readouterr().err
    assert resumed.problem.fingerprint == whole.problem.fingerprint
    assert_same(resumed, whole, 1e-12)
    assert run(out=out).problem.fingerprint == whole.problem.fingerprint
    assert "already holds" in capsys.readouterr().err
    assert run(out=out, force=True).problem.fingerprint != whole.problem.fingerprint
    whole.save(out)
    assert cbf.load(out).problem.fingerprint == whole.problem.fingerprint


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("finished", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_other_data_and_settings_are_still_refused(finished, out, move):
    data = positive(table())
    weights = np.linspace(1, 2, len(data))

    def run(formula="log(y) ~ .", data=data, **more):
        return fit(formula, data, **{"weights": weights, "out": out} | more)

    run() if finished else cut_short(run, out)
    move()
    nudged = data.copy()
    nudged.iloc[7, 1] = np.nextafter(nudged.iloc[7, 1], np.inf)
    for change in (
        {"data": nudged},
        {"data": data[::-1]},
        {"formula": "log(y + 1) ~ ."},
        {"weights": weights[::-1]},
        {"always": "z"},
        {"missing": "z=5"},
        {"prior": "bic"},
        {"model_prior": {"z": 0.9}},
        {"method": "sample"},
    ):
        with pytest.raises(cbf.InputError, match="other data or settings"):
            run(**change)
    assert run().models == 64


def test_arrays_whose_dependent_columns_are_judged_otherwise(out, monkeypatch, capsys):
    data = table()

    def run(X=None, **more):
        X = data.drop(columns="y").to_numpy() if X is None else X
        return cbf.fit_arrays(X, data["y"], workers=1, average=False, **more)

    cut_short(run, out)

    def judged_otherwise(design, settings):
        return replace(
            problem := build_problem(design, settings), fingerprint=problem.fingerprint[::-1]
        )

    monkeypatch.setattr(pipeline, build_problem.__name__, judged_otherwise)
    with pytest.raises(cbf.InputError, match="other data"):
        run(data.drop(columns="y").to_numpy() + 1, out=out)
    assert run(out=out).problem.fingerprint != run().problem.fingerprint
    assert "Resuming" in capsys.readouterr().err


def test_the_method_is_not_chosen_again(out, move, monkeypatch):
    """The other machine would choose to sample."""

    def by_sampling(problem, settings, *rest):
        return chosen(problem, replace(settings, method="sample", precision=0.1), *rest)

    cut_short(fit, out)
    move()
    monkeypatch.setattr(pipeline, chosen.__name__, by_sampling)
    assert fit(out=out).method == "exact"
    with pytest.raises(cbf.InputError, match="other data or settings"):
        fit().save(out)


def test_a_damaged_plan_that_comes_out_otherwise_is_worked_again(out, move, capsys):
    cut_short(fit, out)
    next(pipeline.checkpoints(out).folder.glob("plan-*")).write_bytes(b"")
    move()
    assert_same(fit(out=out), fit(), 0)
    assert "will be done again" in capsys.readouterr().err


@pytest.mark.slow
def test_a_run_resumes_without_the_processor_s_wider_instructions(tmp_path):
    """On a processor with AVX-512, NumPy's logarithms then differ."""
    lab, data = Lab(tmp_path), positive(chunked_table()).drop(columns="z")
    data.to_csv(lab.data, index=False)
    formula = "log(y) ~ . - x1 + exp(x1)"
    command = [*lab.command(), f"--formula={formula}"]
    options = OPTIONS | {"average": None}
    whole = fit(formula, lab.data, **options)
    cut_short(lambda **more: fit(formula, lab.data, **options, **more), lab.out)
    (targets,) = opt_func_info("^log$", "float64")["log"].values()
    lab.env["NPY_DISABLE_CPU_FEATURES"] = targets["available"].partition("baseline")[0]
    resumed = lab.start(*command)
    resumed.output()
    assert "Resuming" in resumed.stderr
    assert_same(cbf.load(lab.out), whole, 1e-12)
