"""A real SIGINT inside a call is raised after it, and the buffer goes on as if there had been none."""

import signal

import pytest

from replay.core.open_episode import Encoder
from replay.core.ring import Ring
from replay.system.interrupts import uninterrupted
from replay.workers.pool import Pool
from tests.replay.model import Writer, same, small_buffer


@pytest.fixture(autouse=True)
def _as_in_a_terminal():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def interrupt_after(monkeypatch, owner, name):
    original = getattr(owner, name)

    def once(*arguments, **keywords):
        monkeypatch.undo()
        result = original(*arguments, **keywords)
        signal.raise_signal(signal.SIGINT)
        return result

    monkeypatch.setattr(owner, name, once)


@pytest.mark.parametrize("place", [(Encoder, "compress"), (Ring, "append")])
def test_ctrl_c_leaves_the_buffer_whole(monkeypatch, place):
    options = {"codec": "compressed", "sample_unfinished": True, "short_windows": True}
    with small_buffer(num_workers=2, **options) as buffer, small_buffer(**options) as untouched:
        writer = Writer(untouched, buffer)
        writer.episode(5)
        writer.step()
        assert same(buffer.sample(), untouched.sample())
        frame = writer.frame(noise=0.2)
        untouched.add(frame, [7], 1.0, 1.0)
        interrupt_after(monkeypatch, *place)
        with pytest.raises(KeyboardInterrupt):
            buffer.add(frame, [7], 1.0, 1.0)

        writer.episode(5)
        assert buffer.stats().used_bytes == untouched.stats().used_bytes
        assert all(same(buffer.sample(), untouched.sample()) for _ in range(20))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_while_sampling_costs_only_that_batch(monkeypatch):
    with small_buffer(num_workers=2) as buffer, small_buffer() as untouched:
        Writer(buffer, untouched).episode(10)
        interrupt_after(monkeypatch, Pool, "start_filling")
        with pytest.raises(KeyboardInterrupt):
            buffer.sample()
        untouched.sample()
        assert all(same(buffer.sample(), untouched.sample()) for _ in range(20))


def test_a_second_ctrl_c_does_not_wait():
    survived = []

    @uninterrupted
    def stuck():
        for count in (1, 2):
            signal.raise_signal(signal.SIGINT)
            survived.append(count)

    with pytest.raises(KeyboardInterrupt):
        stuck()
    assert survived == [1]
