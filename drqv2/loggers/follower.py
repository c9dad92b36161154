"""What runs in a tracker's process: it sends the rows and videos that the tracker has not had."""

import itertools
import json
import logging
import os
import re
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from drqv2.loggers.tracking import TrackedRun, tracker_factory
from drqv2.runs.csv_reading import Row, open_sheet, read_rows
from drqv2.runs.files import replacing
from drqv2.runs.folder import KINDS, RunFolder
from drqv2.runs.status import read_status

log = logging.getLogger(__name__)

_LATEST = ("frame", "episode_reward", "eval_reward", "success", "fps", "pss_mb")


class Follower:
    """Feeds one tracker, and notes in `record` what it has sent. The trainer starts from `snapshot_frame`.

    A tracker cannot take rows back. So if a row that it was sent has been dropped, it is given a new run.
    """

    def __init__(self, node: Any, run: TrackedRun, record: Path, snapshot_frame: float) -> None:
        self._folder, self._record = RunFolder(Path(run.folder)), record
        with self._folder.trackers_log.open("a") as chatter:
            os.dup2(chatter.fileno(), 1)
            os.dup2(chatter.fileno(), 2)
        logging.getLogger().addHandler(logging.StreamHandler())
        # The last frame that was sent of each kind of row and video, and the fingerprints of those rows.
        self._sent: dict[str, Any] = json.loads(record.read_text()) if record.exists() else {}
        if self._sent.setdefault("run_id", run.id) != run.id:
            self._sent = {"run_id": run.id}
        number = self._sent.get("number", 1)
        if not all(self._holds_what_was_sent(kind, snapshot_frame) for kind in KINDS):
            self._sent, number = {}, number + 1
            self._note(run_id=run.id, number=number)
            log.warning(f"it had rows that the run has dropped, so it starts again as {run.name}-{number}")
        if number > 1:
            run = replace(run, id=f"{run.id}-{number}", name=f"{run.name}-{number}")
        self._tracker = tracker_factory(node)(run)
        self._figures: Row = {}

    def send(self, last_frame: float) -> float:
        """Send the rows up to `last_frame`, their videos and the latest figures. Returns the CPU seconds."""
        start = time.process_time()
        for kind in KINDS:
            self._send_rows(kind, last_frame)
            self._send_videos(kind)
        status = read_status(self._folder.path)
        figures = {key: status[key] for key in _LATEST if key in status}
        if figures != self._figures and hasattr(self._tracker, "latest"):
            self._tracker.latest(figures)
        self._figures = figures
        return time.process_time() - start

    def close(self, last_frame: float, state: str) -> None:
        self.send(last_frame)
        self._tracker.close(state)
        del self._tracker  # flushes any file that it holds, before the process is killed

    def _holds_what_was_sent(self, kind: str, snapshot_frame: float) -> bool:
        if kind not in self._sent:
            return True
        return self._sent[kind] <= snapshot_frame and any(
            row["frame"] == self._sent[kind] and self._sent.get(f"{kind}_row") in (None, _fingerprint(row))
            for row in read_rows(self._folder.table(kind))
        )

    def _send_rows(self, kind: str, last_frame: float) -> None:
        earlier = self._sent.get(kind, -1)
        with open_sheet(self._folder.table(kind)) as sheet:
            for _, row in sheet:
                if row and earlier < row["frame"] <= last_frame and not sheet.unfinished:
                    self._tracker.log(kind, row)
                    if row["frame"] >= self._sent.get(kind, -1):  # the user may have sorted the file
                        self._note(**{kind: row["frame"], f"{kind}_row": _fingerprint(row)})

    def _send_videos(self, kind: str) -> None:
        """Evaluations finish in any order, so a video waits for its row."""
        videos = sorted(
            (int(name[1]), path)
            for path in self._folder.video_folder(kind).glob("*.mp4")
            if (name := re.fullmatch(r"(\d+)(_.+)?", path.stem))
        )
        for frame, of_frame in itertools.groupby(videos, key=lambda video: video[0]):
            if self._sent.get(f"{kind}_video", -1) < frame <= self._sent.get(kind, -1):
                for _, path in of_frame:
                    self._tracker.video(kind, frame, path)
                self._note(**{f"{kind}_video": frame})

    def _note(self, **sent: Any) -> None:
        self._sent |= sent
        with replacing(self._record, durable=False) as file:
            file.write(json.dumps(self._sent).encode())


def _fingerprint(row: Row) -> str:
    """Tells a row from a later start's at the same frame, even after a spreadsheet has rounded it."""
    return f"{row.get('total_time', 0):.2f} {row.get('episode_reward', 0):.2f}"
