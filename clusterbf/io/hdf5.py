"""Tables in HDF5 files: frames that pandas wrote, datasets of records, and groups of columns.

pandas stores names and text as pickles, and loading a pickle can run code. So before pandas sees
the file, each is tried with an unpickler that allows only plain values and NumPy arrays.
"""

import io
import pickle
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from clusterbf.errors import InputError
from clusterbf.io.memory import check_room
from clusterbf.io.request import RawTable, ReadRequest

_ALLOWED_GLOBALS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    *(
        (f"numpy.{core}.multiarray", name)
        for core in ("core", "_core")
        for name in ("_reconstruct", "scalar")
    ),
}


def read_hdf5(request: ReadRequest) -> RawTable:
    return RawTable(_read_key(request.path, request.named(_table_keys(request.path), "table")))


def _table_keys(path: Path) -> list[str]:
    """Where the tables are: frames, datasets of records, and groups of equally long columns."""

    def search(node: Any) -> list[str]:
        if isinstance(node, h5py.Dataset):
            return [node.name] if node.dtype.names and node.ndim == 1 else []
        if "pandas_type" in node.attrs:
            return [node.name]
        children = list(_children(node).values())
        found = [key for child in children for key in search(child)]
        columns = [child for child in children if _is_column(child)]
        return [node.name, *found] if len({len(column) for column in columns}) == 1 else found

    with h5py.File(path, "r") as file:
        return [key.lstrip("/") or "/" for key in search(file)]


def _read_key(path: Path, key: str) -> pd.DataFrame:
    with h5py.File(path, "r") as file:
        node = file[key]
        check_room(_bytes(node) // 8)
        if isinstance(node, h5py.Dataset):
            return pd.DataFrame(node[()])
        if "pandas_type" not in node.attrs:
            return pd.DataFrame({k: v[()] for k, v in _children(node).items() if _is_column(v)})
        _check_pickles(file, path)
    return pd.DataFrame(pd.read_hdf(path, key))


def _bytes(node: Any) -> int:
    """The size, once it is unpacked, of a dataset or of those in a group."""
    datasets = _children(node).values() if isinstance(node, h5py.Group) else [node]
    whole = isinstance(node, h5py.Dataset) or "pandas_type" in node.attrs
    return sum(
        d.nbytes for d in datasets if _is_column(d) or (whole and isinstance(d, h5py.Dataset))
    )


def _is_column(node: Any) -> bool:
    return isinstance(node, h5py.Dataset) and node.ndim == 1 and not node.dtype.names


def _children(group: h5py.Group) -> dict[str, Any]:
    """The members of a group, without links to other places or files."""
    return {k: group[k] for k in group if isinstance(group.get(k, getlink=True), h5py.HardLink)}


def _check_pickles(node: Any, path: Path) -> None:
    """Refuses a file in which an attribute or a dataset of objects holds any other pickle."""
    stored = [node.attrs[name] for name in node.attrs if _is_text(node.attrs.get_id(name).dtype)]
    if isinstance(node, h5py.Group):
        children = _children(node)
        if len(children) < len(node):
            raise InputError(f"{path} holds links, which aren't followed. Save it as Parquet.")
        for child in children.values():
            _check_pickles(child, path)
    elif isinstance(h5py.check_vlen_dtype(node.dtype), np.dtype):
        stored += [row.tobytes() for row in node[()]]
    for value in stored:
        if isinstance(value, bytes | str):
            data = value if isinstance(value, bytes) else value.encode(errors="surrogateescape")
            if name := _RestrictedUnpickler(data).forbidden_global():
                raise InputError(
                    f"{path} holds a pickled Python object ({name}), and loading one can run "
                    "code. Save the table with plain columns and index, or as Parquet."
                )


def _is_text(dtype: np.dtype) -> bool:
    return dtype.kind in "SO"


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data), encoding="latin1")
        self.asked_for = ""

    def find_class(self, module: str, name: str) -> Any:
        self.asked_for = f"{module}.{name}"
        if (module, name) not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(self.asked_for)
        return super().find_class(module, name)

    def forbidden_global(self) -> str:
        """The object that stops this from loading, or "". Text that is no pickle asks for none."""
        try:
            self.load()
        except Exception:
            return self.asked_for
        return ""
