"""Three updates against what each method's authors computed from the same weights, batch and random draws."""

import numpy as np
import pytest
import torch

from drqv2.agent import Batch, DrMAgent, DrQBCAgent, DrQV2Agent, linear
from tests.agent.small import small_agent

DRM = {"dormant_threshold": 0.1, "target_dormant_ratio": 0.4, "stddev_schedule": "linear(0.45,0.1,100)"}


def sampled(tensor):
    values = tensor.detach().cpu().flatten().numpy()
    return values[::97] if values.size > 20_000 else values


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("cls", "file", "settings", "device"),
    [
        (DrQV2Agent, "three_updates", {}, "cpu"),
        pytest.param(DrQV2Agent, "three_updates", {}, "cuda", marks=pytest.mark.cuda),
        (DrMAgent, "drm_updates", DRM, "cpu"),
        (DrQBCAgent, "drqbc_updates", {}, "cpu"),
    ],
)
@pytest.mark.slow
def test_three_updates_match_the_authors(reference, monkeypatch, cls, file, settings, device):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(linear, "MIN_MULTIPLICATIONS", 0)  # the path that full-size batches take
    data, expected = np.load(reference / "three_updates.npz"), np.load(reference / f"{file}.npz")
    step, stride = int(data["step"]), 0 if cls is DrQV2Agent else 2

    def tensor(key):
        return torch.from_numpy(data[key]).to(device)

    settings = {"stddev_schedule": "linear(1.0,0.1,100000)", "device": device} | settings
    agent = small_agent(cls=cls, obs_shape=(9, 84, 84), action_shape=(6,), **settings)
    weights = dict(agent.named_parameters())
    loaded = [name for name in weights if not name.startswith("value.")]
    assert {f"before/{name}" for name in loaded} == {key for key in data if key.startswith("before/")}
    agent.load_state_dict({name: tensor(f"before/{name}") for name in loaded}, strict=False)
    agent.after_init_from(["critic"])  # DrM's value network starts from the critic
    before = {name: sampled(weight).copy() for name, weight in weights.items()}
    greedy = [agent.act(obs, step, eval_mode=True) for obs in data["batch/obs"]]
    np.testing.assert_allclose(greedy, data["greedy_action"], atol=1e-5)

    shifts = (tensor(f"shift/{name}")[update].long() for update in range(3) for name in ("obs", "next_obs"))
    noises = (tensor(f"noise/{name}")[update] for update in range(3) for name in ("target", "actor"))
    monkeypatch.setattr(torch, "randint", lambda *args, **kwargs: next(shifts))
    monkeypatch.setattr(torch, "randn_like", lambda mean: next(noises))
    batch = Batch(*(tensor(f"batch/{field}") for field in Batch._fields[:5]))

    for update in range(3):
        metrics = agent.update(batch, step + stride * update)
        assert {f"metric/{name}" for name in metrics} == {
            key for key in expected if key.startswith("metric/")
        }
        for name, value in metrics.items():
            assert value.item() == pytest.approx(expected[f"metric/{name}"][update], rel=1e-4), name
        if update == 0 and cls is DrQV2Agent:
            for part in ("encoder", "critic", "actor"):
                for name, weight in getattr(agent, part).named_parameters(part):
                    gradient = getattr(agent, f"{part}_opt").state[weight]["exp_avg"] / 0.1  # the first mean
                    assert relative_error(sampled(gradient), data[f"first_grad/{name}"]) < 1e-4, name

    for name, weight in weights.items():
        assert (
            relative_error(sampled(weight) - before[name], expected[f"after/{name}"] - before[name]) < 2e-2
        ), name
