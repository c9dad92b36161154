import tracemalloc

import numpy as np

from replay import ReplayBuffer


def test_a_writer_that_outruns_the_encoder_does_not_pile_up_jobs():
    frames = np.random.default_rng(0).integers(4, size=(1500, 1000), dtype=np.uint8)
    storage = {"codec": "compressed", "memory_bytes": 10**7, "compression_level": 19}
    with ReplayBuffer(1500, (1000,), (), max_episode_steps=1500, **storage) as buffer:
        buffer.start_episode(frames[0])
        tracemalloc.start()
        try:
            for frame in frames:
                buffer.add(frame, 0.0, 0.0, 1.0)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < 400_000  # a job is about 2 kB
