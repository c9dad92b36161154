import shutil

import pytest
import torch

import drqv2
from drqv2.errors import UserError
from drqv2.runs.status import read_status
from tests.training.runs import TINY, assert_same_run, resume, run, snapshot

UNTRAINED = ("num_train_frames=4", "eval_every_frames=null")


def same(one, other, part):
    ours, theirs = (snapshot(folder)["agent"] for folder in (one, other))
    return all(torch.equal(ours[key], theirs[key]) for key in ours if key.startswith(f"{part}."))


@pytest.mark.parametrize(
    ("file", "has_critic"), [(".", True), ("snapshot.pt", True), ("policies/final.pt", False)]
)
@pytest.mark.slow
def test_a_run_starts_with_whatever_the_source_has_but_its_optimisers(straight, tmp_path, file, has_critic):
    run(tmp_path, f"init_from={straight / file}", "seed=2", *UNTRAINED)
    parts = ("encoder", "actor", "critic", "critic_target", "actor_opt")
    assert [same(tmp_path, straight, part) for part in parts] == [True, True, has_critic, has_critic, False]
    assert read_status(tmp_path)["init_from"] == str(straight / file)


@pytest.mark.slow
def test_a_frozen_encoder_serves_another_task_and_the_run_resumes_without_its_source(straight, tmp_path):
    source = shutil.copy(straight / "snapshot.pt", tmp_path)
    settings = [f"init_from={source}", "init_parts=[encoder]", "freeze=[encoder]", "task=reacher_easy"]
    unbroken = run(tmp_path / "a", *settings)
    assert same(unbroken, straight, "encoder") and snapshot(unbroken)["agent"]["encoder_opt.steps"] == 0
    run(tmp_path / "b", *settings, "num_train_frames=60")
    (tmp_path / "snapshot.pt").unlink()
    assert_same_run(unbroken, resume(tmp_path / "b", "num_train_frames=160"))


@pytest.mark.slow
def test_upstreams_snapshot_is_a_source(reference, tmp_path):
    source = drqv2.load_policy(reference / "upstream_run")
    sizes = [
        f"feature_dim={source.config.feature_dim}",
        f"agent.hidden_dim={source.config.agent['hidden_dim']}",
    ]
    run(tmp_path, f"init_from={source.path}", "image_size=84", "action_repeat=4", *sizes, *UNTRAINED)
    assert torch.equal(
        snapshot(tmp_path)["agent"]["actor.policy.4.weight"], source.agent.actor.policy[4].weight
    )


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["task=reacher_easy"], r"actor.policy.4.weight is \(1, 16\) in .* and \(2, 16\) in this run"),
        (["init_parts=[decoder]"], "init_parts names decoder, but the agent's parts are encoder, actor"),
        (["freeze=[decoder]"], "freeze names decoder"),
        (["freeze=[critic_target]"], "critic_target, which no gradient moves"),
        (["agent=drm", "+agent.foo=1"], "no setting agent.foo"),
        (["init_from=null", "init_parts=[encoder]"], "init_parts.* has no effect"),
        (["init_from=nowhere.pt"], "nowhere.pt: No such file"),
    ],
)
@pytest.mark.slow
def test_what_does_not_fit_is_named_before_a_folder_is_made(straight, tmp_path, overrides, cause):
    with pytest.raises(UserError, match=cause):
        drqv2.train(*TINY, f"init_from={straight}", *overrides, run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
