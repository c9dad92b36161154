"""The replay as the training loop uses it: environment steps in, batches on the agent's device out."""

import logging
from collections import deque
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from drqv2.agent import Batch, stack_channels
from drqv2.agent.interface import IMPORTANCE_WEIGHT
from drqv2.data.cache import ImageCache, cache_bytes
from drqv2.data.transfer import PinnedSlots, send_together
from drqv2.envs import Step
from drqv2.errors import UserError
from replay import Draw, ReplayBuffer, ReplayFullError, Settings, split_frames

log = logging.getLogger(__name__)


class DeviceReplay:
    """Stores steps in a `ReplayBuffer` and returns its batches as tensors on a device.

    Batches have the same values and strides with and without the cache. If the cache cannot be allocated, or
    its first batch differs from the buffer's, one warning is logged and batches are decoded instead.

    Args:
        buffer: Holds the transitions and draws the indices. It may already be filled, as by `restore`.
        device: Where the batches go.
        cache: Keep a raw copy of the held images on the device, so that no batch is decoded.
        fallback_workers: The workers to start if the cache is dropped and the buffer has none.

    Attributes:
        importance_exponent: For a prioritised buffer, returns the exponent of the next batch's weights.
        ids: For a prioritised buffer, those of the last batch, whose first rows they are.
    """

    def __init__(
        self, buffer: ReplayBuffer, device: torch.device, *, cache: bool, fallback_workers: int = 0
    ) -> None:
        self.buffer, self.device = buffer, device
        self.importance_exponent: Callable[[], float | None] = lambda: None
        self.ids: np.ndarray | None = None
        self._cache: ImageCache | None = None
        self._cache_checked = False
        self._pinned_slots: PinnedSlots | None = None
        self._fallback_workers = fallback_workers
        self._sent: deque[tuple[Draw, list[Tensor]]] = deque()  # the next draws, already on the device
        if cache:
            self._make_cache()

    @property
    def cached(self) -> bool:
        """Whether the cache is in use now."""
        return self._cache is not None

    def __len__(self) -> int:
        """The number of transitions held, of finished episodes."""
        return len(self.buffer)

    @property
    def can_sample(self) -> bool:
        """Whether `sample` has a transition to return."""
        return self.buffer.can_sample

    def start_episode(self, step: Step, env: int = 0) -> None:
        """Begin an episode with what a reset returned. One that `env` still has open is discarded."""
        self.buffer.discard_episode(env)
        self.buffer.start_episode(step.frame, env=env, extras=self._extras(step))

    def add(self, action: np.ndarray, step: Step, env: int = 0) -> None:
        """Store an action and the step that it led to.

        Raises `ValueError` if either is malformed, and `UserError` if the machine has no room for the episode
        that it ends. The finished episodes are then as they were.
        """
        extras = self._extras(step)
        try:
            self.buffer.add(step.frame, action, step.reward, step.discount, step.last, env=env, extras=extras)
        except ReplayFullError as error:
            budget = at_least_gb(self.buffer.layout.reserved_bytes)
            raise UserError(
                f"{error}; resume with more memory, with replay.dir=FOLDER_ON_A_DISK_WITH_ROOM, "
                f"or with replay.memory_gb={budget}, which holds fewer transitions"
            ) from error

    def sample(self) -> Batch:
        """The next batch. Raises `replay.NothingToSampleError` unless `can_sample`."""
        if self._cache and self._cache.rows < self.buffer.layout.rows:
            self.close()  # the device may not have room for the old cache beside the larger one
            self._make_cache()
        if not self._cache:
            return self._decoded_batch()
        if not self._cache_checked:
            return self._checked_batch(self._cache)
        return self._cached_batch(self._cache, self.buffer.draw(self.importance_exponent()))

    def close(self) -> None:
        """Free the cache and unpin the batch slots. The buffer stays open."""
        slots, self._pinned_slots, self._cache = self._pinned_slots, None, None
        self._sent.clear()
        if slots:
            slots.close()

    def _extras(self, step: Step) -> dict[str, np.ndarray]:
        return {name: step.extras[name] for name in self.buffer.settings.extra_fields}

    def _make_cache(self) -> None:
        try:
            self._cache = ImageCache(self.buffer, self.device)
            return
        except (MemoryError, RuntimeError) as error:  # torch raises RuntimeError when it has no memory
            cause = _first_line(error)
        size = cache_bytes(self.buffer.layout) / 1e9
        self._drop_cache(f"its {size:.3g} GB cannot be allocated on {self.device} ({cause})")

    def _cached_batch(self, cache: ImageCache, draw: Draw) -> Batch:
        if not self._sent or self._sent[0][0] is not draw:
            # One transfer for all the draws that are ready costs the loop much less than one for each.
            draws = [draw, *self.buffer.drawn_ahead]
            cache.catch_up()
            arrays = [[cache.indices(each.rows), *_values(each.fields)] for each in draws]
            sent = iter(send_together([array for each in arrays for array in each], self.device))
            self._sent = deque((each, list(islice(sent, len(arrays[0])))) for each in draws)
        indices, *values = self._sent.popleft()[1]
        return self._batch(cache.gather(indices), values, draw.fields)

    def _decoded_batch(self) -> Batch:
        if self._pinned_slots:
            self._pinned_slots.wait()
        elif self.device.type == "cuda":
            self._pinned_slots = PinnedSlots(self.buffer.batch_slots, self.device)
        fields = vars(self.buffer.sample(self.importance_exponent()))
        frames = torch.from_numpy(fields["frames"])
        if self._pinned_slots:
            frames = self._pinned_slots.send(frames)
        return self._batch(frames, send_together(_values(fields), self.device), fields)

    def _batch(self, frames: Tensor, values: list[Tensor], fields: Mapping[str, Any]) -> Batch:
        self.ids = fields.get("ids")
        action, reward, discount, *others = values
        extras = dict(zip(_extra_fields(fields), others, strict=True))
        obs, next_obs, window = _observations(frames, self.buffer.settings)
        if window is not None:
            extras["obs_window"] = window.mul_(extras["window_mask"][:, :, None, None, None])
        return Batch(obs, action, reward, discount, next_obs, extras)

    def _checked_batch(self, cache: ImageCache) -> Batch:
        """The buffer's next batch, after comparing the cache's version of it."""
        draw, decoded = self.buffer.peek(self.importance_exponent()), self._decoded_batch()
        self._cache_checked = True
        try:
            if same_batch(self._cached_batch(cache, draw), decoded):
                return decoded
            reason = "its first batch differs from the buffer's"
        except (MemoryError, RuntimeError) as error:
            reason = f"its first batch failed ({_first_line(error)})"
        self._drop_cache(reason)
        return decoded

    def _drop_cache(self, reason: str) -> None:
        self.close()
        log.warning(f"the device cache is off, because {reason}; batches are decoded, with the same results")
        if self._fallback_workers and not self.buffer.worker_pids:
            self.buffer.start_workers(self._fallback_workers)


def at_least_gb(size: int) -> str:
    """A value of `replay.memory_gb` that is no less than these bytes."""
    return f"{-(-size // 10**6) / 1000:.3f}".rstrip("0").rstrip(".")


def _observations(frames: Tensor, s: Settings) -> tuple[Tensor, Tensor, Tensor | None]:
    """Copy a batch's frames into `obs`, `next_obs` and, if there is one, the window of observations."""
    strips, next_frames = split_frames(frames, s)
    window = None
    if s.window_images:
        shifted = [strips[:, first : first + s.window] for first in range(1, s.frame_stack + 1)]
        window = torch.cat(shifted, dim=-1).permute(0, 1, 4, 2, 3)
    return stack_channels(strips[:, : s.frame_stack]), stack_channels(next_frames), window


def _extra_fields(fields: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The extras that are not images."""
    extras = {name: value for name, value in fields["extras"].items() if name != "obs_window"}
    return extras if fields.get("weight") is None else extras | {IMPORTANCE_WEIGHT: fields["weight"]}


def _values(fields: Mapping[str, Any]) -> list[np.ndarray]:
    return [fields["action"], fields["reward"], fields["discount"], *_extra_fields(fields).values()]


def same_batch(one: Batch, other: Batch) -> bool:
    """Whether two batches have the same bytes and strides."""
    return all(map(_identical, _tensors(one), _tensors(other)))


def _tensors(batch: Batch) -> list[Tensor]:
    return [*batch[:5], *batch.extras.values()]


def _identical(a: Tensor, b: Tensor) -> bool:
    """Compares bytes, because an extra field may hold NaN."""
    return a.stride() == b.stride() and a.cpu().numpy().tobytes() == b.cpu().numpy().tobytes()


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
