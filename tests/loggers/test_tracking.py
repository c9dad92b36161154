"""Trackers, with the real libraries and no network."""

import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

import drqv2
from drqv2.build.trackers import make_trackers
from drqv2.config import Config, compose
from drqv2.errors import DivergenceError, Interrupted, UserError
from drqv2.loggers import tracking
from drqv2.runs.csv_reading import read_table
from drqv2.runs.folder import KINDS, RunFolder
from drqv2.runs.table import Table
from tests.training.runs import TINY, assert_same_run, snapshot

NOTES = "tests.loggers.notes.Notes"
READ_WANDB = """
import json, sys
from wandb.proto.wandb_internal_pb2 import Record
rows = []
for path in sys.argv[1:]:  # records of at most one block each, after headers of 7 bytes
    data, at, whole = open(path, "rb").read(), 7, b""
    while at + 7 <= len(data):
        if 32768 - at % 32768 < 7:
            at += 32768 - at % 32768
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        whole, at = whole + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            record, whole = Record.FromString(whole), b""
            rows.append({item.key or item.nested_key[0]: item.value_json for item in record.history.item})
            rows.append({"group": record.run.run_group})
print(json.dumps(rows))
"""


class Start:
    """Stands in for one start of the trainer."""

    def __init__(self, folder, frame):
        self.folder, self.snapshot_frame = folder, frame
        self.tables = {kind: Table(folder.table(kind)) for kind in KINDS}
        for table in self.tables.values():
            table.continue_from(frame)

    def write(self, *frames, **columns):
        for frame in frames:
            for table in self.tables.values():
                table.append({"frame": frame, "episode_reward": time.monotonic()} | columns)

    def film(self, frame, condition=None):
        self.folder.video_folder("eval").mkdir(exist_ok=True)
        self.folder.video("eval", frame, condition).write_bytes(b"video")

    def catch_up(self):
        """Wait until a whole send has begun and ended."""
        for _ in range(2):
            while not self.trackers[0]._child.is_ready():
                time.sleep(0.01)
            self.trackers[0]._next_send = 0
            self.trackers[0].check()


@contextmanager
def start(path, frame=0, loggers=f"{{_target_:{NOTES}}}"):
    run, config = Start(RunFolder(path), frame), Config.from_values(compose([f"loggers=[{loggers}]"]))
    run.trackers = make_trackers(config, run.folder, "id", lambda: run.snapshot_frame)
    with suppress(Interrupted, DivergenceError), ExitStack() as stack:
        for tracker in run.trackers:
            stack.enter_context(tracker)
        yield run


def noted(folder, event, run_id="id"):
    lines = map(json.loads, (folder / "notes").read_text().splitlines())
    return [value for run, name, value in lines if (run, name) == (run_id, event)]


def assert_same_curves(folder, run_id="id"):
    for kind in KINDS:
        assert noted(folder, kind, run_id) == read_table(folder / f"{kind}.csv") != []


@pytest.mark.slow
def test_rows_wait_for_a_snapshot_so_a_resume_drops_none_that_were_sent(tmp_path):
    with start(tmp_path) as run:
        run.write(10, 20, 30)
        for video in ((10,), (10, "dark"), (30,)):
            run.film(*video)
        (tmp_path / "status.json").write_text('{"frame": 35, "state": "running"}')
        run.snapshot_frame = 10
        run.catch_up()
        assert [row["frame"] for row in noted(tmp_path, "train")] == [10]
        assert noted(tmp_path, "latest") == [{"frame": 35}]
        run.write(40, 50, a_new_column_moves_every_row=1)
        run.snapshot_frame = 20
        run.catch_up()
        raise Interrupted
    with start(tmp_path, 20) as run:
        run.write(25)
    assert_same_curves(tmp_path)
    assert noted(tmp_path, "video") == ["10.mp4", "10_dark.mp4"]
    assert noted(tmp_path, "close") == ["interrupted", "done"]


@pytest.mark.slow
@pytest.mark.parametrize("with_a_start_between", [False, True])
def test_a_tracker_starts_again_if_rows_that_it_had_are_dropped(tmp_path, caplog, with_a_start_between):
    with start(tmp_path) as run:
        run.write(10, 20)
        raise DivergenceError
    assert_same_curves(tmp_path)
    if with_a_start_between:
        Start(run.folder, 10).write(20)
    with start(tmp_path, 20 if with_a_start_between else 10) as run:
        run.write(30)
    assert_same_curves(tmp_path, "id-2")
    (warning,) = caplog.messages
    assert f"starts again as {tmp_path.name}-2" in warning


@pytest.mark.slow
def test_a_tracker_that_is_added_to_a_finished_run_gets_its_rows(straight, tmp_path):
    folder = shutil.copytree(straight, tmp_path / "run", symlinks=True)
    drqv2.train(f"resume={folder}", f"loggers=[{{_target_:{NOTES}}}]")
    assert_same_curves(folder, snapshot(folder)["run_id"])


@pytest.mark.slow
def test_a_tracker_gets_every_row_and_video_once_across_a_resume(straight, tmp_path, caplog):
    loggers = f"loggers=[{{_target_:{NOTES}}}]"
    drqv2.train(
        *TINY, "save_train_video=true", loggers, run_dir=tmp_path, on_eval=lambda row: row["frame"] == 120
    )
    drqv2.train(f"resume={tmp_path}")
    run_id = snapshot(tmp_path)["run_id"]
    assert_same_curves(tmp_path, run_id)
    assert noted(tmp_path, "close", run_id) == ["interrupted", "done"]
    assert noted(tmp_path, "video", run_id) == ["0.mp4", "80.mp4", "140.mp4"]
    assert_same_run(tmp_path, straight)


@pytest.mark.parametrize(
    ("fault", "cause"), [("fail", "the service is down"), ("hang", "had not finished"), ("exit", "status 3")]
)
@pytest.mark.slow
def test_a_tracker_that_fails_or_hangs_costs_one_warning(tmp_path, monkeypatch, caplog, fault, cause):
    monkeypatch.setattr(tracking, "CLOSE_SECONDS", 1 if fault == "hang" else 60)
    with start(tmp_path, loggers=f"{{_target_:{NOTES},fault:{fault}}}") as run:
        run.write(10)
        run.trackers[0].check()
    (warning,) = caplog.messages
    assert cause in warning
    if fault == "fail":
        assert "notes.py" in run.folder.trackers_log.read_text()


@pytest.mark.slow
def test_a_finished_run_waits_for_a_tracker_that_is_still_sending(tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "CLOSE_SECONDS", 2)
    with start(tmp_path, loggers=f"{{_target_:{NOTES},fault:slow}}") as run:
        run.catch_up()
        run.write(*range(1, 16))
    assert_same_curves(tmp_path)


@pytest.mark.parametrize(
    ("item", "cause"), [("neptune", "wandb or mlflow"), ("{_target_:pathlib.Path}", "no log")]
)
@pytest.mark.slow
def test_what_is_no_tracker_is_refused(item, cause):
    with pytest.raises(UserError, match=cause):
        drqv2.train(*TINY, f"loggers=[{item}]", "dry_run=true")


@pytest.mark.slow
def test_wandb_and_mlflow_continue_one_run_offline(tmp_path, monkeypatch, caplog):
    variables = {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    variables |= {f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CACHE", "CONFIG", "DATA")}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tracking, "CLOSE_SECONDS", 300)  # MLflow is slow to start on a busy machine
    (tmp_path / "sweep/.launches").mkdir(parents=True)
    (folder := tmp_path / "sweep/run").mkdir()
    (folder / "status.json").write_text('{"frame": 35, "state": "running"}')
    with start(folder, loggers="wandb,mlflow") as run:
        run.write(10, 20)
        run.film(10)
        run.film(10, "dark")
        run.snapshot_frame = 10
        raise Interrupted
    with start(folder, 10, loggers="wandb,mlflow") as run:
        run.write(15, 30)
    assert not caplog.messages
    expected = [(row["frame"], row["episode_reward"]) for row in read_table(folder / "eval.csv")]

    files = sorted(folder.glob("wandb/offline-run-*/run-id.wandb"))
    rows = json.loads(subprocess.check_output([sys.executable, "-c", READ_WANDB, *files]))
    key = "eval/episode_reward"
    assert [(float(row["frame"]), float(row[key])) for row in rows if key in row] == expected
    assert [name for row in rows for name in ("eval/video", "eval/video_dark") if name in row] == [
        "eval/video",
        "eval/video_dark",
    ]
    assert {"group": f"exp/{tmp_path.name}/sweep"} in rows

    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        assert database.execute("select status from runs").fetchall() == [("FINISHED",)]
        assert (
            database.execute(f"select step, value from metrics where key='{key}' order by step").fetchall()
            == expected
        )
        assert database.execute("select value from params where key='nstep'").fetchall() == [("3",)]
        assert database.execute("select value from tags where key='latest.frame'").fetchall() == [("35",)]
    assert len(list(tmp_path.glob("mlruns/**/eval_video/*.mp4"))) == 2
