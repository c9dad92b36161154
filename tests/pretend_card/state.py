"""The card's settings and counters, and each thread's current stream."""

import threading

import torch

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")


class Hazard(BaseException):
    """A real card would raise nothing here, and could give a wrong result.

    It is not an `Exception`, so that code which falls back after an error cannot hide it.
    """


class Card:
    """The one card of this process.

    Attributes:
        size: Its memory, in bytes.
        reserved: What torch's allocator has taken. It keeps freed memory until `empty_cache`.
        can_pin: If false, `cudaHostRegister` and allocations of pinned memory fail.
        dropped: A file and a range of its lines. Waits, records and `record_stream` made from there, however
            indirectly, do nothing.
        dropped_calls: How many calls were dropped.
    """

    used = 0  # not reset, because tensors may outlive a test

    def reset(self, default_stream, size, can_pin):
        self.size, self.can_pin, self.reserved = size, can_pin, self.used
        self.dropped, self.dropped_calls = None, 0
        self.default_stream, self.busy_streams = default_stream, set()
        self.copies_in_flight, self.registered = [], {}
        self.random_state = torch.Generator().get_state()
        self.sync_debug_mode, self.is_initialized = 0, False


class ThreadState(threading.local):
    stream = None  # None is the default stream
    new_tensors_on_card = None  # None leaves it to the operator's inputs
    last_error = None  # what cudaGetLastError would return


card, thread = Card(), ThreadState()
lock = threading.RLock()


def current_stream(device=None):
    return thread.stream or card.default_stream
