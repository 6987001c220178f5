import inspect
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import clusterbf as cbf
from clusterbf.backends.worker import Worker
from clusterbf.options import Execution, ReadOptions, Settings, Variables
from clusterbf.sklearn import BMAClassifier, BMARegressor
from tests.builders import chunked_table
from tests.run.analyses import LIGHT, assert_light_right


def test_every_public_name_resolves():
    assert {"fit", "Result", "InputError", "plots", "__version__"} <= set(cbf.__all__)
    assert all(getattr(cbf, name) for name in cbf.__all__)
    with pytest.raises(AttributeError):
        _ = cbf.absent


def test_arrays_give_what_a_formula_gives():
    data = chunked_table()
    X = data.drop(columns="y")
    assert_light_right(cbf.fit_arrays(X.to_numpy(), data.y.to_numpy(), names=list(X), **LIGHT))


def test_fit_works_off_the_main_thread(tmp_path):
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(cbf.fit, "y ~ .", chunked_table(), **LIGHT, out=tmp_path / "out.h5")
    assert_light_right(run.result())


def test_blas_keeps_to_one_thread_only_while_chunks_are_computed(monkeypatch):
    def blas():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    seen, run = [], Worker.run
    monkeypatch.setattr(Worker, "run", lambda *a: seen.append(blas()) or run(*a))
    with threadpool_limits(2):
        cbf.fit("y ~ x1 + x2", chunked_table())
        assert seen == [{1}]
        assert blas() == {2}


def test_a_finished_run_is_not_repeated_nor_replaced_unless_forced(tmp_path, capsys):
    out = tmp_path / "out.h5"
    cbf.fit("y ~ .", chunked_table(), **LIGHT, out=out)
    written = out.stat().st_ino
    assert_light_right(cbf.fit("y ~ .", chunked_table(), **LIGHT, out=out))
    assert "already holds this analysis" in capsys.readouterr().err
    with pytest.raises(cbf.InputError, match="--force"):
        cbf.fit("y ~ x1", chunked_table(), out=out)
    assert out.stat().st_ino == written
    cbf.fit("y ~ x1", chunked_table(), out=out, force=True)
    assert cbf.load(out).terms == ("x1",)
    assert list(tmp_path.iterdir()) == [out]


def test_an_exact_fit_that_only_the_enumeration_finds_does_not_block_the_fixed_command(tmp_path):
    data = chunked_table().iloc[:8]
    data = data.assign(y=data.x1 + data.x2 - data.x7 + data.x11 - data.x14)
    with pytest.raises(cbf.InputError, match="exact"):
        cbf.fit("y ~ .", data, out=tmp_path / "out.h5", max_size=16, chunk_bits=10, workers=1)
    assert not list(tmp_path.iterdir())
    assert cbf.fit("y ~ .", data, out=tmp_path / "out.h5", max_size=2).models == 137


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"model_priors": "uniform"}, "Did you mean 'model_prior'"),
        ({"backend": "desk"}, "Did you mean 'dask'"),
        ({"family": ""}, "--family is empty"),
        ({"family": 1}, "--family takes text"),
        ({"workers": 0}, "--workers"),
        ({"workers": True}, "--workers"),
        ({"average": "no"}, "--average takes true or false"),
        ({"force": "no"}, "--force"),
        ({"tolerance": False}, "--tolerance"),
        ({"checkpoint_every": True}, "--checkpoint-every"),
        ({"heredity": True}, "--heredity"),
        ({"prior": 3}, "--prior"),
        ({"prior": []}, "at least one prior"),
        ({"model_prior": [[[1]]]}, "--model-prior"),
        ({"always": 3}, "--always"),
        ({"skip_rows": True}, "--skip-rows"),
        ({"scheduler": 8786}, "--scheduler"),
        ({"workers": 1.5}, "--workers"),
        ({"checkpoint_every": float("nan")}, "--checkpoint-every"),
        ({"client": object()}, "distributed.Client"),
        ({"client": object(), "backend": "mpi"}, "for Dask"),
        ({"scheduler": "absent.json"}, "no scheduler file"),
        ({"scheduler": "absent.json", "workers": 2}, "its own workers"),
        ({"scheduler": __file__}, "no scheduler file"),
        ({"scheduler": "tpc://127.0.0.1:1"}, "unknown address scheme"),
        ({"scheduler": "tcp://127.0.0.1"}, "missing port"),
        ({"scheduler": "tls://127.0.0.1:1"}, "no keys"),
        ({"backend": "slurm"}, "clusterbf submit"),
        ({"out": ""}, "--out"),
        ({"out": True}, "--out"),
        ({"out": "folder/"}, "--out"),
        ({"out": "~no such user/out.h5"}, "Can't write"),
        ({"out": "absent/out.h5"}, "Can't write"),
    ],
)
def test_bad_options_are_refused_before_any_work(options, said, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Worker, "run", pytest.fail)
    with pytest.raises(cbf.InputError, match=said):
        cbf.fit("y ~ .", chunked_table(), **options)
    assert not list(tmp_path.iterdir())


def test_a_misspelt_family_is_refused_before_the_data_are_read():
    with pytest.raises(cbf.InputError, match="Did you mean 'poisson'"):
        cbf.fit("y ~ .", "absent.csv", family="poison")
    with pytest.raises(cbf.InputError, match="Did you mean 'poisson'"):
        cbf.fit_arrays("no matrix", "no response", family="poison")


@pytest.mark.parametrize("public", [cbf.fit, cbf.fit_arrays, cbf.load, BMARegressor, BMAClassifier])
def test_the_docstring_lists_every_parameter_in_order(public):
    section = inspect.getdoc(public).split("Parameters\n----------\n")[1].split("\n\n")[0]
    headings = [line.partition(" : ")[0] for line in section.splitlines() if line[0] != " "]
    assert ", ".join(headings).split(", ") == list(inspect.signature(public).parameters)


def test_quiet_says_nothing(capsys):
    cbf.fit("y ~ .", chunked_table(), **LIGHT)
    assert "65,536 models" in capsys.readouterr().err
    cbf.fit("y ~ .", chunked_table(), **LIGHT, quiet=True)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("function", "groups", "own"),
    [
        (cbf.fit, (Variables, Settings, Execution, ReadOptions), {"data"}),
        (
            cbf.fit_arrays,
            (Settings, Execution),
            {"X", "y", "names", "always", "absorb", "weights", "missing", "intercept"},
        ),
    ],
)
def test_the_keywords_are_the_declared_options_with_their_defaults(function, groups, own):
    parameters = inspect.signature(function).parameters
    declared = {field.name: field.default for group in groups for field in fields(group)}
    assert set(parameters) == set(declared) | own
    for name, parameter in parameters.items():
        assert parameter.annotation is not parameter.empty
        if name in declared and parameter.kind is parameter.KEYWORD_ONLY:
            assert parameter.default == declared[name]


def test_arrays_take_no_options_for_files():
    with pytest.raises(cbf.InputError, match="separator"):
        cbf.fit_arrays(np.eye(5, 2), np.arange(5), separator=";")


def test_numpy_s_values_serve_as_options():
    options = {"average": np.False_, "top": np.int64(2), "model_prior": np.array([1, 2, 3])}
    settings = cbf.fit("y ~ x1 + x2", chunked_table(), **options).settings
    assert (settings["average"], settings["top"]) == (False, 2)
    assert settings["model_priors"] == ["masses(1, 2, 3)"]
