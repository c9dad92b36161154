"""A child process that holds one object and answers calls of its methods.

It starts fresh, because forking hangs once a process has rendered and multiprocessing's spawn runs the
user's script again. It ignores the signals that are sent to a whole job, and leaves with its parent.
"""

import logging
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from logging.handlers import BufferingHandler
from multiprocessing.connection import Connection
from typing import Any

_JOB_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP}
_CHECK_MILLISECONDS = 100
_EXIT_SECONDS = 2
_PROGRAM = f"import {__name__} as child; child._main()"


class WorkerError(RuntimeError):
    """A child process has died, or has stopped answering."""


class Child:
    """Runs `build(*arguments)` in a new process. The first `result` waits for that, and is None.

    Calls are answered in order. What they take, return and raise is pickled, and what they print goes to
    standard error. The child has this process's import path.

    Args:
        name: What errors call the process, such as "replay worker 2".
        descriptors: File descriptors that the child inherits, under the same numbers.
        environment: Variables to set in the child.

    Attributes:
        unanswered: The number of results that have not been taken.
        on_warning: Gets the logger's name and the text of each warning that the child logs.
    """

    def __init__(
        self,
        name: str,
        build: Callable[..., Any],
        *arguments: Any,
        descriptors: Sequence[int] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        first_call = pickle.dumps((build, arguments))
        self.name, self.unanswered = name, 0
        self.on_warning: Callable[[str, str], object] = log_warning
        path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)  # noqa: PTH100
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):
            end.setblocking(True)  # whatever default timeout the program has set
        self._connection, self._answers = Connection(ours.detach()), select.poll()
        self._answers.register(self._connection, select.POLLIN)
        # The mask is inherited, so the child is deaf from its first instruction.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _JOB_SIGNALS)
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(os.getpid()), str(theirs.fileno()), name],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=[theirs.fileno(), *descriptors],
                env={**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1", **(environment or {})},
            )
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.pid = self._process.pid
        self._send(first_call)

    def submit(self, method: str, *arguments: Any) -> None:
        """Start a call of the object's method, and return at once."""
        self._send(pickle.dumps((method, arguments)))

    def is_ready(self) -> bool:
        """Whether `result` would return or raise without waiting."""
        return bool(self._answers.poll(0)) or self._process.poll() is not None

    def wait(self, while_waiting: Callable[[], object] = lambda: None, timeout: float | None = None) -> None:
        """Wait for the answer to the oldest unanswered call.

        `while_waiting` is called ten times a second, and may raise to end the wait.
        Raises `WorkerError` if the process dies, or is silent for `timeout` seconds.
        """
        polls = 0  # counted and not timed, so that a job that was suspended does not time out
        while not self._answers.poll(_CHECK_MILLISECONDS):
            self.check()
            while_waiting()
            polls += 1
            if timeout is not None and polls * _CHECK_MILLISECONDS >= 1000 * timeout:
                raise WorkerError(f"{self.name} (pid {self.pid}) has not answered for {timeout:g} s")

    def result(self, while_waiting: Callable[[], object] = lambda: None, timeout: float | None = None) -> Any:
        """`wait`, and return what that call returned, or raise what it raised."""
        self.wait(while_waiting, timeout)
        try:
            answer = self._connection.recv_bytes()
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
            self.check()
            raise WorkerError(f"{self.name} (pid {self.pid}) stopped answering") from None
        self.unanswered -= 1
        value, error, warnings = pickle.loads(answer)
        for warning in warnings:
            self.on_warning(*warning)
        if error:
            raise error
        return value

    def check(self) -> None:
        """Raise `WorkerError` if the process has died."""
        if (code := self._process.poll()) is not None:
            raise WorkerError(f"{self.name} (pid {self.pid}) {describe_exit(code)}")

    def close(self) -> None:
        """Kill the process. Returns within seconds even if it is stuck in a driver and cannot die."""
        self._process.kill()
        self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)

    def _send(self, call: bytes) -> None:
        self.unanswered += 1
        with suppress(ConnectionError):  # `result` says how it died
            self._connection.send_bytes(call)


def log_warning(logger: str, text: str) -> None:
    logging.getLogger(logger).warning(text)


def describe_exit(code: int) -> str:
    return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"


def work_in_background() -> None:
    """Ask Linux not to let this thread, when it is woken, take the CPU from the one that woke it."""
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _serve(parent: Connection, name: str) -> None:
    """Build the object, and answer calls until the parent closes the connection."""
    warnings = BufferingHandler(capacity=1000)
    warnings.setLevel(logging.WARNING)
    logging.getLogger().addHandler(warnings)
    served, build_error = None, None
    while True:
        call, value, error = parent.recv_bytes(), None, build_error
        try:
            if served is not None:
                method, arguments = pickle.loads(call)
                value = getattr(served, method)(*arguments)
            elif not build_error:
                build, arguments = pickle.loads(call)
                served = build(*arguments)
        except Exception as raised:
            error = _picklable(raised, name)
            build_error = error if served is None else None
        logged = [(record.name, record.getMessage()) for record in warnings.buffer]
        warnings.flush()
        parent.send_bytes(pickle.dumps((value, error, logged)))


def _picklable(error: Exception, name: str) -> Exception:
    """A copy of `error`, as the nearest class that survives pickling, with its traceback as a note."""
    note = f"In {name}:\n{''.join(traceback.format_exception(error))}"
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        for kind in type(error).__mro__[1:]:
            with suppress(Exception):
                copy = pickle.loads(pickle.dumps(kind(f"{type(error).__name__}: {error}")))
                break
    copy.add_note(note)
    return copy


def _leave_with(parent_pid: int) -> None:
    # A closed connection is not enough: a process that the parent forked may hold it open.
    while os.getppid() == parent_pid:
        time.sleep(0.25)
    os._exit(0)


def _main() -> None:
    threading.Thread(target=_leave_with, args=(int(sys.argv[1]),), daemon=True).start()
    os.set_inheritable(int(sys.argv[2]), False)
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[2])), sys.argv[3])
    os._exit(0)  # a library's threads and exit handlers may never end
