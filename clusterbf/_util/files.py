"""Files that appear whole or not at all."""

import errno
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from clusterbf.errors import RunError

_CANNOT_FLUSH = errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EBADF
"""How SMB, FUSE and others say that they have no fsync, as against one that failed."""
_PAUSES = 0.05, 0.2, 1.0


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Puts `content` at `path` in one step, once it is on the disk. A failure harms nothing."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            file.write(content)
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
        drop(temporary)


@contextmanager
def _where_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _CANNOT_FLUSH:
            raise


def _replace(new: Path, path: Path) -> None:
    """Windows and SMB refuse while either file is open, as it is to a virus scanner."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return os.replace(new, path)
        time.sleep(pause)
    os.replace(new, path)


def drop(path: Path) -> None:
    """Deletes a file that does no harm by staying, as it must on Windows while it is open."""
    with suppress(OSError):
        path.unlink()


def same_file(one: str | os.PathLike[str], other: str | os.PathLike[str]) -> bool:
    try:
        return os.path.samefile(os.path.expanduser(one), os.path.expanduser(other))
    except (OSError, ValueError):
        return False
