"""Agents and wrappers that tests name in `_target_`."""

import time
from pathlib import Path

import numpy as np
import torch

from drqv2.agent import DrQV2Agent
from drqv2.envs import Wrapper
from tests.training.env_parts import EvalMishap, Forgetful, Mishap, Sketch

__all__ = ["EvalMishap", "Forgetful", "Mishap", "Sketch"]  # stored runs name them here


class Inflation(Wrapper):
    """Pays more with each episode."""

    saved_attributes = ("episodes",)
    episodes = 0

    def begin_episode(self):
        self.episodes += 1

    def observe(self, step):
        return step._replace(reward=step.reward + self.episodes)


class Cropped(Wrapper):
    frame_shape = (8, 8, 3)


class Poisoned(DrQV2Agent):
    def update(self, batch, step):
        return super().update(batch._replace(reward=batch.reward * np.nan) if step >= 26 else batch, step)


class TouchyEncoder(torch.nn.Sequential):
    """A call changes a buffer, an attribute, a hook's count and the generators. A mode changes a weight."""

    repr_dim = 9

    def __init__(self, obs_shape):
        super().__init__(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.BatchNorm1d(9))
        self.calls = 0
        self.register_buffer("total", torch.zeros(()))
        self.register_buffer("seen", torch.zeros(()))
        self.register_forward_hook(lambda _module, _inputs, output: self.see())

    def train(self, mode=True):
        self[2].bias.data += 0.1
        return super().train(mode)

    def see(self):
        self.seen += 1

    def forward(self, obs):
        self.calls += 1
        self.total += torch.rand(()) + np.random.random() + self.calls
        return super().forward(obs / 255)


class SelfExamining(DrQV2Agent):
    def update(self, batch, step):
        return super().update(batch, step) | {"action_saturation": 7.0}


class Minimal(torch.nn.Linear):
    """Shares no code with DrQ-v2, and draws from every global generator."""

    def __init__(self, obs_shape, action_shape, update_every_steps, lr, **_):
        super().__init__(obs_shape[0], action_shape[0])
        self.update_every_steps, self.lr = update_every_steps, lr

    @torch.no_grad()
    def act(self, obs, step, eval_mode):
        action = self(torch.tensor(obs[:, 0, 0]) / 255).numpy() + np.random.normal(scale=0.1)
        return np.tanh(action).astype(np.float32)

    @torch.no_grad()
    def update(self, batch, step):
        self.weight += self.lr * batch.reward.mean() * torch.randn_like(self.weight)
        return {"Odd, name²": 2.5} | ({"late": torch.tensor(step)} if step > 40 else {})

    def policy_state_dict(self):
        return self.state_dict()

    def load_policy_state_dict(self, state):
        self.load_state_dict(state)


class Witness(DrQV2Agent):
    """Fails unless each sample is an observation that it acted on, with that action and what followed."""

    envs = 1

    def __init__(self, **settings):
        super().__init__(**settings)
        self.seen = []

    def act(self, obs, step, eval_mode):
        action = super().act(obs, step, eval_mode)
        self.seen.append((obs, action))
        return action

    def update(self, batch, step):
        for obs, action, next_obs in zip(batch.obs, batch.action, batch.next_obs, strict=True):
            (at,) = (i for i, (_, taken) in enumerate(self.seen) if np.array_equal(taken, action))
            assert np.array_equal(obs, self.seen[at][0])
            if (at // self.envs + 3) % 10:  # it never acts on an episode's last observation
                assert np.array_equal(next_obs, self.seen[at + 3 * self.envs][0])
        return {"witnessed": len(batch.obs)}


class PairWitness(Witness):
    envs = 2


class TorchNoise(Wrapper):
    def observe(self, step):
        return step._replace(reward=step.reward + torch.rand(()).item())


class NumpyNoise(Wrapper):
    def observe(self, step):
        return step._replace(reward=step.reward + np.random.random())


class NumpyFlip(torch.nn.Module):
    def forward(self, obs):
        return obs.flip(-1) if np.random.random() < 0.5 else obs


class NanReward(Wrapper):
    def observe(self, step):
        return step._replace(reward=np.nan)


class Clashing(DrQV2Agent):
    def update(self, batch, step):
        return {"fps": -1.0, "total_time": -2.0, "=1+1": 3.0}


class Released(DrQV2Agent):
    """Names every argument that the first release had, and no other."""

    def __init__(
        self,
        obs_shape,
        action_shape,
        device,
        lr,
        feature_dim,
        hidden_dim,
        critic_target_tau,
        num_expl_steps,
        update_every_steps,
        stddev_schedule,
        stddev_clip,
        use_tb,
    ):
        super().__init__(
            **{key: value for key, value in locals().items() if key not in ("self", "__class__")}
        )


class FileTracker:
    def __init__(self, run, fault=None):
        self.file, self.fault = Path(run.folder, "tracked"), fault
        self.write("start", run.id)

    def log(self, kind, row):
        if self.fault == "hang":
            time.sleep(1000)
        if self.fault == "fail":
            raise ConnectionError("the service is down")
        self.write(kind, int(row["frame"]))

    def video(self, kind, frame, path):
        self.write(f"{kind}_video", frame)

    def close(self, state):
        self.write("close", state)

    def write(self, *words):
        with self.file.open("a") as file:
            print(*words, file=file)


class Counting(DrQV2Agent):
    """Reports the step of each update, and a digest of its batch."""

    seen: list = []  # noqa: RUF012

    def update(self, batch, step):
        self.seen.append((step, batch.action.numpy().tobytes()))
        return super().update(batch, step)
