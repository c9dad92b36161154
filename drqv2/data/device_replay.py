"""The replay as the training loop uses it: environment steps in, batches on the agent's device out."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from drqv2.agent import Batch, stack_channels
from drqv2.agent.interface import IMPORTANCE_WEIGHT
from drqv2.data.cache import ImageCache, cache_bytes
from drqv2.data.transfer import PinnedSlots, send_together
from drqv2.envs import Step
from replay import Draw, ReplayBuffer

log = logging.getLogger(__name__)


class DeviceReplay:
    """Stores steps in a `ReplayBuffer` and returns its batches as tensors on a device.

    Batches have the same values and strides with and without the cache. If the cache cannot be allocated, or
    its first batch differs from the buffer's, one warning is logged and batches are decoded instead.

    Args:
        buffer: Holds the transitions and draws the indices. It may already be filled, as by `restore`.
        device: Where the batches go.
        cache: Keep a raw copy of the held images on the device, so that no batch is decoded.

    Attributes:
        demos: A second replay, whose batch is appended to each of this one's.
        importance_exponent: For a prioritised buffer, returns the exponent of the next batch's weights.
        ids: For a prioritised buffer, those of the last batch, whose first rows they are.
    """

    def __init__(self, buffer: ReplayBuffer, device: torch.device, *, cache: bool) -> None:
        self.buffer, self.device = buffer, device
        self.demos: DeviceReplay | None = None
        self.importance_exponent: Callable[[], float | None] = lambda: None
        self.ids: np.ndarray | None = None
        self._cache: ImageCache | None = None
        self._cache_checked = False
        self._pinned_slots: PinnedSlots | None = None
        if cache:
            try:
                self._cache = ImageCache(buffer, device)
            except (MemoryError, RuntimeError) as error:  # torch raises RuntimeError when it has no memory
                size = cache_bytes(buffer.layout) / 1e9
                self._drop_cache(f"its {size:.3g} GB cannot be allocated on {device} ({_first_line(error)})")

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
        """Store an action and the step that it led to. Raises `ValueError` if either is malformed."""
        extras = self._extras(step)
        self.buffer.add(step.frame, action, step.reward, step.discount, step.last, env=env, extras=extras)
        if step.last and self._cache:
            self._cache.catch_up()

    def sample(self) -> Batch:
        """The next batch. Raises `replay.NothingToSampleError` until a long enough episode has ended."""
        if not self._cache:
            batch = self._decoded_batch()
        elif not self._cache_checked:
            batch = self._checked_batch(self._cache)
        else:
            batch = self._cached_batch(self._cache, self.buffer.draw(self.importance_exponent()))
        return batch if self.demos is None else _joined(batch, self.demos.sample())

    def close(self) -> None:
        """Free the cache and unpin the batch slots. The buffer stays open."""
        slots, self._pinned_slots, self._cache = self._pinned_slots, None, None
        if slots:
            slots.close()

    def _extras(self, step: Step) -> dict[str, np.ndarray]:
        return {name: step.extras[name] for name in self.buffer.settings.extra_fields}

    def _cached_batch(self, cache: ImageCache, draw: Draw) -> Batch:
        self.ids = draw.fields.get("ids")
        indices, *values = send_together([cache.indices(draw.rows), *_values(draw.fields)], self.device)
        return _batch(*cache.gather(indices), values, draw.fields)

    def _decoded_batch(self) -> Batch:
        if self._pinned_slots:
            self._pinned_slots.wait()
        elif self.device.type == "cuda":
            self._pinned_slots = PinnedSlots(self.buffer.batch_slots, self.device)
        batch = self.buffer.sample(self.importance_exponent())
        self.ids = batch.ids
        images = [torch.from_numpy(batch.obs), torch.from_numpy(batch.next_obs)]
        obs, next_obs = map(stack_channels, self._pinned_slots.send(images) if self._pinned_slots else images)
        return _batch(obs, next_obs, send_together(_values(vars(batch)), self.device), vars(batch))

    def _checked_batch(self, cache: ImageCache) -> Batch:
        """The buffer's next batch, after comparing the cache's version of it."""
        draw, decoded = self.buffer.peek(self.importance_exponent()), self._decoded_batch()
        try:
            if not same_batch(self._cached_batch(cache, draw), decoded):
                self._drop_cache("its first batch differs from the buffer's")
        except (MemoryError, RuntimeError) as error:
            self._drop_cache(f"its first batch failed ({_first_line(error)})")
        self._cache_checked = True
        return decoded

    def _drop_cache(self, reason: str) -> None:
        self._cache = None
        log.warning(f"the device cache is off, because {reason}; batches are decoded, with the same results")


def _extra_fields(fields: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return fields["extras"] | ({} if fields.get("weight") is None else {IMPORTANCE_WEIGHT: fields["weight"]})


def _values(fields: Mapping[str, Any]) -> list[np.ndarray]:
    return [fields["action"], fields["reward"], fields["discount"], *_extra_fields(fields).values()]


def _batch(obs: Tensor, next_obs: Tensor, values: list[Tensor], fields: Mapping[str, Any]) -> Batch:
    action, reward, discount, *extras = values
    return Batch(
        obs, action, reward, discount, next_obs, dict(zip(_extra_fields(fields), extras, strict=True))
    )


def _joined(own: Batch, demos: Batch) -> Batch:
    theirs = {IMPORTANCE_WEIGHT: torch.ones_like(demos.reward), **demos.extras}  # they are drawn uniformly
    extras = {name: torch.cat([tensor, theirs[name]]) for name, tensor in own.extras.items()}
    return Batch._make([*map(torch.cat, zip(own[:5], demos[:5], strict=True)), extras])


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
