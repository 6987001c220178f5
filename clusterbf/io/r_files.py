"""The data frames and matrices in R's files.

rdata parses the file and decodes its strings. Only the chosen table is converted, and only the
attributes that give its columns their meaning, because rdata can't convert every R object.
"""

import codecs
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from clusterbf.errors import InputError
from clusterbf.io.cells import SECONDS_PER_DAY, from_seconds
from clusterbf.io.labelled import with_labels
from clusterbf.io.memory import check_room
from clusterbf.io.request import RawTable, ReadRequest

_ATOMIC = "LGL", "INT", "REAL", "CPLX", "STR"


def read_r(request: ReadRequest) -> RawTable:
    """Reads a table from an .rds file, a named list or a workspace."""
    import rdata

    path = request.path
    check_room(path.stat().st_size // 8)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Of unusual suffixes and undecodable text.
        try:
            parsed = rdata.parser.parse_file(path)
        except (ValueError, NotImplementedError, AssertionError, RecursionError) as error:
            raise InputError(
                f"Can't read {path} ({error}). If it holds other objects, such as a fitted model, "
                "save the data frame alone in R, with saveRDS(data, 'data.rds')."
            ) from None
        # Under the C locale, R declares ASCII and writes the bytes of UTF-8 text as they are.
        encoding = codecs.lookup(request.options.encoding or parsed.extra.encoding or "ascii").name
        converter = rdata.conversion.SimpleConverter(
            default_encoding="utf-8" if encoding == "ascii" else encoding
        )
        saved = _Object(parsed.object, converter)
        objects = [(path.stem, saved)] if saved.is_table() else saved.members()
        tables = {name: each for name, each in objects if each.is_table()}
        name, notes = request.choose({name: tables[name].names() for name in tables}, "table")
        columns = list(tables[name].columns())
    table = pd.DataFrame({j: values for j, (_, values) in enumerate(columns)}, copy=False)
    return RawTable(table.set_axis([name for name, _ in columns], axis=1), notes)


class _Object:
    """A node of rdata's parse tree."""

    def __init__(self, node: Any, converter: Any) -> None:
        self.node, self.converter, self.type = node, converter, node.info.type.name
        self.attributes = dict(self._pairs(node.attributes)) if self.type != "LIST" else {}

    def _pairs(self, node: Any) -> Iterator[tuple[str, "_Object"]]:
        """The tagged members of a pairlist."""
        while node is not None and node.info.type.name == "LIST":
            if node.tag is not None:
                yield str(self.converter.convert(node.tag)), _Object(node.value[0], self.converter)
            node = node.value[1]

    def attribute(self, name: str) -> list[Any]:
        return self.attributes[name].values().tolist() if name in self.attributes else []

    def is_table(self) -> bool:
        matrix = self.type in _ATOMIC and len(self.attribute("dim")) == 2
        return "data.frame" in self.attribute("class") or (matrix and "dimnames" in self.attributes)

    def members(self) -> list[tuple[str, "_Object"]]:
        """The objects of a workspace or a named list, with their names."""
        if self.type != "VEC":
            return list(self._pairs(self.node))
        nodes = zip(self.attribute("names"), self.node.value, strict=False)
        return [(str(name), _Object(node, self.converter)) for name, node in nodes]

    def names(self) -> list[str]:
        """The column names of a table."""
        if self.type == "VEC":
            return list(map(str, self.attribute("names")))
        header = _Object(self.attributes["dimnames"].node.value[1], self.converter)
        return list(map(str, header.values() if header.type == "STR" else []))

    def columns(self) -> Iterator[tuple[str, Any]]:
        """A table's names and columns. A matrix or a data frame among them gives several."""
        if self.type != "VEC":
            matrix = self.values().reshape(-1, self.attribute("dim")[0])
            yield from zip(self.names() or map(str, range(len(matrix))), matrix, strict=True)
            return
        for name, column in self.members():
            if "data.frame" in column.attribute("class"):
                yield from ((f"{name}.{inner}", values) for inner, values in column.columns())
            elif column.type in _ATOMIC and (shape := column.attribute("dim")):
                matrix = column.vector().reshape(-1, shape[0])
                for j, values in enumerate(matrix, 1):
                    yield (name if len(matrix) == 1 else f"{name}.{j}"), values
            else:
                yield name, column.vector()

    def values(self) -> np.ndarray:
        """The vector without its attributes, with NaN or None for NA. A list comes as text."""
        if self.type == "VEC":
            items = (_Object(node, self.converter) for node in self.node.value)
            return np.array([str(item.values()) for item in items], dtype=object)
        if self.type not in _ATOMIC:
            return np.array([self.type])
        values = self.converter.convert(replace(self.node, attributes=None))
        if self.type == "REAL":  # R's NA is a signalling NaN, on which arithmetic warns.
            return np.where(np.isnan(values), np.nan, values)
        if not np.ma.is_masked(values):
            return np.asarray(values)
        absent: Any = None if values.dtype.kind == "b" else np.nan
        return np.where(values.mask, absent, values.data)

    def vector(self) -> Any:
        """The vector as its class means it: a factor, dates, 64-bit integers or labelled values."""
        classes = self.attribute("class")
        if "POSIXlt" in classes:
            return _from_fields({name: field.values() for name, field in self.members()})
        if "integer64" in classes:  # bit64 keeps whole numbers in the bits of doubles.
            whole = self.node.value.astype(np.float64).view(np.int64)
            return pd.arrays.IntegerArray(whole, whole == np.iinfo(np.int64).min)
        values = self.values()
        if "factor" in classes:
            # addNA makes a level of the missing values, which R prints as <NA>.
            levels = ["<NA>" if level is None else level for level in self.attribute("levels")]
            codes = np.nan_to_num(values).astype(int) - 1
            return pd.Categorical.from_codes(codes, levels, ordered="ordered" in classes)
        if "Date" in classes or "POSIXct" in classes:
            return from_seconds(
                values.astype(np.float64) * (SECONDS_PER_DAY if "Date" in classes else 1)
            )
        return self._labelled(pd.Series(values)) if "haven_labelled" in classes else values

    def _labelled(self, column: pd.Series) -> Any:
        """A `haven_labelled` vector, with its user-defined missing values marked."""
        column = column.mask(column.isin(self.attribute("na_values")))
        if na_range := self.attribute("na_range"):
            column = column.mask(column.between(*na_range))
        if labels := self.attributes.get("labels"):
            words = dict(zip(labels.values().tolist(), labels.attribute("names"), strict=True))
            column = with_labels(column, words, factor=False)
        return column.array


def _from_fields(fields: dict[str, np.ndarray]) -> np.ndarray:
    """POSIXlt, which strptime returns, counts years from 1900 and months from 0."""
    months = (12.0 * (fields["year"] - 70) + fields["mon"]).astype("datetime64[M]")
    days = (months - np.datetime64("1970-01-01")) / np.timedelta64(1, "D") + fields["mday"] - 1
    return from_seconds(
        SECONDS_PER_DAY * days + 3600 * fields["hour"] + 60 * fields["min"] + fields["sec"]
    )
