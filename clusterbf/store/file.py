"""Reading a result file of any format version, and checking where one may be written."""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from clusterbf._util import hdf
from clusterbf.errors import InputError
from clusterbf.posterior.records import Stored
from clusterbf.store import version1
from clusterbf.store.version3 import root

BATCH_FORMAT = "clusterbf batch"
_READERS = {1: version1.read, 2: root.read, 3: root.read}


def read(path: str | Path) -> Stored:
    """The content of a result file. Raises InputError if it is damaged or too new."""
    with opened(Path(os.path.expanduser(path))) as file:
        return _READERS[file.attrs["format_version"]](file)


def check_destination(
    path: str | Path, fingerprint: str, force: bool, origin: tuple = ("",)
) -> None:
    """Raises unless a result with this fingerprint and origin may be written to `path`."""
    path = Path(os.path.expanduser(path))
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"Can't write {path}: it is not a file. Give a name such as run.h5.")
        with tempfile.TemporaryFile(dir=path.parent):
            pass
    except OSError as error:
        raise InputError(
            f"Can't write {path}: {error.strerror}. Choose a folder that exists and is writable."
        ) from error
    if force or not path.exists():
        return
    fix = "Choose another name, or overwrite it with --force (force=True in Python)."
    if is_batch(path):
        raise InputError(f"{path} holds the results of a batch. {fix}")
    if not (found := fingerprint_at(path)):
        raise InputError(f"{path} exists, and is not a result that this clusterbf can read. {fix}")
    if found != fingerprint and not (origin[0] and origin == origin_at(path)):
        raise InputError(f"{path} holds the result of other data or settings. {fix}")


def fingerprint_at(path: Path) -> str:
    """The fingerprint of the result in a file, or an empty string if it holds none."""
    try:
        with opened(path) as file:
            return str(hdf.attribute(file, "fingerprint"))
    except InputError:
        return ""


def origin_at(path: Path) -> tuple:
    """The `Problem.origin` of the result in a file, or an empty tuple if it holds none."""
    names = "input_fingerprint", "method", "tolerance"
    try:
        with opened(path) as file:
            return tuple(hdf.read(file[f"state/problem/{name}"]) for name in names)
    except InputError:
        return ()


def is_batch(path: Path) -> bool:
    try:
        with opened(path, None) as file:
            return bool(hdf.attribute(file, "format") == BATCH_FORMAT)
    except InputError:
        return False


@contextmanager
def opened(path: Path | bytes, kind: str | None = root.FORMAT) -> Iterator[h5py.File]:
    """A file of that `kind` and a known version. What fails while it is read is an InputError."""
    image, path = (path, Path("The result")) if isinstance(path, bytes) else (None, path)
    try:
        source = io.BytesIO(image) if image else path.open("rb")
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    try:
        # Through a Python file, HDF5 takes no lock, which many cluster file systems lack.
        with source, h5py.File(source, "r") as file:
            if kind and hdf.attribute(file, "format") != kind:
                raise InputError(
                    f"{path} is not a clusterbf result. Give the file that --out or save() wrote."
                )
            if file.attrs["format_version"] > max(_READERS):
                raise InputError(
                    f"{path} has format version {file.attrs['format_version']}, and this "
                    f"clusterbf reads versions up to {max(_READERS)}. Upgrade clusterbf."
                )
            yield file
    except InputError:
        raise
    except Exception as error:  # h5py reports damage as nearly any built-in error.
        raise InputError(
            f"{path} is damaged, or is not a clusterbf result. Copy it again from where it was "
            "made, or repeat the run with --force."
        ) from error
