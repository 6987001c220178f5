"""Compiles kernels with numba, and caches the machine code for each kind of processor.

A kernel is a module whose `ENTRIES` are its entry points. A *stage* is a function that is compiled
on its own and called through its address, so that a run compiles only the stages that it needs.
A family's own compiled code is in the `kernel.py` of its folder, which imports only from here.
Each is compiled when it is first asked for, for the types in its annotations.

Each has one file in the cache, named by a hash of all that its code depends on: its own source file
and those that it imports, directly or not; this file and its imports, which set the compiler's
options; the constants that a stage closes over; the libraries' versions; and the processor. So an
edit recompiles only the kernels that import the edited file.

numba's own cache has no lock, needs a folder that it can write to, trusts a damaged file, and
notices edits to one file only. So numba only ever sees a private temporary folder. A process that
had to compile publishes that folder as one ZIP file, in one atomic rename. Others unpack it, or
compile and replace it if it fails its checksums.
"""

import contextlib
import functools
import gc
import hashlib
import inspect
import os
import re
import sys
import tempfile
import threading
import uuid
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple, get_args, get_type_hints

import llvmlite.binding
import numba
import numpy as np
import platformdirs
from numba.core.caching import UserProvidedCacheLocator

from clusterbf.kernel.common.compiling import lay_out
from clusterbf.kernel.common.lanes import OPTIONS
from clusterbf.kernel.common.references import Reference

_COMPILING = (
    "Compiling the kernel for this processor. This happens once, and takes 10 to 20 seconds."
)
_SWITCHES = "ENABLE_AVX OPT LOOP_VECTORIZE SLP_VECTORIZE BOUNDSCHECK DEBUGINFO_DEFAULT USING_SVML"
"""numba's settings that change the machine code."""

_PACKAGE = Path(__file__).parents[2]
_KERNELS = _PACKAGE / "kernel"
_IMPORT = re.compile(rb"^ *from clusterbf\.kernel\.([\w.]+) import ", re.MULTILINE)
"""The one form of import within the kernels, which names a module and not a folder.

Parsing the files instead would slow every start-up. A test checks that no import escapes this.
"""

_config: Any = numba.config
_lock = threading.Lock()
_loaded: dict[Any, Any] = {}
Say = Callable[[str], None] | None


def load_kernel(entries: ModuleType, say: Say = None) -> SimpleNamespace:
    """The module's compiled entry points, by name. `say` is told if that means compiling."""

    def compile() -> SimpleNamespace:
        options: Any = OPTIONS | {"cache": True, "nogil": True, "no_cfunc_wrapper": True}
        lazy = [numba.njit(function, **options) for function in entries.ENTRIES]
        for function in lazy:
            function.compile(_arguments(function.py_func))
            function.disable_compile()
        return SimpleNamespace(**{function.__name__: function for function in lazy})

    return _load(entries, compile, say)


def load_stage(stage: Callable[..., float], say: Say = None) -> int:
    """The address of a compiled stage, which takes its first argument by reference."""
    return int(_load(stage, lambda: _compile_stage(stage), say).address)


def _compile_stage(stage: Callable[..., float]) -> Any:
    first, *others = _arguments(stage)
    return numba.cfunc(numba.float64(Reference(first), *others), cache=True, **OPTIONS)(stage)


class BoundStage(NamedTuple):
    """The addresses of a stage and of its first argument. `owner` keeps their memory alive."""

    function: int
    record: int
    owner: Any


def load_bound_stage(stage: Callable[..., float], say: Say = None) -> Callable[[Any], BoundStage]:
    """For a stage whose first argument is made in Python: a function that binds it to a record."""

    def compile() -> Callable[[Any], BoundStage]:
        function, copy = _compile_stage(stage), numba.njit(lay_out, cache=True, **OPTIONS)
        copy.compile((_arguments(stage)[0], numba.int64[::1]))
        copy.disable_compile()

        def bind(record: Any) -> BoundStage:
            memory = np.zeros(copy(record, np.zeros(0, np.int64)), np.int64)
            copy(record, memory)
            return BoundStage(function.address, memory.ctypes.data, (memory, record))

        return bind

    return _load(stage, compile, say)


def cache_file(code: ModuleType | Callable[..., float]) -> Path:
    """Where a kernel or stage is cached. A copy of the package elsewhere gives the same name."""
    file = Path(inspect.getfile(code))
    if not (file.is_relative_to(_KERNELS) or file.match(f"{_PACKAGE.name}/families/*/kernel.py")):
        raise ValueError(f"{file} is outside the kernel package, whose files name the cache")
    constants = [cell.cell_contents for cell in getattr(code, "__closure__", None) or ()]
    if not all(isinstance(constant, int | float | str) for constant in constants):
        raise ValueError("a stage may close over numbers and text alone, which name its cache")
    which = file.relative_to(_PACKAGE).parts, getattr(code, "__qualname__", ""), constants
    sources = hashlib.sha256(b"".join(_read(each)[0] for each in source_files(file))).hexdigest()
    versions = numba.__version__, llvmlite.__version__, np.__version__, sys.version
    setting = which, sources, versions, _target()
    home = os.environ.get("CLUSTERBF_CACHE") or platformdirs.user_cache_dir("clusterbf")
    return Path(home) / f"{hashlib.sha256(repr(setting).encode()).hexdigest()[:24]}.zip"


def _target() -> tuple[Any, ...]:
    """The processor that numba compiles for. Empty features are those that its name implies."""
    host, features = llvmlite.binding, _config.CPU_FEATURES
    return (
        host.get_process_triple(),
        host.get_host_cpu_name() if _config.CPU_NAME is None else _config.CPU_NAME,
        host.get_host_cpu_features().flatten() if features is None else features,
        [getattr(_config, name, None) for name in _SWITCHES.split()],
    )


def source_files(file: Path) -> list[Path]:
    """The files that the code in `file` is compiled from: it, this one, and all their imports."""
    found, waiting = set(), {file, Path(__file__)}
    while waiting:
        found |= waiting
        waiting = {imported for each in waiting for imported in _read(each)[1]} - found
    return sorted(found)


@functools.cache
def _read(file: Path) -> tuple[bytes, list[Path]]:
    """A file's source, and the kernel's files that it imports from."""
    source = file.read_bytes()
    modules = (name.decode().replace(".", "/") for name in _IMPORT.findall(source))
    return source, [_KERNELS / f"{module}.py" for module in modules]


def _load(code: Any, compile: Callable[[], Any], say: Say) -> Any:
    with _lock:
        if code not in _loaded:
            _loaded[code] = _through_cache(cache_file(code), compile, say)
    return _loaded[code]


def _through_cache(published: Path, compile: Callable[[], Any], say: Say) -> Any:
    """Runs `compile` on a private copy of the cached files, and publishes any that it adds."""
    with tempfile.TemporaryDirectory() as temporary:
        private = Path(temporary, published.stem)
        if not _unpack(published, private):
            _say_once(say, _COMPILING)
        unpacked = _listing(private)
        with _compiling_in(private):
            compiled = compile()
        if _listing(private) != unpacked:
            _publish(private, published, say)
    return compiled


class _Locator(UserProvidedCacheLocator):
    """Leaves out the source's path and time. The private folder's name stands for its content."""

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        return ""

    def get_source_stamp(self) -> str:
        return Path(self.get_cache_path()).name


@contextlib.contextmanager
def _compiling_in(private: Path) -> Iterator[None]:
    """Points numba's cache at a private folder for the while."""
    before, collecting = (_config.CACHE_DIR, _config.CACHE_LOCATOR_CLASSES), gc.isenabled()
    _config.CACHE_DIR, _config.CACHE_LOCATOR_CLASSES = str(private), f"{__name__}._Locator"
    gc.disable()  # Collections would take an eighth of the time.
    try:
        yield
    finally:
        if collecting:
            gc.enable()
        _config.CACHE_DIR, _config.CACHE_LOCATOR_CLASSES = before


def _listing(private: Path) -> dict[str, tuple[int, int]]:
    """The identity of each file in the folder, which changes when numba saves it."""
    found = {file.name: file.stat() for file in private.iterdir()}
    return {name: (stat.st_ino, stat.st_mtime_ns) for name, stat in found.items()}


@functools.cache
def _say_once(say: Say, message: str) -> None:
    if say:
        say(message)


def _arguments(function: Callable[..., Any]) -> tuple[Any, ...]:
    """The numba types of a function's arguments."""
    hints = get_type_hints(function, include_extras=True)
    return tuple(_kind(hints[name]) for name in hints if name != "return")


@functools.cache
def _kind(hint: Any) -> Any:
    """The numba type of an annotation from `arrays`."""
    if get_args(hint):
        plain, kind = get_args(hint)
        return Reference(_kind(plain)) if kind is Reference else kind
    members = get_type_hints(hint, include_extras=True).values()
    return numba.types.BaseTuple.from_types([_kind(member) for member in members], hint)


def _unpack(published: Path, private: Path) -> bool:
    """Extracts all of the archive's files or none, as numba would run damaged code."""
    private.mkdir()
    try:
        with zipfile.ZipFile(published) as archive:
            files = {Path(name).name: archive.read(name) for name in archive.namelist()}
    except Exception:  # zipfile reports damage as nearly any built-in error.
        return False
    for name, content in files.items():
        (private / name).write_bytes(content)
    return bool(files)


def _publish(private: Path, published: Path, say: Say) -> None:
    """Processes that compile at once each put a whole file in place, and the last one stays."""
    staged = published.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        published.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(staged, "x", strict_timestamps=False) as archive:
            for file in private.iterdir():
                archive.write(file, file.name)
        os.replace(staged, published)
    except OSError as error:
        with contextlib.suppress(OSError):
            staged.unlink()
        _say_once(
            say,
            f"Can't keep the compiled kernel in {published.parent}: {error.strerror}. To spare "
            "later runs the wait, set CLUSTERBF_CACHE to a folder that can be written.",
        )
