"""Stable-Baselines3's DQN on Atari, with 3-step returns from four environments, and optional priorities."""

import argparse

import ale_py
import gymnasium as gym
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack
from torch.nn.functional import smooth_l1_loss
from torch.nn.utils import clip_grad_norm_

from replay.sb3 import FrameReplayBuffer

GAMMA = 0.99


class PrioritisedDQN(DQN):
    """Weights each transition's loss, and sets its priority to its TD error."""

    def train(self, gradient_steps: int, batch_size: int = 32) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        importance = 1 - 0.6 * max(self._current_progress_remaining, 0)  # from 0.4 to 1
        for _ in range(gradient_steps):
            batch, ids, weight = self.replay_buffer.sample_prioritised(batch_size, importance)
            with torch.no_grad():
                best_next = self.q_net_target(batch.next_observations).amax(dim=1, keepdim=True)
                target = batch.rewards + (1 - batch.dones) * batch.discounts * best_next
            q = self.q_net(batch.observations).gather(1, batch.actions.long())
            self.policy.optimizer.zero_grad()
            (weight * smooth_l1_loss(q, target, reduction="none")).mean().backward()
            clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
            self.policy.optimizer.step()
            self.replay_buffer.replay.update_priorities(ids, (q.detach() - target).abs().cpu().numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="Breakout")
    parser.add_argument("--steps", type=int, default=10_000_000)
    parser.add_argument("--priority-exponent", type=float, help="such as 0.6 (default: uniform replay)")
    args = parser.parse_args()

    gym.register_envs(ale_py)
    env = VecFrameStack(make_atari_env(f"{args.game}NoFrameskip-v4", n_envs=4, seed=1), 4)
    capacity = min(args.steps, 1_000_000)
    model = (DQN if args.priority_exponent is None else PrioritisedDQN)(
        "CnnPolicy",
        env,
        buffer_size=capacity,
        learning_starts=capacity // 10,
        train_freq=1,
        gamma=GAMMA,
        replay_buffer_class=FrameReplayBuffer,
        replay_buffer_kwargs={
            "frame_stack": 4,
            "n_steps": 3,
            "gamma": GAMMA,
            "memory_bytes": 10**7 + 1_000 * capacity,
            "priority_exponent": args.priority_exponent,
        },
        seed=1,
        verbose=1,
    )
    model.learn(args.steps, log_interval=100)
    print(model.replay_buffer.replay.stats())
    env.close()


if __name__ == "__main__":
    main()
