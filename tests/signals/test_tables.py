import csv
import sys

import numpy as np
import pandas as pd
import pytest

from undula.errors import UndulaError
from undula.formats.tables import numbers, read_table, write_table

CLEAN = "x,y,depth,site\n1.5,2,-1234.25,a b\n2.5,3,,NA\n0.125,4,7e-3,007\n"
VALUES = [[1.5, 2, -1234.25], [2.5, 3, np.nan], [0.125, 4, 0.007]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def table(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        return read_table(tmp_path / "a.csv")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("-1234.25", '"-1,234.25"'),
        "Survey, 2024\n\n" + CLEAN,
        "Survey,,,\nYear,2024,,\n,,,\n" + CLEAN,
        "# by a logger\n" + CLEAN + "# end\n",
        "# " + CLEAN,
        EUROPEAN,
        "sep=;\n" + EUROPEAN.replace("1234", "1.234"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(table, text, encoding):
    found = table(text, encoding)
    assert list(found) == ["x", "y", "depth", "site"]
    np.testing.assert_array_equal(numbers(found, ["x", "y", "depth"], missing=True), VALUES)
    assert list(found["site"]) == ["a b", "NA", "007"]


@pytest.mark.parametrize("text", ["1.5,2\n3,4\n", " 1.5  2\n 3 4\n", "1,5;2\n3;4", "1,5 2\n3 4"])
def test_without_a_header_no_row_is_lost(table, text):
    assert numbers(table(text), ["0", "1"]).tolist() == [[1.5, 2], [3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n\n3,abc\n5,6\n", "Line 4 .* 'abc' in column y"),
        ("x,y\n#DIV/0!,2\n3,4\n5,6\n", "Line 2 .* '#DIV/0!' in column x"),
        ("X,Y\nabout 1,2\n3,4\n5,6\n", "Line 2 .* 'about 1' in column x"),
        ("x,y\n1,2\n3,\n", "Line 3 .* no value in column y"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "Line 3 .* 3 cells"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "Line 2 .* 4 cells"),
        ("x,y\n1,2\n6,7\n3", "Line 4 .* 1 cells"),
        ('x,y\n"1,234",2\n3,4\n', "Line 2 .* a fraction or thousands"),
        ("x,x\n1,2\n", "two columns named x"),
        ("x,z\n1,2\n", "no column y; choose from x, z"),
        ("x,y\n", "no rows of numbers"),
        ("x,y,n\n1,2,\xe9\n", "Line 2 .* not UTF-8"),
    ],
)
def test_a_doubtful_table_names_the_line_and_the_cause(table, text, message):
    with pytest.raises(UndulaError, match=message):
        numbers(table(text, "cp1252"), ["x", "y"])


def test_written_text_is_no_formula_and_numbers_keep_every_digit(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "-2+3", " =x", "a\rb", "-5", "007"]
    values = -np.random.default_rng(0).random(len(texts))
    write_table(tmp_path / "a.csv", pd.DataFrame({"=name": texts, "v": values}))
    with (tmp_path / "a.csv").open(newline="") as file:
        first = [row[0] for row in csv.reader(file)]
    assert first == ["'=name", "'=1+1", "'@SUM(A1)", "'-2+3", "' =x", "a\rb", "-5", "007"]
    np.testing.assert_array_equal(read_table(tmp_path / "a.csv")["v"], values)


def test_a_missing_library_is_named_with_its_extra(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(UndulaError, match=r"undula\[tables\]"):
        table(CLEAN)
