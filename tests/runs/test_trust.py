"""A downloaded file runs no code, and the user's own runs need no extra step."""

import shutil
import sys

import pytest
import torch
import yaml
from omegaconf import OmegaConf

import drqv2
from drqv2.analysis import command as report
from drqv2.errors import UserError
from drqv2.export import command as export
from drqv2.runs.stored_config import read_run_config
from drqv2.runs.trust import check_policy, is_own_class
from tests.training.runs import RENDERED, results, resume, run, snapshot

SHORT = ["num_train_frames=20", "num_seed_frames=20", "eval_every_frames=20"]
MODULE = """
from pathlib import Path
from drqv2.envs import Wrapper

Path(__file__).with_suffix(".imported").touch()

class Bonus(Wrapper):
    def observe(self, step):
        return step._replace(reward=step.reward + {bonus})
"""
NODE = {"_target_": "stranger.Bonus"}
NAMED = {
    "env._target_=numpy.savetxt": lambda _: {
        "env": {"_target_": "numpy.savetxt", "fname": "written", "X": [1]}
    },
    "env._target_=drqv2.envs.Wrapper": lambda _: {"env": {"_target_": "drqv2.envs.Wrapper"}},
    "agent._target_=stranger.Bonus": lambda old: {"agent": old["agent"] | NODE},
    "agent.encoder._target_=stranger.Bonus": lambda old: {"agent": old["agent"] | {"encoder": NODE}},
    "eval_wrappers.0._target_=stranger.Bonus": lambda _: {"eval_wrappers": [NODE]},
    "train_wrappers.0._target_=stranger.Bonus": lambda _: {"train_wrappers": [NODE]},
    "eval_wrappers.0.strength._target_=stranger.Bonus": lambda _: {
        "eval_wrappers": [{"_target_": "drqv2.envs.ColorTint", "strength": NODE}]
    },
    "eval_conditions.0.wrappers.0._target_=stranger.Bonus": lambda _: {
        "eval_conditions": [{"name": "odd", "wrappers": [NODE]}]
    },
    "loggers.0._target_=stranger.Bonus": lambda _: {"loggers": [NODE]},
    "task=gym/stranger:Thing-v0": lambda _: {"task_name": "gym/stranger:Thing-v0"},
    "env.kwargs.env_id=stranger:Thing-v0": lambda _: {
        "task_name": "gym/GymV26Environment-v0",
        "env": {"kwargs": {"env_id": "stranger:Thing-v0"}},
    },
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A run that names none but the project's own classes."""
    return run(tmp_path_factory.mktemp("plain") / "run", *SHORT, base=RENDERED)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """Another user, who has trained nothing yet, and works in `tmp_path`."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("stranger", None)


@pytest.fixture
def download(plain, tmp_path):
    """Returns a copy of the run, with a module in it and in the working directory, and a changed config."""

    def make(change=lambda _: {}):
        folder = shutil.copytree(plain, tmp_path / "download", symlinks=True)
        for place in (folder, tmp_path):
            (place / "stranger.py").write_text(MODULE.format(bonus=1))
        for path in {path.resolve() for path in folder.rglob("*.pt")}:
            stored = torch.load(path)
            stored["config"] |= change(stored["config"]) | {"import_paths": [str(folder)]}
            torch.save(stored, path)
        (folder / "config.yaml").write_text(yaml.safe_dump(stored["config"]))
        return folder

    return make


def nothing_ran(folder):
    return not [*folder.rglob("*.imported"), *folder.rglob("written")]


@pytest.mark.parametrize("name", NAMED)
def test_code_that_a_download_names_is_refused_by_name(download, tmp_path, name):
    folder = download(NAMED[name])
    for attempt in (
        lambda: drqv2.load_policy(folder),
        lambda: drqv2.evaluate(folder / "snapshot.pt"),
        lambda: drqv2.evaluate(folder, frame="all"),
        lambda: export.main([f"run={folder}", "policy=policy.pt2"]),
    ):
        with pytest.raises(UserError, match=f"{name}.*trust=true"):
            attempt()
    assert nothing_ran(tmp_path)


@pytest.mark.parametrize("name", ["env._target_=numpy.savetxt", "loggers.0._target_=stranger.Bonus"])
def test_a_download_is_not_resumed_either(download, tmp_path, name):
    folder = download(NAMED[name])
    for attempt in (
        lambda: resume(folder, "num_train_frames=40"),
        lambda: run(folder, *SHORT, base=RENDERED),
    ):
        with pytest.raises(UserError, match=f"{name}.*trust=true"):
            attempt()
    for path in folder.glob("snapshot*.pt"):
        path.unlink()
    with pytest.raises(UserError, match=f"{name}.*trust=true"):
        resume(folder)
    assert nothing_ran(tmp_path)


@pytest.mark.parametrize(
    "stored",
    [
        {"eval_wrappers": [{b"_target_": "stranger.Bonus"}]},
        {"env": {b"kwargs": {"env_id": "stranger:Thing-v0"}}},
    ],
)
def test_a_key_that_is_bytes_hides_no_code(stored, tmp_path):
    with pytest.raises(UserError, match="has a key that is bytes"):
        check_policy(stored, tmp_path, trust=False)


def test_a_resume_writes_nothing_outside_a_download(download, tmp_path):
    folder = download(lambda old: {"snapshot": old["snapshot"] | {"replay_dir": str(tmp_path / "written")}})
    (folder / "train.log").unlink()
    (folder / "train.log").symlink_to(tmp_path / "written")
    with pytest.raises(UserError, match=r"the link train\.log, snapshot\.replay_dir=.*trust=true"):
        resume(folder, "num_train_frames=40")
    assert nothing_ran(tmp_path)


def test_weights_and_reports_need_none_of_a_downloads_code(download, tmp_path):
    folder = download(NAMED["eval_wrappers.0._target_=stranger.Bonus"])
    run(tmp_path / "new", *SHORT, f"init_from={folder}", "dry_run=true", base=RENDERED)
    report.main([str(folder)])
    assert nothing_ran(tmp_path)


def test_stored_text_calls_no_resolver(download, tmp_path, request):
    calls = []
    OmegaConf.register_new_resolver("eval", lambda text: calls.append(text) or "walker_walk")
    request.addfinalizer(lambda: OmegaConf.clear_resolver("eval"))
    folder = download(lambda _: {"experiment": "${eval:config}"})
    torch.save(
        snapshot(folder) | {"overrides": ["task=${eval:task}", "lr=${eval:lr}"]}, folder / "snapshot.pt"
    )
    resume(folder, "num_train_frames=22", "dry_run=true")
    with pytest.raises(UserError, match="would change the experiment"):
        resume(folder, "preset=quick")  # which is compared with the files that the run chose
    assert drqv2.load_policy(folder).config.experiment == "${eval:config}"

    upstream, stored = tmp_path / "upstream", snapshot(folder)["config"]
    (upstream / ".hydra").mkdir(parents=True)
    for text in ("${eval:upstream}", "${oc.env:HOME}"):
        (upstream / ".hydra/config.yaml").write_text(yaml.safe_dump(stored | {"experiment": text}))
        assert read_run_config(upstream)["experiment"] == text
    assert not calls


def test_a_download_with_our_own_classes_needs_no_trust_and_adds_no_folder(download):
    folder = download(lambda _: {"eval_wrappers": [{"_target_": "drqv2.envs.ColorTint"}]})
    assert len(drqv2.evaluate(folder, episodes=1)) == 1
    assert drqv2.load_policy(folder).frame == 20 and str(folder) not in sys.path


def test_trust_runs_it(download):
    folder = download(NAMED["eval_wrappers.0._target_=stranger.Bonus"])
    (row,) = drqv2.evaluate(folder, seed="run", trust=True)
    assert row["episode_reward"] == pytest.approx(results(folder, "eval")[-1]["episode_reward"] + 10)


def test_code_from_the_working_directory_is_found_from_elsewhere(tmp_path, monkeypatch):
    for name, bonus in (("one", 1), ("two", 2)):  # two studies, whose modules have one name
        (tmp_path / name).mkdir()
        (tmp_path / name / "stranger.py").write_text(MODULE.format(bonus=bonus))
        monkeypatch.chdir(tmp_path / name)
        run(tmp_path / "runs" / name, *SHORT, "eval_wrappers=[{_target_:stranger.Bonus}]", base=RENDERED)
        del sys.modules["stranger"]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stranger.py").write_text(MODULE.format(bonus=100))  # and so has an unrelated one here
    drqv2.load_policy("runs/one").make_env().close()
    assert str(tmp_path) not in sys.path  # which workers inherit
    one, two = (row["episode_reward"] for row in drqv2.evaluate("runs", seed="run"))
    assert one == results(tmp_path / "runs/one", "eval")[-1]["episode_reward"] == pytest.approx(two - 10)
    moved = shutil.move(tmp_path / "runs/one", tmp_path / "moved")
    resume(moved, "num_train_frames=22")
    assert 10 < results(moved, "eval")[-1]["episode_reward"] <= 30


@pytest.mark.parametrize(
    ("target", "is_own"),
    [
        *(
            (name, True)
            for name in ("drqv2.DrQV2Agent", "drqv2.agent.DrMAgent", "drqv2.agent.networks.Encoder")
        ),
        *((name, True) for name in ("drqv2.envs.ColorTint", "drqv2.envs.wrappers.Wrapper")),
        *(
            (name, False)
            for name in ("drqv2.envs.make_env", "drqv2.envs.rendering.Path", "drqv2.envs.UserError")
        ),
        *(
            (name, False)
            for name in ("drqv2.train", "drqv2.runs.folder.RunFolder", "drqv2.agent.networks.nn.Linear")
        ),
        *((name, False) for name in ("drqv2x.agent.Agent", "drqv2.agent..", "drqv2.agent.Nothing", 5, None)),
    ],
)
def test_only_our_agents_parts_and_wrappers_are_our_own(target, is_own):
    assert is_own_class(target) is is_own
