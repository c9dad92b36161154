import tracemalloc

import numpy as np

from replay import ReplayBuffer
from tests.replay.model import Writer, small_buffer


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


def test_an_episode_may_end_while_the_encoder_works_on_another():
    options = {"frame_shape": (84, 84, 3), "max_episode_steps": 30, "memory_bytes": 10**8}
    with small_buffer(capacity=2000, num_envs=4, codec="compressed", **options) as buffer:
        writer = Writer(buffer)
        frames = [writer.frame(noise=0.5) for _ in range(31)]
        writer.frame = lambda _: frames[writer.steps % 31]  # so that the writer outruns the encoder
        for t in range(1, 150):
            for env in range(4):
                writer.step(env=env, last=t % (20 + 3 * env) == 0)
        starts = writer.starts(writer.finished)
        assert all(writer.check(buffer.sample(), starts) for _ in range(30))


def test_earlier_frames_never_crowd_out_transitions():
    frame = np.zeros(4, np.uint8)
    with ReplayBuffer(600, (4,), (), min_episode_steps=10) as buffer:
        for _ in range(100):
            buffer.start_episode(frame, earlier=[frame])
            for t in range(12):
                buffer.add(frame, 0.0, 0.0, 1.0, last=t == 11)
        assert len(buffer) == 600
