import shutil

import numpy as np
import pytest

import drqv2
from drqv2.agent import DrQV2Agent
from drqv2.config import compose
from drqv2.errors import UserError
from drqv2.export.command import main as export
from tests.envs.test_external import RICH
from tests.training.runs import TINY, assert_same_run, resume, run


@pytest.fixture(scope="module")
def recorded(straight, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demos")
    rows = drqv2.evaluate(straight, episodes=3, record=folder, eval_wrappers=compose(TINY)["train_wrappers"])
    returns = [np.load(path)["reward"].sum() for path in sorted(folder.iterdir())]
    assert returns == pytest.approx([row["episode_reward"] for row in rows])
    return folder


@pytest.fixture
def demos(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "demos")


@pytest.mark.slow
def test_their_share_of_every_batch_is_theirs_long_after_the_buffer_has_wrapped(demos, tmp_path, monkeypatch):
    episodes, update, shares = [dict(np.load(path)) for path in demos.iterdir()], DrQV2Agent.update, []
    known = {
        (
            each["observation"][t].tobytes(),
            each["action"][t + 1].tobytes(),
            each["observation"][t + 3].tobytes(),
        )
        for each in episodes
        for t in range(8)
    }

    def watch(agent, batch, step):
        rows = zip(batch.obs, batch.action, batch.next_obs, strict=True)
        shares.append([tuple(part.numpy().tobytes() for part in row) in known for row in rows])
        return update(agent, batch, step)

    monkeypatch.setattr(DrQV2Agent, "update", watch)
    run(tmp_path / "run", f"demos.path={demos}", "demos.fraction=0.75")
    assert shares == [[False, True, True, True]] * 30
    assert "demos           0.00 GB  30 transitions" in (tmp_path / "run/train.log").read_text()


@pytest.mark.parametrize("more", [[], ["replay.priority_exponent=0.6"]])
@pytest.mark.slow
def test_a_resume_is_exact_when_they_move_and_refused_when_they_change(demos, tmp_path, more):
    unbroken = run(tmp_path / "a", f"demos.path={demos}", *more)
    run(tmp_path / "b", f"demos.path={demos}", *more, "num_train_frames=60")
    moved = shutil.copytree(demos, tmp_path / "moved")
    next(demos.iterdir()).unlink()
    with pytest.raises(UserError, match="not those that this run began with"):
        resume(tmp_path / "b", "num_train_frames=160")
    resume(tmp_path / "b", "num_train_frames=160", f"demos.path={moved}", "replay.device_cache=true")
    assert_same_run(unbroken, tmp_path / "b")


@pytest.mark.slow
def test_an_exported_replay_with_views_and_proprio_serves_as_demonstrations(tmp_path):
    export([str(drqv2.train(*RICH, run_dir=tmp_path / "a").folder)])
    assert drqv2.train(*RICH, f"demos.path={tmp_path}/a/buffer", run_dir=tmp_path / "b").state == "done"


def test_a_recording_says_how_it_was_made(demos, tmp_path):
    with pytest.raises(UserError, match="made with action_repeat=2, and this run has action_repeat=1"):
        run(tmp_path / "run", f"demos.path={demos}", "action_repeat=1")


def test_a_bad_file_is_refused_before_a_folder_is_made(demos, tmp_path):
    file = max(demos.iterdir())
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(UserError, match=f"{file.name} is truncated"):
        drqv2.train(*TINY, f"demos.path={demos}", run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
