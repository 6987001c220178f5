"""A batch's file: a long table of inclusion probabilities, and each analysis's packed state.

It is written and read an analysis at a time, so memory doesn't grow with the results.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

import h5py
import numpy as np
from numpy.typing import DTypeLike

from clusterbf._util import hdf, packed
from clusterbf.errors import InputError
from clusterbf.posterior.records import Stored
from clusterbf.store.file import BATCH_FORMAT, opened
from clusterbf.store.version3 import root

_BUFFER_BYTES, _CHUNK_BYTES = 2**22, 2**16
_HASHES, _MESSAGES = ("key", "settings", "contents"), ("error", "warning")


class Metadata(NamedTuple):
    """What is known of one analysis without its numbers.

    settings  a hash of its options, and of any data in memory or columns of --responses
    key       a hash of that, and of its files' paths, sizes and times
    contents  a hash of its files' bytes
    error     why it failed, or else empty
    warning   what a reader must know before quoting it
    version   the release that computed it
    """

    name: str
    key: str
    settings: str
    contents: str = ""
    error: str = ""
    warning: str = ""
    version: str = ""


class Entry(NamedTuple):
    """One analysis: its rows of the long table, with `term` as UTF-8, and `compressed_state`."""

    metadata: Metadata
    term: np.ndarray = np.zeros(0, "S1")
    inclusion: np.ndarray = np.zeros(0)
    inclusion_se: np.ndarray = np.zeros(0)
    state: np.ndarray = np.zeros(0, np.uint8)


_PATHS = "inclusion/term", "inclusion/inclusion", "inclusion/inclusion_se", "state"
"""Of the datasets that hold an Entry's arrays, end to end."""


def compressed_state(stored: Stored) -> np.ndarray:
    return np.frombuffer(zlib.compress(packed.to_bytes(root.pack_state(stored)), 1), np.uint8)


def write(target: BinaryIO, entries: Iterable[Entry], name_bytes: int) -> None:
    """Writes the file. No term's name may be longer than `name_bytes`."""
    kinds = h5py.string_dtype(length=name_bytes), float, float, np.uint8
    described, rows, state_bytes = [], [0], [0]
    with h5py.File(target, "w") as file:
        columns = [_Column(file, path, kind) for path, kind in zip(_PATHS, kinds, strict=True)]
        for metadata, *arrays in entries:
            described.append(metadata)
            rows.append(rows[-1] + len(arrays[0]))
            state_bytes.append(state_bytes[-1] + len(arrays[-1]))
            for column, values in zip(columns, arrays, strict=True):
                column.append(values)
        for column in columns:
            column.flush()
        index = _pack_index(described) | {"rows": np.array(rows), "bytes": np.array(state_bytes)}
        labels = {"format": BATCH_FORMAT, "format_version": root.VERSION}
        hdf.write(file, {"analyses": index}, labels | {"checksum": hdf.checksum(index)})


class _Column:
    """A dataset that grows by buffered appends. Text is compressed, as it is padded."""

    def __init__(self, file: h5py.File, path: str, kind: DTypeLike) -> None:
        text, size = np.dtype(kind).kind == "S", np.dtype(kind).itemsize
        filters = {"compression": 1} if text else {"fletcher32": True}
        chunks = (max(_CHUNK_BYTES // size, 1),)
        self.dataset = file.create_dataset(
            path, (0,), kind, maxshape=(None,), chunks=chunks, **filters
        )
        self.waiting: list[np.ndarray] = []
        self.count, self.most = 0, _BUFFER_BYTES // size

    def append(self, values: np.ndarray) -> None:
        self.waiting.append(values)
        self.count += len(values)
        if self.count >= self.most:
            self.flush()

    def flush(self) -> None:
        if self.count:
            self.dataset.resize((len(self.dataset) + self.count,))
            self.dataset[-self.count :] = np.concatenate(self.waiting).astype(self.dataset.dtype)
        self.waiting, self.count = [], 0


def _pack_index(described: Sequence[Metadata]) -> dict[str, object]:
    """A message is stored only where there is one, with the number of its analysis."""
    index: dict[str, object] = {
        field: [getattr(each, field) for each in described]
        for field in ("name", "version", *_HASHES)
    }
    for field in _MESSAGES:
        said = {at: text for at, each in enumerate(described) if (text := getattr(each, field))}
        index[field] = {"analysis": np.array(list(said), np.int64), "message": list(said.values())}
    return index


def _unpack_index(index: hdf.Nested) -> list[Metadata]:
    columns = dict(index)
    for field in _MESSAGES:
        said = dict(zip(index[field]["analysis"].tolist(), index[field]["message"], strict=True))
        columns[field] = [said.get(at, "") for at in range(len(index["name"]))]
    return list(map(Metadata, *(columns[field] for field in Metadata._fields)))


class BatchFile:
    """A file or its bytes. It is opened anew for each read, so that nothing must be closed.

    `rows` and `bytes` say where each analysis starts, in the long table and in `state`.
    """

    def __init__(self, source: Path | bytes) -> None:
        self.source = source.absolute() if isinstance(source, Path) else source
        with opened(source, BATCH_FORMAT) as file:
            index, self.checksum = hdf.read(file["analyses"]), hdf.attribute(file, "checksum")
            if hdf.checksum(index) != self.checksum:
                raise ValueError("the checksum is wrong")
            self.name_bytes: int = file[_PATHS[0]].dtype.itemsize
        self.analyses, self.rows, self.bytes = _unpack_index(index), index["rows"], index["bytes"]

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Of the analyses that finished, by name."""
        return {each.name: at for at, each in enumerate(self.analyses) if not each.error}

    @contextmanager
    def _opened(self) -> Iterator[h5py.File]:
        with opened(self.source, BATCH_FORMAT) as file:
            if hdf.attribute(file, "checksum") != self.checksum:
                raise InputError(f"{self.source!s} has changed since it was opened. Load it again.")
            yield file

    def entries(self, numbers: Iterable[int]) -> Iterator[Entry]:
        with self._opened() as file:
            *table, state = (file[path] for path in _PATHS)
            for at in numbers:
                rows = (column[self.rows[at] : self.rows[at + 1]] for column in table)
                own = state[self.bytes[at] : self.bytes[at + 1]]
                yield Entry._make([self.analyses[at], *rows, own])

    def stored(self, number: int) -> Stored:
        with self._opened() as file:
            state = zlib.decompress(file["state"][self.bytes[number] : self.bytes[number + 1]])
            return root.unpack_state(packed.from_bytes(state), self.analyses[number].version)

    def long_table(self, analyses: int) -> dict[str, np.ndarray]:
        """The columns for the first so many analyses."""
        names = np.array([each.name for each in self.analyses[:analyses]], object)
        with self._opened() as file:
            term, inclusion, se = (file[path][: self.rows[analyses]] for path in _PATHS[:-1])
        return {
            "analysis": np.repeat(names, np.diff(self.rows[: analyses + 1])),
            "term": np.array([name.decode() for name in term.tolist()], object),
            "inclusion": inclusion,
            "inclusion_se": se,
        }
