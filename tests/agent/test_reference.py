"""Three updates against what upstream computed from the same weights, batch and random draws."""

import numpy as np
import pytest
import torch

from drqv2.agent import Batch, linear
from tests.agent.small import small_agent


def sampled(tensor):
    values = tensor.detach().cpu().flatten().numpy()
    return values[::97] if values.size > 20_000 else values


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.slow
def test_three_updates_match_upstream(reference, monkeypatch, device):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(linear, "MIN_MULTIPLICATIONS", 0)  # the path that full-size batches take
    data = np.load(reference / "three_updates.npz")
    step = int(data["step"])

    def tensor(key):
        return torch.from_numpy(data[key]).to(device)

    agent = small_agent(
        obs_shape=(9, 84, 84), action_shape=(6,), stddev_schedule="linear(1.0,0.1,100000)", device=device
    )
    weights = dict(agent.named_parameters())
    assert {f"before/{name}" for name in weights} == {key for key in data if key.startswith("before/")}
    agent.load_state_dict({name: tensor(f"before/{name}") for name in weights}, strict=False)
    greedy = [agent.act(obs, step, eval_mode=True) for obs in data["batch/obs"]]
    np.testing.assert_allclose(greedy, data["greedy_action"], atol=1e-5)

    shifts = (tensor(f"shift/{name}")[update].long() for update in range(3) for name in ("obs", "next_obs"))
    noises = (tensor(f"noise/{name}")[update] for update in range(3) for name in ("target", "actor"))
    monkeypatch.setattr(torch, "randint", lambda *args, **kwargs: next(shifts))
    monkeypatch.setattr(torch, "randn_like", lambda mean: next(noises))
    batch = Batch(*(tensor(f"batch/{field}") for field in Batch._fields[:5]))

    for update in range(3):
        metrics = agent.update(batch, step)
        assert {f"metric/{name}" for name in metrics} == {key for key in data if key.startswith("metric/")}
        for name, value in metrics.items():
            assert value.item() == pytest.approx(data[f"metric/{name}"][update], rel=1e-4), name
        if update == 0:
            for part in ("encoder", "critic", "actor"):
                for name, weight in getattr(agent, part).named_parameters(part):
                    gradient = getattr(agent, f"{part}_opt").state[weight]["exp_avg"] / 0.1  # the first mean
                    assert relative_error(sampled(gradient), data[f"first_grad/{name}"]) < 1e-4, name

    for name, weight in weights.items():
        before = sampled(tensor(f"before/{name}"))
        assert relative_error(sampled(weight) - before, data[f"after/{name}"] - before) < 2e-2, name
