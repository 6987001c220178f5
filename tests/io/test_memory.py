"""Input that doesn't fit, under a cap on memory."""

import gzip
import subprocess
import sys
import zipfile
from functools import partial

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest

import clusterbf as cbf
from tests.io.clean import write_ods

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")

CAPPED = """
import resource, sys, psutil, openpyxl, pyarrow.parquet, python_calamine, clusterbf.io.hdf5
from clusterbf.io.table import read_table
from clusterbf.errors import InputError
for path in sys.argv[1:]:
    cap = psutil.Process().memory_info().vms + (100 << 20)
    resource.setrlimit(resource.RLIMIT_AS, (cap, resource.getrlimit(resource.RLIMIT_AS)[1]))
    try:
        print(read_table(path, keep_empty_rows=True).shape)
    except InputError as error:
        print(error)
"""


def huge_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("y", (10**11,), float, chunks=(1000,))


def far_cell_in_ods(path):
    write_ods(pd.DataFrame({"y": [1.0]}), path.with_stem("small"))
    far = (
        '<table:table-row table:number-rows-repeated="90000"><table:table-cell/></table:table-row>'
        '<table:table-row><table:table-cell table:number-columns-repeated="1000"/>'
        '<table:table-cell office:value-type="float" office:value="1"/></table:table-row>'
    )
    with zipfile.ZipFile(path.with_stem("small")) as small, zipfile.ZipFile(path, "w") as file:
        for name in small.namelist():
            text = small.read(name).decode()
            file.writestr(name, text.replace("</table:table>", far + "</table:table>"))


ZEROS = b"y,x\n" + b"0,0\n" * 8_000_000
TOO_LARGE = {
    "a.csv": lambda path: path.write_bytes(ZEROS),
    "a.csv.gz": lambda path: path.write_bytes(gzip.compress(ZEROS, 1)),
    "one line.gz": lambda path: path.write_bytes(gzip.compress(b"0" * 10**7) * 30),
    "a.parquet": lambda path: pd.DataFrame({"y": np.zeros(2 * 10**7, bool)}).to_parquet(path),
    "a.h5": huge_hdf5,
    "a.ods": far_cell_in_ods,
}


def far_cell_in_xlsx(value, path):
    book = openpyxl.Workbook()
    for row in [["y", "a"], *([i * i % 7, i] for i in range(30))]:
        book.active.append(row)
    book.active["XFD1048576"] = value
    book.save(path)


FAR_CELLS = {f"{value}.xlsx": partial(far_cell_in_xlsx, value) for value in (" ", "a note", 1.5)}


def read_capped(folder, writers):
    """For each file, its shape or its error, from one process with 100 MB to spare."""
    for name, write in writers.items():
        write(folder / name)
    command = [sys.executable, "-c", CAPPED, *(folder / name for name in writers)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(zip(writers, done.stdout.splitlines(), strict=True))


@pytest.mark.slow
def test_a_table_that_does_not_fit_is_refused(tmp_path):
    for name, outcome in read_capped(tmp_path, TOO_LARGE).items():
        assert "don't fit in memory" in outcome, name


def test_a_table_larger_than_the_machine_is_refused(tmp_path):
    huge_hdf5(tmp_path / "a.h5")
    with pytest.raises(cbf.InputError, match="don't fit in memory: they need at least"):
        cbf.fit("y ~ .", tmp_path / "a.h5")


def test_a_stray_far_cell_takes_no_memory(tmp_path):
    assert read_capped(tmp_path, FAR_CELLS) == dict.fromkeys(FAR_CELLS, "(30, 2)")


def test_running_out_while_making_the_design(mixed, monkeypatch):
    result = cbf.fit("y ~ a", mixed)
    monkeypatch.setattr("clusterbf.design.coding.Coding.matrices", lambda *_: np.ones(2**58))
    for step in (
        lambda: cbf.fit("y ~ a", mixed),
        lambda: result.predict(mixed),
        lambda: cbf.fit_arrays(np.broadcast_to(np.int8(1), (2**50, 2)), [1]),
    ):
        with pytest.raises(cbf.InputError, match="don't fit in memory"):
            step()
