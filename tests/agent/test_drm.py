import copy

import pytest
import torch

from drqv2.agent import DrMAgent
from drqv2.analysis.command import load_study
from drqv2.analysis.grouping import group_names
from drqv2.config import compose
from drqv2.schedules import evaluate_on_device, parse_schedule, segments
from tests.agent.small import random_batch, small_agent, train
from tests.training.runs import assert_same_run, results, resume, run, snapshot


def drm(**settings):
    return small_agent(cls=DrMAgent, **settings)


@pytest.mark.parametrize(("ratio", "kept"), [(0.0, 0.9), (0.2, 0.6), (1.0, 0.2)])
def test_a_perturbation_blends_each_linear_layer_with_a_new_one_and_restarts_adam(ratio, kept):
    agent = drm()
    train(agent, 3)
    agent.dormant_ratio.fill_(ratio)
    before, fresh = copy.deepcopy(agent), []
    agent.perturb()
    for (name, layer), old in zip(agent.named_modules(), before.modules(), strict=True):
        if isinstance(layer, torch.nn.Linear):
            fresh.append(new := (layer.weight - kept * old.weight) / (1 - kept))
            torch.testing.assert_close(
                torch.linalg.svdvals(new), torch.ones(min(new.shape)), atol=1e-4, rtol=0
            )
            torch.testing.assert_close(layer.bias, kept * old.bias)
        elif hasattr(layer, "weight"):
            assert torch.equal(layer.weight, old.weight), name
    assert len({round(new.flatten()[0].item(), 6) for new in fresh}) == len(fresh) == 4 + 7 + 7 + 4
    assert not any(value.any() for key, value in agent.state_dict().items() if "_opt." in key)


def perturbed_steps(agent, steps):
    found = []
    agent.perturb, agent.learn = (lambda: found.append(agent.perturbation.last_step)), lambda *inputs: {}
    for step in steps:
        agent.update(None, step)
    return found


@pytest.mark.parametrize(
    ("update_every", "steps", "expected"),
    [
        (3, range(21, 110, 3), [21, 42, 60, 81, 102]),
        (2, range(50, 90, 2), [60, 80]),  # those of steps 20 and 40 came before any learning
        (0.25, sorted(4 * list(range(18, 42))), [20, 40]),
        (1, [16, 16, 24, 24, 32, 40, 40], [24, 40]),  # as with eight environments
    ],
)
def test_each_perturbation_happens_once_wherever_it_is_resumed(update_every, steps, expected):
    agent, resumed = (drm(perturb_every_steps=20, update_every_steps=update_every) for _ in range(2))
    fresh = agent.get_extra_state()
    for stop in range(len(steps) + 1):
        agent.set_extra_state(fresh)
        before = perturbed_steps(agent, steps[:stop])
        resumed.set_extra_state(agent.get_extra_state())
        assert before + perturbed_steps(resumed, steps[stop:]) == expected


def test_a_snapshot_without_the_counter_goes_on_with_the_next_perturbation():
    for first_step, expected in ((40, [40, 60]), (42, [60])):
        agent = drm(perturb_every_steps=20)
        agent.load_state_dict(agent.state_dict() | {"_extra_state": {}})
        assert perturbed_steps(agent, range(first_step, 70, 2)) == expected
    assert perturbed_steps(drm(perturb_every_steps=None), range(0, 300_001, 1000)) == []


def test_loaded_weights_are_not_drowned_in_noise_or_an_untrained_value():
    agent, resumed = drm(stddev_schedule=0.05), drm(stddev_schedule=0.05)
    assert agent.stddev_at(0) > 0.99
    agent.after_init_from(["encoder", "actor", "critic", "critic_target"])
    h = agent.encode(random_batch().obs)
    torch.testing.assert_close(agent.value(h), agent.critic(h, torch.zeros(8, 2))[1])
    resumed.load_state_dict(agent.state_dict())
    stddevs = [agent.stddev_at(0).item(), *(metrics["stddev"] for metrics in train(resumed, 2))]
    assert stddevs == pytest.approx([0.05] * 3)


def test_it_awakens_once_and_only_after_exploring():
    agent = drm(target_dormant_ratio=1.0, dormant_temp=50, stddev_schedule="linear(0.9,0.1,8)")
    stddevs = [metrics["stddev"] for metrics in train(agent, 14)]
    assert max(stddevs[:11]) < 0.01 and stddevs[11:] == pytest.approx([0.9, 0.8, 0.7])


@pytest.mark.parametrize("spec", ["0.3", "linear(1,0.1,10)", "step_linear(1,0.2,4,0.6,8)"])
def test_a_schedule_is_the_same_on_the_device(spec):
    actual = evaluate_on_device(*segments(spec), torch.arange(20.0))
    assert actual.tolist() == pytest.approx(list(map(parse_schedule(spec), range(20))), abs=1e-6)


def test_an_ordinary_update_reads_nothing_from_the_device():
    agent = drm(device="meta")  # reading a meta tensor raises
    for optimizer in (agent.encoder_opt, agent.actor_opt, agent.critic_opt, agent.value_opt):
        optimizer.step = lambda: None  # the fused kernel has no meta version
    assert agent.update(random_batch(device="meta"), 20)["stddev"].is_meta


@pytest.mark.slow
def test_it_resumes_exactly_across_an_awakening_and_a_perturbation_when_captured(
    straight, tmp_path, monkeypatch
):
    settings = ["agent=drm", "agent.perturb_every_steps=30", "agent.target_dormant_ratio=0.9"]
    settings.append("agent.num_expl_steps=35")
    unbroken = run(tmp_path / "a", *settings)
    assert snapshot(unbroken)["agent"]["awakened_at"] == 36 and "blend" in results(unbroken, "train")[0]
    run(tmp_path / "b", *settings, "capture=true", "num_train_frames=60")
    resume(tmp_path / "b", "num_train_frames=120")
    assert_same_run(unbroken, resume(tmp_path / "b", "num_train_frames=160"))
    assert "eagerly" not in (tmp_path / "b" / "train.log").read_text()

    verdicts = load_study([straight, unbroken], baseline="agent=drqv2").verdicts
    (verdict,) = (verdict for (_, group), verdict in verdicts.items() if "agent=drm" in group.name)
    assert (verdict.outcome, verdict.comparison) == ("another agent", None)


@pytest.mark.slow
def test_its_settings_by_task_make_one_group():
    tasks = ("cheetah_run", "humanoid_run", "walker_walk")
    configs = [compose([f"task={task}", f"agent={agent}"]) for agent in ("drm", "drqv2") for task in tasks]
    assert [config["agent"]["max_perturb_factor"] for config in configs[:3]] == [1.0, 0.6, 0.9]
    assert group_names(configs) == [["exp agent=drm"]] * 3 + [["exp"]] * 3
