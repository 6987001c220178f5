"""The nested dictionaries of `hdf` as MessagePack, where a dataset for each leaf would be too slow.

An array is the extension type 0, whose data are a packed list: NumPy's code for the type of its
items, its shape, and its bytes in C order. Other lists come back as tuples.
"""

from typing import Any

import msgpack
import numpy as np

from clusterbf._util.hdf import Nested


def to_bytes(content: Nested) -> bytes:
    return bytes(msgpack.packb(content, default=_packed_array))


def from_bytes(packed: bytes) -> Nested:
    return msgpack.unpackb(packed, use_list=False, ext_hook=_unpacked_array)


def _packed_array(value: np.ndarray | np.generic) -> Any:
    if not value.ndim:
        return value.item()
    return msgpack.ExtType(0, msgpack.packb([value.dtype.str, value.shape, value.tobytes()]))


def _unpacked_array(code: int, packed: bytes) -> np.ndarray:
    kind, shape, values = msgpack.unpackb(packed)
    return np.frombuffer(values, kind).reshape(shape).copy()
