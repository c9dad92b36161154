import random

import numpy as np
import pytest

from drqv2.resources.randomness import host_draws_since_now


@pytest.mark.parametrize("draw", [random.random, np.random.random, lambda: np.random.bytes(4 * 624)])
def test_any_draw_on_the_host_is_noticed(draw):
    for _ in range(3):
        has_drawn = host_draws_since_now()
        np.random.default_rng(0).random()
        assert not has_drawn()
        draw()
        assert has_drawn()
