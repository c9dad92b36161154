import pytest
import torch

from drqv2.errors import UserError
from replay import ReplayBuffer
from tests.agent.small import random_batch, small_agent
from tests.training.runs import PARTS, assert_same_run, results, resume, run

PRIORITIES = ("replay.priority_exponent=0.6", "replay.importance_exponent='linear(0.4,1,80)'")


def test_the_critics_loss_is_weighted_and_its_errors_are_returned():
    batch, weight = random_batch(), torch.zeros(8, 1)
    plain = small_agent().update(batch, 0)
    even = small_agent().update(batch._replace(extras={"importance_weight": weight + 0.5}), 0)
    assert even["critic_loss"].item() == pytest.approx(plain["critic_loss"].item() / 2)
    assert even["td_error"].shape == (8, 1) and "td_error" not in plain


@pytest.mark.slow
def test_a_batchs_errors_become_its_priorities_and_the_run_is_the_same_on_every_path(tmp_path, monkeypatch):
    sample, update, exponents, sampled, updated = (
        ReplayBuffer.sample,
        ReplayBuffer.update_priorities,
        [],
        [],
        [],
    )

    def watch_sample(buffer, exponent):
        exponents.append(exponent)
        sampled.append((batch := sample(buffer, exponent)).ids.tolist())
        return batch

    with monkeypatch.context() as patch:
        patch.setattr(ReplayBuffer, "sample", watch_sample)
        patch.setattr(
            ReplayBuffer, "update_priorities", lambda *a: (updated.append(a[1].tolist()), update(*a))
        )
        unbroken = run(tmp_path / "a", *PRIORITIES)
    assert updated == sampled and (exponents[0], exponents[-1]) == pytest.approx((0.55, 0.985))
    assert results(unbroken, "train")[0]["td_error"] > 0

    run(tmp_path / "b", *PRIORITIES, "num_train_frames=60", "replay_buffer_num_workers=2")
    resume(tmp_path / "b", "num_train_frames=160", "replay.device_cache=true", "capture=true")
    assert_same_run(unbroken, tmp_path / "b")


@pytest.mark.slow
def test_an_agent_that_returns_no_errors_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"priority_exponent needs an agent whose update returns 'td_error'"):
        run(tmp_path, *PRIORITIES, f"agent._target_={PARTS}.Minimal")
