import pytest
import torch

from drqv2.config import Config, compose
from drqv2.envs import PAPER_TASKS, Renderer
from drqv2.errors import UserError
from drqv2.resources.hardware import Hardware
from drqv2.resources.plan import check_disk, check_fits, make_plan
from replay.system.limits import MemoryLimit


def planned(*overrides, device="cpu", cpus=2):
    config = Config.from_values(compose(overrides))
    hardware = Hardware.assuming(config, torch.device(device), cpus)
    return make_plan(config, hardware, {}), config, hardware


def check(limit, *overrides):
    plan, config, hardware = planned(*overrides)
    check_fits(plan, MemoryLimit(int(limit), int(limit), "the cgroup"), config, hardware, {})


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
        ("replay.codec=raw", 21_168),
    ],
)
def test_any_other_environment_is_budgeted_as_raw(override, frame_bytes):
    layout = planned(override)[0].layout
    assert layout.arena_bytes == layout.rows * frame_bytes
    assert planned(override, "replay.memory_gb=3")[0].memory["replay"] == 3e9


@pytest.mark.parametrize(("limit", "cures"), [(16e9, 4), (6e9, 3), (1.8e9, 1)])
def test_a_run_that_cannot_fit_is_refused_with_overrides_that_do(limit, cures):
    with pytest.raises(UserError, match=rf"needs 2\d\.\d\d GB .* cgroup has {limit / 1e9:.2f} GB") as error:
        check(limit, "replay.codec=raw")
    offered = str(error.value).partition("it would fit with ")[2].split(" or ")
    assert len(offered) == cures
    for cure in offered:
        check(limit, "replay.codec=raw", *cure.split())


def test_a_disk_too_small_for_the_buffer_is_refused(tmp_path):
    plan, config, _ = planned(
        f"replay.dir={tmp_path}/new", "num_train_frames=null", "replay_buffer_size=1e12"
    )
    with pytest.raises(UserError, match=r"replay.dir needs .* GB free"):
        check_disk(plan, config, tmp_path)


@pytest.mark.parametrize(
    ("overrides", "device", "cpus", "expected"),
    [
        ([], "cpu", 8, (8, False)),
        (["threads=6"], "cpu", 8, (6, True)),
        ([], "cuda", 8, (8, True)),
        ([], "cuda", 2, (2, False)),
        (["preset=debug"], "cuda", 8, (8, False)),
    ],
)
def test_evaluation_gets_a_process_where_there_are_cores_to_spare(overrides, device, cpus, expected):
    hardware = planned(*overrides, device=device, cpus=cpus)[2]
    assert (hardware.threads, hardware.eval_process) == expected


def test_software_rendering_beside_a_gpu_is_a_warning_and_in_a_gpu_job_an_error(monkeypatch, caplog):
    monkeypatch.setattr(Hardware, "renderer", Renderer("egl", "llvmpipe", software=True))
    planned(device="cpu")[2].check_renderer(require_gpu=False)
    assert not caplog.messages
    hardware = planned(device="cuda")[2]
    hardware.check_renderer(require_gpu=False)
    assert "rendering is in software (llvmpipe)" in caplog.text
    with pytest.raises(UserError, match="rendering is in software"):
        hardware.check_renderer(require_gpu=True)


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
