"""`resume=UPSTREAM_RUN hydra.run.dir=NEW`."""

import shutil

import numpy as np
import pytest
import torch

import drqv2
from drqv2.api import adoption
from drqv2.errors import UserError
from drqv2.export.command import main as export
from drqv2.runs.status import read_status
from tests.data.stored import make_episodes, rewrite, write_upstream
from tests.runs.upstream.written import CONFIG, make_agent, save, write_run
from tests.training.runs import assert_same_run, results, snapshot

EPISODES = make_episodes([10] * 4)


@pytest.fixture(scope="module")
def agent():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return make_agent()


@pytest.fixture
def old(tmp_path, agent):
    """It was killed while it wrote the episode after its snapshot."""
    last = max(write_upstream(write_run(tmp_path / "old", agent) / "buffer", EPISODES).iterdir())
    last.write_bytes(last.read_bytes()[:100])
    return tmp_path / "old"


def go_on(old, new, *overrides):
    return drqv2.train(f"resume={old}", "threads=1", "eval_process=false", *overrides, run_dir=new).folder


def contents(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")
    }


def test_everything_up_to_the_snapshot_is_taken_as_it_was(old, agent, tmp_path):
    new = go_on(old, tmp_path / "new", "num_train_frames=60")
    ours = drqv2.load_policy(new / "snapshot.pt").agent
    for name in ("encoder", "actor", "critic", "critic_target"):
        theirs = getattr(agent, name)
        for key, weight in getattr(ours, name).named_parameters():
            assert torch.equal(weight, theirs.get_parameter(key))
            if name != "critic_target":
                stored = getattr(agent, f"{name}_opt").state[theirs.get_parameter(key)]
                torch.testing.assert_close(getattr(ours, f"{name}_opt").state[weight], stored, rtol=0, atol=0)
    progress = snapshot(new)["progress"]
    assert [progress[key] for key in ("frame", "step", "episode", "updates")] == [60, 30, 3, 3]
    assert 6000 < progress["total_time"] < 8000
    assert results(new, "train") == results(old, "train")[:2]
    assert results(new, "eval")[:2] == results(old, "eval")[:2]
    export([str(new)])
    for file, source in zip(*(sorted((each / "buffer").iterdir())[:3] for each in (new, old)), strict=True):
        np.testing.assert_equal(dict(np.load(file)), dict(np.load(source)))


def test_it_learns_at_once_resumes_exactly_and_leaves_the_old_folder_alone(old, tmp_path):
    before = contents(old)
    unbroken = go_on(old, tmp_path / "a")
    rows = results(unbroken, "train")
    assert [(row["frame"], row["episode"]) for row in rows] == [(40, 2), (60, 3), (80, 4), (100, 5)]
    assert rows[-1]["buffer_size"] == 50 and snapshot(unbroken)["progress"]["updates"] == 13
    assert [read_status(unbroken)[key] for key in ("continues", "exact")] == [str(old), False]
    assert drqv2.load_policy(unbroken / "policies/best.pt").frame in (80, 100)

    go_on(old, tmp_path / "b", "num_train_frames=80")
    assert_same_run(unbroken, go_on(old, tmp_path / "b", "num_train_frames=100"))  # the same command again
    assert contents(old) == before


def test_an_attempt_that_was_cut_short_begins_again(old, tmp_path, monkeypatch):
    add_piece, added = adoption.add_piece, []

    def interrupt(buffer, piece):
        if len(added) == 2:
            raise KeyboardInterrupt
        added.append(add_piece(buffer, piece))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(adoption, "add_piece", interrupt)
        go_on(old, tmp_path / "new")
    assert any((tmp_path / "new/replay").iterdir())
    assert results(go_on(old, tmp_path / "new", "num_train_frames=80"), "train")[-1]["buffer_size"] == 40


def test_without_its_buffer_or_some_moments_it_goes_on_only_when_asked(old, tmp_path, caplog):
    shutil.rmtree(old / "buffer")
    agent = make_agent()
    del agent.actor_opt.state[agent.actor.trunk[0].weight]
    save(old / "snapshot.pt", agent, _global_step=30)
    with pytest.raises(UserError, match=r"buffer has no episodes.*snapshot.refill_replay=true"):
        go_on(old, tmp_path / "new")
    new = go_on(old, tmp_path / "new", "snapshot.refill_replay=true")
    assert "no moments for actor.trunk.0.weight" in caplog.text and read_status(new)["replay_lost"]
    ours = drqv2.load_policy(new / "snapshot.pt").agent
    assert [ours.actor_opt.state[weight]["step"] for weight in ours.actor.trunk[0].parameters()] == [5, 8]


def edit_config(before, after):
    return lambda old: (old / ".hydra/config.yaml").write_text(CONFIG.replace(before, after))


@pytest.mark.parametrize(
    ("change", "overrides", "cause"),
    [
        (None, ["lr=0.1"], "would change the experiment"),
        (None, ["num_train_frames=40"], "is behind this run"),
        (lambda old: (old / "snapshot.pt").write_bytes(b"PK"), [], "snapshot.pt: it is truncated"),
        (lambda old: shutil.rmtree(old / ".hydra"), [], "needs the settings beside it"),
        (edit_config("hidden_dim: 16", "hidden_dim: 32"), [], "actor in .* does not fit its config"),
        (edit_config("drqv2.DrQV2Agent", "fork.Agent"), [], "fork.Agent, which is not DrQ-v2's"),
        (edit_config("seed: 1", "seed: 1\nenv: {_target_: numpy.savetxt}"), [], "trust=true"),
        (edit_config("episode_frames: 20", "episode_frames: 10"), [], "has 10 steps, and this run's .* 5"),
        (lambda old: min((old / "buffer").iterdir()).write_bytes(b""), [], "_0_10.npz is truncated"),
        (lambda old: rewrite(min((old / "buffer").iterdir()), reward=None), [], "has no 'reward'"),
        (lambda old: (old / "eval.csv").write_text("a,b\n1,2\n"), [], "eval.csv has no header"),
    ],
)
def test_a_refusal_makes_no_folder(old, tmp_path, change, overrides, cause):
    change and change(old)
    with pytest.raises(UserError, match=cause):
        go_on(old, tmp_path / "new", *overrides)
    assert not (tmp_path / "new").exists()


def test_a_dry_run_makes_no_folder(old, tmp_path):
    assert not go_on(old, tmp_path / "new", "dry_run=true").exists()


def test_the_new_folder_must_be_free_and_outside_the_old_one(old, straight, tmp_path):
    other = write_run(tmp_path / "other", make_agent())
    (other / "snapshot.pt").unlink()
    before = contents(tmp_path)
    for new, cause in (
        (old, "never written to"),
        (old / "inside", "never written to"),
        (shutil.copytree(straight, tmp_path.with_name("ours")), "holds another run"),
        (other, "holds results"),
    ):
        with pytest.raises(UserError, match=cause):
            go_on(old, new)
    with pytest.raises(UserError, match="=NEW_FOLDER"):
        drqv2.train(f"resume={old}")
    with pytest.raises(UserError, match="name different folders"):
        go_on(straight, tmp_path / "branch")
    assert contents(tmp_path) == before


def test_the_real_run_is_taken_with_its_policy_and_rows(reference, tmp_path):
    source, quick = reference / "upstream_run", ("num_train_frames=90004", "eval_every_frames=null")
    new = drqv2.train(f"resume={source}", "snapshot.refill_replay=true", *quick, run_dir=tmp_path).folder
    assert results(new, "eval") == results(source, "eval") and len(results(new, "train")) == 86
    progress = snapshot(new)["progress"]
    assert [progress[key] for key in ("step", "episode", "updates")] == [22_501, 90, 10_750]
    obs = np.random.default_rng(0).integers(256, size=(9, 84, 84), dtype=np.uint8)
    assert drqv2.load_policy(new)(obs) == pytest.approx(drqv2.load_policy(source)(obs), abs=1e-4)
