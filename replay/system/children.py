"""Child processes that start fresh, ignore the signals sent to a whole job, and leave with their parent.

Forking hangs once a process has rendered, and multiprocessing's spawn runs the user's script again.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

_JOB_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP}


def start_child(
    module: str, argument: str, descriptors: Sequence[int] = (), environment: Mapping[str, str] | None = None
) -> "subprocess.Popen[bytes]":
    """Run `python -m module argument`, with pipes for its input and output and this process's import path."""
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)  # noqa: PTH100
    # The mask is inherited, so the child is deaf from its first instruction. The parent decides when to stop.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _JOB_SIGNALS)
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(os.getpid()), argument],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            pass_fds=descriptors,
            env={**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1", **(environment or {})},
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def become_child() -> str:
    """Call first in the child. Returns the parent's argument."""
    parent, argument = int(sys.argv[1]), sys.argv[2]

    def leave_with_parent() -> None:
        # The end of input is not enough: a process that the parent forked may hold the pipe open.
        while os.getppid() == parent:
            time.sleep(0.25)
        os._exit(0)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    return argument


def work_in_background() -> None:
    """Ask Linux not to let this thread, when it is woken, take the CPU from the one that woke it."""
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def stop_child(child: "subprocess.Popen[bytes]") -> None:
    child.kill()
    child.wait()
    for pipe in (child.stdin, child.stdout):
        if pipe:
            pipe.close()


def describe_exit(code: int) -> str:
    return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
