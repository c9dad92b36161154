"""Evaluations whose episodes are played side by side in worker processes, or one by one in this process."""

from collections import deque
from collections.abc import Callable
from functools import cache

from drqv2.evaluation.player import Player
from drqv2.evaluation.request import Episode, Request, Results, Setup
from replay.system.child import Child, log_warning

# With no threads of its own, Mesa's software renderer draws on the calling one.
_ONE_CORE = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}


class EvaluationPool:
    """Plays evaluations, and returns their episodes in the order of submission.

    The results are the same for every number of workers. After an error, close the pool.

    Args:
        workers: The number of processes, each of which keeps to one core. With 0, `result` plays here.
        card: The CUDA device to render on, if there is one.
        check: Called at every step that is played here, and regularly while waiting. It raises to stop.
    """

    def __init__(
        self, setup: Setup, workers: int, card: int | None = None, check: Callable[[], None] = lambda: None
    ) -> None:
        self.conditions, self.submissions, self._check = list(setup.conditions), 0, check
        self._outstanding: deque[tuple[Request, list[str], Setup | None]] = deque()
        self._played: dict[tuple[str, int], Episode] = {}  # of the oldest request
        self._workers: list[Child] = []
        self._player = None if workers else Player(setup, card, check)
        warn_once = cache(log_warning)  # every worker may give the same warning
        try:
            for number in range(workers):
                worker = Child(f"evaluation worker {number}", Player, setup, card, environment=_ONE_CORE)
                worker.on_warning = warn_once
                self._workers.append(worker)
        except BaseException:
            self.close()
            raise

    @property
    def pids(self) -> list[int]:
        return [worker.pid for worker in self._workers]

    def submit(self, request: Request, setup: Setup | None = None) -> None:
        """Queue an evaluation, with a new `setup` if given. Keep its policy file until the result."""
        self.conditions = list(setup.conditions) if setup else self.conditions
        count = len(self._workers)
        for index, worker in enumerate(self._workers):
            # The workers take turns at the first episode, which is the slowest if it is filmed.
            turns = enumerate(self.conditions, self.submissions)
            share = {name: range((index - turn) % count, request.episodes, count) for turn, name in turns}
            worker.submit("play", request, share, setup)
        self._outstanding.append((request, self.conditions, setup))
        self.submissions += 1

    def is_ready(self) -> bool:
        """Whether `result` would not wait for a worker. Raises what an episode raised."""
        return self._receive(wait=False)

    def result(self) -> Results:
        """Return the oldest request's episodes. Raises what one raised, or `WorkerError` if a worker died."""
        self._receive(wait=True)
        request, conditions, setup = self._outstanding.popleft()
        numbers = range(request.episodes)
        if self._player:
            self._played = self._player.play(request, dict.fromkeys(conditions, numbers), setup)
        return {name: [self._played.pop((name, number)) for number in numbers] for name in conditions}

    def check_workers(self) -> None:
        """Raise `WorkerError` if a worker has died."""
        for worker in self._workers:
            worker.check()

    def close(self) -> None:
        """Kill the workers, without waiting for outstanding requests, and release the environment."""
        while self._workers:
            self._workers.pop().close()
        if self._player:
            self._player.close()

    def _receive(self, wait: bool) -> bool:
        """Take each worker's share of the oldest request, and return whether all have come."""
        for worker in self._workers:
            while worker.unanswered >= len(self._outstanding):
                if not (wait or worker.is_ready()):
                    return False
                self._played |= worker.result(self._while_waiting) or {}  # its first answer is None
        return True

    def _while_waiting(self) -> None:
        self._check()
        self.check_workers()
