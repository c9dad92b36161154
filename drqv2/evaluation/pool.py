"""Evaluations whose episodes are played side by side in worker processes, or one by one in this process."""

import itertools
import logging
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

from drqv2.agent import Agent
from drqv2.envs import Environment
from drqv2.evaluation.player import Episode, Player, Request, Setup
from drqv2.evaluation.worker import Job, Worker

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.1


class EvaluationPool:
    """Plays evaluations and returns their episodes in the order of submission.

    On a CPU the results are the same for every number of workers. Use a pool from one thread.

    Args:
        make_agent: builds the agent on the named device. With workers it must be picklable.
        make_env: builds the environment. With workers it must be picklable.
        frame_stack: the number of images in an observation.
        workers: the number of processes, each of which keeps to one core. With 0, `result` plays here.
        device: the run's device. Workers render on it, and the agent acts on it when that is faster.
        seed: seeds the global generators while the factories run.
        skip_diverged: end an episode where its physics diverges, instead of raising.
        proprio: give the agent the low-dimensional observation too.
        check: called at every step that is played here, and regularly while waiting. It raises to stop.
        force_device: act on `device` even if the CPU is faster.

    Attributes:
        setup: the factories and their settings. Replace it to play later requests with others.
    """

    def __init__(
        self,
        make_agent: Callable[[str], Agent],
        make_env: Callable[[], Environment],
        *,
        frame_stack: int,
        workers: int,
        device: str,
        seed: int,
        skip_diverged: bool,
        proprio: bool = False,
        check: Callable[[], None] = lambda: None,
        force_device: bool = False,
    ) -> None:
        self.setup = Setup(make_agent, make_env, frame_stack, seed, skip_diverged, proprio)
        self._check = check
        self._evaluation_numbers = itertools.count()
        self._outstanding: deque[list[Job]] = deque()
        self._unclaimed: SimpleQueue[Job | None] = SimpleQueue()
        self._warned: set[str] = set()
        self._player = Player(device, force_device)
        self._workers: list[Worker] = []
        try:
            if not workers:
                self._player.prepare(self.setup)
            for _ in range(workers):
                self._workers.append(Worker(self._unclaimed, self.setup, device, force_device))
        except BaseException:
            self.close()
            raise

    @property
    def pids(self) -> list[int]:
        """The workers' process ids."""
        return [worker.pid for worker in self._workers]

    def submit(self, request: Request) -> None:
        """Queue an evaluation and return at once. Keep its policy file until its result has come."""
        evaluation = next(self._evaluation_numbers)
        jobs = [Job(self.setup, evaluation, request, number) for number in range(request.episodes)]
        self._outstanding.append(jobs)
        # Each worker takes the next episode when it is free. The filmed one, which is slowest, is first.
        for job in jobs if self._workers else ():
            self._unclaimed.put(job)

    def result(self, wait: bool) -> list[Episode] | None:
        """Return the episodes of the oldest outstanding request.

        Returns None if there is no such request, or if it is unfinished and `wait` is false. Without
        workers, this call plays the request, whatever `wait` is.

        Raises:
            UserError: a worker has died.
            Exception: whatever the first episode that failed raised. The request is then dropped.
        """
        if not self._outstanding:
            return None
        if not self._workers:
            return [self._play_here(job) for job in self._outstanding.popleft()]
        for job in self._outstanding[0]:
            while not job.done.is_set():
                if not wait:
                    return None
                self._check()
                self.check_workers()
                job.done.wait(_CHECK_SECONDS)
            if job.error:
                break
        return [self._collect(job) for job in self._outstanding.popleft()]

    def check_workers(self) -> None:
        """Raise `UserError` if a worker has died."""
        for worker in self._workers:
            worker.check()

    def close(self) -> None:
        """Kill the workers, without waiting for outstanding requests, and release the environment."""
        for _ in self._workers:
            self._unclaimed.put(None)
        while self._workers:
            self._workers.pop().kill()
        self._outstanding.clear()
        self._player.close()

    def _play_here(self, job: Job) -> Episode:
        self._player.prepare(job.setup)
        return self._player.play(job.evaluation, job.request, job.number, self._check)

    def _collect(self, job: Job) -> Episode:
        for warning in job.warnings:
            if warning not in self._warned:  # every worker may give the same one
                self._warned.add(warning)
                log.warning(warning)
        if job.error:
            raise job.error
        assert job.episode is not None
        return job.episode
