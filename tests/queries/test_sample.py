"""`undula sample`: a field's values at the points in a table."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import undula
from undula.fields.field import Field

Y, X = np.mgrid[:20, :24]
WAVES = np.stack([np.sin(X / 3 + Y / n) for n in (2, 5)], -1)
POINTS = np.array([[1.5, 2.25], [17.125, 20]])


@pytest.fixture(scope="module")
def field():
    return undula.fit(WAVES, channel_axis=-1, threads=1).numpy()


@pytest.fixture
def sample(cli, tmp_path):
    def run(field, text, *flags):
        field.save(tmp_path / "a.und")
        (tmp_path / "points.csv").write_text(text)
        out = tmp_path / "out.csv"
        result = cli("sample", tmp_path / "a.und", tmp_path / "points.csv", "-o", out, *flags)
        if result.status == 0:
            cells = pd.read_csv(out, dtype=str)
            result.table = cells.astype({n: float for n in cells if n not in ("name", "id")})
        return result

    return run


def named(field):
    metadata = {"coordinates": ["lat", "lon"], "variables": ["T", "U"]}
    description = dataclasses.replace(field.description, metadata=metadata)
    return Field(dataclasses.replace(field.frame, description=description), field.model)


def test_values_and_gradients_join_the_columns_at_full_precision(field, sample):
    table = sample(field, "name,i,j,id\nA,1.5,2.25,007\n=B,17.125,20,010\n", "--gradient").table
    slopes = [f"d(value{channel})/d({axis})" for channel in (0, 1) for axis in "ij"]
    assert [*table] == ["name", "i", "j", "id", "value0", "value1", *slopes]
    assert (table["name"].tolist(), table["id"].tolist()) == (["A", "'=B"], ["007", "010"])
    np.testing.assert_array_equal(table[["value0", "value1"]], field(POINTS))
    np.testing.assert_array_equal(table[slopes], field.gradient(POINTS).reshape(2, 4))


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2.25\n17.125,20\n",
        "\ufeffProbes\ni;j\n1,5;2,25\n17,125;20\n",
        ",i,j\n0,1.5,2.25\n1,17.125,20\n",
        "i,j,depth\n1.5,2.25,\n17.125,20,3\n",
    ],
)
def test_tables_as_people_save_them_give_the_same_values(field, sample, text):
    np.testing.assert_array_equal(sample(field, text).table[["value0", "value1"]], field(POINTS))


def test_a_single_point_needs_no_header(field, sample):
    table = sample(field, "1.5,2.25\n").table
    np.testing.assert_array_equal(
        table[["x0", "x1", "value0", "value1"]], [[*POINTS[0], *field(POINTS[0])]]
    )


def test_a_one_dimensional_field_takes_a_single_column(sample):
    line = undula.fit(WAVES[0, :, 0], threads=1).numpy()
    np.testing.assert_array_equal(sample(line, "1.5\n7\n").table["value"], line([[1.5], [7]])[:, 0])


def test_columns_are_found_by_name_and_measured_ones_are_kept(field, sample):
    text = "T,lon,lat\n5,2.25,1.5\n6,20,17.125\n"
    table = sample(named(field), text).table
    assert table["T"].tolist() == [5, 6]
    np.testing.assert_array_equal(table[["T_field", "U"]], field(POINTS))
    table = sample(field, text, "--coordinates", "lat", "lon", "--force").table
    np.testing.assert_array_equal(table[["value0", "value1"]], field(POINTS))


def test_complex_values_take_two_columns(sample):
    field = undula.fit(WAVES @ [1, 1j], threads=1).numpy()
    table = sample(field, "1.5,2.25\n17.125,20\n").table
    np.testing.assert_array_equal(table.value_real + 1j * table.value_imag, field(POINTS)[:, 0])


def test_points_outside_are_counted(field, sample):
    assert "1 of the points lie outside" in sample(field, "1,2\n30,2\n").err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("i\n1\n2\n", "2 axes"),
        ("i,j,k\n1,2,3\n4,,6\n", "Line 3"),
        ("i,j,k\n1,2,3\n2,3,4\n4,five,6\n", "Line 4"),
        ("lon,latitude\n1,2\n", "only some of the columns"),
    ],
)
def test_points_that_are_unclear_are_refused(field, sample, tmp_path, text, cause):
    result = sample(named(field), text)
    assert result.status == 2
    assert cause in result.err
    assert not (tmp_path / "out.csv").exists()


def test_no_file_is_lost(field, sample, tmp_path):
    (tmp_path / "out.csv").write_text("mine")
    assert sample(field, "1,2\n").status == 2
    assert (tmp_path / "out.csv").read_text() == "mine"
    assert sample(field, "1,2\n", "-o", tmp_path / "points.csv", "--force").status == 2
    assert (tmp_path / "points.csv").read_text() == "1,2\n"
