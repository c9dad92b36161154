"""Runs jobs as processes of their own, passes stop signals on, and records the ends that a job cannot."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from drqv2.runs.folder import RunFolder
from drqv2.runs.status import read_status
from drqv2.sweeps.job import Job
from drqv2.sweeps.state import mark, this_process
from replay.system.limits import cgroup_folders

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP)


class Supervisor:
    """Enter it in the main thread; `run` may then be called from any number of threads."""

    def __init__(self) -> None:
        self.signals: list[signal.Signals] = []
        """Those received so far."""
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in _SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # respect nohup
                self._previous[number] = signal.signal(
                    number, lambda received, _: self.signals.append(signal.Signals(received))
                )
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def run(self, job_file: Path, environment: Mapping[str, str], echo: bool = False) -> None:
        """Afterwards the job's status is done, failed or interrupted. With `echo`, its log is shown too."""
        job = Job.read(job_file)
        folder, environment = job.folder, _job_variables(job, environment)
        if self.signals:
            mark(folder, "interrupted", f"stopped by {self.signals[0].name} before it started")
            return
        mark(folder, "pending", "starting", **this_process())
        oom_kills = _oom_kills()
        code = self._run_process(job_file, RunFolder(folder).job_log, environment, echo)

        state = read_status(folder).get("state")
        if code == 0:
            mark(folder, "done")
        elif state in ("done", "failed", "interrupted"):
            return
        elif code == -signal.SIGKILL and _oom_kills() > oom_kills:
            mark(folder, "failed", "killed by the kernel: out of memory")
        elif (number := -code if code < 0 else code - 128) in _SIGNALS:
            mark(folder, "interrupted", f"stopped by {signal.Signals(number).name}")
        elif code < 0:
            names = {known.value: known.name for known in signal.Signals}
            mark(folder, "failed", f"killed by {names.get(-code, f'signal {-code}')}")
        else:
            mark(folder, "failed", f"exited with code {code}")

    def _run_process(self, job_file: Path, log: Path, environment: Mapping[str, str], echo: bool) -> int:
        command = [sys.executable, "-u", "-m", "drqv2.sweeps.job", str(job_file)]
        with log.open("ab") as output, log.open(errors="replace") as written:
            written.seek(0, os.SEEK_END)
            process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            passed_on = 0
            while process.returncode is None:
                for number in self.signals[passed_on:]:
                    process.send_signal(number)
                    passed_on += 1
                with suppress(subprocess.TimeoutExpired):
                    process.wait(timeout=0.2)
                if echo:
                    with suppress(OSError, UnicodeError):  # a terminal that has gone must not stop the sweep
                        print(written.read(), end="", flush=True)
            return process.returncode


def _job_variables(job: Job, launchers: Mapping[str, str]) -> dict[str, str]:
    """The job's own variables win, except that the copy of the source stays first on its path."""
    variables = {**os.environ, **launchers, **job.variables}
    if "PYTHONPATH" in job.variables:
        variables["PYTHONPATH"] = os.pathsep.join(
            [(os.environ | launchers)["PYTHONPATH"], variables["PYTHONPATH"]]
        )
    return variables


def _oom_kills() -> int:
    """How many processes the kernel has killed for memory in this cgroup, or else on this machine."""
    names = ("memory.events", "memory.oom_control")
    counters = [folder / name for folder in cgroup_folders("memory") for name in names]
    for path in (*counters, Path("/proc/vmstat")):
        with suppress(OSError):
            if count := re.search(r"^oom_kill (\d+)$", path.read_text(), re.MULTILINE):
                return int(count[1])
    return 0
