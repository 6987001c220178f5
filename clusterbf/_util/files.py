"""Atomic, durable writes: a temporary file, fsync, a rename, and fsync of the folder."""

import errno
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from clusterbf.errors import RunError

_FSYNC_UNSUPPORTED = errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EBADF
"""How SMB, FUSE and others say that they have no fsync, as against one that failed."""
_RETRY_SECONDS = 0.05, 0.2, 1.0


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` in one step. After a failure, that is intact."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("x+b") as file:
            yield file
            file.flush()
            with _where_supported():
                os.fsync(file.fileno())
        _replace(temporary, path)
        # Windows opens no folder, and elsewhere one may be writable and not readable.
        with suppress(PermissionError), _where_supported():
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        raise RunError(f"Can't write {path}: {error.strerror}. Earlier files are whole.") from error
    finally:
        remove_if_possible(temporary)


@contextmanager
def _where_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _FSYNC_UNSUPPORTED:
            raise


def _replace(new: Path, path: Path) -> None:
    """Renames, with retries: Windows and SMB refuse while a virus scanner has a file open."""
    for pause in _RETRY_SECONDS:
        with suppress(PermissionError):
            return os.replace(new, path)
        time.sleep(pause)
    os.replace(new, path)


def remove_if_possible(path: Path) -> None:
    """Deletes a file if that is possible. On Windows it isn't while the file is open."""
    with suppress(OSError):
        path.unlink()


def same_file(one: str | os.PathLike[str], other: str | os.PathLike[str]) -> bool:
    """Whether both paths lead to one existing file."""
    try:
        return os.path.samefile(os.path.expanduser(one), os.path.expanduser(other))
    except (OSError, ValueError):
        return False
