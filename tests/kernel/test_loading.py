"""The cache of compiled kernels: its names, its sharing, and its repair."""

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import llvmlite.binding
import numba
import pytest

from clusterbf.kernel.common import loading
from clusterbf.kernel.full import entries, leaves
from tests.builders import ROOT

KERNELS = ROOT / "clusterbf" / "kernel"
LOAD = """
from clusterbf.kernel.common import loading
from clusterbf.kernel.full import entries
kernel = vars(loading.load_kernel(entries, print)).values()
print([sum(function.stats.cache_hits.values()) for function in kernel])
"""
SMALL = """
from clusterbf.kernel.common.arrays import Reals2
from clusterbf.kernel.common.lanes import load, store

def square(rows: Reals2) -> None:
    store(rows, 0, load(rows, 0) * load(rows, 0))

ENTRIES = (square,)
"""
SQUARE = """
import numpy as np
from clusterbf.kernel import small
from clusterbf.kernel.common import loading
rows = np.arange(16.0)[None]
loading.load_kernel(small, print).square(rows)
print(rows.sum())
"""
RIGHT = "1240.0\n"


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def installed(folder):
    """A copy of the kernel's package with new times, and with one kernel that compiles quickly."""
    kernel = folder / "clusterbf" / "kernel"
    shutil.copytree(
        KERNELS, kernel, copy_function=shutil.copyfile, ignore=lambda *_: ["__pycache__"]
    )
    (kernel.parent / "__init__.py").touch()
    (kernel / "small.py").write_text(SMALL)
    return folder


def edit(installation, name):
    with (installation / "clusterbf" / "kernel" / name).open("a") as file:
        file.write("\n")


def square(installation, cache, **environment):
    """Whether it compiled."""
    environment = os.environ | {"CLUSTERBF_CACHE": str(cache)} | environment
    command = [sys.executable, "-c", SQUARE]
    said = subprocess.check_output(command, cwd=installation, env=environment, text=True)
    assert said.endswith(RIGHT)
    return said != RIGHT


@pytest.fixture
def stage(tmp_path, monkeypatch):
    """Loads a stage as a new process would. Tells whether numba compiled it."""
    monkeypatch.setenv("CLUSTERBF_CACHE", str(tmp_path / "cache"))

    def load(say=None):
        monkeypatch.setattr(loading, "_loaded", {})
        assert loading.load_stage(leaves.select_rank, say)
        return not loading._loaded[leaves.select_rank].cache_hits

    return load


@pytest.mark.slow
def test_processes_share_a_published_kernel_without_writing_to_it(tmp_path):
    loading.load_kernel(entries)
    shutil.copy(loading.cache_file(entries), tmp_path)
    before = contents(tmp_path)
    environment = os.environ | {"CLUSTERBF_CACHE": str(tmp_path)}
    command = [sys.executable, "-c", LOAD]
    running = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(2)]
    assert [process.communicate()[0].strip() for process in running] == [b"[1, 1]"] * 2
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_another_installation_needs_no_compiling(tmp_path):
    """Nor after an edit to another kernel, but after one to a file that the kernel imports."""
    first, second, cache = installed(tmp_path / "a"), installed(tmp_path / "b"), tmp_path / "cache"
    assert square(first, cache)
    before = contents(cache)
    edit(second, "full/givens.py")
    assert not square(second, cache, NUMBA_CACHE_LOCATOR_CLASSES="InTreeCacheLocator")
    assert contents(cache) == before
    edit(second, "common/arrays.py")
    assert square(second, cache)


def imported_files(file):
    """The kernel's files that one imports, in any form, by Python's own parser."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            module = getattr(node, "module", "")
            for name in module, *(f"{module}.{each.name}".lstrip(".") for each in node.names):
                if (path := ROOT / f"{name.replace('.', '/')}.py").is_relative_to(
                    KERNELS
                ) and path.exists():
                    yield path


def test_every_import_counts_towards_the_name_of_the_cache():
    for file in KERNELS.rglob("*.py"):
        assert {file, *imported_files(file)} <= set(loading.source_files(file)), file


def test_a_family_s_kernel_imports_nothing_else_of_the_package():
    files = list(ROOT.glob("clusterbf/families/*/kernel.py"))
    assert len(files) == 3
    for file in files:
        assert set(imported_files(file)) <= set(loading.source_files(file))
        assert set(re.findall(r"(?:from|import) clusterbf\.(\w+)", file.read_text())) == {"kernel"}


def test_so_do_the_files_that_say_how_to_compile_a_stage():
    names = {file.name for file in loading.source_files(KERNELS / "full" / "leaves.py")}
    assert names >= {"loading.py", "references.py"}


@pytest.mark.parametrize("folder", ["common", "full", "capped", "mcmc"])
def test_an_edit_to_one_kernel_recompiles_no_other(folder):
    sources = {
        each for file in (KERNELS / folder).glob("*.py") for each in loading.source_files(file)
    }
    assert {each.parent.name for each in sources} == {"common", folder}


@pytest.mark.slow
def test_processors_of_two_kinds_share_a_cache(tmp_path):
    package, cache = installed(tmp_path), tmp_path / "cache"
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert square(package, cache)
    assert square(package, cache, **plain)
    before = contents(cache)
    assert not square(package, cache)
    assert not square(package, cache, **plain)
    assert contents(cache) == before

    # Even under the other's name, code for a wider processor is not run.
    wide, narrow = sorted(cache.iterdir(), key=before.get)
    shutil.copyfile(wide, narrow)
    square(package, cache, **plain)
    assert narrow.read_bytes() != wide.read_bytes()


def test_whatever_changes_the_code_changes_its_name(monkeypatch):
    names = [loading.cache_file(entries)]
    changes = {"CPU_NAME": "other", "CPU_FEATURES": "", "ENABLE_AVX": None, "OPT": 0}
    for name, value in (changes | {"BOUNDSCHECK": 1}).items():
        assert hasattr(numba.config, name)
        monkeypatch.setattr(numba.config, name, value)
        names.append(loading.cache_file(entries))
    assert len(set(names)) == len(names)
    monkeypatch.setattr(llvmlite.binding, "get_host_cpu_name", lambda: "the login node's")
    assert loading.cache_file(entries) == names[-1]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def drop_the_code(path):
    with zipfile.ZipFile(path) as archive:
        kept = {name: archive.read(name) for name in archive.namelist() if name.endswith(".nbi")}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(*kept.popitem())


@pytest.mark.slow
def test_a_damaged_cache_heals(stage):
    assert stage()
    file = loading.cache_file(leaves.select_rank)
    for damage in (
        lambda path: path.write_bytes(b""),
        lambda path: os.truncate(path, path.stat().st_size - 100),
        flip_a_bit,
        drop_the_code,
        Path.unlink,
    ):
        damage(file)
        assert stage()
        assert not stage()
        assert list(file.parent.iterdir()) == [file]


def test_no_damaged_byte_reaches_numba(tmp_path):
    private, file = tmp_path / "private", tmp_path / "cache" / "key.zip"
    files = {"code.nbc": b"code", "index.nbi": b"index"}
    private.mkdir()
    for name, content in files.items():
        (private / name).write_bytes(content)
    loading._publish(private, file, None)
    whole = file.read_bytes()
    for at in range(len(whole) + 1):
        file.write_bytes(bytes(byte ^ 0x11 * (j == at) for j, byte in enumerate(whole)))
        shutil.rmtree(private)
        loading._unpack(file, private)
        found = {path.name: path.read_bytes() for path in private.iterdir()}
        assert found.items() <= files.items()
    assert found == files


def test_a_cache_that_cannot_be_written_is_named_once(stage, tmp_path):
    (tmp_path / "cache").touch()
    said = []

    def say(message):
        said.append(message)

    assert stage(say)
    assert stage(say)
    assert len(said) == 2
    assert str(tmp_path / "cache") in said[1]
    assert "CLUSTERBF_CACHE" in said[1]


def test_each_kernel_has_its_own_cache_and_none_escapes_the_key():
    assert loading.cache_file(entries) != loading.cache_file(loading)
    with pytest.raises(ValueError, match="outside the kernel package"):
        loading.cache_file(pytest)


def test_a_stage_has_a_cache_for_each_shape_that_is_unrolled():
    shapes = [loading.cache_file(leaves.givens_stage(digits)) for digits in ("", "111", "3", "3")]
    assert len(set(shapes)) == 3


def test_a_stage_that_closes_over_anything_else_is_refused():
    """The text of an array or a function would not identify it."""
    with pytest.raises(ValueError, match="numbers and text alone"):
        loading.cache_file(leaves.givens_stage((1, 2)))


@pytest.mark.slow
def test_a_small_linear_run_loads_only_what_it_needs():
    script = """
import clusterbf as cbf
from clusterbf.kernel.common import loading
cbf.fit("y ~ .", "jobs/data/hald.csv")
print(*sorted(code.__name__.removeprefix("clusterbf.kernel.") for code in loading._loaded))
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert loaded == "average by_table fit full.entries recurse run_batch weigh\n"
