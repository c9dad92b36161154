"""A real run that sees a blank image, from its first symptom to the report."""

import csv
import shutil

import pytest

from drqv2.analysis.command import main as report
from drqv2.runs import diagnosis
from drqv2.runs.status import read_status
from drqv2.sweeps.status import main as status
from tests.sweeps.sweeping import rows, run_folder, sweep
from tests.training.runs import assert_same_run, results, resume, run, stopped_at, wrapped_in

BLANK = wrapped_in("Mishap", "Blank")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(diagnosis, "SYMPTOMS", [each._replace(steps=20) for each in diagnosis.SYMPTOMS])


def warnings(caplog):
    return [each for each in caplog.messages if "is dead" in each]


def test_it_warns_once_and_goes_on(tmp_path, caplog, capsys, impatient):
    with stopped_at(65):
        run(tmp_path, BLANK)
    resume(tmp_path)
    (warning,) = warnings(caplog)
    assert "blank image since frame 60" in warning and "save_train_video=true" in warning
    assert results(tmp_path, "train")[-1]["frame"] == 160

    capsys.readouterr()
    status([str(tmp_path)])
    _, row, summary, advice = capsys.readouterr().out.splitlines()
    assert row.endswith("dead: blank image since frame 60") and summary == "1 done; 1 dead"
    assert advice.startswith("blank image: every observation") and "save_train_video=true" in advice


def test_a_run_that_sees_is_left_alone(tmp_path, caplog, impatient):
    run(tmp_path, "stop_if_dead=true")
    assert not warnings(caplog) and read_status(tmp_path)["dead"] is None
    assert read_status(tmp_path)["frame"] == 160


def test_it_stops_when_asked_and_can_still_go_on(tmp_path, capsys, impatient):
    folder = run(tmp_path / "stopped", BLANK, "stop_if_dead=true", "eval_every_frames=50")
    (row,) = rows(capsys, folder)
    assert (row["state"], row["frame"], row["progress"]) == ("done", 100, 100 / 160)
    assert row["dead"]["symptom"] == "blank image" and (folder / "policies" / "final.pt").exists()

    written = (folder / "snapshot.pt").stat().st_mtime_ns
    assert (resume(folder) / "snapshot.pt").stat().st_mtime_ns == written

    resume(folder, "num_train_frames=321")  # as when its sweep is made longer
    header, *lines = (folder / "eval.csv").read_text().splitlines(keepends=True)
    shutil.copytree(folder, tmp_path / "sorted", symlinks=True)
    (tmp_path / "sorted" / "eval.csv").write_text("".join([header, *lines[::-1]]))
    report([str(tmp_path / "sorted"), "--out", str(tmp_path / "report"), "--frames", "320"])
    (dead,), (returns,) = (
        csv.DictReader((tmp_path / "report" / f"{name}.csv").read_text().splitlines())
        for name in ("dead_runs", "returns")
    )
    assert (dead["symptom"], dead["since_frame"], dead["stopped_at"]) == ("blank image", "60", "100")
    last_return = results(folder, "eval")[-1]["episode_reward"]
    assert (returns["frame"], float(returns["mean"])) == ("320", pytest.approx(last_return, abs=1e-3))

    resume(folder, "stop_if_dead=false")
    assert_same_run(folder, run(tmp_path / "straight", BLANK, "eval_every_frames=50"))


@pytest.mark.slow
def test_a_sweep_stops_its_dead_runs_and_does_not_start_them_again(tmp_path):
    settings = BLANK, "stop_if_dead=true", "num_train_frames=100000", "agent.update_every_steps=10"
    settings += "snapshot.every_frames=100000", "snapshot.replay=drop", "seed=1"
    assert sweep(tmp_path, *settings) == 0
    before = read_status(run_folder(tmp_path, 1))
    assert (before["state"], before["frame"], before["dead"]["since_frame"]) == ("done", 2060, 60)
    assert sweep(tmp_path, *settings) == 0
    assert read_status(run_folder(tmp_path, 1)) == before
    assert sweep(tmp_path, *settings, "num_train_frames=200000") == 0
    after = read_status(run_folder(tmp_path, 1))
    assert (after["state"], after["frame"], after["num_train_frames"]) == ("done", 2060, 200_000)
