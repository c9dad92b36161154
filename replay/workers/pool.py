"""The writer's side of the workers."""

import json
import os
import select
import weakref
from collections.abc import Callable
from contextlib import suppress
from subprocess import Popen

from replay.compression.codec import Decoder
from replay.system.children import describe_exit, start_child, stop_child
from replay.system.region import Region
from replay.workers.shard import DONE, Shard

_CHECK_MILLISECONDS = 100


class WorkerError(RuntimeError):
    """A worker process has died."""


class Pool:
    """Fills batch slots: with one process per shard, or in this process if `count` is 0."""

    def __init__(self, storage: Region, slots: Region, decoder: Decoder, count: int) -> None:
        self._whole = Shard(storage, slots, decoder, 0, 1)
        self._workers: list[Popen[bytes]] = []
        self.while_waiting: Callable[[], object] = lambda: None
        self.close = weakref.finalize(self, _stop, self._workers, os.getpid())
        regions = {"storage": storage.describe(), "slots": slots.describe()}
        for number in range(count):
            orders = json.dumps({**regions, "number": number, "count": count})
            self._workers.append(
                start_child("replay.workers.worker", orders, (storage.file.fileno(), slots.file.fileno()))
            )
        self._busy = list(self._workers)  # each answers once it is ready
        self.wait()

    @property
    def pids(self) -> list[int]:
        return [worker.pid for worker in self._workers]

    def start_filling(self, slot: int) -> None:
        if not self._workers:
            self._whole.fill(slot)
        for worker in self._workers:
            assert worker.stdin
            with suppress(BrokenPipeError):  # `wait` says who died and how
                worker.stdin.write(bytes([slot]))
            self._busy.append(worker)

    def wait(self, all_but: int = 0) -> None:
        """Until the slots asked for are filled, except for the `all_but` newest."""
        while len(self._busy) > all_but * len(self._workers):
            worker, answers = self._busy[0], select.poll()
            assert worker.stdout
            answers.register(worker.stdout, select.POLLIN)
            while not answers.poll(_CHECK_MILLISECONDS):
                self.check()
                self.while_waiting()
            # Any other byte is text, printed by whatever the user's Python runs at start-up.
            if (reply := worker.stdout.read(1)) == DONE:
                self._busy.pop(0)
            elif not reply:
                worker.wait()
                self.check()

    def check(self) -> None:
        for number, worker in enumerate(self._workers):
            if (code := worker.poll()) is not None:
                raise WorkerError(f"replay worker {number} (pid {worker.pid}) {describe_exit(code)}")


def _stop(workers: "list[Popen[bytes]]", owner: int) -> None:
    if os.getpid() == owner:  # a forked copy of the buffer must not take the workers with it
        for worker in workers:
            stop_child(worker)
