import os
import shutil
import subprocess
import sys

from clusterbf.kernel import loading

LOAD = """
from clusterbf.kernel.loading import load_kernel
print([sum(function.stats.cache_hits.values()) for function in load_kernel(print)])
"""


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def test_processes_share_a_published_kernel_without_writing_to_it(tmp_path):
    loading.load_kernel()
    shutil.copytree(loading.cache_folder(), tmp_path / loading.cache_folder().name)
    before = contents(tmp_path)
    environment = os.environ | {"CLUSTERBF_CACHE": str(tmp_path)}
    command = [sys.executable, "-c", LOAD]
    running = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(2)]
    assert [process.communicate()[0].strip() for process in running] == [b"[1, 1, 1, 1]"] * 2
    assert contents(tmp_path) == before


def test_a_cache_that_is_unwritable_or_already_filled_is_left_alone(tmp_path):
    private = tmp_path / "private"
    (private / "kernel").mkdir(parents=True)
    (private / "kernel" / "code").write_text("first")
    (tmp_path / "file").touch()
    loading._publish(private, tmp_path / "file" / "key")
    loading._publish(private, tmp_path / "cache" / "key")
    (private / "kernel" / "code").write_text("second")
    loading._publish(private, tmp_path / "cache" / "key")
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["key"]
    assert (tmp_path / "cache" / "key" / "kernel" / "code").read_text() == "first"
