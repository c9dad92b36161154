"""Drawing a batch: which rows, and everything about them but their pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from replay.core.priorities import Priorities
from replay.core.ring import Ring
from replay.core.transitions import Transitions
from replay.settings import Settings

Array = TypeVar("Array", bound=Any)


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
    `reward_window`, and `window_mask`, which is false (and the other two are 0) past the episode's end. With
    `window_images`, `obs_window`, in which the episode's last frame repeats past its end."""
    frames: np.ndarray
    """The decoded frames, end to end. The other pixels are views of these."""
    ids: np.ndarray | None = None
    """With priorities: int64 (batch,), for `update_priorities`."""
    weight: np.ndarray | None = None
    """With priorities: float32 (batch, 1), the importance weights over the largest in the batch."""

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.obs, self.action, self.reward, self.discount, self.next_obs))


class Draw(NamedTuple):
    """A batch without its pixels."""

    rows: np.ndarray
    """int64 (2, batch_size, frame_stack): the rows whose images make up `obs`, and `next_obs`. With
    `window_images` it is flat, and `split_frames` tells the images apart."""
    fields: dict[str, Any]
    """The other fields of the `Batch`, by name."""

    def weighted(self, exponent: float | None) -> "Draw":
        """This draw with its importance weights raised to a power, unless that is None."""
        if exponent is None:
            return self
        return Draw(
            self.rows, self.fields | {"weight": (self.fields["weight"] ** exponent).astype(np.float32)}
        )


def split_frames(frames: Array, settings: Settings) -> tuple[Array, Array]:
    """A batch's strips and its `next_obs`, as views of its frames, which may be an array or a tensor.

    A strip is the stack of `obs` and then a frame for each step of the window. Unless frames follow the
    strips, `next_obs` lies inside them.
    """
    s, count = settings, settings.batch_size * settings.strip_frames
    strips = frames[:count].reshape(s.batch_size, s.strip_frames, *s.frame_shape)
    if len(frames) == count:
        return strips, strips[:, s.nstep : s.nstep + s.frame_stack]
    return strips, frames[count:].reshape(s.batch_size, s.frame_stack, *s.frame_shape)


class Sampler(Transitions):
    """Draws batches, several in one pass, because most of a draw's cost is NumPy's for each call.

    Arrays of rows are (hops, batches, batch_size).
    """

    def __init__(self, settings: Settings, ring: Ring, priorities: Priorities | None = None) -> None:
        super().__init__(settings, ring)
        self._priorities = priorities

    def draw(self, numbers: range) -> list[Draw]:
        """The batches with these numbers. Each depends on the seed, its number and the contents alone."""
        s, ring = self._settings, self._ring
        randoms = [np.random.default_rng([s.seed, number]) for number in numbers]
        lap, fields = ring.tail - ring.tail % ring.rows, {}
        if self._priorities:
            drawn = [self._priorities.draw(random) or self._refuse() for random in randoms]
            fields["ids"] = np.array([ids for ids, _ in drawn])
            fields["weight"] = np.array([weights for _, weights in drawn])[..., None]
            starts = fields["ids"] - lap
        else:
            starts = np.array(self._starts(randoms, candidates=s.batch_size + s.batch_size // 8 + 8))
        future = self.follow(starts, "ahead", s.nstep)
        taken = future[1:] > future[:-1]
        steps = taken.sum(axis=0)

        factors = np.where(taken, s.discount * self.column("discount", future[1:]).astype(np.float64), 1)
        rewards = np.where(taken, self.column("reward", future[1:]).astype(np.float64), 0)
        returns, discounts = np.zeros(starts.shape), np.ones(starts.shape)
        for reward, factor in zip(rewards, factors, strict=True):
            returns += discounts * reward
            discounts *= factor
        fields |= {
            "action": self.column("action", future[1]),
            "reward": returns.astype(np.float32)[..., None],
            "discount": discounts.astype(np.float32)[..., None],
            "steps": steps[..., None],
        }
        window = self.follow(starts, "ahead", s.window) if s.window else None
        extras = {} if window is None else self._window(window)
        for name in s.extra_fields:
            extras[name], extras[f"next_{name}"] = self.column(name, starts), self.column(name, future[-1])

        rows = np.empty((len(starts), 2, s.batch_size, s.frame_stack), np.int64)
        for side, newest in enumerate((starts, future[-1])):
            rows[:, side] = self.follow(newest, "behind", s.frame_stack - 1)[::-1].transpose(1, 2, 0)
        rows += lap
        batches = list(rows)
        if window is not None and s.window_images:
            strips = np.concatenate([rows[:, 0], window[1:].transpose(1, 2, 0) + lap], axis=2)
            holds_next = (steps == s.nstep).all(axis=1) & (s.nstep <= s.window)
            parts = zip(strips, rows[:, 1], holds_next, strict=True)
            batches = [strip.ravel() if holds else np.append(strip, after) for strip, after, holds in parts]
        return [Draw(each, _pick(fields, i) | {"extras": _pick(extras, i)}) for i, each in enumerate(batches)]

    def _starts(self, randoms: list[np.random.Generator], candidates: int) -> list[np.ndarray]:
        """Uniform over the valid starts: draw rows and reject the others, or list them if they are few."""
        ring, wanted = self._ring, self._settings.batch_size
        first, held = ring.tail % ring.rows, ring.head - ring.tail
        if candidates < held:
            rows = first + np.array([random.integers(held, size=candidates) for random in randoms])
            found = [each[valid] for each, valid in zip(rows, self.is_start(rows), strict=True)]
            return [
                starts[:wanted] if len(starts) >= wanted else self._starts([random], 2 * candidates)[0]
                for starts, random in zip(found, randoms, strict=True)
            ]
        starts = first + np.flatnonzero(self.is_start(np.arange(first, first + held)))
        return [random.choice(starts, wanted) for random in randoms] if len(starts) else self._refuse()

    def _refuse(self) -> NoReturn:
        if self._ring.transitions:
            raise NothingToSampleError(
                f"no stored episode has the nstep={self._settings.nstep} steps to sample"
            )
        cause = "no step has been added" if self._settings.sample_unfinished else "no episode has ended"
        raise NothingToSampleError(f"there is nothing to sample: {cause} yet")

    def _window(self, path: np.ndarray) -> dict[str, np.ndarray]:
        """The window's fields as (batches, batch_size, window, ...). In memory, the window axis is outer."""
        future = np.ascontiguousarray(path.swapaxes(0, 1))
        rows, mask = future[:, 1:], future[:, 1:] > future[:, :-1]
        actions, rewards = self.column("action", rows), self.column("reward", rows)
        actions[~mask] = rewards[~mask] = 0
        window = {"action_window": actions, "reward_window": rewards[..., None], "window_mask": mask}
        return {name: values.swapaxes(1, 2) for name, values in window.items()}


def _pick(arrays: dict[str, np.ndarray], batch: int) -> dict[str, Any]:
    return {name: values[batch] for name, values in arrays.items()}
