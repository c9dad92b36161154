"""Whatever goes wrong, the status is true, nothing is lost, and the advice works."""

import errno
import re
import shutil

import pytest

import drqv2
from drqv2.errors import DivergenceError, Stopped, UserError
from drqv2.runs.status import read_status
from drqv2.runs.table import Table
from tests.training.runs import PARTS, RENDERED, assert_same_run, results, resume, run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wrappers(*names):
    return "[" + ",".join(f"{{_target_:{PARTS}.{name}}}" for name in ("Sketch", *names)) + "]"


@pytest.fixture
def copy(straight, tmp_path):
    return shutil.copytree(straight, tmp_path / "copy", symlinks=True)


@pytest.mark.slow
def test_a_run_whose_replay_is_gone_is_untouched_until_it_is_told_to_refill(copy):
    shutil.rmtree(copy / "replay")
    before = contents(copy)
    with pytest.raises(UserError, match=r"snapshot\.refill_replay=true"):
        resume(copy, "num_train_frames=240")
    assert contents(copy) == before
    resume(copy, "num_train_frames=240", "snapshot.refill_replay=true")
    assert (read_status(copy)["state"], read_status(copy)["replay_lost"]) == ("done", True)
    assert results(copy, "train")[-1]["frame"] == 240


@pytest.mark.slow
def test_a_run_can_be_given_fewer_frames(straight, tmp_path, monkeypatch):
    monkeypatch.setenv("MISHAP", "SIGUSR1@45")
    with pytest.raises(Stopped, match="SIGUSR1"):
        run(tmp_path, "num_train_frames=100000")
    monkeypatch.delenv("MISHAP")
    assert_same_run(resume(tmp_path, "num_train_frames=160"), straight)


@pytest.mark.slow
def test_a_folder_without_snapshots_is_not_taken_for_another_tasks(tmp_path):
    base = [each for each in RENDERED if not each.startswith("snapshot")]
    short = ["save_snapshot=false", "num_train_frames=4", "eval_every_frames=null"]
    run(tmp_path, *short, base=base)
    with pytest.raises(UserError, match="holds another experiment, with task_name='cartpole_balance'"):
        run(tmp_path, *short, "task=cartpole_swingup", base=base)


@pytest.mark.slow
def test_diverged_physics_can_be_skipped_and_is_counted(tmp_path, monkeypatch):
    monkeypatch.setenv("MISHAP", "explode@45")
    with pytest.raises(DivergenceError) as stop:
        run(tmp_path)
    monkeypatch.setenv("MISHAP", "explode@15")  # the last episode is played again first
    resume(tmp_path, re.search(r"skip_\w+=true", str(stop.value))[0])
    assert results(tmp_path, "train")[-1]["diverged_episodes"] == 1
    assert read_status(tmp_path)["state"] == "done"


@pytest.mark.slow
def test_a_full_disk_fails_the_run_and_it_can_go_on(straight, tmp_path, monkeypatch):
    append = Table.append

    def full(table, row):
        if row["frame"] > 100:
            raise OSError(errno.ENOSPC, "No space left on device")
        append(table, row)

    with monkeypatch.context() as patch:
        patch.setattr(Table, "append", full)
        with pytest.raises(UserError, match="No space left"):
            run(tmp_path)
    assert read_status(tmp_path)["state"] == "failed"
    assert_same_run(resume(tmp_path), straight)


@pytest.mark.slow
def test_a_renamed_folder_says_so_and_goes_on_under_its_new_name(straight, tmp_path, monkeypatch):
    monkeypatch.setenv("MISHAP", f"rename {tmp_path / 'run'}@45")
    with pytest.raises(UserError, match=r"moved|renamed"):
        run(tmp_path / "run")
    monkeypatch.delenv("MISHAP")
    assert read_status(tmp_path / "run-renamed")["state"] == "failed" and not (tmp_path / "run").exists()
    assert_same_run(resume(tmp_path / "run-renamed"), straight)


@pytest.mark.slow
def test_side_outputs_that_fail_cost_only_themselves(straight, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(tmp_path / "no-ffmpeg"))
    monkeypatch.delattr("google_crc32c.value")
    assert_same_run(run(tmp_path, "save_train_video=true"), straight)
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert [sum(word in each for each in warnings) for word in ("video", "TensorBoard")] == [1, 1]


@pytest.mark.parametrize("key", ["train_wrappers", "eval_wrappers"])
@pytest.mark.slow
def test_a_nan_reward_fails_the_run_and_names_the_wrapper(tmp_path, key):
    with pytest.raises(DivergenceError, match=r"NanReward.* a reward of nan"):
        run(tmp_path, f"{key}={wrappers('NanReward')}")
    assert read_status(tmp_path)["state"] == "failed"


@pytest.mark.slow
def test_an_agents_metrics_replace_no_column_and_are_no_formula(tmp_path):
    run(tmp_path, f"agent._target_={PARTS}.Clashing", "num_train_frames=60")
    header, row = (line.split(",") for line in (tmp_path / "train.csv").read_text().splitlines())
    cells = dict(zip(header, map(float, row), strict=True))
    assert (cells["agent_fps"], cells["agent_total_time"], cells["'=1+1"]) == (-1, -2, 3)
    assert cells["fps"] > 0 < cells["total_time"]


@pytest.mark.slow
def test_a_wrapper_that_draws_from_torch_does_not_race_the_update(tmp_path):
    noisy = f"train_wrappers={wrappers('TorchNoise')}"
    assert_same_run(run(tmp_path / "a", noisy), run(tmp_path / "b", noisy, "overlap_env=false"))


@pytest.mark.slow
def test_numpys_draws_keep_their_order_under_overlap_and_capture(tmp_path, caplog):
    noisy = f"train_wrappers={wrappers('NumpyNoise')}", f"agent.augmentation._target_={PARTS}.NumpyFlip"
    plain = run(tmp_path / "a", *noisy, "overlap_env=false")
    assert_same_run(plain, run(tmp_path / "b", *noisy, "capture=true"))
    assert "overlap_env is off" in caplog.text and "draws random numbers on the host" in caplog.text


@pytest.mark.parametrize(
    ("override", "cause"), [("gpu_share=0.5", "no effect with device=cpu"), ("~agent.use_tb", "would remove")]
)
@pytest.mark.slow
def test_a_resume_refuses_what_would_have_no_effect_on_that_run(copy, override, cause):
    with pytest.raises(UserError, match=cause):
        drqv2.train(f"resume={copy}", "num_train_frames=200", override)


@pytest.mark.slow
def test_the_fast_path_has_the_same_bits_through_a_resume(straight, tmp_path, monkeypatch):
    monkeypatch.setenv("MISHAP", "SIGTERM@55")
    with pytest.raises(Stopped):
        run(tmp_path, "replay.device_cache=true", "capture=true", "eval_process=true", "eval_workers=2")
    monkeypatch.delenv("MISHAP")
    assert_same_run(resume(tmp_path), straight)
