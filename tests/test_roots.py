import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from undula.roots import bisect, secant, secants

LIMITS, SLACK = (1e-6, 1e6), 0.02


def test_bisection_brackets_each_root():
    squares = np.array([2.0, 9.0, 0.25])
    low, high = bisect(lambda x: x * x < squares, 0.0, 4.0, 30)
    assert (low <= np.sqrt(squares)).all()
    np.testing.assert_allclose(high, np.sqrt(squares), atol=4 / 2**30)


@given(st.floats(-8, 8), st.floats(0.3, 3), st.sampled_from([-1, 1]))
def test_a_secant_search_ends_just_under_one_though_the_power_was_misjudged(root, power, sign):
    tried = []

    def ratio(step):
        tried.append(step)
        return (step / math.exp(root)) ** (sign * power)

    found = secant(ratio, 1, LIMITS, sign, SLACK)
    assert len(tried) <= 8
    assert math.exp(-SLACK) <= ratio(found) <= 1


def test_a_jump_is_approached_from_the_side_that_passes():
    assert 2.5 < secant(lambda step: 0.5 if step < 3 else 2, 1, LIMITS, 1, SLACK) < 3


def test_the_limits_end_a_search():
    assert secant(lambda _: 2, 1, LIMITS, 1, SLACK) is None
    assert math.isclose(secant(lambda _: 0.5, 1, LIMITS, -1, SLACK), LIMITS[0])


def test_each_step_finds_its_own_root():
    roots = np.array([0.01, 1, 300])
    found = secants(lambda steps: (steps, (steps / roots) ** 2), np.ones(3), LIMITS, 1.5, SLACK)
    assert (found <= roots).all()
    np.testing.assert_allclose(found, roots, rtol=SLACK)
