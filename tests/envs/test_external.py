import re
import subprocess
import sys
from contextlib import closing
from functools import partial

import numpy as np
import pytest

import drqv2
from drqv2 import cli
from drqv2.analysis.command import load_study, write_report
from drqv2.build.planning import measure
from drqv2.config import Config, compose
from drqv2.envs import make_env
from drqv2.errors import UserError
from drqv2.runs.status import read_status
from drqv2.sweeps.status import main as status
from tests.envs import external_parts as parts
from tests.training.runs import PARTS, RENDERED, ROOT, assert_same_run, results, snapshot

BASE = [each for each in RENDERED if "episode_frames" not in each]
TOY = [*BASE, "episode_frames=null", "+env._target_=tests.envs.external_parts.Toy"]
RICH = [*TOY, "camera=[a,b]", "proprio=true", "num_eval_episodes=5", "snapshot.best_by=success"]


def made(factory, **options):
    return closing(
        make_env("", factory=factory, **{"seed": 1, "action_repeat": 2, "image_size": 16} | options)
    )


def episode(env, *actions):
    steps = [env.reset()]
    while not steps[-1].last:
        steps.append(env.step(np.full(env.action_shape, actions[min(len(steps), len(actions)) - 1])))
    return steps[1:]


@pytest.mark.parametrize("factory", [partial(parts.Toy, 4, terminates=False), parts.DmToy, parts.OwnToy])
def test_every_kind_is_rescaled_repeated_resized_and_cut_off_without_terminating(factory):
    with made(factory) as env:
        steps = episode(env, -1, 0.5)
        assert [step[1:4] for step in steps] == [(0, 1, False), (15, 1, True)]
        assert (env.episode_frames, steps[0].frame.shape, env.render(32).shape) == (
            4,
            (16, 16, 3),
            (32, 32, 3),
        )


def test_termination_stops_the_bootstrap_even_after_one_step():
    with made(parts.Toy, action_repeat=1) as env:
        episodes = [episode(env, 0) for _ in range(40)]
    assert {(len(steps), steps[-1].discount) for steps in episodes} == {
        (6, 1),
        *((n, 0) for n in range(1, 7)),
    }


@pytest.mark.parametrize(("key", "expected"), [("success", 1), ("is_success", 0)])
def test_success_counts_if_it_ever_was_and_is_success_at_the_end(key, expected):
    with made(partial(parts.Toy, terminates=False, key=key)) as env:
        assert episode(env, 1, -1)[-1].extras["success"] == expected


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ([*TOY, "+env.actions=discrete"], "Discrete.*continuous"),
        ([*TOY, "+env.actions=unbounded"], "unbounded"),
        ([*TOY, "+env.fault=blind"], "no image"),
        ([*TOY, "+env.limit=null"], "no time limit.*episode_frames="),
        ([*TOY, "+env.fault=growing"], r"changed from \(20, 20, 3\) to \(22, 22, 3\)"),
        ([*TOY, "+env.fault=truncating", "+env.limit=20"], "no time limit.*episode_frames="),
        ([*TOY, "+env.fault=old"], "step does not return 5 values"),
        ([*TOY, "+env.fault=stacked"], "looks like a stack"),
        ([*TOY, "+env.colour=red"], "colour"),
        (["+env._target_=tests.envs.external_parts.suite_task"], "missing a required argument: 'domain'"),
        ([*TOY, "camera=c"], r"'c'.*\['a', 'b'\]"),
        ([*TOY, "proprio=[knee]"], "'knee'.*joints.angle"),
        (["task=gym/Nowhere-v1"], "cannot make Nowhere-v1"),
        (["task=gym/CartPole-v1"], "Discrete"),
        (["task=Pendulum-v1"], "task=gym/Pendulum-v1"),
        (["task=gym/Pendulum-v1", "env.kwargs.mass=3"], "mass"),
        (["env.kwargs.g=3"], "env.kwargs is for"),
        (["+env._target_=os.system", "+env.command=true"], "does not name a function that makes"),
        (
            ["preset=smoke", "snapshot.best_by=success", f"train_wrappers=[{{_target_:{PARTS}.Sketch}}]"],
            "reports no success",
        ),
    ],
)
@pytest.mark.slow
def test_what_cannot_be_trained_on_gets_one_line(overrides, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="1"):
        cli.check(overrides)
    errors = [line for line in capsys.readouterr().err.splitlines() if not line.startswith("warning")]
    assert len(errors) == 1 and re.search(cause, errors[0]) and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_check_tries_an_environment_and_saves_what_the_agent_sees(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="0"):
        cli.check(RICH)
    printed = capsys.readouterr().out
    assert printed.count(" agree ") == 4 and "(18, 16, 16) and 3 float32" in printed
    assert "at 1,536 bytes an image, sized from a sample" in printed  # noise does not compress
    assert (tmp_path / "check.png").exists()


def test_the_plan_counts_what_the_simulator_takes():
    config = Config.from_values(compose([*TOY, "+env.fault=heavy"]))
    assert measure(config).measured["env"]["memory_bytes"][0] == pytest.approx(1e8, rel=0.3)


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    return drqv2.train(*RICH, run_dir=tmp_path_factory.mktemp("rich")).folder


@pytest.mark.slow
def test_views_and_proprio_have_the_same_bits_on_the_fast_path_and_through_a_resume(rich, tmp_path):
    fast = [each for each in RICH if "num_workers" not in each] + ["replay.device_cache=true", "capture=true"]
    drqv2.train(*fast, run_dir=tmp_path, on_eval=lambda row: row["frame"] == 120)
    assert snapshot(tmp_path)["progress"]["frame"] > 0
    drqv2.train(*fast, run_dir=tmp_path)
    assert_same_run(rich, tmp_path)
    assert "eagerly" not in (tmp_path / "train.log").read_text()
    assert snapshot(rich)["agent"]["actor.policy.0.weight"].shape[1] == 8 + 3


@pytest.mark.slow
def test_success_reaches_the_logs_the_status_the_scores_and_the_report(rich, tmp_path, capsys):
    evaluations = results(rich, "eval")
    assert {row["success"] for row in results(rich, "train")} == {0, 1}
    best = max(evaluations, key=lambda row: (row["success"], row["episode_reward"]))
    rows = drqv2.evaluate(rich, frame="best", seed="run")
    assert (rows[0]["frame"], np.mean([row["success"] for row in rows])) == (best["frame"], best["success"])
    assert (rich / "policies/best.pt").resolve().stem == str(rows[0]["frame"])
    status([str(rich)])
    assert f"{evaluations[-1]['success']:.0%}" in capsys.readouterr().out.splitlines()[-2]
    study = load_study([rich])
    assert study.aggregates[study.groups[0]]["mean"].value == 1000 * evaluations[-1]["success"]
    assert "Success rate on env/tests.envs" in write_report(study, [], tmp_path).read_text()


@pytest.mark.slow
def test_success_that_is_mentioned_only_when_true_has_zeros_too(tmp_path):
    rows = drqv2.train(*TOY, "+env.fault=modest", "snapshot.best_by=success", run_dir=tmp_path).train_rows
    assert {row.get("success") for row in rows[len(rows) // 2 :]} == {0, 1}


@pytest.mark.slow
def test_a_factory_that_uses_dm_control_leaves_logging_alone():
    script = (
        "import logging; from drqv2.build.environment import Config, make_environment; "
        "from drqv2.config import compose; "
        "values = compose(['+env.domain=pendulum', '+env._target_=tests.envs.external_parts.suite_task']); "
        "make_environment(Config.from_values(values), for_training=True).reset(); "
        "assert not logging.root.handlers"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


@pytest.mark.slow
def test_an_environment_that_does_not_repeat_resumes_and_says_so(tmp_path, caplog):
    drqv2.train(*TOY, "+env.fault=unseeded", run_dir=tmp_path, on_eval=lambda row: row["frame"] == 120)
    assert drqv2.train(f"resume={tmp_path}").state == "done"
    assert read_status(tmp_path)["exact"] is False and "the resume is not exact" in caplog.text


@pytest.mark.parametrize(
    "environment",
    [
        ["task=gym/InvertedPendulum-v5", "env.kwargs.reset_noise_scale=0.02"],
        ["task=gym/gymnasium_robotics:FetchReach-v4", "proprio=[observation,desired_goal]"],
        ["+env._target_=tests.envs.external_parts.pendulum"],
        ["task=cartpole_balance", "camera=[0,1]", "proprio=[velocity]"],
    ],
    ids=["gym", "fetch", "factory", "control"],
)
@pytest.mark.slow
def test_real_simulators_resume_exactly_beside_their_evaluations(environment, tmp_path):
    short = ["episode_frames=8", "num_seed_frames=16", "num_train_frames=40", "eval_every_frames=28"]
    quick = [f"{key}_wrappers=[{{_target_:{parts.__name__}.NoShadows}}]" for key in ("train", "eval")]
    settings = [*BASE, *short, *quick, "snapshot.every_frames=8", *environment]
    drqv2.train(*settings, run_dir=tmp_path / "a")
    drqv2.train(*settings, "overlap_env=false", run_dir=tmp_path / "b", on_eval=lambda row: row["frame"])
    drqv2.train(f"resume={tmp_path / 'b'}")
    assert_same_run(tmp_path / "a", tmp_path / "b")


@pytest.mark.slow
def test_each_camera_is_the_view_that_it_would_be_alone():
    def first_step(task="walker_walk", **options):
        with closing(make_env(task, seed=1, action_repeat=1, image_size=16, **options)) as env:
            return env.reset()

    both = first_step(camera=[0, 1], proprio=True)
    assert np.array_equal(both.frame, np.dstack([first_step(camera=camera).frame for camera in (0, 1)]))
    assert (
        both.extras["proprio"].shape == (24,)
        and first_step("reach_duplo", proprio=True).extras["proprio"].size > 20
    )


def test_an_agent_that_cannot_take_proprio_is_refused_by_name(tmp_path):
    with pytest.raises(UserError, match="proprio needs an agent that takes proprio_dim"):
        drqv2.train(*RICH, "camera=a", "agent._target_=tests.training.parts.Released", run_dir=tmp_path)
