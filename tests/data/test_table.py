"""Text files as people save them."""

import gzip
import re

import pytest

from clusterbf.data.formula import build_design
from clusterbf.data.table import ReadOptions, read_table
from clusterbf.errors import InputError
from tests.data.clean import CLEAN, assert_clean

LINES = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def lines(change):
    return "".join(change(i, line) + "\n" for i, line in enumerate(LINES))


BODIES = {
    "commas": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after": CLEAN.replace(",", ", "),
    "spaces around": GERMAN.replace(";", " ; "),
    "quoted": lines(lambda i, line: '"' + line.replace(",", '", "') + '"'),
    "blank lines": lines(lambda i, line: line + "\n  " * (i % 2) + "\n" * (i % 3)),
    "empty rows": lines(lambda i, line: line + "\n,,,"),
    "trailing separators": lines(lambda i, line: line + ",,"),
    "trailing separators on rows": lines(lambda i, line: line + "," * (i > 0)),
    "write.csv": lines(lambda i, line: f'"{i or ""}",{line}'),
    "to_csv twice": lines(lambda i, line: f"{i or ''},{i or 'Unnamed: 0'},{line}"),
    "write.table": lines(
        lambda i, line: f'"r{i}" ' * (i > 0) + line.replace(",,", ",NA,").replace(",", " ")
    ),
}
TITLES = [
    "",
    "\ufeff",
    "\n\n",
    "Survey of households\n",
    "Table 1{s}{s}{s}\n{s}{s}{s}\n",
    "Survey, wave 2; final\n\n",
    "Households, by age, in 2020\n",
    "Exported{s}2024-01-02\nBy{s}the office\n\n",
    '"A title of\ntwo lines"\n',
    "# y, size, age, kind\n",
]


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("title", TITLES)
def test_every_layout_gives_the_clean_table(write, body, title):
    separator = next(s for s in "\t;|, " if s in BODIES[body])
    if separator == " " and " " in title.strip():
        title = f'"{title.strip().strip(chr(34))}"\n'
    assert_clean(read_table(write(title.format(s=separator) + BODIES[body])))


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_line_ends(write, end):
    assert_clean(read_table(write(f"Title\n\n{GERMAN}".replace("\n", end))))


def test_excels_separator_line_and_compression(write, tmp_path):
    assert_clean(read_table(write("sep=;\n" + GERMAN)))
    (tmp_path / "data.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_clean(read_table(tmp_path / "data.csv.gz"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1.5\n2\n", {"x": [1.5, 2]}),
        ("x\n1,5\n2,5\n3,5\n", {"x": [1.5, 2.5, 3.5]}),
        ("my x\n1.5\n", {"my x": [1.5]}),
        ("my x\n1.5\n2\n", {"my x": [1.5, 2]}),
        ("city\nNew York\nSan Juan\n", {"city": ["New York", "San Juan"]}),
        ("a,b\n1,2", {"a": [1], "b": [2]}),
        ("a;b\n1,5;2,5", {"a": [1.5], "b": [2.5]}),
        ("a,b\np;q,2\n", {"a": ["p;q"], "b": [2]}),
        ("a,b\np;q,2\nr;s,3\n", {"a": ["p;q", "r;s"], "b": [2, 3]}),
        ("a (m, net);b\n1;2\n", {"a (m, net)": [1], "b": [2]}),
        ("y,1990,1991\n1,2,3\n", {"y": [1], "1990": [2], "1991": [3]}),
        (",x\n0,5\n", {"Unnamed: 0": [0], "x": [5]}),
        (",f\nr1,p\nr2,q\n", {"Unnamed: 0": ["r1", "r2"], "f": ["p", "q"]}),
        ("x\n0.000000000012345678901234567\n", {"x": [1.2345678901234567e-11]}),
    ],
)
def test_small_files(write, text, expected):
    assert read_table(write(text)).to_dict("list") == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_needs_the_option(write, encoding):
    path = write(CLEAN, encoding=encoding)
    with pytest.raises(InputError, match="--encoding"):
        read_table(path)
    assert_clean(read_table(path, ReadOptions(encoding=encoding)))


@pytest.mark.parametrize("mark", ".,")
def test_a_mark_that_could_be_thousands_needs_the_option(write, mark):
    path = write(f"y;x\n1{mark}234;5\n12{mark}500;6\n")
    with pytest.raises(InputError, match="--decimal"):
        read_table(path)
    assert read_table(path, ReadOptions(decimal=mark)).y.tolist() == [1.234, 12.5]


def test_thousands_are_never_read_as_decimals(write):
    table = read_table(write("y;x\n1,5;1.234\n2,5;2.500\n3,5;1.234\n4,5;2.500\n"))
    with pytest.raises(InputError, match=r"Column x .*'1\.234'"):
        build_design("y ~ x", table)


def test_options_override_the_layout(write):
    path = write("a:b:c:d\n" + CLEAN.replace(",", ":"))
    assert_clean(read_table(path, ReadOptions(separator=":", skip_rows=1)))
    path = write(re.sub("([^;\n]+)", r'"\1"', GERMAN).replace(";", ","))
    with pytest.raises(InputError, match="--decimal"):
        build_design("y ~ .", read_table(path))
    assert_clean(read_table(path, ReadOptions(decimal=",")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("y,x\n", "no rows"),
        ("y,x,x\n1,2,3\n", "2 columns are called 'x'"),
        ("y,x, x \n1,2,3\n", "2 columns are called 'x'"),
        (CLEAN + "1,2,3\n", "Line 9"),
        (CLEAN + "1,2,5,3,some\n", "Line 9"),
        (CLEAN.replace("12.5", "12,5"), "Line 2"),
        (CLEAN + "Source: a survey\n", "Line 9"),
        (CLEAN + '1,2,3,"some\n1,2,3,some\n', "quotation marks"),
        ("1,2\n3,4\n5,6\n", "first row must name"),
        ("Ages, sizes, kinds, and more\n\n" + CLEAN, "--skip-rows 2"),
        ("y,,x\n1,2.5,3\n", "no name"),
        ("y,x\n7,5,2\n2,5,3\n3,5,4\n", "2 names, but its rows have 3"),
    ],
)
def test_broken_files(write, text, message):
    with pytest.raises(InputError, match=message):
        build_design("y ~ .", read_table(write(text)))


@pytest.mark.parametrize(
    "options", [{"separator": "ab"}, {"decimal": ";"}, {"encoding": "utf9"}, {"skip_rows": -1}]
)
def test_bad_options(options):
    with pytest.raises(InputError, match="--" + next(iter(options)).replace("_", "-")):
        ReadOptions(**options)


def test_a_late_stray_word_in_a_long_file(write):
    table = read_table(write("y,x\n" + "1,01\n2,02\n" * 150_000 + "3,oops\n4,01\n"))
    with pytest.raises(InputError, match="'oops' in row 300001"):
        build_design("y ~ x", table)
    assert set(table.x) == {"01", "02", "oops"}
