"""The writer's side of the workers."""

import os
import weakref

from replay.core.store import Store
from replay.system.child import Child
from replay.system.region import Region
from replay.workers.shard import Shard, worker_shard


class Pool:
    """Fills batch slots: with one process per shard, or in this process if there are no workers."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.workers: list[Child] = []
        self.close = weakref.finalize(self, _stop, self.workers, os.getpid())

    def start(self, slots: Region, count: int) -> None:
        """Fill these slots from now on, with `count` new workers."""
        _stop(self.workers, os.getpid())
        self._whole = Shard(self._store.arena, slots, self._store.decoder, 0, 1)
        regions = self._store.arena, slots, self._store.staging
        descriptors = [region.file.fileno() for region in regions]
        for number in range(count):
            name = f"replay worker {number}"
            self.workers.append(Child(name, worker_shard, *regions, number, count, descriptors=descriptors))
        self.wait()

    def start_filling(self, slot: int, frames: int) -> None:
        size = self._store.ring.arena.size
        if not self.workers:
            self._whole.fill(slot, frames, size)
        for worker in self.workers:
            worker.submit("fill", slot, frames, size)

    def wait(self, all_but: int = 0) -> None:
        """Wait until the slots asked for are filled, except for the `all_but` newest."""
        for worker in self.workers:
            while worker.unanswered > all_but:
                worker.result()


def _stop(workers: list[Child], owner: int) -> None:
    while workers and os.getpid() == owner:  # a forked copy of the buffer must not take the workers with it
        workers.pop().close()
