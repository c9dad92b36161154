"""Drawing a batch: which rows, and everything about them but their pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from replay.core.ring import Ring
from replay.settings import Settings


class NothingToSampleError(RuntimeError):
    """The buffer holds no transition that could be returned."""


@dataclass(frozen=True)
class Batch:
    """Unpacks as `obs, action, reward, discount, next_obs`. The pixels last until the next `sample()`."""

    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    next_obs: np.ndarray
    steps: np.ndarray
    """How many steps lie between `obs` and `next_obs`: `nstep`, or fewer where the sum was cut."""
    extras: dict[str, np.ndarray]
    """Each extra field as `name` at `obs` and `next_name` at `next_obs`. With a window, `action_window`,
    `reward_window`, and `window_mask`, which is false (and the other two are 0) past the episode's end."""

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.obs, self.action, self.reward, self.discount, self.next_obs))


class Draw(NamedTuple):
    """A batch without its pixels."""

    rows: np.ndarray
    """int64 (2, batch_size, frame_stack): the rows whose images make up `obs`, and `next_obs`."""
    fields: dict[str, Any]
    """The other fields of the `Batch`, by name."""


class Sampler:
    def __init__(self, settings: Settings, ring: Ring) -> None:
        self._settings, self._ring = settings, ring

    def draw(self, number: int) -> Draw:
        """Batch `number`, which depends on the seed and the contents and nothing else."""
        s, ring = self._settings, self._ring
        starts = self._starts(np.random.default_rng([s.seed, number]))
        past, future = (
            self._follow(starts, "behind", s.frame_stack - 1),
            self._follow(starts, "ahead", s.nstep),
        )
        at, taken = future[:, 1:] % ring.rows, np.diff(future) > 0
        steps = taken.sum(axis=1, keepdims=True)

        factors = np.where(taken, s.discount * ring.columns["discount"][at].astype(np.float64), 1)
        discounts = np.cumprod(factors, axis=1)
        rewards = np.where(taken, ring.columns["reward"][at].astype(np.float64), 0)
        rewards[:, 1:] *= discounts[:, :-1]

        extras = self._window(starts) if s.window else {}
        for name in s.extra_fields:
            extras[name] = ring.columns[name][starts % ring.rows]
            extras[f"next_{name}"] = ring.columns[name][at[:, -1]]

        chain = np.concatenate([past[:, :0:-1], future], axis=1)
        next_stack = np.take_along_axis(chain, steps + np.arange(s.frame_stack), axis=1)
        fields = {
            "action": ring.columns["action"][at[:, 0]],
            "reward": rewards.sum(axis=1, keepdims=True).astype(np.float32),
            "discount": discounts[:, -1:].astype(np.float32),
            "steps": steps,
            "extras": extras,
        }
        return Draw(np.stack([chain[:, : s.frame_stack], next_stack]), fields)

    def _starts(self, random: np.random.Generator) -> np.ndarray:
        """Uniform over the valid starts: draw rows and reject the others, or list them if they are few."""
        ring, wanted = self._ring, self._settings.batch_size
        candidates = wanted + wanted // 8 + 8
        while candidates < ring.head - ring.tail:
            starts = self._valid(ring.tail + random.integers(ring.head - ring.tail, size=candidates))
            if len(starts) >= wanted:
                return starts[:wanted]
            candidates *= 2
        starts = self._valid(np.arange(ring.tail, ring.head))
        if len(starts):
            return random.choice(starts, wanted)
        if ring.transitions:
            raise NothingToSampleError(
                f"no stored episode has the nstep={self._settings.nstep} steps to sample"
            )
        cause = "no step has been added" if self._settings.sample_unfinished else "no episode has ended"
        raise NothingToSampleError(f"there is nothing to sample: {cause} yet")

    def _valid(self, rows: np.ndarray) -> np.ndarray:
        s, ring = self._settings, self._ring
        future = self._follow(rows, "ahead", s.nstep)
        valid = (future[:, 1] > rows) & ring.index["is_step"][future[:, 1] % ring.rows]
        if not s.short_windows:
            terminal = ring.columns["discount"][future[:, -1] % ring.rows] == 0
            valid &= terminal | (future[:, -1] > future[:, -2])
        if s.sample_unfinished:  # whole episodes take their stacks with them; single steps do not
            valid &= self._follow(rows, "behind", s.frame_stack - 1)[:, -1] >= ring.tail
        return rows[valid]

    def _follow(self, rows: np.ndarray, link: str, hops: int) -> np.ndarray:
        """The rows reached after 0 to `hops` hops along the episode. At its ends they repeat."""
        distances, hop = self._ring.index[link], np.add if link == "ahead" else np.subtract
        path = np.empty((hops + 1, len(rows)), np.int64)
        path[0] = rows
        for i in range(hops):
            hop(path[i], distances[path[i] % self._ring.rows], out=path[i + 1])
        return path.T

    def _window(self, starts: np.ndarray) -> dict[str, np.ndarray]:
        future = self._follow(starts, "ahead", self._settings.window)
        at, mask = future[:, 1:] % self._ring.rows, np.diff(future) > 0
        actions, rewards = self._ring.columns["action"][at], self._ring.columns["reward"][at]
        actions[~mask] = rewards[~mask] = 0
        return {"action_window": actions, "reward_window": rewards[..., None], "window_mask": mask}
