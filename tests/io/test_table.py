"""Text files as people save them."""

import bz2
import gzip
import lzma
import re
import shutil
import zipfile

import pytest

from clusterbf.design.build import build_design
from clusterbf.errors import InputError
from clusterbf.io.table import read_table
from clusterbf.options import ReadOptions
from tests.io.clean import CLEAN, assert_clean
from tests.io.sweeps import crossed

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


@pytest.mark.parametrize(("body", "title"), crossed(BODIES, TITLES))
def test_every_layout_gives_the_clean_table(write, body, title):
    separator = next(s for s in "\t;|, " if s in BODIES[body])
    if separator == " " and " " in title.strip():
        title = f'"{title.strip().strip(chr(34))}"\n'
    assert_clean(read_table(write(title.format(s=separator) + BODIES[body])))


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_line_ends(write, end):
    assert_clean(read_table(write(f"Title\n\n{GERMAN}".replace("\n", end))))


def test_excels_separator_line(write):
    assert_clean(read_table(write("sep=;\n" + GERMAN)))


@pytest.mark.parametrize("case", [str.lower, str.upper])
@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text(tmp_path, suffix, module, case):
    path = tmp_path / case(f"data.csv.{suffix}")
    path.write_bytes(module.compress(GERMAN.encode("utf-16")))
    assert_clean(read_table(path, ReadOptions(encoding="utf-16")))


@pytest.mark.parametrize("case", [str.lower, str.upper])
@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_of_one_file(write, tmp_path, kind, case):
    path = tmp_path / shutil.make_archive(tmp_path / "all", kind, tmp_path, write(CLEAN).name)
    assert_clean(read_table(path.rename(path.with_name(case(path.name)))))


@pytest.mark.parametrize(
    ("names", "message"), [([], "Zero files"), (["a.csv", "b.csv"], "one file.*a.csv.*b.csv")]
)
def test_an_archive_of_no_file_or_several(tmp_path, names, message):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name in names:
            archive.writestr(name, CLEAN)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "all.zip")


@pytest.mark.parametrize("name", ["d*.csv.gz", "d[1].csv.gz", "zip::d1.csv.gz"])
def test_a_name_is_no_pattern_or_address(tmp_path, name):
    (tmp_path / "d1.csv.gz").write_bytes(gzip.compress(b"other\n1\n"))
    (tmp_path / name).write_bytes(gzip.compress(CLEAN.encode()))
    assert_clean(read_table(tmp_path / name))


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


def test_nor_beside_a_word_for_a_missing_value(write):
    table = read_table(write("y;x\n1,5;1.234\n2,5;2.500\n3,5;n/a\n4,5;2.500\n"))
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


WORDS = [".", "..", ".a", ".Z", "n/a", "N/A", "N/a", "#N/A", "NULL", "nUlL", "-", "–", " . ", "na"]


@pytest.mark.parametrize(("word", "text"), crossed(WORDS, [CLEAN, GERMAN]))
def test_a_word_among_numbers_is_a_missing_value(write, text, word):
    assert_clean(read_table(write(text.replace("NaN", word).replace("NA", word))))


@pytest.mark.parametrize(("word", "first"), crossed([*WORDS, "None"], [3, 2000]))
def test_a_word_among_text_is_a_level(write, word, first):
    table = read_table(write("y,f\n" + f"1,{word}\n" * first + "2,some\n"))
    assert table.f.tolist() == [word.strip()] * first + ["some"]


def test_a_late_word_for_a_missing_value_in_a_long_file(write):
    table = read_table(write("y,x\n" + "1,0.1\n" * 300_000 + "2,.\n3,nUll\n"))
    assert table.x.isna().sum() == 2
    assert set(table.x.dropna()) == {0.1}


def test_the_stray_word_is_named_and_not_the_missing_value(write):
    with pytest.raises(InputError, match="'oops' in row 3"):
        build_design("y ~ x", read_table(write("y,x\n1,.\n2,1.5\n3,oops\n4,2.5\n5,3\n6,7\n")))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("land,x,Return,,Cost,\n,,low,high,low,high\n", 1),
        ("Survey\n\nland,x,Return,,Cost,\n,,low,high,low,high\n", 3),
        ("land,x,Return,Return,Cost,Cost\n,,low,high,low,high\n", 1),
        (",,Return,,Cost,\nland,x,low,high,low,high\n", 1),
        ("land,x,z,w,Return,\n,,,,low,high\n", 1),
        ("land,x,Return,a,b,c\n,kg,%,m,m,m\n", 1),
    ],
)
def test_a_header_of_two_rows(write, text, line):
    with pytest.raises(InputError, match=f"two rows, on lines {line} and {line + 1} "):
        read_table(write(text + "p,1,2,3,4,5\nq,2,3,5,7,9\nr,4,1,1,2,3\n"))


def test_a_title_wider_than_the_table_is_no_header(write):
    assert list(read_table(write("Survey,,,,draft\ny,x,z,,\n1,2,3,,\n4,5,7,,\n"))) == [
        "y",
        "x",
        "z",
    ]


def test_a_first_row_of_missing_values_is_no_header(write):
    assert len(read_table(write("f,y,x\np,.,n/a\nq,1,2\nr,3,4\n"))) == 3
