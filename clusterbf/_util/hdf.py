"""Nested dictionaries of numbers and text, as HDF5 groups and datasets.

A leaf is a number, an array of numbers, a string, or a tuple or list of strings. Booleans are
stored as 0 and 1, since R reads HDF5's enumerations as factors. Strings have a fixed length: those
of variable length live in a heap, on which HDF5 can loop forever if it is damaged.
"""

import hashlib
import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import h5py
import numpy as np

Nested = Mapping[str, Any]


def image(content: Nested, attributes: Nested) -> memoryview:
    """The bytes of a file, made in memory so that HDF5 meets neither locks nor a full disk."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        write(file, content, attributes)
    return buffer.getbuffer()


def write(file: h5py.File, content: Nested, attributes: Nested) -> None:
    file.attrs.update({name: _as_stored(value) for name, value in attributes.items()})
    _write(file, content)


def _write(group: h5py.Group, content: Nested) -> None:
    for name, value in content.items():
        if isinstance(value, Mapping):
            _write(group.create_group(name), value)
        else:
            array = _as_stored(value)
            guarded = array.size > 1 and array.dtype.kind != "S"
            group.create_dataset(name, data=array, fletcher32=guarded)


def _as_stored(value: Any) -> np.ndarray:
    if isinstance(value, str | tuple | list):
        if not all(isinstance(item, str) for item in value):
            raise TypeError("Numbers are stored as arrays, not as lists.")
        text = np.char.encode(np.array(value, str))
        return text.astype(h5py.string_dtype(length=max(text.itemsize, 1)))
    array = np.asarray(value)
    return array.astype(np.int8) if array.dtype == bool else array


def read(node: h5py.Group | h5py.Dataset) -> Any:
    """A group as a dictionary. Text comes as a string or a tuple, and one number as Python's."""
    if isinstance(node, h5py.Group):
        return {name: read(child) for name, child in node.items()}
    if node.dtype.kind == "S":
        text = node.asstr("utf-8")[()]
        return tuple(text) if node.ndim else text
    if node.dtype.kind not in "biuf":
        raise TypeError(f"{node.name} holds neither numbers nor text of a fixed length")
    return node[()] if node.ndim else node[()].item()


def paths(content: Nested, above: str = "") -> Iterator[str]:
    """The path of every leaf and, with a final slash, of every group, before its members."""
    for name, value in content.items():
        if isinstance(value, Mapping):
            yield f"{above}{name}/"
            yield from paths(value, f"{above}{name}/")
        else:
            yield above + name


def read_listed(file: h5py.File, listed: Iterable[str]) -> Nested:
    """The groups and leaves at the `listed` paths, as `paths` gives them, and nothing else."""
    groups: dict[str, dict[str, Any]] = {"": {}}
    for path in listed:
        above, _, name = path.removesuffix("/").rpartition("/")
        is_group = path.endswith("/")
        groups[above][name] = groups.setdefault(path[:-1], {}) if is_group else read(file[path])
    return groups[""]


def attribute(file: h5py.File, name: str) -> Any:
    """An attribute of the file, with text as a string, or None if there is none."""
    value = file.attrs.get(name)
    return value.decode() if isinstance(value, bytes) else value


def numbered(items: Iterable[Any]) -> dict[str, Any]:
    """A list as a group, whose members are called 0, 1 and so on."""
    return {str(number): item for number, item in enumerate(items)}


def as_list(group: Nested) -> list[Any]:
    """The inverse of `numbered`."""
    return [group[str(number)] for number in range(len(group))]


def attributes_of(holder: object, names: Iterable[str]) -> dict[str, Any]:
    """A group of these attributes of an object."""
    return {name: getattr(holder, name) for name in names}


def members_of(group: Nested, names: Iterable[str]) -> dict[str, Any]:
    """These members of a group, by name."""
    return {name: group[name] for name in names}


def checksum(content: Nested) -> str:
    """SHA-256 of every leaf's path, shape and values. HDF5's Fletcher-32 omits text and scalars."""
    digest = hashlib.sha256()
    for path, array in _leaves(content, ""):
        digest.update(f"{path}\0{','.join(map(str, array.shape))}\0".encode())
        if array.dtype.kind == "S":
            digest.update(b"".join(text + b"\0" for text in array.ravel().tolist()))
        else:
            width = array.itemsize if array.ndim else 8
            digest.update(np.ascontiguousarray(array, f"<{array.dtype.kind}{width}").ravel().data)
    return digest.hexdigest()


def _leaves(content: Nested, path: str) -> Iterator[tuple[str, np.ndarray]]:
    for name, value in sorted(content.items()):
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{path}/{name}")
        else:
            yield f"{path}/{name}", _as_stored(value)
