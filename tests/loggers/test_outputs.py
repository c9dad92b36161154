import os
import pty
import subprocess
import sys
import termios
from contextlib import suppress

import numpy as np

from drqv2.loggers import stopwatch
from drqv2.loggers.video import Video, wants_video


def test_a_terminal_gets_a_bar_with_the_speed_and_the_time_left():
    script = "from drqv2.loggers.console import *; import time\n"
    script += "bar = progress_bar(0, 1000); time.sleep(0.2); bar.update(10)"
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    subprocess.run([sys.executable, "-c", script], stdout=terminal, check=True)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while part := os.read(screen, 4096):
            shown += part
    os.close(screen)
    assert b"10/1000 [00:0" in shown and b"frames/s" in shown


def test_episodes_that_end_in_one_round_all_show_the_runs_speed(monkeypatch):
    monkeypatch.setattr(stopwatch, "perf_counter", lambda: now)
    now = 0
    watch, speeds = stopwatch.Stopwatch(0, envs=2), []
    for frame, now in [(998, 10), (1000, 10.001), (1998, 20), (2000, 20.001)]:  # noqa: B007
        speeds.append(round(watch.lap(frame)["fps"]))
    assert speeds == [100] * 4


def test_max_videos_are_spread_from_the_start_to_the_end():
    filmed = [
        frame for frame in range(0, 1_100_001, 10_000) if wants_video(10, 1_100_000, frame - 9_999, 10_000)
    ]
    assert (len(filmed), filmed[0], filmed[-1]) == (10, 0, 1_100_000) and max(np.diff(filmed)) <= 130_000


def test_a_video_that_cannot_be_written_costs_only_itself(tmp_path, caplog):
    (tmp_path / "file").touch()
    with Video(tmp_path / "file" / "0.mp4") as video:
        for _ in range(2):
            video.add(np.zeros((84, 84, 3), np.uint8))
    assert len(caplog.messages) == 1 and "cannot write" in caplog.text
