"""Each wait, event and `record_stream` in the source is needed: without it, a scenario below fails.

The calls are found by reading the source, so a new one fails here until a scenario shows why it is there.
"""

import ast
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch

import drqv2
from drqv2.accelerate.capture import record
from drqv2.agent.interface import TD_ERROR
from drqv2.data import DeviceReplay
from drqv2.data.priorities import PriorityFeedback
from drqv2.envs import Step
from replay import ReplayBuffer
from tests.pretend_card import Hazard

CUDA, SOURCE = torch.device("cuda", 0), Path(drqv2.__file__).parent
WAITS = {"synchronize", "wait_event", "wait_stream", "record_event", "record_stream"}
COMMON_NAMES = {"wait", "record"}  # these count only in files that use events


def find_waits():
    for file in sorted(SOURCE.rglob("*.py")):
        text = file.read_text()
        names = WAITS | (COMMON_NAMES if "cuda.Event" in text or "PinnedSlots" in text else set())
        for node in ast.walk(ast.parse(text)) if any(name in text for name in names) else ():
            if isinstance(node, ast.Call) and getattr(node.func, "attr", None) in names:
                name = f"{file.relative_to(SOURCE)}:{node.lineno}:{node.func.attr}"
                yield pytest.param(file, range(node.lineno, node.end_lineno + 1), id=name)


@contextmanager
def filled_replay(device, **options):
    images = np.random.default_rng(0).integers(256, size=(11, 4, 4, 3), dtype=np.uint8)
    steps = [Step(image, 1.0, 1.0, index == 10, {}, 1) for index, image in enumerate(images)]
    with ExitStack() as stack:
        buffer = ReplayBuffer(10, (4, 4, 3), (1,), batch_size=4, max_episode_steps=10, **options)
        replay = stack.enter_context(closing(DeviceReplay(stack.enter_context(buffer), device, cache=False)))
        replay.start_episode(steps[0])
        for index, step in enumerate(steps[1:]):
            replay.add(np.float32([index / 10]), step)
        yield replay


def decoded_batches_while_the_card_lags():
    sums = []
    for device in (CUDA, torch.device("cpu")):
        with filled_replay(device) as replay:
            sums.append(torch.stack([replay.sample().obs.sum() for _ in range(5)]))
    assert sums[0].tolist() == sums[1].tolist()


def priorities_fed_back_between_updates():
    actions = []
    for device in (CUDA, torch.device("cpu")):
        with filled_replay(device, priority_exponent=1.0) as replay:
            feedback = PriorityFeedback(replay)
            for _ in range(8):
                actions.append(action := replay.sample().action)
                feedback.apply()
                feedback.receive({TD_ERROR: 100 * action}, len(action))
    assert torch.cat(actions[:8]).tolist() == torch.cat(actions[8:]).tolist()


def a_step_that_cannot_be_captured():
    count = torch.zeros((), device=CUDA)
    with pytest.raises(RuntimeError):
        record(lambda: {"count": count.add_(1).cpu()}, CUDA)
    assert count.item() > 0


def a_captured_step():
    count = torch.zeros((), device=CUDA)
    replay = record(lambda: {"count": count.add_(1).clone()}, CUDA)
    count.zero_()
    assert [replay()["count"].item() for _ in range(2)] == [1, 2]


SCENARIOS = [
    decoded_batches_while_the_card_lags,
    priorities_fed_back_between_updates,
    a_step_that_cannot_be_captured,
    a_captured_step,
]


@pytest.mark.cuda
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_scenario_passes_with_every_wait(scenario):
    scenario()


@pytest.mark.cuda(pretend=True)
@pytest.mark.parametrize("scenario", SCENARIOS[:2])
def test_the_scenario_passes_when_nothing_can_be_pinned(card, scenario, caplog):
    card.can_pin = False
    scenario()
    assert len(caplog.messages) == 1 and "cannot pin" in caplog.messages[0]
    assert torch.ones(1, device=CUDA).item() == 1  # no error is left behind


def test_the_search_finds_each_kind_of_call():
    found = {each.id.rpartition(":")[2] for each in find_waits()}
    assert found >= {"synchronize", "wait_event", "wait_stream", "record_stream", "record", "wait"}


@pytest.mark.cuda(pretend=True)
@pytest.mark.parametrize(("file", "lines"), list(find_waits()))
def test_a_scenario_fails_without_the_call(card, file, lines):
    card.dropped = file, lines
    with pytest.raises((Hazard, AssertionError)):
        for scenario in SCENARIOS:
            scenario()
            torch.cuda.synchronize()
    card.copies_in_flight.clear()
    assert card.dropped_calls
