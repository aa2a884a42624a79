"""The kernels against the rendering rule, written out plainly, and against finite differences."""

from dataclasses import replace

import numpy as np
import pytest

import undula
from undula.fields.scenes.volume import Tracer, aligned_zeros, unpadded
from undula.fitting.scenes import networks, trainer
from undula.fitting.scenes.photographs import Photographs
from undula.fitting.scenes.rounding import Rounder
from undula.formats.scenes import training_frames
from undula.kernels.radiance import ARC, SEEN, STATE
from undula.kernels.rays import Terms
from undula.storage.packing import step_sizes


def outputs(volume, tile, u):
    angles = ARC * (2 * u[..., None] - 1) * np.arange(1, volume.harmonics + 1)
    h = np.stack([np.cos(angles), np.sin(angles)], -1).reshape(len(u), -1)
    for matrix in volume.matrices:
        y = h @ matrix[tile, :-1] + matrix[tile, -1]
        h = np.sin(y)
    return y


def by_the_rule(volume, origin, direction):
    """It asks every tile for its samples, and so needs no octree."""
    octree, found = volume.octree, []
    origin = (origin - octree.corner) / octree.side
    for tile, (level, *place) in enumerate(octree.tiles):
        t = (np.arange(2 ** (level + 1) * volume.steps) + 0.5) / 2**level / volume.steps
        u = (origin + t[:, None] * direction) * 2**level - place
        inside = ((u >= 0) & (u < 1)).all(1) & (t >= volume.near)
        inside[inside] = octree.occupied[tile][*(8 * u[inside]).astype(int).T]
        if inside.any():
            found += zip(t[inside], outputs(volume, tile, u[inside]), strict=True)
    colour, light = np.zeros(3), 1
    for _, y in sorted(found, key=lambda sample: sample[0]):
        alpha = 1 - np.exp(-np.exp(y[0]) / volume.steps)
        alpha = 1 if light * (1 - alpha) < 1 / 256 else alpha
        colour += light * alpha / (1 + np.exp(-y[1:].reshape(3, 4) @ np.r_[1, direction]))
        light *= 1 - alpha
    return [*colour, 1 - light]


@pytest.fixture
def mist():
    """Random tiles of several sizes, with holes."""
    random = np.random.default_rng(0)
    volume = networks.fog(np.zeros(3), 1.0, random)
    volume.weights[:] = random.normal(0, 0.25, volume.weights.shape)
    occupied = random.random(volume.octree.occupied.shape) < 0.5
    occupied[::5] = False
    return replace(volume, octree=replace(volume.octree, occupied=occupied), steps=6)


def test_rays_see_what_the_rule_says(mist):
    random = np.random.default_rng(1)
    directions = np.r_[random.normal(size=(9, 3)), -np.eye(3)]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    origins = random.normal(0, 0.3, (12, 3)) - directions * np.tile([1, 3, 12], 4)[:, None]
    found = Tracer(mist).trace(mist, mist.rays(origins, directions))[:, :4]
    expected = [by_the_rule(mist, *ray) for ray in zip(origins, directions, strict=True)]
    np.testing.assert_allclose(found, expected, atol=2e-4)
    assert found[:, 3].min() < 0.99 < found[:, 3].max() == 1


def test_a_split_keeps_the_function():
    volume, octants = networks.fog(np.zeros(3), 1.0, np.random.default_rng(0)), np.arange(8)
    volume.matrices[-1][:] = np.random.default_rng(1).normal(0, 0.3, volume.matrices[-1].shape[1:])
    networks.restrict(volume, 1 + octants, octants)
    volume, _ = networks.without_gains(volume, [(np.ones((1, 1, 1)),) * 2] * 3)
    u = np.random.default_rng(2).random((50, 3))
    for octant, shift in enumerate(np.ndindex(2, 2, 2)):
        expected = outputs(volume, 0, (u + shift) / 2) - np.log(2) * (np.arange(13) == 0)
        np.testing.assert_allclose(outputs(volume, 1 + octant, u), expected, atol=0.05)


def test_finer_tiles_keep_out_of_the_corners_that_few_cameras_see(ball):
    photographs = Photographs(training_frames(ball.folder), 1)
    fit = trainer.Trainer(photographs, 0, 1)
    fit.marks[0], fit.tallies[:, SEEN] = fit.allowed, 1
    coarse = fit.allowed.sum()
    fit.split(1000)
    octree = fit.volume.octree
    centres, sides = octree.cells()
    expected = photographs.may_hold(centres, sides / 2).ravel()
    assert not (octree.occupied.ravel() & ~expected).any()
    assert 6 * coarse < octree.occupied.sum() == fit.allowed.sum() < 8 * coarse


def test_gradients_match_finite_differences(ball, monkeypatch):
    photographs = Photographs(training_frames(ball.folder), 1)
    monkeypatch.setattr(trainer, "STEP_SAMPLES", 10**9)
    monkeypatch.setattr(trainer, "VIEW_DECAY", 0.0)
    fit, errors = trainer.Trainer(photographs, 0, 2), []
    fit.radius = 1e-9  # No sample is near enough to a camera for its gradient to be scaled.
    monkeypatch.setattr(photographs, "note", lambda _, own: errors.append(own.sum(dtype=float)))
    start = fit.volume.weights.copy()
    start += np.random.default_rng(0).normal(0, 0.03, start.shape).astype(np.float32)

    def trace(weights):
        fit.volume.weights[:], fit.random = weights, np.random.default_rng(1)
        return fit._trace(200, Terms(0.0, 0.0, 0.0, 1e-12, 0.0, 0.0), map)

    fit._learn(*trace(start), 0.0, map)
    gradients = unpadded(fit.states, fit.state_shapes, 4)[:: len(STATE)]
    for layer, gradient in enumerate(gradients):
        move = aligned_zeros(*start.shape)
        unpadded(move, fit.volume.network.shapes)[layer][:] = gradient / np.linalg.norm(gradient)
        trace(start + 0.005 * move), trace(start - 0.005 * move)
        slope = 1.5 * (errors[-2] - errors[-1]) / 0.01  # The loss is half the sum over colours.
        assert slope == pytest.approx(np.linalg.norm(gradient), rel=0.01)


def test_rounding_hides_its_error_where_the_curvature_is_low():
    random = np.random.default_rng(0)
    left, right = (random.normal(size=(5, n, 3)) for n in (12, 10))
    weights, sides = random.normal(size=(5, 12, 10)), (left, right)
    rounded = Rounder([weights], [tuple(a @ a.swapaxes(1, 2) for a in sides)]).round(0.1)
    sizes = step_sizes(rounded.exponents)[:, None, None]
    ours, nearest = (
        np.square(left.swapaxes(1, 2) @ (multiples * sizes - weights) @ right).sum()
        for multiples in (rounded.multiples.reshape(weights.shape), np.rint(weights / sizes))
    )
    assert ours < nearest / 5


@pytest.mark.parametrize("tiles", [[[2, 0, 0, 0], [3, 1, 1, 1]], [[2, 4, 0, 0]], [[40, 0, 0, 0]]])
def test_a_file_whose_tiles_overlap_or_stray_is_refused(fitted, tmp_path, tiles):
    scene = undula.open(fitted)
    scene.volume.octree.tiles[: len(tiles)] = tiles
    scene.save(tmp_path / "bad.und")
    with pytest.raises(undula.UndulaError, match=r"overlap|outside"):
        undula.open(tmp_path / "bad.und")
