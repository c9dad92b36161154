"""What a user's agent keeps in plain attributes, or draws from the global generators."""

import numpy as np
import pytest
import torch

from drqv2.agent import DrQV2Agent
from drqv2.runs.state_copy import copy_state
from drqv2.runs.status import read_status
from drqv2.training.agent_attributes import AgentAttributes
from drqv2.training.env_thread import EnvThread
from tests.training.runs import assert_same_run, resume, run, snapshot, stopped_at


class Average:
    value = 0.0


class Remembering(DrQV2Agent):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.count, self.average, self.use_tb = 0, Average(), settings["use_tb"]
        self.rng = self.actor.rng = np.random.default_rng(0)
        self.generator = torch.Generator().manual_seed(0)

    def update(self, batch, step):
        self.count += 1
        self.average.value += self.rng.random() - self.actor.rng.random()
        bonus = self.count + self.average.value + torch.rand((), generator=self.generator)
        return super().update(batch._replace(reward=batch.reward + bonus), step)


@pytest.mark.slow
def test_an_agents_counters_and_generators_are_resumed(tmp_path):
    settings = f"agent._target_={__name__}.Remembering", "num_train_frames=80", "eval_every_frames=80"
    with stopped_at(27):
        run(tmp_path / "b", *settings)
    saved = snapshot(tmp_path / "b")["agent_attributes"]
    assert saved["agent"].keys() == {"count", "rng", "generator"}
    assert_same_run(run(tmp_path / "a", *settings), resume(tmp_path / "b"))
    assert read_status(tmp_path / "b").get("exact", True)


class Holder:
    unsaved_attributes = ("calls",)

    def __init__(self, setting):
        self.setting, self.calls, self.table = setting, 0, np.zeros(2**18)
        self.log_alpha = torch.zeros(2, requires_grad=True)


def test_settings_stay_and_what_is_too_large_is_named():
    old, new = Holder("old"), Holder("new")
    saver, loader = AgentAttributes(torch.device("cpu")), AgentAttributes(torch.device("cpu"))
    saver.watch(old)
    loader.watch(new)
    assert saver.state_dict() == {}
    old.calls = old.table[0] = old.log_alpha.data[0] = 1
    optimised = new.log_alpha
    assert loader.load_state_dict(copy_state(saver.state_dict())) == ["agent.table"]
    assert (new.setting, new.calls, optimised.tolist()) == ("new", 0, [1, 0])
    new.table[0] = 1  # as an agent's own load_state_dict would
    assert loader.load_state_dict(saver.state_dict()) == []


class Drawing:
    def step(self, draws):
        return np.random.random() if draws else None

    def close(self):
        pass


def test_an_environment_that_begins_to_draw_late_draws_after_the_agent(caplog):
    np.random.seed(0)
    env, drawn = EnvThread(Drawing, overlap=True, seed_steps=0), []
    for step in range(40):
        env.submit("step", step >= 35)
        drawn += [np.random.random()] if step >= 30 else []
        drawn += filter(None, [env.result()])
        assert ("overlap_env is off" in caplog.text) == (step >= 30)
    env.close()
    assert drawn == np.random.RandomState(0).random(15).tolist()
