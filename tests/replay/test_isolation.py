"""The buffer beside the rest of a process: forks, resource limits, and the codec's work."""

import os
import subprocess
import sys

import numpy as np
import pytest

from replay import ReplayBuffer

SHAPE = (3, 8, 8)


def add_episode(buffer, value):
    buffer.start_episode(np.full(SHAPE, value, np.uint8))
    for step in range(10):
        buffer.add(np.full(SHAPE, value + step, np.uint8), [0.0], 1.0, 1.0, last=step == 9)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("options", [{}, {"codec": "compressed", "memory_bytes": 10**6, "num_workers": 1}])
@pytest.mark.parametrize(
    "use", [lambda b: add_episode(b, 200), ReplayBuffer.sample, ReplayBuffer.end_episode]
)
def test_a_forked_child_is_refused_and_the_parent_keeps_its_data(options, use):
    with ReplayBuffer(20, SHAPE, (1,), **options) as buffer:
        add_episode(buffer, 10)
        before = buffer.images(buffer.held_rows)
        if (child := os.fork()) == 0:
            code = 1
            try:
                use(buffer)
            except RuntimeError as error:
                buffer.close()
                code = 0 if "forked process" in str(error) else 2
            finally:
                os._exit(code)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
        np.testing.assert_array_equal(buffer.images(buffer.held_rows), before)
        assert buffer.sample().obs.max() < 20


@pytest.mark.parametrize(("limit", "named"), [("RLIMIT_AS", "ulimit -v"), ("RLIMIT_FSIZE", "ulimit -f")])
def test_a_process_limit_is_named(limit, named):
    script = (
        "import resource, replay.buffer\n"
        "mapped = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()\n"
        f"resource.setrlimit(resource.{limit}, [10**8 + mapped * ({limit!r} == 'RLIMIT_AS')] * 2)\n"
        "replay.ReplayBuffer(20_000, (3, 84, 84), (1,))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert named in result.stderr.splitlines()[-1]


def test_the_raw_codec_saves_and_restores_its_frames(tmp_path):
    with ReplayBuffer(50, SHAPE, (1,), save_to=tmp_path) as buffer:
        add_episode(buffer, 10)
        checkpoint, images = buffer.checkpoint(), buffer.images(buffer.held_rows)
    assert images[:, 0, 0, 0].tolist() == [10, *range(10, 20)]
    with ReplayBuffer(50, SHAPE, (1,), save_to=tmp_path) as restored:
        restored.restore(checkpoint)
        np.testing.assert_array_equal(restored.images(restored.held_rows), images)
