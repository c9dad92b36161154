"""Streams and events, as vector clocks. Work counts as unfinished until the host has waited for it."""

import functools
import sys
import traceback
from collections import Counter
from contextlib import contextmanager

from tests.pretend_card.state import card, current_stream, lock, thread


def droppable(function):
    """Make `function` do nothing when it is called from the lines in `card.dropped`."""

    @functools.wraps(function)
    def call(*args, **kwargs):
        if card.dropped:
            file, lines = card.dropped
            callers = traceback.walk_stack(sys._getframe())
            if any(frame.f_code.co_filename == str(file) and line in lines for frame, line in callers):
                card.dropped_calls += 1
                return None
        return function(*args, **kwargs)

    return call


class Stream:
    """A queue of kernels and copies, which are numbered from 1.

    Attributes:
        clock: For each stream, this one included, the last of its work that this one's next work follows.
        finished: The last of its work that the host has waited for.
        freed_uses: Other streams' last work on memory that has since gone back to this stream's allocator.
        graph: The graph that it is capturing, if any.
    """

    def __init__(self, device=None, priority=0):
        self.clock, self.finished, self.freed_uses, self.graph = Counter(), 0, Counter(), None

    def enqueue(self):
        card.busy_streams.add(self)
        self.clock[self] += 1
        return self.clock[self]

    def follows(self, work):
        """Whether this stream's next work starts after `work`, a map from streams to numbers, has ended."""
        return all(number <= max(self.clock[other], other.finished) for other, number in work.items())

    def is_capturing(self):
        return self.graph is not None

    @droppable
    def wait_stream(self, other):
        self.clock |= other.clock

    @droppable
    def wait_event(self, event):
        self.clock |= event.clock

    def record_event(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    @droppable
    def synchronize(self):
        host_waits_for(self.clock)


class Event:
    def __init__(self, enable_timing=False, blocking=False):
        self.clock = Counter()  # waiting for an event that was never recorded waits for nothing

    @droppable
    def record(self, stream=None):
        self.clock = (stream or current_stream()).clock.copy()

    def wait(self, stream=None):
        (stream or current_stream()).wait_event(self)

    @droppable
    def synchronize(self):
        host_waits_for(self.clock)


@contextmanager
def use_stream(stream):
    outer, thread.stream = thread.stream, stream or thread.stream
    try:
        yield
    finally:
        thread.stream = outer


def host_waits_for(work):
    if current_stream().is_capturing():
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
    if card.sync_debug_mode == 2:
        raise RuntimeError("called a synchronizing CUDA operation")
    with lock:
        for stream, number in list(work.items()):
            stream.finished = max(stream.finished, number)
        for copy in [copy for copy in card.copies_in_flight if copy.number <= copy.stream.finished]:
            card.copies_in_flight.remove(copy)
            copy.finish()


def wait_for_all_streams(device=None):
    host_waits_for({stream: stream.clock[stream] for stream in list(card.busy_streams)})


def set_sync_debug_mode(mode):
    card.sync_debug_mode = {"default": 0, "warn": 1, "error": 2}.get(mode, mode)
