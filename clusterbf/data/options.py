"""How to read a file."""

from dataclasses import dataclass

from clusterbf.errors import InputError

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class ReadOptions:
    """Each option settles what a file leaves open. `None` takes it from the file.

    `sheet` is a workbook's sheet or an HDF5 file's key. `skip_rows` counts the lines above the
    header.
    """

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    skip_rows: int | None = None

    def __post_init__(self) -> None:
        if self.separator is not None:
            separator = _SEPARATORS.get(str(self.separator).lower(), str(self.separator))
            if len(separator) != 1 or separator in '"\r\n' or not separator.isascii():
                raise InputError(f"--separator is one character, tab or space, not {separator!r}.")
            object.__setattr__(self, "separator", separator)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is '.' or ',', not {self.decimal!r}.")
        if self.skip_rows is not None and not (type(self.skip_rows) is int and self.skip_rows >= 0):
            raise InputError(f"--skip-rows is a count of lines, not {self.skip_rows!r}.")
        try:
            "".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError):
            raise InputError(
                f"Unknown --encoding {self.encoding!r}. Common ones are utf-8, cp1252 and utf-16."
            ) from None
