"""The analyses that have ended, on disk until the batch's file is written.

Each driver appends to a file of its own: a write-ahead log of records, each a length, a CRC-32 and
a packed Entry. A record says which analysis it is of, so the log alone tells what is finished, and
one that a crash has damaged is passed over.
"""

import os
import struct
import uuid
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from clusterbf._util import packed
from clusterbf.errors import RunError
from clusterbf.run.checkpoints import OUTPUT_PREFIX
from clusterbf.store.batch import Entry, Metadata
from clusterbf.version import __version__

_FRAME = struct.Struct("<QI")
_PREFIX = f"{OUTPUT_PREFIX}{__version__}-"


def to_record(entry: Entry) -> bytes:
    content = packed.to_bytes(entry._asdict())
    return _FRAME.pack(len(content), zlib.crc32(content)) + content


def new_log(folder: Path) -> Path:
    return folder / f"{_PREFIX}{uuid.uuid4().hex}"


def append(log: Path, records: Iterable[bytes]) -> None:
    try:
        with log.open("ab") as file:
            file.writelines(records)
    except OSError as error:
        raise RunError(f"Can't write {log}: {error.strerror}. Earlier work is whole.") from error


class Logged(NamedTuple):
    """An intact record: where it is, and the length of its longest term's name."""

    metadata: Metadata
    log: Path
    offset: int
    name_bytes: int

    def entry(self) -> Entry:
        with self.log.open("rb") as file:
            file.seek(self.offset)
            if (entry := _next_entry(file)) is None:
                raise RunError(f"{self.log} changed while it was read. Repeat the command.")
        return entry


def logged(folder: Path) -> Iterator[Logged]:
    """The records of all the folder's logs, the oldest log first."""
    for log in sorted(folder.glob(f"{_PREFIX}*"), key=os.path.getmtime):
        with log.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            while (offset := file.tell()) + _FRAME.size < size:
                if entry := _next_entry(file):
                    yield Logged(entry.metadata, log, offset, entry.term.itemsize)


def _next_entry(file: BinaryIO) -> Entry | None:
    """None if it is damaged."""
    length, checksum = _FRAME.unpack(file.read(_FRAME.size))
    content = file.read(min(length, os.fstat(file.fileno()).st_size))
    if not content or zlib.crc32(content) != checksum:
        return None
    fields = packed.from_bytes(content)
    return Entry(**{**fields, "metadata": Metadata(*fields["metadata"])})
