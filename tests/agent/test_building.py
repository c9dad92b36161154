"""Each shipped agent, built from its settings as the trainer builds it."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from drqv2.build.agent import checked_agent, make_learner
from drqv2.config import CONFIG_DIR, Config, compose
from drqv2.errors import UserError
from drqv2.resources.hardware import Hardware
from tests.training.runs import TINY, assert_same_run, resume, run, snapshot

AGENTS = sorted(path.stem for path in CONFIG_DIR.glob("agent/*.yaml"))


def config_of(*overrides):
    return Config.from_values(compose([*TINY, *overrides]))


def learner(*overrides):
    config = config_of(*overrides)
    return make_learner(config, Hardware.find(config))


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_a_good_policy_is_kept_from_the_first_step(straight, name):
    agent = learner(
        f"agent={name}", f"init_from='{straight}'", "stddev_schedule=0.02", "agent.num_expl_steps=0"
    )
    assert agent.actor.trunk[0].weight.equal(snapshot(straight)["agent"]["actor.trunk.0.weight"])
    obs = np.zeros((9, 16, 16), np.uint8)
    torch.manual_seed(0)
    noise = [
        agent.act(obs, step, eval_mode=False) - agent.act(obs, step, eval_mode=True) for step in range(30)
    ]
    assert np.std(noise) == pytest.approx(0.02, rel=0.4)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("agent=drm +agent.dormant_tmp=3", "no setting agent.dormant_tmp; try agent.dormant_temp"),
        ("agent=drm agent.expectile=2", "agent.expectile must be"),
        ("agent=drqbc agent.bc_weight=-1", "agent.bc_weight must be"),
        ("agent=sada +agent.bc_weight=1", "no setting agent.bc_weight"),
        ("+agent.obs_shape=[9,8,8]", "agent.obs_shape follows from the task"),
        ("+agent.encoder.chanels=8", "try agent.encoder.channels"),
        ("agent=svea agent.overlay_images=photos", "only if agent.strong_augmentation has overlay"),
        ("agent=svea agent.strong_augmentation=overlay agent.overlay_images=absent", "absent does not exist"),
    ],
)
def test_an_agent_refuses_its_own_bad_keys_before_training(overrides, message):
    with pytest.raises(UserError, match=message):
        checked_agent(config_of(*overrides.split()), check_init=True)


@pytest.mark.slow
def test_sada_resumes_exactly_without_its_folder_of_overlays(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for level in (10, 200):
        Image.new("RGB", (40, 30), (level,) * 3).save(photos / f"{level}.png")
    settings = ["agent=sada", "agent.strong_augmentation=[conv,overlay]", f"agent.overlay_images='{photos}'"]
    unbroken = run(tmp_path / "a", *settings, "num_train_frames=80")
    assert snapshot(unbroken)["agent"]["strong_augmentation.overlay.photos"].unique().tolist() == [10, 200]
    run(tmp_path / "b", *settings, "num_train_frames=60")
    shutil.rmtree(photos)
    assert_same_run(unbroken, resume(tmp_path / "b", "num_train_frames=80"))


def test_an_unreadable_overlay_is_refused_by_a_dry_run(tmp_path):
    (tmp_path / "torn.png").write_bytes(b"not an image")
    settings = "agent=svea", "agent.strong_augmentation=overlay", f"agent.overlay_images='{tmp_path}'"
    with pytest.raises(UserError, match=r"cannot read the background .*torn\.png"):
        run(tmp_path / "run", *settings, "dry_run=true")


def test_a_package_that_an_encoder_needs_is_not_taken_for_its_own_module(tmp_path):
    (tmp_path / "needy.py").write_text("import a_missing_package")
    settings = f"import_paths=['{tmp_path}']", "dry_run=true"
    with pytest.raises(UserError, match=r"a_missing_package.*install the package"):
        run(tmp_path / "run", *settings, "agent.encoder._target_=needy.Encoder")
    with pytest.raises(UserError, match="add its folder to import_paths"):
        run(tmp_path / "run", *settings, "agent.encoder._target_=absent.Encoder")
