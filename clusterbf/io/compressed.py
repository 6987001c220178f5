"""The text of a file, which its suffix may say is compressed."""

import io
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO, Any, TextIO

from clusterbf.errors import InputError
from clusterbf.io.values import listed


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Line ends are left as they are, as `csv` needs."""
    opener = _decompressor(path) or open
    with opener(path, "rb") as file, io.TextIOWrapper(file, encoding, newline="") as text:
        yield text


def is_compressed(path: Path) -> bool:
    return _decompressor(path) is not None


def _decompressor(path: Path) -> Callable[[Path, str], Any] | None:
    name = path.name.lower()
    return next((each for suffix, each in _OPENERS.items() if name.endswith(suffix)), None)


def _opener(module: str) -> Callable[[Path, str], Any]:
    """Imported on use, since a Python built from source may lack bz2 or lzma."""
    return lambda path, mode: import_module(module).open(path, mode)


@contextmanager
def _open_zip(path: Path, mode: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive:
        yield archive.open(_only(archive.namelist(), path))


@contextmanager
def _open_tar(path: Path, mode: str) -> Iterator[IO[bytes] | None]:
    with tarfile.open(path) as archive:
        yield archive.extractfile(_only([each.name for each in archive if each.isfile()], path))


def _only(names: Sequence[str], path: Path) -> str:
    if not names:
        raise InputError(f"{path} holds no table: it is empty.")
    if len(names) > 1:
        raise InputError(
            f"{path} holds {len(names)} files: {listed(names)}. Unpack it, and name the table."
        )
    return names[0]


_OPENERS: dict[str, Callable[[Path, str], Any]] = {
    **dict.fromkeys((".tar", ".tar.gz", ".tar.bz2", ".tar.xz"), _open_tar),
    ".zip": _open_zip,
    ".gz": _opener("gzip"),
    ".bz2": _opener("bz2"),
    ".xz": _opener("lzma"),
}
