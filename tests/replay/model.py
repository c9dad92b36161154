"""A plain list of episodes that says, in the method's own words, what a buffer may return."""

from dataclasses import dataclass, field

import numpy as np

from replay import ReplayBuffer

FRAME_SHAPE = (8, 8, 3)


@dataclass
class Episode:
    frames: list
    ids: list = field(default_factory=list)  # each step's action is its unique number
    rewards: list = field(default_factory=list)
    discounts: list = field(default_factory=list)

    def stack(self, t, size):
        return np.stack([self.frames[max(0, i)] for i in range(t - size + 1, t + 1)])

    def transition(self, t, settings):
        end = min(t + settings.nstep, len(self.ids))
        reward, discount = 0.0, 1.0
        for i in range(t, end):
            reward += discount * self.rewards[i]
            discount *= settings.discount * self.discounts[i]
        return self.stack(t, settings.frame_stack), reward, discount, self.stack(end, settings.frame_stack)

    def starts(self, settings):
        if settings.short_windows or (self.ids and self.discounts[-1] == 0):
            return range(len(self.ids))
        return range(len(self.ids) - settings.nstep + 1)


class Writer:
    """Writes made-up episodes to buffers and remembers them."""

    def __init__(self, *buffers, seed=0):
        self.buffers, self.settings = buffers, buffers[0].settings
        self.random = np.random.default_rng(seed)
        self.open, self.finished, self.steps = {}, [], 0

    def frame(self, noise):
        """A plain image with this share of its bytes random."""
        frame = np.full(self.settings.frame_shape, self.random.integers(3), np.uint8)
        noisy = self.random.random(frame.shape) < noise
        frame[noisy] = self.random.integers(256, size=noisy.sum())
        return frame

    def step(self, last=False, terminal=False, noise=0.05, env=0):
        if env not in self.open:
            self.open[env] = Episode([self.frame(noise)])
            for buffer in self.buffers:
                buffer.start_episode(self.open[env].frames[0], env=env)
        episode, frame = self.open[env], self.frame(noise)
        reward = float(np.float32(self.random.normal()))
        discount = 0.0 if last and terminal else float(self.random.choice([1.0, 0.5]))
        for buffer in self.buffers:
            buffer.add(frame, [self.steps], reward, discount, last, env=env)
        episode.frames.append(frame)
        episode.ids.append(self.steps)
        episode.rewards.append(reward)
        episode.discounts.append(discount)
        self.steps += 1
        if last:
            self.finished.append(self.open.pop(env))

    def episode(self, length, **how):
        for t in range(length):
            self.step(last=t == length - 1, **how)

    def newest(self, transitions):
        """The newest whole episodes that have at most this many steps together."""
        kept = []
        for episode in reversed(self.finished):
            transitions -= len(episode.ids)
            if transitions < 0:
                break
            kept.append(episode)
        return kept

    def starts(self, episodes):
        return {episode.ids[t]: (episode, t) for episode in episodes for t in episode.starts(self.settings)}

    def check(self, batch, starts):
        """Assert that every row is one of `starts`, field for field, and return their numbers."""
        ids = [int(action) for action in batch.action[:, 0]]
        for row, number in enumerate(ids):
            episode, t = starts[number]
            obs, reward, discount, next_obs = episode.transition(t, self.settings)
            assert np.array_equal(batch.obs[row], obs)
            assert np.array_equal(batch.next_obs[row], next_obs)
            assert abs(batch.reward[row, 0] - reward) < 1e-5
            assert abs(batch.discount[row, 0] - discount) < 1e-6
        return ids


def same(a, b):
    return all(np.array_equal(x, y) for x, y in zip(a, b, strict=True))


def small_buffer(**options):
    defaults = {"capacity": 60, "frame_shape": FRAME_SHAPE, "action_shape": (1,), "batch_size": 8}
    defaults |= {"max_episode_steps": 12, "min_episode_steps": 1, "memory_bytes": 10**7}
    return ReplayBuffer(**defaults | options)
