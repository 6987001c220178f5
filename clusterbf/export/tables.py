"""Tables as CSV, LaTeX and Markdown.

Names come from users' data, so each format escapes whatever it would otherwise interpret.
"""

import csv
import os
import re
from decimal import Decimal
from itertools import groupby
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from rich.cells import cell_len

from clusterbf._util.checks import one_of, whole
from clusterbf._util.files import write_bytes
from clusterbf.errors import InputError
from clusterbf.posterior.view import label
from clusterbf.report import digits

Table: TypeAlias = pd.DataFrame | pd.Series

_ENDINGS = {".tex": "latex", ".csv": "csv", ".md": "markdown"}
_LONGEST_UNWRAPPED = 45
_MARKDOWN = re.compile(r"[\\`*\[\]|~^$@{}]|(?<![^\W_])_|_(?![^\W_])")
"""The characters that Markdown interprets. An underscore within a word is not one."""
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    # After a row's closing \\, these would be read as its options.
    | {"[": "{[}", "*": "{*}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


class Formatted(str):
    """A number that is already text, which may start with < or >."""


def to_csv(table: Table, path: str | Path | None = None) -> str:
    """Write one of a result's tables as CSV, with every digit.

    Text that a spreadsheet would run as a formula gets an apostrophe in front.

    Parameters
    ----------
    table : DataFrame or Series
        Such as ``result.coefficients``, ``result.top_models`` or ``result.compare()``.
    path : str or Path, optional
        A file to write the text to as well.

    Returns
    -------
    str
        The text of the table.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv")
    >>> text = cbf.export.to_csv(result.inclusion, "inclusion.csv")
    >>> text.splitlines()[0]
    '"term","inclusion"'
    """
    return deliver(written(table, "csv"), path)


def _csv(flat: pd.DataFrame, note: str) -> str:
    """A flattened table as CSV, with any note as its last row."""
    heads = [_escape_formula(_joined(head)) for head in flat.columns]
    options: dict[str, Any] = {
        "index": False,
        "quoting": csv.QUOTE_NONNUMERIC,
        "lineterminator": "\n",
    }
    last = pd.DataFrame([[note] + [""] * (len(heads) - 1)] * bool(note))
    return str(
        flat.map(_escape_formula).to_csv(header=heads, **options)
        + last.to_csv(header=False, **options)
    )


def _joined(head: tuple[str, ...]) -> str:
    return ", ".join(filter(None, head))


def _escape_formula(cell: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would evaluate."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell


def to_latex(table: Table, path: str | Path | None = None, *, decimals: int | None = None) -> str:
    r"""Write one of a result's tables as a LaTeX ``tabular``, for the booktabs package.

    Parameters
    ----------
    table : DataFrame or Series
        Such as ``result.coefficients``, ``result.top_models`` or ``result.compare()``.
    path : str or Path, optional
        A file to write the text to as well.
    decimals : int, optional
        The number of decimal places. By default, numbers have at least four significant digits.

    Returns
    -------
    str
        The text of the table.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv")
    >>> text = cbf.export.to_latex(result.inclusion, decimals=2)
    >>> print(text.splitlines()[0])
    \begin{tabular}{lr}
    """
    return deliver(written(table, "latex", decimals), path)


def _latex(flat: pd.DataFrame, decimals: int | None, note: str) -> str:
    """A flattened table as a `tabular`, with any note set under it to the same width."""
    *groups, heads = zip(*flat.columns, strict=True)
    body = [[_latex_cell(cell, decimals) for cell in row] for row in flat.itertuples(index=False)]
    lines = [
        rf"\begin{{tabular}}{{{''.join(_alignment(column) for _, column in flat.items())}}}",
        r"\toprule",
        *(line for group in groups for line in _grouping(group)),
        _row([_latex_text(head) for head in heads]),
        r"\midrule",
        *map(_row, body),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    if note:
        lines[-1] += "}%"
        lines.insert(0, r"\begingroup\sbox0{%")
        lines += [
            r"\noindent\begin{minipage}{\wd0}\usebox0\par\smallskip\footnotesize\raggedright",
            _latex_text(note),
            r"\end{minipage}\endgroup",
        ]
    return "\n".join(lines) + "\n"


def _grouping(names: tuple[str, ...]) -> list[str]:
    """A row of headings that span their columns, and a rule under each."""
    runs = [(name, len(list(run))) for name, run in groupby(names)]
    ends = np.cumsum([width for _, width in runs])
    rules = [
        rf"\cmidrule(lr){{{end - width + 1}-{end}}}"
        for (name, width), end in zip(runs, ends, strict=True)
        if name
    ]
    return [_row([_spanning(*run) for run in runs]), " ".join(rules)]


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _spanning(name: str, width: int) -> str:
    return rf"\multicolumn{{{width}}}{{c}}{{{_latex_text(name)}}}"


def _numeric(column: pd.Series) -> bool:
    return all(isinstance(cell, Real | Decimal | Formatted | np.bool_) for cell in column)


def _alignment(column: pd.Series) -> str:
    if _numeric(column):
        return "r"
    wide = any(len(str(cell)) > _LONGEST_UNWRAPPED for cell in column)
    return r"p{0.35\linewidth}" if wide else "l"


def _one_line(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def _latex_text(text: str) -> str:
    plain = _one_line(text)
    return re.sub(r"([-,])(?=\1)", r"\1{}", plain.translate(_LATEX))  # -- and ,, are ligatures


def _latex_cell(cell: Any, decimals: int | None) -> str:
    """A cell in LaTeX: numbers in math mode, and anything else as escaped text."""
    text = as_text(cell, decimals)
    if isinstance(cell, bool) or not isinstance(cell, Real | Decimal | Formatted) or not text:
        return _latex_text(text)
    number, _, power = text.replace("inf", r"\infty").partition("e")
    return rf"${number} \times 10^{{{int(power)}}}$" if power else f"${number}$"


def to_markdown(
    table: Table, path: str | Path | None = None, *, decimals: int | None = None
) -> str:
    """Write one of a result's tables as a Markdown pipe table.

    Parameters
    ----------
    table : DataFrame or Series
        Such as ``result.coefficients``, ``result.top_models`` or ``result.compare()``.
    path : str or Path, optional
        A file to write the text to as well.
    decimals : int, optional
        The number of decimal places. By default, numbers have at least four significant digits.

    Returns
    -------
    str
        The text of the table.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv")
    >>> print(cbf.export.to_markdown(result.prior_inclusion.rename("prior"), decimals=2))
    | term | prior |
    | ---- | ----: |
    | x1   |  0.50 |
    | x2   |  0.50 |
    | x3   |  0.50 |
    | x4   |  0.50 |
    <BLANKLINE>
    """
    return deliver(written(table, "markdown", decimals), path)


def _markdown(flat: pd.DataFrame, decimals: int | None, note: str) -> str:
    """A flattened table as a pipe table, with any note as a paragraph after it."""
    columns = []
    for head, column in flat.items():
        texts = [_joined(head), *(as_text(cell, decimals) for cell in column)]
        cells, right = list(map(_markdown_text, texts)), _numeric(column)
        width = max(3, *map(cell_len, cells))
        pads = [" " * (width - cell_len(cell)) for cell in cells]
        cells = [pad + c if right else c + pad for c, pad in zip(cells, pads, strict=True)]
        columns.append([cells[0], "-" * (width - 1) + "-:"[right], *cells[1:]])
    lines = [f"| {' | '.join(row)} |" for row in zip(*columns, strict=True)]
    return "\n".join(lines + ["", _markdown_text(note)] * bool(note)) + "\n"


def _markdown_text(text: str) -> str:
    escaped = _MARKDOWN.sub(r"\\\g<0>", _one_line(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;")


def written(table: Table, format: str, decimals: int | None = None, note: str = "") -> str:
    """A table as text in a `format`: "csv", "latex" or "markdown"."""
    decimals, note = checked_decimals(decimals), note and f"Note. {note}"
    if format == "csv":
        return _csv(flatten(table), note)
    flat = flatten(_for_reading(table, decimals))
    return (_latex if format == "latex" else _markdown)(flat, decimals, note)


def _for_reading(table: Table, decimals: int | None) -> Table:
    """Adds "prior" to headings that name one, and gives ratios near 1 more digits."""
    if not isinstance(table, pd.DataFrame | pd.Series):
        return table
    frame = pd.DataFrame(table)
    if frame.columns.names == ["prior", "model_prior"]:
        # A column that the user has added has no model prior.
        pairs = [(digits.prior_label(a) if b else a, b) for a, b in frame.columns]
        return frame.set_axis(pd.MultiIndex.from_tuples(pairs, names=frame.columns.names), axis=1)
    if not {"ratio", "ratio_given_inclusion"} & set(frame.columns):
        return frame

    def ratio(cell: Any) -> Any:
        if not isinstance(cell, float) or np.isnan(cell):
            return cell
        within = 1 / digits.LARGEST_RATIO <= cell <= digits.LARGEST_RATIO
        usual = within and (decimals is not None or abs(cell - 1) >= 0.1)
        return cell if usual else Formatted(digits.ratio(cell, 4))

    heads = frame.columns.intersection(["ratio", "ratio_given_inclusion", "lower", "upper"])
    cells = {head: pd.Series(map(ratio, frame[head]), frame.index, object) for head in heads}
    return frame.assign(**cells)


def format_of(format: str | None, path: str | Path | None) -> str:
    """The format that is named, or else that of the path's ending, or else Markdown."""
    if format is not None:
        return one_of(*_ENDINGS.values())("format", format)
    ending = ".md" if path is None else destination(path).suffix.lower()
    if ending not in _ENDINGS:
        raise InputError(
            f"Can't tell the format of {path}. End its name in {', '.join(_ENDINGS)}, or give "
            'format="latex", "csv" or "markdown".'
        )
    return _ENDINGS[ending]


def checked_decimals(decimals: int | None) -> int | None:
    return None if decimals is None else whole("The number of decimals", decimals, 0, 17)


def as_text(cell: Any, decimals: int | None = None) -> str:
    """A cell for reading. A number that doesn't exist is left empty."""
    if isinstance(cell, bool | np.bool_):
        return "yes" if cell else "no"
    if isinstance(cell, Decimal):
        places = -int(cell.as_tuple().exponent)
        plain = cell.adjusted() < 6 if places < 0 else places <= 7 or cell.adjusted() >= -3
        return f"{cell:f}" if plain else f"{cell:e}" if cell else "0"
    if isinstance(cell, Integral) or not isinstance(cell, Real):
        return str(cell)
    number = float(cell)
    if np.isnan(number):
        return ""
    if decimals is None and 100 <= abs(number) < 1e9:
        decimals = 2  # large log Bayes factors differ only in their last digits
    return f"{number:z#.4g}" if decimals is None else f"{number:z.{decimals}f}"


def flatten(table: Table) -> pd.DataFrame:
    """The table with its index as its first columns.

    Models become text, and each heading a tuple with the outermost group first and the prior last.
    """
    if not isinstance(table, pd.DataFrame | pd.Series):
        raise InputError(
            f"Give a table, such as result.coefficients or result.compare(), "
            f"not a {type(table).__name__}."
        )
    frame = pd.DataFrame(table).map(lambda cell: label(cell) if isinstance(cell, tuple) else cell)
    if frame.columns.names == ["prior", "model_prior"]:
        frame = frame.swaplevel(axis=1)
        frame = frame[list(frame.columns.unique(0))]
    depth = frame.columns.nlevels
    heads = [tuple(map(str, head if depth > 1 else [head])) for head in frame.columns]
    unnamed = frame.index.names == [None] and pd.api.types.is_integer_dtype(frame.index)
    corner = [] if unnamed else [(*[""] * (depth - 1), str(n or "")) for n in frame.index.names]
    frame.columns = pd.RangeIndex(len(heads))
    flat = frame.reset_index(drop=unnamed, allow_duplicates=True)
    flat.columns = pd.MultiIndex.from_tuples(corner + heads)
    return flat


def destination(path: str | Path) -> Path:
    """The path with ~ expanded. Raises InputError unless it can name a plain file."""
    path = Path(os.path.expanduser(path))
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise InputError(f"Can't write {path}: name a plain file in a folder that exists.")
    return path


def deliver(text: str, path: str | Path | None) -> str:
    """Returns the text, after writing it to `path` if there is one."""
    if path is not None:
        write_bytes(destination(path), text.encode())
    return text
