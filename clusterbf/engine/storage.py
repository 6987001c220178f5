"""Frozen records in HDF5, and files that appear whole or not at all."""

import io
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

import h5py
import numpy as np

from clusterbf.errors import RunError

Record = TypeVar("Record")


def write_record(group: h5py.Group, record: Any) -> None:
    """Stores a dataclass: a dataset for each field, and a group for each nested dataclass."""
    for field in fields(record):
        value = getattr(record, field.name)
        if is_dataclass(value):
            write_record(group.create_group(field.name), value)
        elif isinstance(value, str | tuple):
            # Text of variable length lives in a heap that, if damaged, HDF5 reads without end.
            text = np.char.encode(np.array(value, str))
            group[field.name] = text.astype(h5py.string_dtype(length=text.itemsize))
        else:
            group.create_dataset(field.name, data=value, fletcher32=np.size(value) > 1)


def read_record(group: h5py.Group, kind: type[Record]) -> Record:
    """The inverse of `write_record`."""
    values: dict[str, Any] = {}
    for name, hint in get_type_hints(kind).items():
        if isinstance(hint, type) and is_dataclass(hint):
            values[name] = read_record(group[name], hint)
        elif hint is str:
            values[name] = group[name].asstr()[()]
        elif hint == tuple[str, ...]:
            values[name] = tuple(group[name].asstr()[()])
        else:
            values[name] = group[name][()] if hint is np.ndarray else hint(group[name][()])
    return kind(**values)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Puts `content` at `path` in one step, once it is on the disk. A failure harms nothing."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
        if os.name == "posix":
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        raise RunError(f"Can't write {path}: {error.strerror}. Earlier files are whole.") from error
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def new_file(path: Path) -> Iterator[h5py.File]:
    """An HDF5 file, built in memory so that HDF5 meets neither locks nor a full disk."""
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        yield file
    write_bytes(path, image.getbuffer())
