import json
import subprocess
import sys
import time

import pytest

from drqv2.errors import UserError
from drqv2.sweeps.state import this_process
from drqv2.sweeps.status import main
from tests.sweeps.sweeping import rows


def leave(folder, age=0, **status):
    folder.mkdir(parents=True)
    (folder / "status.json").write_text(json.dumps(status | {"updated_at": time.time() - age}))


def test_a_row_for_each_run(tmp_path, capsys):
    figures = {"frame": 250_000, "num_train_frames": 1_000_000, "fps": 100, "pss_mb": 4321.2}
    leave(tmp_path / "seed2", state="running", episode_reward=12.34, eval_reward=float("nan"), **figures)
    leave(tmp_path / "seed10", state="failed", reason="two\nlines \x1b[2J", shrunken=True, frame="?")
    leave(tmp_path / "seed1", state="pending")
    leave(tmp_path / ".launches" / "hidden", state="done")
    (tmp_path / "seed10" / "job.log").touch()
    (tmp_path / "seed2" / "train.csv").write_text("frame,episode_reward\n1000,1")

    assert main([str(tmp_path)]) == 0
    _, pending, running, failed, summary = capsys.readouterr().out.splitlines()
    assert pending.split() == ["seed1", "pending", *"-------"]
    assert running.split() == ["seed2", "running", "250,000", "25%", "12.3", "-", "100.0", "2:05:00", "4,321"]
    assert failed.endswith(f"two lines  [2J; shrunken buffer; see {tmp_path / 'seed10' / 'job.log'}")
    assert summary == "1 pending, 1 running, 1 failed"
    (row,) = rows(capsys, tmp_path / "seed2")
    assert (row["seconds_left"], row["progress"], row["eval_reward"]) == (7500, 0.25, None)


def test_a_state_whose_writer_has_gone_is_not_believed(tmp_path, capsys):
    with subprocess.Popen(["true"]) as process:
        dead = this_process() | {"pid": process.pid}
    leave(tmp_path / "a", 30, state="running", host="elsewhere", pid=process.pid)
    leave(tmp_path / "b", 3600, state="running", host="elsewhere", pid=1)
    leave(tmp_path / "c", 30, state="running", **dead)
    leave(tmp_path / "d", 30, state="pending", **dead)
    leave(tmp_path / "e", 3600, state="pending", **this_process())
    leave(tmp_path / "f", 3600, state="done", **dead)
    found = rows(capsys, tmp_path)
    assert [row["state"] for row in found] == [
        "running",
        "failed",
        "failed",
        "interrupted",
        "pending",
        "done",
    ]
    assert "killed" in found[1]["reason"] and "no heartbeat for 1:00:" in found[1]["reason"]


@pytest.mark.parametrize("content", [b"", b'{"state": "run', b"[1]", b"\xff\xfe\xfd", b'{"state": []}'])
def test_a_damaged_status_is_a_row_too(tmp_path, capsys, content):
    (tmp_path / "status.json").write_bytes(content)
    assert [row["state"] for row in rows(capsys, tmp_path)] == ["unknown"]


def test_a_folder_without_runs_is_an_error(tmp_path):
    with pytest.raises(UserError, match="no runs under"):
        main([str(tmp_path)])
    with pytest.raises(UserError, match="is not a folder"):
        main([str(tmp_path / "absent")])


def test_it_does_not_wait_for_torch():
    program = "import sys, drqv2.cli, drqv2.sweeps.status; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
