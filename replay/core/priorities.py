"""Proportional prioritisation (Schaul, Quan, Antonoglou and Silver, arXiv 1511.05952)."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from replay.core.ring import Ring
from replay.core.sum_tree import SumTree
from replay.core.transitions import Transitions
from replay.settings import Settings
from replay.system.region import Region

SMALLEST, LARGEST = 1e-6, 1e30  # a priority below the first counts as that, so it can still be drawn


class Priorities:
    """A leaf for each row: priority ** exponent if a transition starts there, and otherwise 0.

    A transition's id is its row's number, which no later row gets.
    """

    def __init__(self, settings: Settings, ring: Ring, index: Region) -> None:
        self._settings, self._ring, self._transitions = settings, ring, Transitions(settings, ring)
        self._exponent = float(settings.priority_exponent or 0)
        self._highest = 1.0
        self.use(index)

    def use(self, index: Region) -> None:
        """Take the tree of a new index. It is empty until `load`."""
        self._tree = SumTree(list(index.group("tree/").values()))

    def draw(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray] | None:
        """A batch's ids, and their importance weights for an exponent of 1."""
        ring = self._ring
        if (at := self._tree.draw(random, self._settings.batch_size, min(ring.head, ring.rows))) is None:
            return None
        values = self._tree.leaves.take(at)
        return ring.tail + (at - ring.tail) % ring.rows, values.min() / values

    def update(self, ids: ArrayLike, priorities: ArrayLike) -> None:
        ids, priorities = np.asarray(ids).reshape(-1), np.asarray(priorities, np.float64).reshape(-1)
        if len(ids) != len(priorities):
            raise ValueError(f"there are {len(ids)} ids but {len(priorities)} priorities")
        if not len(ids):
            return
        if ids.dtype.kind not in "iu":
            raise ValueError(f"ids must be those of a batch, which are whole numbers, not {ids.dtype}")
        if not 0 <= priorities.min() <= priorities.max() <= LARGEST:
            wrong = priorities[~((priorities >= 0) & (priorities <= LARGEST))][0]
            raise ValueError(f"priorities must be finite, from 0 to {LARGEST:g}, not {wrong}")
        at = ids.astype(np.int64, copy=False) % self._ring.rows
        held = (ids >= self._ring.tail) & (ids < self._ring.head) & (self._tree.leaves.take(at) > 0)
        priorities = np.maximum(priorities[held], SMALLEST)
        self._highest = float(priorities.max(initial=self._highest))
        self._tree.set(at[held], priorities**self._exponent)

    def drop(self, rows: range) -> None:
        """Call once these rows have left, and before new ones overwrite their links."""
        if rows:
            # The rows just after them have lost images of their stacks.
            hops = self._settings.frame_stack - 1 if self._settings.sample_unfinished else 0
            first = rows.start % self._ring.rows
            lost = self._transitions.follow(np.arange(first, first + len(rows)), "ahead", hops)
            self._tree.set(lost.reshape(-1) % self._ring.rows, 0)

    def admit(self, rows: range) -> None:
        """Give the highest priority so far to the transitions that these new rows complete."""
        ring, transitions = self._ring, self._transitions
        new = np.arange(rows.start, rows.stop) - (ring.tail - ring.tail % ring.rows)
        earlier = transitions.follow(new[:1], "behind", self._settings.nstep)[1:, 0]
        candidates = np.concatenate([earlier[earlier >= ring.tail % ring.rows], new])
        at = candidates[transitions.is_start(candidates)] % ring.rows
        self._tree.set(at[self._tree.leaves[at] == 0], self._highest**self._exponent)

    def state(self) -> dict[str, Any]:
        """As text, because a checkpoint holds plain values."""
        held = np.concatenate(self._held, dtype="<f8")
        return {
            "exponent": self._exponent,
            "highest": self._highest,
            "held": base64.b64encode(held.data).decode(),
        }

    def load(self, state: Mapping[str, Any] | None) -> None:
        """Take the state of the same contents. With none, every transition gets the priority 1."""
        self._tree.leaves[:], self._highest = 0, state["highest"] if state else 1.0
        if state:
            (older, newer), saved = self._held, np.frombuffer(base64.b64decode(state["held"]), "<f8")
            older[:], newer[:] = np.split(saved, [len(older)])
        elif self._ring.head > self._ring.tail:
            self.admit(range(self._ring.tail, self._ring.head))
        self._tree.rebuild()

    @property
    def _held(self) -> tuple[np.ndarray, np.ndarray]:
        """The leaves of the held rows, before and after the ring's seam."""
        ring = self._ring
        leaves, first = self._tree.leaves[: ring.rows], ring.tail % ring.rows
        end = first + ring.head - ring.tail
        return leaves[first:end], leaves[: max(0, end - ring.rows)]
