import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from undula.config import FitOptions
from undula.evaluation.dct import CosineBands
from undula.fields.metrics import psnr
from undula.fitting.inputs import read_signal
from undula.fitting.problem import Problem
from undula.fitting.statistics import Statistics


def bands_of(array, **options):
    return CosineBands(Problem.pose(Statistics.take(read_signal(array)), FitOptions(**options)))


def test_every_band_together_is_the_signal(photo):
    bands = bands_of(photo, epochs=1)
    assert np.array_equal(bands.render(bands.choose(np.inf)), photo)


@given(st.integers(6, 4000))
def test_it_fills_its_budget_and_stays_within_it(photo, budget):
    bands = bands_of(photo[:40, :40], params=budget)
    kept = bands.choose(budget)
    assert bands.sizes[kept] <= budget < bands.sizes[kept + 1]


def test_a_goal_takes_the_fewest_bands(photo):
    bands = bands_of(photo, psnr=33)
    kept = bands.choose(np.inf)
    assert psnr(photo, bands.render(kept - 1)) < 33 <= psnr(photo, bands.render(kept))


def test_one_cosine_is_one_band():
    wave = np.cos(np.pi * 30 * (np.arange(200) + 0.5) / 200)
    assert bands_of(wave, epochs=1).render(1)[:, 0] == pytest.approx(wave, abs=1e-5)
