"""Which weights `init_from` takes, and which it refuses, without training."""

import shutil
from functools import cache

import pytest
import torch

from drqv2.build.agent import make_agent
from drqv2.config import Config, compose
from drqv2.errors import UserError
from drqv2.runs import saved
from drqv2.runs.weights import load_initial_weights
from tests.runs.upstream import written
from tests.training.runs import TINY, snapshot

NETWORKS = ("encoder", "actor", "critic", "critic_target")
tiny = cache(lambda: compose(TINY))


def start(source, **settings):
    config = Config.from_values(tiny() | {"init_from": str(source)} | settings)
    agent = make_agent(config, "cpu")
    return agent, load_initial_weights(agent, config)


def marks(source, **settings):
    """The step at which each part that is loaded was written by `killed`."""
    agent, parts = start(source, **settings)
    return {name: next(getattr(agent, name).parameters()).flatten()[0].item() for name in parts}


@pytest.fixture
def killed(straight, tmp_path):
    """Makes a run with a snapshot and policies of these steps, at which every weight is the step."""

    def write(snapshots, policies):
        (tmp_path / "policies").mkdir()
        names = [*("snapshot.pt", "snapshot.previous.pt")[: len(snapshots)]]
        names += [f"policies/{2 * step}.pt" for step in policies]
        for name, step in zip(names, [*snapshots, *policies], strict=True):
            stored = snapshot(straight, "policies/final.pt" if "/" in name else "snapshot.pt")
            stored["progress"] |= {"step": step, "frame": 2 * step}
            for state in stored["policy"].values() if "/" in name else [stored["agent"]]:
                for weight in filter(torch.is_tensor, state.values()):
                    weight.fill_(step)
            saved.save(tmp_path / name, stored["kind"], stored)
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("snapshots", "policies", "expected"),
    [
        ([0], [0, 150], [150, 150, 0, 0]),
        ([200, 100], [150], [200, 200, 200, 200]),
        ([100], [450, 5000], [5000, 5000, 100, 100]),
        ([], [150], [150, 150]),
    ],
)
def test_each_part_is_the_newest_that_the_run_has(killed, snapshots, policies, expected):
    assert marks(killed(snapshots, policies)) == dict(zip(NETWORKS, expected, strict=False))


def test_a_file_gives_only_its_own_and_the_critic_brings_its_target(killed):
    run = killed([100], [50, 150])
    assert marks(run / "snapshot.pt") == dict.fromkeys(NETWORKS, 100)
    assert marks(run / "policies/100.pt") == {"encoder": 50, "actor": 50}
    assert marks(run, init_parts=["critic"]) == {"critic": 100, "critic_target": 100}


def test_a_damaged_file_gives_way_to_the_one_before_it_with_a_warning(killed, caplog):
    run = killed([200, 100], [150, 250])
    for name in ("snapshot.pt", "policies/500.pt"):
        (run / name).write_bytes((run / name).read_bytes()[:-100])
    assert marks(run) == dict(zip(NETWORKS, [150, 150, 100, 100], strict=True))
    assert "snapshot.pt" in caplog.text and "500.pt" in caplog.text


@pytest.mark.parametrize(
    ("key", "value", "theirs", "free_parts"),
    [
        ("action_repeat", 4, "action_repeat=2", ["encoder"]),
        ("camera", 1, "camera=0", ["encoder"]),
        ("image_size", 15, "image_size=16", ["encoder"]),  # the shapes are the same
        ("discount", 0.9, "discount=0.99", ["encoder", "actor"]),
        ("task_name", "pendulum_swingup", "task=cartpole_balance", ["encoder"]),
    ],
)
def test_another_convention_is_refused_for_the_parts_that_it_matters_to(
    straight, caplog, key, value, theirs, free_parts
):
    group = key.removesuffix("_name")
    with pytest.raises(UserError, match=rf"trained with {theirs}, .*allow_mismatch=\[{group}\]"):
        start(straight, **{key: value})
    assert start(straight, **{key: value}, allow_mismatch=[group])[1] == list(NETWORKS)
    assert start(straight, **{key: value}, init_parts=free_parts)[1] == free_parts
    assert caplog.text.count(f"was trained with {theirs}") == 2


def test_cameras_are_not_taken_for_a_stack(straight):
    with pytest.raises(UserError, match="trained with frame_stack=3"):
        start(straight, frame_stack=1, camera=[0, 1, 0], init_parts=["encoder"])


def test_a_policy_from_a_camera_that_stood_still_is_refused(straight, tmp_path):
    stored, task = snapshot(straight), {"task_name": "gym/Hopper-v5"}
    del stored["config"]["old_images"]
    saved.save(tmp_path / "old.pt", saved.SNAPSHOT, stored | {"config": stored["config"] | task})
    config = Config.from_values(tiny() | task | {"init_from": str(tmp_path / "old.pt")})
    with pytest.raises(UserError, match=r"camera_id=-1, .*allow_mismatch=\[env\]"):
        load_initial_weights(start(straight)[0], config)


def test_another_task_of_the_same_body_is_only_noted(straight, caplog):
    assert start(straight, task_name="cartpole_swingup")[1] == list(NETWORKS)
    assert "was trained with task=cartpole_balance" in caplog.text


def test_shapes_that_differ_name_the_settings_that_would_match(straight, tmp_path):
    wider = {"agent": tiny()["agent"] | {"hidden_dim": 32, "feature_dim": 4}, "frame_stack": 2}
    upstream = written.write_run(tmp_path / "old", written.make_agent())
    for source in (straight, upstream):
        with pytest.raises(UserError, match=r"frame_stack=3 .*feature_dim=8 .*would match") as refusal:
            start(source, **wider)
        assert "agent.hidden_dim=16" in str(refusal.value)
    with pytest.raises(UserError, match="trained with action_repeat=2"):
        start(upstream, action_repeat=1)
    shutil.rmtree(upstream / ".hydra")
    with pytest.raises(UserError, match=r"frame_stack=3 .*agent.hidden_dim=16.* would match"):
        start(upstream, **wider)


def test_upstreams_actor_without_its_config_is_refused_until_allowed(tmp_path):
    upstream = written.write_run(tmp_path / "old", written.make_agent())
    shutil.rmtree(upstream / ".hydra")
    with pytest.raises(UserError, match=r"action_repeat is unknown.*allow_mismatch=\[action_repeat\]"):
        start(upstream)
    assert start(upstream, allow_mismatch=["action_repeat"])[1] == list(NETWORKS)
    assert start(upstream, init_parts=["encoder"])[1] == ["encoder"]
