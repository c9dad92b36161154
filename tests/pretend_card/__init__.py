"""A pretend CUDA card, on which the `cuda` tests run where there is no real one.

Tensors stay on the CPU, and each kernel runs at once. The card keeps account of what a real one would not yet
have finished, and raises `Hazard` where the result would then depend on timing.

    state.py     the card's settings and counters, and each thread's current stream
    streams.py   streams and events: which work is ordered before which
    memory.py    the card's memory and its allocator, pinned memory, and copies between the two
    kernels.py   what an operator may be given, and the card's random generator
    graphs.py    capturing and replaying graphs
    tensors.py   `device="cuda"`, `.to`, `.device` and the like
    insertion.py putting all that in place of `torch.cuda`, in threads and child processes too

It cannot show CUDA's kernels, the driver, `torch.compile` or speed.
"""

from tests.pretend_card.insertion import any_card, pretend_card
from tests.pretend_card.state import Hazard

__all__ = ["Hazard", "any_card", "pretend_card"]
