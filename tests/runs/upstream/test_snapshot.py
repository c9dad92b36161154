import zipfile
from collections import OrderedDict
from unittest import mock

import pytest
import torch
from torch import nn

from drqv2.errors import UserError
from drqv2.runs.upstream.snapshot import is_upstream_snapshot, read_upstream_snapshot
from tests.runs.upstream.written import make_agent, save


@pytest.fixture
def agent():
    return make_agent()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "snapshot.pt"


def rewrite(path, change):
    """Replace each member of the archive by `change(name, content)`, or drop it for None."""
    with zipfile.ZipFile(path) as file:
        members = {name: change(name.split("/", 1)[1], file.read(name)) for name in file.namelist()}
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members.items():
            if content is not None:
                file.writestr(name, content)


def assert_reads_back(path, agent):
    assert is_upstream_snapshot(path)
    snapshot = read_upstream_snapshot(path)
    assert (snapshot.step, snapshot.episode) == (12, 3)
    expected = {"encoder": agent.encoder.state_dict(), "actor": agent.actor.state_dict()}
    torch.testing.assert_close(snapshot.policy, expected, rtol=0, atol=0)


def assert_refused(path, cause):
    with pytest.raises(UserError, match=cause) as refusal:
        read_upstream_snapshot(path)
    assert str(path) in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_weights_and_counters(path, agent, layout):
    agent.encoder.to(memory_format=layout)
    save(path, agent)
    assert_reads_back(path, agent)


def test_the_layout_of_torch_1_9_on_cuda(path, agent):
    for module in (*agent.encoder.modules(), *agent.actor.modules()):
        vars(module).update(
            _parameters=OrderedDict(module._parameters), _modules=OrderedDict(module._modules)
        )
    agent.device = torch.device("cuda")
    with mock.patch("torch.serialization.location_tag", return_value="cuda:0"):
        save(path, agent)
    rewrite(path, lambda name, content: content if name.startswith(("data", "version")) else None)
    assert b"cuda:0" in path.read_bytes()
    assert_reads_back(path, agent)


@pytest.mark.parametrize("step_type", [int, torch.as_tensor])
def test_the_critics_and_adams_state(path, agent, step_type):
    for state in agent.actor_opt.state.values():
        state["step"] = step_type(state["step"])
    del agent.actor_opt.state[agent.actor.trunk[0].weight]
    save(path, agent)
    snapshot = read_upstream_snapshot(path, whole=True)
    torch.testing.assert_close(snapshot.policy["critic_target"], agent.critic_target.state_dict())
    assert snapshot.adam["actor"].keys() == agent.actor.state_dict().keys() - {"trunk.0.weight"}
    expected = agent.actor_opt.state[agent.actor.policy[2].bias] | {"step": torch.tensor(3.0)}
    torch.testing.assert_close(snapshot.adam["actor"]["policy.2.bias"], expected, rtol=0, atol=0)


def test_the_real_snapshot(reference):
    path = reference / "upstream_run" / "snapshot.pt"
    assert is_upstream_snapshot(path)
    snapshot = read_upstream_snapshot(path)
    assert (snapshot.step, snapshot.episode) == (22_500, 90)
    assert snapshot.policy["encoder"]["convnet.0.weight"].shape == (32, 9, 3, 3)
    assert snapshot.policy["actor"]["trunk.0.weight"].shape[1] == 39_200


def test_nothing_that_a_pickle_asks_for_is_run(path, agent, tmp_path):
    class CreatesFile:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    save(path, agent, extra=CreatesFile())
    assert is_upstream_snapshot(path)
    assert_refused(path, r"names '_?io\.open'")
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "truncated"),
        (lambda path: zipfile.ZipFile(path, "w").close(), "not written by torch.save"),
        (lambda path: torch.save({"weights": torch.ones(2)}, path), "no 'agent'"),
    ],
)
def test_other_files(path, agent, damage, cause):
    save(path, agent)
    damage(path)
    assert not is_upstream_snapshot(path)
    assert_refused(path, cause)


def test_a_changed_byte_in_a_weight(path, agent):
    save(path, agent)
    content = bytearray(path.read_bytes())
    content[content.index(agent.actor.trunk[0].weight.detach().numpy().tobytes())] ^= 1
    path.write_bytes(content)
    assert_refused(path, "damaged")


def test_a_weight_with_too_little_data(path, agent):
    save(path, agent)
    rewrite(path, lambda name, content: content[:-4] if name == "data/0" else content)
    assert_refused(path, "larger than its data")


def test_another_architecture(path, agent):
    agent.actor.policy.append(nn.Linear(1, 1))
    save(path, agent)
    assert_refused(path, "actor is not DrQ-v2's")


def test_diverged_weights(path, agent):
    agent.encoder.convnet[0].bias.data[0] = torch.nan
    save(path, agent)
    assert_refused(path, "not finite")


def test_counters_that_are_not_counts(path, agent):
    save(path, agent, _global_step="12")
    assert_refused(path, "not counts")
