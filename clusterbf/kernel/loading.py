"""Compiles the kernel once for each kind of processor, and keeps it for later runs.

numba's own cache has no lock, needs a folder that it can write to, and notices edits to one file
only. So numba only ever sees a private temporary folder. A process that had to compile publishes
that folder in one rename, under a name made from all that the code depends on; others copy it.
"""

import contextlib
import hashlib
import os
import shutil
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_type_hints

import llvmlite.binding
import numba
import platformdirs

from clusterbf.kernel import entries
from clusterbf.kernel.lanes import OPTIONS


class Kernel(NamedTuple):
    """The compiled functions of `entries`."""

    walk: Any
    fit_models: Any
    bound_nodes: Any
    read_table: Any


_config: Any = numba.config
_lock = threading.Lock()
_loaded: list[Kernel] = []


def load_kernel(say: Callable[[str], None] | None = None) -> Kernel:
    """The kernel. `say` is told if it has to be compiled first."""
    with _lock:
        if not _loaded:
            _loaded.append(_load(say))
    return _loaded[0]


def cache_folder() -> Path:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    entry = Path(entries.__file__)
    processor = (
        _config.CPU_NAME or llvmlite.binding.get_host_cpu_name(),
        _config.CPU_FEATURES or llvmlite.binding.get_host_cpu_features().flatten(),
    )
    setting = entry, entry.stat().st_mtime, numba.__version__, sys.version, processor
    key = hashlib.sha256(repr(setting).encode() + b"".join(map(Path.read_bytes, sources)))
    home = os.environ.get("CLUSTERBF_CACHE") or platformdirs.user_cache_dir("clusterbf")
    return Path(home) / key.hexdigest()[:24]


def _load(say: Callable[[str], None] | None) -> Kernel:
    published = cache_folder()
    with tempfile.TemporaryDirectory() as private:
        if os.path.isdir(published):
            for file in published.glob("*/*"):
                copy = Path(private, file.relative_to(published))
                copy.parent.mkdir(exist_ok=True)
                shutil.copyfile(file, copy)
        elif say:
            say("Compiling the kernel for this processor. This happens once: about half a minute.")
        before, _config.CACHE_DIR = _config.CACHE_DIR, private
        try:
            lazy = [numba.njit(f, cache=True, nogil=True, **OPTIONS) for f in entries.ENTRIES]
        finally:
            _config.CACHE_DIR = before
        for function in lazy:
            hints = get_type_hints(function.py_func, include_extras=True)
            function.compile(tuple(_kind(hints[name]) for name in hints if name != "return"))
            function.disable_compile()
        if not os.path.isdir(published):
            _publish(Path(private), published)
    return Kernel(*lazy)


def _kind(hint: Any) -> Any:
    """The numba type of an annotation from `layout`."""
    if get_args(hint):
        return get_args(hint)[1]
    members = get_type_hints(hint, include_extras=True).values()
    return numba.types.BaseTuple.from_types([_kind(member) for member in members], hint)


def _publish(private: Path, published: Path) -> None:
    """Nothing is lost if the cache is read-only, or if another process got there first."""
    staged = published.with_name(uuid.uuid4().hex)
    with contextlib.suppress(OSError):
        staged.mkdir(parents=True)
        for folder in private.iterdir():
            shutil.copytree(folder, staged / folder.name)
        staged.rename(published)
    shutil.rmtree(staged, ignore_errors=True)
