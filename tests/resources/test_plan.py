import re
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from drqv2.agent import Encoder
from drqv2.build.planning import plan_run
from drqv2.config import Config, compose
from drqv2.envs import PAPER_TASKS, Renderer
from drqv2.errors import UserError
from drqv2.resources.activations import activation_bytes
from drqv2.resources.fit import check_disk, check_memory
from drqv2.resources.hardware import Hardware
from drqv2.resources.plan import EVALUATION_WORKER_BYTES
from replay.system.limits import MemoryLimit


def planned(*overrides, device="cpu", cpus=2, card=0):
    config = Config.from_values(compose(overrides))
    hardware = replace(Hardware.assuming(config, torch.device(device), cpus), card_bytes=card)
    return plan_run(config, hardware), config, hardware


def check(limit, *overrides):
    check_memory(planned(*overrides)[0], MemoryLimit(int(limit), int(limit), "the cgroup"))


@pytest.mark.parametrize("task", PAPER_TASKS)
def test_a_million_transitions_of_every_task_fit_16_gb_with_one_evaluation_worker(task):
    settings = "num_train_frames=3e6", "replay_buffer_size=1e6", "eval_workers=1"
    plan, *_ = planned(f"task={task}", *settings, device="cuda", cpus=8)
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
    assert plan.decode_workers == 5 and plan.memory["workers"] > 0.1e9  # they start if the cache is dropped
    assert plan.card.get("device cache", 0) == pytest.approx(21.25e9 * cached, rel=0.01)
    assert plan.memory.get("device cache", 0) < 0.02e9


def test_a_cache_that_cannot_fit_is_refused_with_the_way_out():
    with pytest.raises(UserError, match=r"12.00 GB of the card; it would fit with replay.device_cache=false"):
        plan = planned("replay.device_cache=true", device="cuda")[0]
        check_memory(plan, MemoryLimit(10**11, 10**11, "it"), 12 * 10**9)
    with pytest.raises(UserError, match="it would fit with") as error:
        check(16e9, "replay.device_cache=true")
    check(16e9, *str(error.value).partition("it would fit with ")[2].split(" or ")[0].split())


def test_a_cuda_evaluation_worker_gets_the_figure_that_scoring_uses():
    one, three = (planned(f"eval_workers={count}", device="cuda")[0].memory["evaluation"] for count in (1, 3))
    assert (three - one) / 2 > EVALUATION_WORKER_BYTES["cuda"] == 2e9


def test_each_environment_has_a_process_and_an_open_episode():
    one, eight = (planned(f"num_envs={count}")[0] for count in (1, 8))
    assert "environments" not in one.memory and eight.memory["environments"] > 8 * one.spec.memory_bytes[1]
    assert eight.layout.settings.num_envs == 8 and eight.summed_rss - eight.total > one.summed_rss - one.total
    assert eight.memory["replay"] - one.memory["replay"] == pytest.approx(7 * 503 * 21_168, rel=0.01)
    assert "GB  8 processes, which need a core each" in eight.describe(MemoryLimit(10**11, 10**11, "it"))


def test_a_window_of_images_is_counted_where_it_is_decoded_gathered_and_stacked():
    plain, window = (
        planned("replay.window=5", f"replay.window_images={on}", "replay.device_cache=true", device="cuda")[0]
        for on in ("false", "true")
    )
    images = 256 * 5 * 21_168
    assert window.memory["batch slots"] - plain.memory["batch slots"] == pytest.approx(2 * images, rel=0.01)
    assert window.card["device cache"] - plain.card["device cache"] == images
    assert window.card["update"] - plain.card["update"] > 3 * images


def test_an_offline_run_plans_its_stored_episodes_and_no_replay_or_training_environment():
    found = {"episodes": 400, "transitions": 200_000, "longest_episode": 500, "image_bytes": 4000}
    plans = []
    for offline in ("true", "false"):
        values = compose([f"offline={offline}", "demos.path=stored", "eval_process=false"])
        config = Config.from_values(values | {"measured": {"demos": found}})
        plans.append(plan_run(config, Hardware.assuming(config, torch.device("cpu"), 2)))
    offline, online = plans
    assert "replay" not in offline.memory and "saved replay" not in offline.disk
    assert offline.demos.settings.batch_size == 256 and offline.memory["demos"] == pytest.approx(
        0.84e9, rel=0.02
    )
    assert online.memory["trainer"] - offline.memory["trainer"] == pytest.approx(
        offline.spec.memory_bytes[1], abs=1
    )
    with pytest.raises(UserError, match=r"it would fit with fewer episodes in demos\.path"):
        check_memory(offline, MemoryLimit(offline.total, offline.total, "it"))


def test_an_encoders_activations_are_counted_whether_it_is_wide_frozen_or_run_twice():
    def per_image(encoder, passes=1):
        agent = SimpleNamespace(encoder=encoder, encoder_passes=passes)
        return activation_bytes(agent, (9, 84, 84), 2, 0) - activation_bytes(agent, (9, 84, 84), 1, 0)

    batch = 11 * 9 * 84 * 84
    default = per_image(Encoder((9, 84, 84)))
    assert default == pytest.approx(per_image(None), rel=0.02)  # the figure that was fitted to real updates
    assert per_image(Encoder((9, 84, 84)).to("meta"), passes=2) == 2 * default
    assert 3 < (per_image(Encoder((9, 84, 84), channels=128)) - batch) / (default - batch) < 4
    assert per_image(torch.nn.Conv2d(9, 64, 1).requires_grad_(False)) - batch == 3 * 64 * 84 * 84 * 4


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
        (["num_envs=4"], "cuda", 8, (8, 1, 3, "tf32")),
        (["num_envs=3", "threads=4"], "cpu", 8, (4, 1, 4, "fp32")),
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


def test_an_environments_process_is_planned_above_what_was_measured(monkeypatch):
    def each(*overrides):
        return planned("num_envs=2", "replay.codec=raw", *overrides)[0].memory["environments"] / 2e6

    monkeypatch.setattr(torch.version, "cuda", None)
    own_wrapper = "train_wrappers=[{_target_:tests.training.parts.Inflation}]"
    for measured, planned_mb in ((163, each()), (302, each(own_wrapper)), (533, each("task=dog_walk"))):
        assert measured < planned_mb < 1.25 * measured


def test_torchs_cuda_build_is_counted_on_the_cpu_too(monkeypatch):
    totals = []
    for version in (None, "13.0"):
        monkeypatch.setattr(torch.version, "cuda", version)
        totals.append(planned("eval_workers=1")[0].total)
    assert totals[1] - totals[0] == 450e6
