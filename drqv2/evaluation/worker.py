"""The pool's end of one evaluation process. Its other end is `__main__.py`."""

import pickle
import socket
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import IO, Any

from drqv2.errors import UserError
from drqv2.evaluation.player import Episode, Request, Setup
from replay.system.children import describe_exit, start_child

# With no threads of its own, Mesa's software renderer draws on the calling one.
_ONE_CORE = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}
_EXIT_SECONDS = 2


@dataclass
class Job:
    """One episode to play and, once `done` is set, its outcome."""

    setup: Setup
    evaluation: int
    request: Request
    number: int
    done: threading.Event = field(default_factory=threading.Event)
    episode: Episode | None = None
    error: BaseException | None = None
    warnings: list[str] = field(default_factory=list)


class Worker:
    """A process, and a thread that hands it the next of `jobs` whenever it is free. None ends the thread."""

    def __init__(self, jobs: SimpleQueue[Job | None], setup: Setup, device: str, force_device: bool) -> None:
        self._setup = setup
        greeting = pickle.dumps((device, force_device, pickle.dumps(setup)))
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)  # whatever default timeout the program has set
        with theirs:
            self._process = start_child(__package__, str(theirs.fileno()), [theirs.fileno()], _ONE_CORE)
        self.pid = self._process.pid
        self._thread = threading.Thread(
            target=self._dispatch, args=(jobs, greeting), name="evaluation", daemon=True
        )
        self._thread.start()

    def check(self) -> None:
        """Raise `UserError` if the process has died."""
        if self._process.poll() is not None:
            raise self._death()

    def kill(self) -> None:
        """End the process. Returns within seconds even if it is stuck in a driver and cannot die."""
        self._process.kill()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes the thread
        self._socket.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        for pipe in (self._process.stdin, self._process.stdout):
            if pipe:
                pipe.close()

    def _dispatch(self, jobs: SimpleQueue[Job | None], greeting: bytes) -> None:
        with suppress(OSError), self._socket.makefile("rb") as replies:  # `check` reports a death
            self._socket.sendall(greeting)
            while job := jobs.get():
                try:
                    job.episode, job.error, job.warnings = self._ask(job, replies)
                except (OSError, EOFError, pickle.UnpicklingError):
                    job.error = self._death()
                    return
                except Exception as error:  # a setup that cannot be pickled
                    job.error = error
                finally:
                    job.done.set()

    def _ask(self, job: Job, replies: IO[bytes]) -> Any:
        new_setup = None if job.setup is self._setup else pickle.dumps(job.setup)
        self._setup = job.setup
        self._socket.sendall(pickle.dumps((new_setup, job.evaluation, job.request, job.number)))
        return pickle.load(replies)

    def _death(self) -> UserError:
        try:
            cause = describe_exit(self._process.wait(_EXIT_SECONDS))
        except subprocess.TimeoutExpired:
            cause = "stopped answering"
        return UserError(f"the evaluation process (pid {self.pid}) {cause}")
