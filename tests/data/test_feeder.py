from contextlib import closing

import numpy as np
import pytest
import torch

from drqv2.data.feeder import make_feeder
from drqv2.loggers.metrics import Metrics
from replay import ReplayBuffer
from tests.replay.model import Writer
from tests.training.runs import assert_same_run, results, resume, run


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_batches_reach_the_device_whole_however_far_it_lags(device, workers):
    options = {"capacity": 200, "frame_shape": (84, 84, 3), "action_shape": (1,), "window": 2}
    options |= {"batch_size": 256 if device == "cuda" else 4, "min_episode_steps": 20}
    with ReplayBuffer(**options, num_workers=workers) as buffer, ReplayBuffer(**options) as twin:
        writer, weights = Writer(buffer, twin), torch.arange(1, 10, device=device).view(9, 1, 1)
        sums, expected = [], []
        with closing(make_feeder(buffer, torch.device(device))) as feeder:
            for number in range(30):
                if number % 10 == 0:
                    writer.episode(20, noise=1)
                if device == "cuda":
                    torch.cuda._sleep(50_000_000)  # the host runs ahead, as it does in training
                batch, plain = feeder.next(), twin.sample()
                pixels = [(obs * weights).sum((1, 2, 3)) for obs in (batch.obs, batch.next_obs)]
                sums.append([*pixels, batch.reward.clone(), batch.extras["action_window"].clone()])
                channels = np.arange(1, 10).reshape(3, 3)  # oldest frame first, then colour
                pixels = [(obs.sum((2, 3)) * channels).sum((1, 2)) for obs in (plain.obs, plain.next_obs)]
                expected.append([*pixels, plain.reward, plain.extras["action_window"]])
    for found, wanted in zip(sums, expected, strict=True):
        assert all(np.array_equal(a.cpu().numpy(), b) for a, b in zip(found, wanted, strict=True))


def test_summing_metrics_does_not_wait_for_the_device():
    metrics = Metrics(torch.device("meta"))  # where reading a value raises
    for step in range(2):
        metrics.add({"loss": torch.ones((), device="meta"), "plain": 1.0}, step)
    with pytest.raises((RuntimeError, NotImplementedError), match="meta"):
        metrics.take_means()


@pytest.mark.cuda
def test_a_deterministic_cuda_run_resumes_exactly_and_opens_on_the_cpu(tmp_path):
    settings = ("device=cuda", "deterministic=true", "replay_buffer_num_workers=2")
    straight = run(tmp_path / "straight", *settings)
    run(tmp_path / "parts", *settings, "num_train_frames=90")
    assert_same_run(straight, resume(tmp_path / "parts", "num_train_frames=160"))
    assert "gpu_mb" in (straight / "train.csv").read_text()
    assert results(resume(straight, "device=cpu", "num_train_frames=180"), "train")[-1]["frame"] == 180
