"""The replay buffer."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from replay.core.checks import StepChecks
from replay.core.layout import Layout
from replay.core.open_episode import Encoder, OpenEpisode
from replay.core.sampling import Batch, Draw
from replay.core.sizing import ReplayShrunkWarning, Stats
from replay.core.store import Store
from replay.persistence.checkpoint import FORMAT, Checkpoint
from replay.settings import Settings
from replay.system.interrupts import uninterrupted
from replay.system.limits import memory_limit
from replay.workers.loader import Loader


class _Parts(NamedTuple):
    store: Store
    loader: Loader
    encoder: Encoder | None
    episodes: list[OpenEpisode]


class ReplayBuffer:
    """Stores each frame once in memory reserved up front, and samples stacks and n-step sums from it.

    Args:
        capacity: How many transitions to hold. The oldest leave first.
        frame_shape: The shape of one uint8 image, before stacking.
        action_shape: The shape of one action.
        options: The other fields of `Settings`.

    Raises:
        ValueError: A setting is out of range.
        MemoryError: The machine, or this job's share of it, cannot hold the buffer.

    One thread of the process that made the buffer adds and samples. In a forked child those calls raise
    `RuntimeError`, because the child would share the parent's frames but not its counters.
    """

    def __init__(
        self, capacity: int, frame_shape: tuple[int, ...], action_shape: tuple[int, ...], **options: Any
    ):
        self.settings = s = Settings(capacity, frame_shape, action_shape, **options)
        layout = Layout(s)
        self._checks, self._owner, self._open_steps = StepChecks(s), os.getpid(), layout.open_steps
        # Shared memory maps without complaint however large it is; the kill comes when it is touched.
        needed, limit = layout.slot_bytes + (0 if s.directory else layout.reserved_bytes), memory_limit()
        if needed > limit.available:
            raise MemoryError(
                f"the replay needs {needed / 1e9:.3g} GB but {limit.source} has "
                f"{limit.available / 1e9:.3g} GB available: lower capacity or memory_bytes, "
                "or use codec='compressed' or directory=..."
            )
        store = Store(layout)
        encoder = Encoder(store.references, s.compression_level) if s.compresses else None
        episodes = [OpenEpisode(env, store.staging, encoder) for env in range(s.num_envs)]
        self._open_parts: _Parts | None = _Parts(store, Loader(store), encoder, episodes)

    @uninterrupted
    def start_episode(
        self,
        frame: ArrayLike,
        *,
        env: int = 0,
        extras: Mapping[str, ArrayLike] | None = None,
        earlier: Iterable[ArrayLike] = (),
    ) -> None:
        """Begin with the image after a reset.

        `earlier` are the frames before it in the first stack, oldest first. The oldest given fills the rest.
        """
        episode, values = self._episode(env), self._checks.extras(extras)
        frames = [self._checks.frame(each) for each in (*earlier, frame)]
        if len(frames) > self.settings.frame_stack:
            raise ValueError(f"a stack of {self.settings.frame_stack} has no room for {len(frames)} frames")
        if episode.is_open:
            raise RuntimeError("the last episode is still open: add with last=True, or call end_episode()")
        self.check_workers()
        if self.settings.compresses and not (references := self._parts.store.references).newest:
            references[1] = frames[0]
        self._renew_reference()
        episode.is_open = True
        for each in frames:
            episode.append(each, values, is_step=False)

    @uninterrupted
    def add(
        self,
        frame: ArrayLike,
        action: ArrayLike,
        reward: float,
        discount: float,
        last: bool = False,
        *,
        env: int = 0,
        extras: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """Store an action and what it led to. `discount` is the environment's: 0 only if it terminated.

        After `ReplayFullError` the step is in the open episode, and `end_episode` tries again.
        """
        episode, checked = self._episode(env), self._checks.frame(frame)
        values = self._checks.step(action, reward, discount) | self._checks.extras(extras)
        if not episode.is_open:
            raise RuntimeError("no episode is open: call start_episode() first")
        if episode.steps == self._open_steps:
            limit = "capacity" if episode.steps == self.settings.capacity else "max_episode_steps"
            raise ValueError(
                f"the episode is longer than {limit}={episode.steps}; end_episode() keeps that much"
            )
        episode.append(checked, values, is_step=True)
        if last:
            self.end_episode(env)
        elif self.settings.sample_unfinished:
            self._commit(episode)

    @uninterrupted
    def end_episode(self, env: int = 0) -> None:
        """End the open episode, if there is one, at its latest step."""
        episode = self._episode(env)
        if episode.steps:
            self._commit(episode)
        self.discard_episode(env)

    def discard_episode(self, env: int = 0) -> None:
        """Forget the open episode, if there is one. With `sample_unfinished`, its steps so far stay."""
        episode = self._episode(env)
        episode.clear()
        episode.is_open = False

    @property
    def can_sample(self) -> bool:
        """Whether `sample` has a transition to return. Cheap enough to ask at every step."""
        return self._parts.loader.can_sample()

    @uninterrupted
    def sample(self, importance_exponent: float | None = None) -> Batch:
        """The next batch. Its pixels are a view of a batch slot, valid until the next call.

        `importance_exponent`, from 0 to 1, is for the weights of a prioritised buffer. The default is 0.4.
        """
        exponent = self._checks.importance_exponent(importance_exponent)
        return Batch(**self._parts.loader.sample().weighted(exponent).fields)

    @uninterrupted
    def draw(self, importance_exponent: float | None = None) -> Draw:
        """Take the next batch as row numbers, for a caller that keeps the images. Nothing is decoded."""
        exponent = self._checks.importance_exponent(importance_exponent)
        return self._parts.loader.draw().weighted(exponent)

    def peek(self, importance_exponent: float | None = None) -> Draw:
        """What `draw` would return, without taking that batch."""
        return self._parts.loader.peek().weighted(self._checks.importance_exponent(importance_exponent))

    @property
    def drawn_ahead(self) -> list[Draw]:
        """Without priorities, the very objects that `draw` returns next unless the contents change."""
        return [] if self._parts.store.priorities else list(self._parts.loader.draws)

    @uninterrupted
    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> None:
        """Set the priorities of a batch's `ids`, from the next batch on. Ids that have left are ignored.

        Raises `ValueError`, and changes nothing, if a priority is negative or not finite.
        """
        store, loader = self._parts.store, self._parts.loader
        if not store.priorities:
            raise ValueError("this buffer has no priorities: make it with priority_exponent=0.6")
        loader.discard_prefetch()
        store.priorities.update(ids, priorities)
        loader.prefetch()

    def skip_to_batch(self, number: int) -> None:
        """Go on as if `number` batches had been sampled."""
        self._parts.loader.discard_prefetch()
        self._parts.loader.served = number

    @property
    def held_rows(self) -> range:
        """The rows now held. Every image that joins the buffer, a reset's included, gets the next number."""
        ring = self._parts.store.ring
        return range(ring.tail, ring.head)

    def images(self, rows: ArrayLike) -> np.ndarray:
        """Decode the images of held rows, as uint8 (*rows.shape, *frame_shape). Others raise `IndexError`."""
        rows, held = np.asarray(rows), self.held_rows
        if rows.size and (rows.dtype.kind not in "iu" or rows.min() < held.start or rows.max() >= held.stop):
            raise IndexError(f"rows must be whole numbers in {held}, the rows now held")
        images = self._parts.store.ring.images(rows.astype(np.int64).reshape(-1))
        return images.reshape(*rows.shape, *self.settings.frame_shape)

    def __len__(self) -> int:
        return self._parts.store.ring.transitions

    def stats(self) -> Stats:
        return self._parts.store.stats()

    @property
    def overflowed(self) -> bool:
        """Whether the budget has made transitions leave early since the buffer was made or restored."""
        return self._parts.store.ring.overflowed

    @property
    def layout(self) -> Layout:
        """The sizes of the arrays now. It is replaced when the buffer grows."""
        return self._parts.store.layout

    @property
    def batch_slots(self) -> np.ndarray:
        """The memory that every batch's pixels are views of, for pinning. `start_workers` replaces it."""
        return self._parts.loader.slots["frames"]

    @property
    def worker_pids(self) -> list[int]:
        return [worker.pid for worker in self._parts.loader.pool.workers]

    def start_workers(self, count: int) -> None:
        """Decode with `count` new workers from now on."""
        self.settings = replace(self.settings, num_workers=count)
        self._parts.store.layout = Layout(self.settings, self.layout.grown)
        self._parts.loader.start_workers()

    def check_workers(self) -> None:
        """Raise `WorkerError` if a worker has died. `start_episode` and `sample` do so too."""
        for worker in self._parts.loader.pool.workers:
            worker.check()

    def checkpoint(self) -> Checkpoint:
        """Plain values that `restore` turns back into the present contents. Open episodes are not in it."""
        return self._parts.store.checkpoint() | {"batches": self._parts.loader.served}

    def sync(self) -> None:
        """Make sure that what the checkpoints so far need has reached the disk."""
        self._parts.store.journal.sync()

    def prune(self, keep: Iterable[Checkpoint]) -> None:
        """Delete the saved segments that neither these checkpoints nor the present contents need."""
        self._parts.store.prune(keep)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Fill a new buffer from `save_to`, and discard what was saved after the checkpoint.

        After `SavedReplayError` the buffer is still empty and the files are untouched.
        """
        store = self._parts.store
        if store.ring.head or any(episode.is_open for episode in self._parts.episodes):
            raise RuntimeError("only a new buffer can be restored")
        if self._parts.encoder:  # an episode that ended without a step has left a reference of its own
            self._parts.encoder.compressor.cache_clear()
        store.restore(checkpoint)
        self.skip_to_batch(checkpoint["batches"])

    def close(self) -> None:
        """Stop the workers and give the memory back."""
        parts, self._open_parts = self._open_parts, None
        if parts and os.getpid() == self._owner:
            parts.loader.pool.close()
            if parts.encoder:
                parts.encoder.thread.shutdown(cancel_futures=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the contents, still compressed, with no episode open."""
        if self.settings.save_to is not None:
            raise TypeError("a buffer with save_to is saved by checkpoint(), not by pickling")
        state = {"format": FORMAT, "settings": asdict(self.settings), "batches": self._parts.loader.served}
        return state | {"contents": self._parts.store.contents()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT:
            raise ValueError(f"this pickled replay has format {state['format']}, newer than {FORMAT}")
        ReplayBuffer.__init__(self, **state["settings"])
        self._parts.store.set_contents(state["contents"])
        self._parts.loader.served = state["batches"]

    @property
    def _parts(self) -> _Parts:
        if self._open_parts is None:
            raise RuntimeError("the buffer is closed")
        if os.getpid() != self._owner:
            raise RuntimeError(
                "a ReplayBuffer cannot be used in a forked process: add and sample in the process that made "
                "it (a DataLoader needs num_workers=0; the buffer's own num_workers decode in parallel)"
            )
        return self._open_parts

    def _episode(self, env: int) -> OpenEpisode:
        if not 0 <= env < self.settings.num_envs:
            raise ValueError(f"env must be from 0 to {self.settings.num_envs - 1}, not {env}")
        return self._parts.episodes[env]

    def _renew_reference(self) -> None:
        """Have every open episode use the newest reference.

        So an episode's stored bytes do not depend on when it began, and adding it again after `restore` gives
        the same ones.
        """
        if (parts := self._parts).encoder:
            generation = parts.store.references.renew()
            for episode in parts.episodes:
                episode.use_reference(generation)

    def _commit(self, episode: OpenEpisode) -> None:
        store, loader, *_ = self._parts
        had_overflowed = self.overflowed
        self._renew_reference()
        loader.discard_prefetch()
        store.append(episode.run())
        episode.clear()
        loader.prefetch()
        if self.overflowed and not had_overflowed:
            held = f"{len(self):,} of {self.settings.capacity:,} transitions"
            cure = f"memory_bytes={self.stats().needed_bytes:_} would hold them all"
            message = f"the replay is full at {held}, so the oldest leave early: {cure}"
            warnings.warn(message, ReplayShrunkWarning, stacklevel=1)
