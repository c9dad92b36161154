import errno
import fcntl
import time

import pytest

from drqv2.errors import UserError
from drqv2.runs.folder import RunFolder
from drqv2.runs.status import SILENT_SECONDS, RunStatus


def test_without_locks_the_heartbeat_keeps_a_second_trainer_out(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    with RunFolder(tmp_path).locked():
        RunStatus(tmp_path).mark("running", host="elsewhere", pid=1)
    with pytest.raises(UserError, match="another process is training"), RunFolder(tmp_path).locked():
        pass
    later = time.time() + SILENT_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    with RunFolder(tmp_path).locked():
        pass
