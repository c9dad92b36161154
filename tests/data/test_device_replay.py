"""The cache against decoding, and both against a plain buffer."""

import copy
import logging
from contextlib import ExitStack, closing

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from drqv2.agent import stack_channels
from drqv2.data import DeviceReplay, cache, cache_bytes, device_replay
from drqv2.data.transfer import send_together
from drqv2.envs import Step
from replay import Layout, NothingToSampleError, ReplayBuffer, Settings
from replay.compression.codec import Decoder
from replay.system.limits import MemoryLimit
from replay.workers.pool import Pool

pytestmark = pytest.mark.filterwarnings("ignore::replay.ReplayShrunkWarning")

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
OPTIONS = {"capacity": 40, "frame_shape": (6, 6, 3), "action_shape": (2,), "batch_size": 16}
OPTIONS |= {"max_episode_steps": 12, "min_episode_steps": 4, "window": 2}
OPTIONS |= {"extra_fields": {"state": ((3,), np.float64)}}


class Replays(ExitStack):
    """Gives the same steps to device replays and to a plain buffer, whose batches are the expected ones."""

    def __init__(self, **options):
        super().__init__()
        self.options, self.random = OPTIONS | options, np.random.default_rng(0)
        self.plain, self.all = self.enter_context(ReplayBuffer(**self.options)), []

    def open(self, cache, device="cpu", checkpoint=None, fallback_workers=0, **options):
        buffer = self.enter_context(ReplayBuffer(**self.options | options))
        if checkpoint:
            buffer.restore(checkpoint)
        replay = DeviceReplay(buffer, torch.device(device), cache=cache, fallback_workers=fallback_workers)
        self.all.append(self.enter_context(closing(replay)))
        return self.all[-1]

    def step(self, last=False, terminal=False):
        image = self.random.integers(256, size=self.options["frame_shape"], dtype=np.uint8)
        image[self.random.integers(len(image)) :] = 0  # so that the stored sizes differ
        extras = {"state": np.array([*self.random.random(2), np.nan]), "unused": np.zeros(1)}
        return Step(image, self.random.normal(), 0.0 if terminal else 1.0, last, extras, 2)

    def start(self, env=0):
        step = self.step()
        self.plain.discard_episode(env)
        self.plain.start_episode(step.frame, env=env, extras={"state": step.extras["state"]})
        for replay in self.all:
            replay.start_episode(step, env)

    def add(self, env=0, last=False, terminal=False):
        step, action = self.step(last, last and terminal), self.random.random(2, np.float32)
        extras = {"state": step.extras["state"]}
        self.plain.add(step.frame, action, step.reward, step.discount, last, env=env, extras=extras)
        for replay in self.all:
            replay.add(action, step, env)

    def episode(self, length, terminal=False, finish=True):
        self.start()
        for t in range(1, length + 1):
            self.add(last=finish and t == length, terminal=terminal)

    def expected(self):
        batch = self.plain.sample()
        obs, action, reward, discount, next_obs = map(torch.from_numpy, batch)
        extras = {
            name: torch.from_numpy(value) for name, value in batch.extras.items() if name != "obs_window"
        }
        if "obs_window" in batch.extras:
            stacks, mask = batch.extras["obs_window"].copy(), batch.extras["window_mask"]
            stacks[~mask] = 0
            extras["obs_window"] = stack_channels(torch.from_numpy(stacks).flatten(0, 1)).unflatten(
                0, mask.shape
            )
        return stack_channels(obs), action, reward, discount, stack_channels(next_obs), extras

    def compare(self, batches=2):
        for _ in range(batches):
            expected = self.expected()
            for replay in self.all:
                assert_identical(replay.sample(), expected)
                assert len(replay) == len(self.plain)


def assert_identical(found, expected):
    assert list(found[5]) == list(expected[5])
    for a, b in zip([*found[:5], *found[5].values()], [*expected[:5], *expected[5].values()], strict=True):
        assert (a.dtype, a.shape, a.stride()) == (b.dtype, b.shape, b.stride())
        assert a.cpu().numpy().tobytes() == b.numpy().tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=10)
@given(
    options=st.fixed_dictionaries(
        {
            "frame_shape": st.sampled_from([(6, 6, 3), (5, 5, 3), (8, 8, 3)]),
            "frame_stack": st.integers(1, 3),
            "nstep": st.integers(1, 3),
            "codec": st.sampled_from(["raw", "compressed"]),
            "sample_unfinished": st.booleans(),
            "window_images": st.booleans(),
        }
    ),
    bytes_per_image=st.sampled_from([20, 200]),
    episodes=st.lists(st.tuples(st.integers(1, 12), st.booleans(), st.booleans()), min_size=20, max_size=30),
)
@pytest.mark.slow
def test_the_cache_changes_no_batch(device, options, bytes_per_image, episodes):
    budget = Layout(Settings(**OPTIONS | options, memory_bytes=10**9)).budget_for(bytes_per_image)
    with Replays(**options, memory_bytes=budget) as replays:
        cached, _ = replays.open(True, device), replays.open(False, device)
        for length, terminal, finish in [(12, False, True), *episodes]:
            replays.episode(length, terminal, finish)
            try:
                replays.compare()
            except NothingToSampleError:
                with pytest.raises(NothingToSampleError):
                    cached.sample()
        assert cached.cached


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("memory_bytes", [10**6, 10_500], ids=["evicted by count", "evicted by bytes"])
def test_a_run_may_switch_at_every_resume(device, memory_bytes, tmp_path):
    with Replays(codec="compressed", memory_bytes=memory_bytes, save_to=tmp_path / "plain") as replays:
        checkpoint = None
        for use_cache in (True, False, True, True):
            replay = replays.open(use_cache, device, checkpoint, save_to=tmp_path / "run")
            replays.compare(2 if checkpoint else 0)
            for length in (9, 12, 5, 11, 7):
                replays.episode(length)
                replays.compare()
            checkpoint, expected = replay.buffer.checkpoint(), replays.plain.checkpoint()
            assert replay.cached == use_cache and checkpoint | {"segments": 0} == expected | {"segments": 0}
            replays.all.pop().buffer.close()
        assert replays.plain.stats().shrunken == (memory_bytes == 10_500)


def test_a_discarded_episode_is_never_sampled():
    with Replays() as replays:
        replay = replays.open(cache=True)
        replay.start_episode(replays.step())
        for _ in range(9):
            replay.add(np.full(2, 7.0), replays.step())
        replays.episode(5)
        assert len(replay) == 5
        replays.compare(3)


def test_episodes_added_to_the_buffer_directly_reach_the_cache():
    with Replays() as replays:
        replay = replays.open(cache=True)
        replays.episode(5)
        replays.compare()
        for step in [replays.step() for _ in range(6)]:
            extras = {"state": step.extras["state"]}
            for buffer in (replay.buffer, replays.plain):
                buffer.start_episode(step.frame, extras=extras)
                for t in range(9):
                    buffer.add(step.frame + t, [0, 0], t, 1, t == 8, extras=extras)
        replays.compare()
        assert replay.cached


def test_each_image_is_decoded_once_and_no_batch_after_the_first(monkeypatch):
    with Replays() as replays:
        replay, decoded, decode = replays.open(cache=True), [], Decoder.decode
        replays.episode(10)
        replays.compare(2)
        monkeypatch.setattr(Pool, "start_filling", lambda *_: pytest.fail("a batch was decoded"))
        monkeypatch.setattr(Decoder, "decode", lambda *call: (decoded.extend(call[2]), decode(*call)))
        for _ in range(6):
            replays.episode(10)
            draw = replays.plain.draw()
            assert np.array_equal(replay.sample().action, draw.fields["action"])
        assert len(decoded) == 6 * 11


@pytest.mark.parametrize("device", DEVICES)
def test_environments_keep_their_open_episodes_apart(device):
    with Replays(num_envs=3) as replays:
        replays.open(True, device), replays.open(False, device)
        for t in range(40):
            for env, length in enumerate((2, 7, 12)):
                if t % length == 0:
                    replays.start(env)
                replays.add(env, last=t % length == length - 1)
            assert [replay.can_sample for replay in replays.all] == [t >= 6] * 2  # 2 steps are under nstep
            replays.compare(1 if t >= 6 else 0)
        assert replays.all[0].cached


@pytest.mark.parametrize("device", DEVICES)
def test_windows_of_images_and_long_runs_of_batches_survive_the_buffers_growth(device):
    with Replays(window=4, window_images=True, min_episode_steps=12) as replays:
        cached, _ = replays.open(True, device), replays.open(False, device)
        rows = cached.buffer.layout.rows
        for length in [12] * 4 + [3] * 15:
            replays.episode(length, terminal=length == 3)
            replays.compare(20 if length == 12 else 1)
        assert cached.cached and cached.buffer.layout.rows > rows and len(cached) == 39
        assert cached.sample().extras["obs_window"].shape == (16, 4, 9, 6, 6)


def gather_wrong_pixels(self, indices, gather=cache.ImageCache.gather):
    return gather(self, indices.flip(0))


def send_wrong_strides(arrays, device):
    """For the cache's batches only, which begin with its indices."""
    sent = send_together(arrays, device)
    return [tensor.contiguous() for tensor in sent] if arrays[0].dtype == np.int64 else sent


def run_out_of_memory(*_):
    raise torch.OutOfMemoryError("CUDA out of memory.\nAdvice follows.")


@pytest.mark.parametrize(
    ("owner", "name", "fault", "cause"),
    [
        (cache.ImageCache, "gather", gather_wrong_pixels, "first batch differs"),
        (device_replay, "send_together", send_wrong_strides, "first batch differs"),
        (cache.ImageCache, "gather", run_out_of_memory, "failed (CUDA out of memory.)"),
        (cache, "cache_bytes", run_out_of_memory, "cannot be allocated on cpu (CUDA out of memory.)"),
        (cache, "memory_limit", lambda: MemoryLimit(10**9, 1000, "the cgroup"), "the cgroup has 1e-06 GB"),
    ],
)
def test_a_faulty_cache_costs_one_warning_and_starts_the_workers(
    owner, name, fault, cause, monkeypatch, caplog
):
    monkeypatch.setattr(owner, name, fault)
    with Replays() as replays, caplog.at_level(logging.WARNING):
        replay = replays.open(cache=True, fallback_workers=1)
        for _ in range(3):
            replays.episode(10)
            replays.compare()
        assert not replay.cached and len(replay.buffer.worker_pids) == 1
    assert len(caplog.messages) == 1 and cause in caplog.messages[0]


def test_the_cache_has_its_planned_size_and_closing_leaves_the_buffer_open():
    with Replays() as replays:
        replay = replays.open(cache=True)
        assert replay._cache._images.untyped_storage().nbytes() == cache_bytes(replay.buffer.layout)
        replays.episode(5)
        replay.close()
        assert not replay.cached and len(replay.buffer) == 5
    assert cache_bytes(Layout(Settings(10**6, (84, 84, 3), (6,)))) == pytest.approx(21.4e9, rel=0.01)


@pytest.mark.slow
def test_a_cached_batch_reads_nothing_back_from_the_device():
    with Replays() as replays:
        replay = replays.open(True, "meta")  # where reading a value raises
        replay._cache_checked = True
        for _ in range(6):
            replays.episode(10)
        batch = replay.sample()
        assert replay.cached and all(tensor.is_meta for tensor in [*batch[:5], *batch.extras.values()])


@pytest.mark.parametrize("device", DEVICES)
def test_small_arrays_travel_in_one_block(device):
    arrays = [np.arange(3), np.ones((5, 1), np.float32), np.eye(3, 2, dtype=bool).T, np.float16([7])]
    sent = send_together(copy.deepcopy(arrays), torch.device(device))
    assert len({tensor.untyped_storage().data_ptr() for tensor in sent}) == 1
    for tensor, array in zip(sent, map(torch.from_numpy, arrays), strict=True):
        assert torch.equal(tensor.cpu(), array)
        assert (tensor.dtype, tensor.stride()) == (array.dtype, array.stride())


@pytest.mark.cuda
@pytest.mark.parametrize(("use_cache", "workers"), [(True, 0), (False, 0), (False, 2)])
def test_batches_arrive_whole_however_far_the_card_lags(use_cache, workers):
    with Replays(frame_shape=(84, 84, 3), batch_size=64) as replays:
        replay, pairs = replays.open(use_cache, "cuda", num_workers=workers), []
        for number in range(30):
            if number % 5 == 0:
                replays.episode(12)
            torch.cuda._sleep(50_000_000)  # the host runs ahead, as it does in training
            pairs.append((replay.sample(), replays.expected()))
        assert replay.cached == use_cache
    for found, expected in pairs:
        assert_identical(found, expected)


@pytest.mark.cuda
def test_a_cached_batch_does_not_synchronise_the_card():
    with Replays() as replays:
        replay = replays.open(True, "cuda")
        replays.episode(12)
        replays.compare(2)
        torch.cuda.set_sync_debug_mode("error")
        try:
            batch = replay.sample()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert_identical(batch, replays.expected())
