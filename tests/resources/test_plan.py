import re
from dataclasses import replace

import pytest
import torch

from drqv2.build.planning import plan_run
from drqv2.config import Config, compose
from drqv2.envs import PAPER_TASKS, Renderer
from drqv2.errors import UserError
from drqv2.resources.fit import check_disk, check_memory
from drqv2.resources.hardware import Hardware
from replay.system.limits import MemoryLimit


def planned(*overrides, device="cpu", cpus=2, card=0):
    config = Config.from_values(compose(overrides))
    hardware = replace(Hardware.assuming(config, torch.device(device), cpus), card_bytes=card)
    return plan_run(config, hardware), config, hardware


def check(limit, *overrides):
    check_memory(planned(*overrides)[0], MemoryLimit(int(limit), int(limit), "the cgroup"))


@pytest.mark.parametrize("task", PAPER_TASKS)
def test_a_million_transitions_of_every_task_fit_16_gb(task):
    plan, *_ = planned(
        f"task={task}", "num_train_frames=3e6", "replay_buffer_size=1e6", device="cuda", cpus=8
    )
    assert plan.layout.settings.capacity == 1_000_000
    assert plan.memory["replay"] <= (2e9 if task.startswith(("cartpole", "reacher")) else 10e9)
    assert plan.total < 15e9


def test_no_more_is_reserved_than_the_run_can_produce():
    assert planned("num_train_frames=20000")[0].layout.settings.capacity == 10_000
    assert planned("num_train_frames=null")[0].layout.settings.capacity == 1_000_000


@pytest.mark.parametrize(
    ("override", "frame_bytes"),
    [
        ("camera=1", 21_168),
        ("image_size=64", 12_288),
        ("task_name=point_mass_easy", 21_168),
        ("train_wrappers=[{_target_:drqv2.envs.ColorTint}]", 21_168),
    ],
)
@pytest.mark.slow
def test_any_other_environment_is_budgeted_from_a_sample_or_as_raw(override, frame_bytes):
    sampled = planned(override)[0]
    assert sampled.spec.is_sampled and 1000 < sampled.image_bytes < 0.9 * frame_bytes
    assert sampled.layout.arena_bytes == pytest.approx(sampled.layout.rows * sampled.image_bytes, rel=0.01)
    for raw in ("replay.codec=raw", "replay_buffer_size=10000"):  # a small buffer is not worth a trial
        layout = planned(override, raw)[0].layout
        assert layout.arena_bytes == layout.rows * frame_bytes
    assert planned(override, "replay.memory_gb=3")[0].memory["replay"] == 3e9


@pytest.mark.parametrize(("limit", "cures"), [(16e9, 3), (6e9, 2), (1.8e9, 1)])
@pytest.mark.slow
def test_a_run_that_cannot_fit_is_refused_with_overrides_that_do(limit, cures):
    with pytest.raises(UserError, match=rf"needs 2\d\.\d\d GB .* cgroup has {limit / 1e9:.2f} GB") as error:
        check(limit, "replay.codec=raw")
    offered = str(error.value).partition("it would fit with ")[2].split(" or ")
    assert len(offered) == cures
    for cure in offered:
        check(limit, "replay.codec=raw", *cure.partition(" (")[0].split())


def test_the_plan_says_how_many_transitions_fit_and_what_holds_them_all():
    def described(*overrides):
        return planned("task=quadruped_walk", *overrides)[0].describe(MemoryLimit(10**11, 10**11, "it"))

    held, advice = re.search(
        r"about ([\d,]+) of 1,000,000 .*; (\S+) holds", described("replay.memory_gb=2")
    ).groups()
    assert 190_000 < int(held.replace(",", "")) < 220_000
    assert "GB  1,000,000 transitions, compressed\n" in described(advice)


@pytest.mark.parametrize(
    ("setting", "card", "cached"),
    [("auto", 40e9, True), ("auto", 24e9, False), ("false", 80e9, False), ("true", 24e9, True)],
)
def test_the_cache_is_taken_when_it_fits_beside_the_update(setting, card, cached):
    plan = planned(f"replay.device_cache={setting}", device="cuda", cpus=8, card=card)[0]
    assert (plan.device_cache, plan.layout.settings.num_workers) == (cached, 0 if cached else 5)
    assert plan.card.get("device cache", 0) == pytest.approx(21.25e9 * cached, rel=0.01)
    assert plan.memory.get("device cache", 0) < 0.02e9


def test_a_cache_that_cannot_fit_is_refused_with_the_way_out():
    with pytest.raises(UserError, match=r"12.00 GB of the card; it would fit with replay.device_cache=false"):
        plan = planned("replay.device_cache=true", device="cuda")[0]
        check_memory(plan, MemoryLimit(10**11, 10**11, "it"), 12 * 10**9)
    with pytest.raises(UserError, match="it would fit with") as error:
        check(16e9, "replay.device_cache=true")
    check(16e9, *str(error.value).partition("it would fit with ")[2].split(" or ")[0].split())


def test_a_disk_too_small_for_the_buffer_is_refused(tmp_path):
    plan, config, _ = planned(
        f"replay.dir={tmp_path}/new", "num_train_frames=null", "replay_buffer_size=1e12"
    )
    with pytest.raises(UserError, match=r"replay.dir needs .* GB free"):
        check_disk(plan, config, tmp_path)


@pytest.mark.parametrize(
    ("overrides", "device", "cpus", "expected"),
    [
        ([], "cpu", 8, (8, 0, 4, "fp32")),
        (["threads=6"], "cpu", 8, (6, 2, 4, "fp32")),
        (["eval_workers=3"], "cpu", 2, (2, 3, 1, "fp32")),
        ([], "cuda", 8, (8, 2, 5, "tf32")),
        ([], "cuda", 32, (32, 5, 16, "tf32")),
        ([], "cuda", 2, (2, 0, 1, "tf32")),
        (["preset=debug", "precision=fp32"], "cuda", 8, (8, 0, 0, "fp32")),
    ],
)
def test_auto_settings_follow_the_cores_and_the_device(overrides, device, cpus, expected):
    hardware = planned(*overrides, device=device, cpus=cpus)[2]
    assert (hardware.threads, hardware.eval_workers, hardware.replay_workers, hardware.precision) == expected


def test_software_rendering_beside_a_gpu_is_a_warning_and_in_a_gpu_job_an_error(monkeypatch, caplog):
    monkeypatch.setattr(Hardware, "renderer", Renderer("egl", "llvmpipe", software=True))
    planned(device="cpu")[2].check_renderer(require_gpu=False)
    assert not caplog.messages
    hardware = planned(device="cuda")[2]
    hardware.check_renderer(require_gpu=False)
    assert "rendering is in software (llvmpipe)" in caplog.text
    with pytest.raises(UserError, match="rendering is in software"):
        hardware.check_renderer(require_gpu=True)


@pytest.mark.slow
def test_a_users_encoder_is_planned_with_real_tensors(tmp_path, monkeypatch):
    (tmp_path / "reads_its_tensors.py").write_text(
        "import torch, drqv2.agent\n"
        "MEAN = torch.tensor([0.5])\n"
        "class Encoder(drqv2.agent.Encoder):\n"
        "    def __init__(self, obs_shape):\n"
        "        super().__init__(obs_shape)\n"
        "        self.mean = MEAN.item()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    theirs = planned("preset=smoke", "agent.encoder._target_=reads_its_tensors.Encoder")[0]
    assert theirs.memory == planned("preset=smoke")[0].memory
