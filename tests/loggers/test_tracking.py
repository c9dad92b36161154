"""Trackers, with the real libraries and no network."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import drqv2
from drqv2.errors import UserError
from drqv2.loggers import tracking
from tests.training.runs import PARTS, TINY, assert_same_run, snapshot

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


def in_two_starts(folder, *overrides):
    drqv2.train(
        *TINY, "save_train_video=true", *overrides, run_dir=folder, on_eval=lambda row: row["frame"] == 120
    )
    return drqv2.train(f"resume={folder}")


@pytest.mark.slow
def test_a_tracker_gets_every_row_and_video_once_across_a_resume(straight, tmp_path):
    result = in_two_starts(tmp_path, f"loggers=[{{_target_:{PARTS}.FileTracker}}]")
    events = [line.split() for line in (tmp_path / "tracked").read_text().splitlines()]

    def sent(kind):
        return [value for name, value in events if name == kind]

    assert sent("start") == [snapshot(tmp_path)["run_id"]] * 2 and sent("close") == ["interrupted", "done"]
    for kind, rows in (("train", result.train_rows), ("eval", result.eval_rows)):
        assert list(map(int, sent(kind))) == [row["frame"] for row in rows]
    assert sent("train_video") == ["0", "80", "140"]
    assert_same_run(tmp_path, straight)


@pytest.mark.slow
def test_a_tracker_that_is_added_to_a_finished_run_gets_its_rows(straight, tmp_path):
    folder = shutil.copytree(straight, tmp_path / "run", symlinks=True)
    result = drqv2.train(f"resume={folder}", f"loggers=[{{_target_:{PARTS}.FileTracker}}]")
    assert (folder / "tracked").read_text().count("train ") == len(result.train_rows) > 0


@pytest.mark.parametrize(("fault", "cause"), [("fail", "the service is down"), ("hang", "had not finished")])
@pytest.mark.slow
def test_a_tracker_that_fails_or_hangs_costs_one_warning(
    straight, tmp_path, monkeypatch, caplog, fault, cause
):
    monkeypatch.setattr(tracking, "CLOSE_SECONDS", 1 if fault == "hang" else 60)
    drqv2.train(*TINY, f"loggers=[{{_target_:{PARTS}.FileTracker,fault:{fault}}}]", run_dir=tmp_path)
    (warning,) = (record.message for record in caplog.records if record.levelname == "WARNING")
    assert cause in warning
    assert_same_run(tmp_path, straight)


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
    (tmp_path / "sweep/.launches").mkdir(parents=True)
    result = in_two_starts(tmp_path / "sweep/run", "loggers=[wandb,mlflow]")
    assert "tracker" not in [
        word for r in caplog.records if r.levelname == "WARNING" for word in r.message.split()
    ]
    expected, run_id = (
        [(row["frame"], row["episode_reward"]) for row in result.eval_rows],
        snapshot(result.folder)["run_id"],
    )

    files = sorted(result.folder.glob(f"wandb/offline-run-*/run-{run_id}.wandb"))
    rows = json.loads(subprocess.check_output([sys.executable, "-c", READ_WANDB, *files]))
    key = "eval/episode_reward"
    assert [(float(row["frame"]), float(row[key])) for row in rows if key in row] == expected
    assert sum("train/video" in row for row in rows) == 3 and {"group": f"exp/{tmp_path.name}/sweep"} in rows

    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        assert database.execute("select status from runs").fetchall() == [("FINISHED",)]
        assert (
            database.execute(f"select step, value from metrics where key='{key}' order by step").fetchall()
            == expected
        )
        assert database.execute("select value from params where key='agent.hidden_dim'").fetchall() == [
            ("16",)
        ]
    assert len(list(tmp_path.glob("mlruns/**/train_video/*.mp4"))) == 3
