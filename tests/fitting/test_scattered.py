import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import RBFInterpolator

import undula

POINTS, FRESH = np.random.default_rng(0).random((2, 600, 2))


def hills(points):
    return np.sin(7 * points[:, 0]) * np.cos(5 * points[:, 1] + 3 * points[:, 0])


def error(field, points=FRESH):
    return np.sqrt(np.mean(np.square(field.numpy()(points)[:, 0] - hills(points))))


@pytest.fixture
def table(tmp_path):
    x, y = POINTS.T
    columns = {"site": "a", "east": 500 + 80 * x, "north": y, "T": hills(POINTS), "p": 9e4 + 70 * y}
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv", index=False)
    return tmp_path / "a.csv"


def test_a_table_renders_to_a_table_in_its_own_names_and_units(cli, table, tmp_path):
    assert cli("fit", table, "--coordinates", "east", "north", "--json").results[0]["reached"]
    assert cli("render", tmp_path / "a.und", "-o", tmp_path / "b.csv", "--scale", 0.8).status == 0
    back = pd.read_csv(tmp_path / "b.csv")
    assert list(back) == ["east", "north", "T", "p"]
    assert (back["T"] - hills(np.c_[(back.east - 500) / 80, back.north])).std() < 0.01
    assert (back["p"] - 9e4 - 70 * back.north).abs().mean() < 0.5


def test_bounds_by_name_hold_at_the_points(table):
    field = undula.fit(table, coordinates=["east", "north"], max_error="T=0.002,p=0.1%").numpy()
    rows = pd.read_csv(table)
    misses = np.abs(field(rows[["east", "north"]]) - rows[["T", "p"]].to_numpy())
    assert (misses <= [0.002, 0.07]).all()


def test_a_bound_that_no_function_can_keep_is_refused():
    with pytest.raises(undula.UndulaError, match=r"cannot hold for channel 0 at \[1.0\]"):
        undula.fit_points([0, 1, 1, 2], [0, 1, 3, 0], max_error=0.5)


def test_a_table_without_coordinates_names_its_columns(cli, table):
    assert "--coordinates, from site, east, north" in cli("fit", table).err


@pytest.mark.parametrize("options", [{"size": 900}, {"params": 600, "epochs": 20}])
def test_a_budget_holds(table, tmp_path, options):
    field = undula.fit(table, coordinates=["east", "north"], output=tmp_path / "a.und", **options)
    assert (tmp_path / "a.und").stat().st_size <= options.get("size", np.inf)
    assert field.parameter_count <= options.get("params", np.inf)
    assert field.report["psnr"] > 20


def test_between_lines_it_is_no_worse_than_a_thin_plate_spline():
    lines = np.stack(np.meshgrid(np.linspace(0, 1, 8), np.linspace(0, 1, 80)), -1).reshape(-1, 2)
    spline = RBFInterpolator(lines, hills(lines))(FRESH)
    assert error(undula.fit_points(lines, hills(lines))) < (spline - hills(FRESH)).std()


@pytest.mark.parametrize(("point", "value"), [((0.5, 0.5), 1e7), ((-4000, 900), 0)])
def test_a_lone_outlier_sets_no_scale(point, value):
    field = undula.fit_points(np.r_[POINTS, [point]], np.r_[hills(POINTS), value])
    assert field.report["outliers"] == 1
    assert error(field) < 0.01


def test_a_narrow_peak_is_no_outlier():
    values = np.exp(-300 * np.square(POINTS - 0.5).sum(1))
    field = undula.fit_points(POINTS, values).numpy()
    assert np.abs(field(POINTS)[:, 0] - values).max() < 0.05


def test_the_goal_holds_at_a_few_points_on_a_fine_grid():
    points = np.random.default_rng(0).random(5)
    assert undula.fit_points(points, np.sin(5 * points)).report["reached"]
