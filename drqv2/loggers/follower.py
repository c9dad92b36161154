"""The program of a tracker's process: it sends a run's new rows and videos until its input ends."""

import hashlib
import json
import os
import select
import sys
import textwrap
import time
import traceback
from pathlib import Path
from typing import Any

from drqv2.loggers.tracking import TrackedRun, Tracker, tracker_factory
from drqv2.runs.csv_reading import read_sheet
from drqv2.runs.files import replacing
from replay.system.children import become_child

_SHORTEST_PAUSE = 2.0


def follow(node: Any, run: TrackedRun) -> None:
    folder, tracker = Path(run.folder), tracker_factory(node)(run)
    # The last frame sent of each kind. A resumed run writes some rows again, and may have left some unsent.
    record = folder / f".tracker-{hashlib.sha256(json.dumps(node).encode()).hexdigest()[:8]}.json"
    sent = json.loads(record.read_text()) if record.exists() else {}
    pause, state = 0.0, None
    while state is None:
        if select.select([sys.stdin], [], [], pause)[0]:
            state = sys.stdin.read() or "failed"
        start, before = time.process_time(), dict(sent)
        try:
            _send_new(tracker, folder, sent)
        finally:
            if sent != before:
                with replacing(record, durable=False) as file:
                    file.write(json.dumps(sent).encode())
        pause = min(
            max(_SHORTEST_PAUSE, 50 * (time.process_time() - start)), 30
        )  # long logs are slow to read
    tracker.close(state)


def _send_new(tracker: Tracker, folder: Path, sent: dict[str, float]) -> None:
    for kind in ("train", "eval"):
        for row in read_sheet(folder / f"{kind}.csv").rows:
            if row["frame"] > sent.get(kind, -1):
                tracker.log(kind, row)
                sent[kind] = row["frame"]
        # Evaluations finish in any order, so a video waits for its row.
        videos = {
            int(path.stem): path for path in folder.glob(f"{kind}_video/*.mp4") if path.stem.isdecimal()
        }
        for frame in sorted(videos):
            if sent.get(f"{kind}_video", -1) < frame <= sent.get(kind, -1):
                tracker.video(kind, frame, videos[frame])
                sent[f"{kind}_video"] = frame


def main() -> None:
    given = json.loads(become_child())
    run = TrackedRun(**given["run"])
    with os.fdopen(os.dup(1), "w") as trainer, Path(run.folder, "trackers.log").open("a") as chatter:
        os.dup2(chatter.fileno(), 1)
        os.dup2(chatter.fileno(), 2)
        try:
            follow(given["node"], run)
        except Exception as error:
            traceback.print_exc()
            trainer.write(textwrap.shorten(f"{type(error).__name__}: {error}", width=300))
            trainer.flush()
            os._exit(1)  # a library's threads and exit handlers may never end


if __name__ == "__main__":
    main()
