"""What the planner does for every trainer and objective."""

import numpy as np
import pytest
import trimesh

import undula
from undula.config import FitOptions
from undula.fields.tiling import Tiling
from undula.fitting.allocation import Allocator, InverseLaw
from undula.fitting.driver import choose_threads


@pytest.fixture(params=["samples", "modules", "shape"])
def unreachable(request, photo, tmp_path):
    """An input, and options with a goal that a short fit cannot meet."""
    if request.param == "shape":
        trimesh.creation.torus(1, 0.35, 24, 12).export(path := tmp_path / "a.ply")
        return path, {"resolution": 48, "iou": 1, "params": 1000}
    model = {"samples": "fkan", "modules": "siren"}[request.param]
    return photo[:48, :64], {"model": model, "psnr": 90, "params": 1000}


@pytest.mark.parametrize("epochs", [1, 3])
def test_budgets_end_a_fit_short_of_its_goal(unreachable, epochs):
    (source, options), seen = unreachable, []
    field = undula.fit(source, **options, epochs=epochs, threads=1, progress=seen.append)
    assert not field.report["reached"]
    assert field.parameter_count <= options["params"]
    assert 0.6 * epochs <= field.report["epochs"] <= epochs
    done = [status.done for status in seen]
    assert done == sorted(done)
    assert 0 < done[-1] <= 1 + 1e-9


def test_sizes_follow_the_root_of_the_difficulty_that_errors_show():
    model = InverseLaw(Tiling((40,), (4,), (0.5,)), np.array([1.0, 2, 4, 0]))
    sizes, current = np.arange(1, 2001), np.array([49, 49, 49, 0])
    allocator = Allocator(model, sizes, current, np.array([1.0, 4, 16, 0]), 0, 1)
    levels = allocator.levels(allocator.for_size(701))
    np.testing.assert_allclose(sizes[levels], [100, 200, 400, 1], atol=1)
    assert allocator.errors(allocator.for_error(3.5)).sum() == pytest.approx(3.5, rel=0.01)


@pytest.mark.parametrize(("variable", "option", "expected"), [("3", None, 3), ("3", 5, 5)])
def test_threads_follow_the_option_then_the_environment(monkeypatch, variable, option, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert choose_threads(FitOptions(threads=option)) == expected
