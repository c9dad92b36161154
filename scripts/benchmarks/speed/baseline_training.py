"""Our stand-in for upstream's loop: whole stacks in a dict, and every stage one after another.

Upstream samples in worker processes; a thread that is one batch ahead stands for them. Its episode files
and its logging are left out, in the baseline's favour.
"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import imageio
import numpy as np
import torch
from speed.baseline_agent import BaselineAgent

from drqv2.envs import FrameStack, make_env
from drqv2.envs.tasks import find_task


def plain_env(config: dict[str, Any]) -> Any:
    """The task, with a camera built anew for every image."""
    task, size = config["task_name"], config["image_size"]
    env: Any = make_env(
        task, seed=1, action_repeat=config["action_repeat"], episode_frames=config["episode_frames"]
    )
    camera = find_task(task).camera
    env.frame = lambda: env.physics.render(size, size, camera)
    env.render = lambda: env.physics.render(256, 256, 0)
    return env


class DictReplay:
    def __init__(self, config: dict[str, Any]) -> None:
        self.episodes: dict[int, dict[str, np.ndarray]] = {}
        self.nstep, self.gamma, self.batch_size = config["nstep"], config["discount"], config["batch_size"]
        self.rng = np.random.default_rng(0)

    def add(self, rows: list[tuple[Any, ...]]) -> None:
        columns = map(np.stack, zip(*rows, strict=True))
        self.episodes[len(self.episodes)] = dict(zip(("obs", "action", "reward"), columns, strict=True))

    def sample(self, pin: bool) -> list[torch.Tensor]:
        transitions = [self._transition() for _ in range(self.batch_size)]
        batch = [torch.from_numpy(np.stack(field)) for field in zip(*transitions, strict=True)]
        return [field.pin_memory() for field in batch] if pin else batch

    def _transition(self) -> tuple[np.ndarray, ...]:
        episode = self.episodes[int(self.rng.integers(len(self.episodes)))]
        t = self.rng.integers(len(episode["obs"]) - self.nstep)
        reward = sum(self.gamma**i * episode["reward"][t + 1 + i] for i in range(self.nstep))
        reward, discount = np.array([[reward], [self.gamma**self.nstep]], np.float32)
        return episode["obs"][t], episode["action"][t + 1], reward, discount, episode["obs"][t + self.nstep]


def evaluate(agent: BaselineAgent, env: Any, config: dict[str, Any]) -> None:
    stack, film = FrameStack(config["frame_stack"]), []
    for episode in range(config["num_eval_episodes"]):
        step = env.reset()
        obs = stack.reset(step.frame)
        while True:
            if episode == 0:
                film.append(env.render())
            if step.last:
                break
            step = env.step(agent.act(obs, 0, eval_mode=True))
            obs = stack.push(step.frame)
    with tempfile.TemporaryDirectory() as folder:
        imageio.mimsave(Path(folder, "film.mp4"), film, fps=20)


def train(config: dict[str, Any], device: str) -> dict[int, float]:
    """Train, and return the clock at the end of each episode, by frame."""
    env, eval_env = plain_env(config), plain_env(config)
    stack, replay, clock = FrameStack(config["frame_stack"]), DictReplay(config), {}
    agent = BaselineAgent(stack.reset(env.reset().frame).shape, *env.action_shape, device, config["agent"])
    repeat, frame, upcoming = config["action_repeat"], 0, None
    with ThreadPoolExecutor(1) as sampler:
        while frame < config["num_train_frames"]:
            step = env.reset()
            obs = stack.reset(step.frame)
            rows = [(obs, np.zeros(env.action_shape, np.float32), 0.0)]
            while not step.last:
                if frame % config["eval_every_frames"] == 0:
                    evaluate(agent, eval_env, config)
                action = agent.act(obs, frame // repeat, eval_mode=False)
                due = frame // repeat % config["agent"]["update_every_steps"] == 0
                if due and frame >= config["num_seed_frames"]:
                    batch = upcoming.result() if upcoming else replay.sample(device != "cpu")
                    upcoming = sampler.submit(replay.sample, device != "cpu")
                    agent.update(batch, frame // repeat)
                step = env.step(action)
                obs = stack.push(step.frame)
                rows.append((obs, action, step.reward))
                frame += step.frames
            replay.add(rows)
            clock[frame] = time.perf_counter()
    env.close()
    eval_env.close()
    return clock
