"""Putting the card in place of `torch.cuda`: in this thread, in new threads and in child processes."""

import os
import sys
import threading
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import torch

from tests.pretend_card import graphs, kernels, memory, streams
from tests.pretend_card.state import CUDA, card, current_stream, thread
from tests.pretend_card.tensors import Tensors

STARTUP = str(Path(__file__).with_name("startup"))

_CUDA_MODULE = {
    "is_available": lambda: True,
    "is_initialized": lambda: card.is_initialized,
    "device_count": lambda: 1,
    "current_device": lambda: 0,
    "set_device": lambda device: None,
    "device": lambda device: nullcontext(),
    "get_device_name": lambda device=None: "a pretend card",
    "mem_get_info": lambda device=None: (card.size - card.reserved, card.size),
    "memory_allocated": lambda device=None: card.used,
    "memory_reserved": lambda device=None: card.reserved,
    "empty_cache": lambda: setattr(card, "reserved", card.used),
    "cudart": memory.Runtime,
    "manual_seed": kernels.seed,
    "manual_seed_all": kernels.seed,
    "get_rng_state": lambda device=None: card.random_state.clone(),
    "set_rng_state": lambda state, device=None: setattr(card, "random_state", state.clone()),
    "Stream": streams.Stream,
    "Event": streams.Event,
    "stream": streams.use_stream,
    "current_stream": current_stream,
    "default_stream": lambda device=None: card.default_stream,
    "synchronize": streams.droppable(streams.wait_for_all_streams),
    "get_sync_debug_mode": lambda: card.sync_debug_mode,
    "set_sync_debug_mode": streams.set_sync_debug_mode,
    "_sleep": lambda cycles: None,  # the pretend card always lags as far as it may
    "CUDAGraph": graphs.CUDAGraph,
    "graph": graphs.capturing,
    "is_current_stream_capturing": lambda: current_stream().is_capturing(),
}
_ACCELERATOR_MODULE = {
    "current_accelerator": lambda check_available=False: torch.device("cuda"),
    "current_stream": current_stream,
}


@contextmanager
def pretend_card(gigabytes=8, can_pin=True):
    """Inside, this process and those that it starts have one CUDA card. Yields its `state.Card`."""
    card.reset(streams.Stream(), int(gigabytes * 1e9), can_pin)
    thread.last_error = None
    variables = {
        "PRETEND_CARD": f"{gigabytes},{int(can_pin)}",
        "PYTHONPATH": os.pathsep.join(filter(None, [STARTUP, os.environ.get("PYTHONPATH")])),
    }
    with ExitStack() as stack:
        for change in (
            patch.multiple(torch.cuda, **_CUDA_MODULE),
            patch.multiple(torch.accelerator, **_ACCELERATOR_MODULE),
            patch.object(torch.Tensor, "record_stream", memory.record_stream),
            patch.object(torch, "autocast", _Autocast),
            patch.object(torch.serialization, "_package_registry", _saving_from_the_card()),
            patch.object(threading.Thread, "start", _starting_with_modes(threading.Thread.start)),
            patch.dict(os.environ, variables),
            patch.object(sys, "path", [*sys.path, STARTUP]),  # a `Child` takes its path from here
            _modes(),
        ):
            stack.enter_context(change)
        try:
            yield card
        finally:
            card.sync_debug_mode = 0
            streams.wait_for_all_streams()


def any_card():
    """A context with a card in it. It yields the pretend card, or None if there is a real one."""
    if torch.cuda.is_available():
        return nullcontext(card if torch.cuda.Stream is streams.Stream else None)
    # The compiler keeps references into torch.cuda when it is imported, which would outlive the card.
    import torch._dynamo as _  # noqa: F401

    return pretend_card()


@contextmanager
def _modes():
    with Tensors(), kernels.Kernels():
        yield


def _starting_with_modes(start):
    """Torch's modes belong to one thread, so each new thread enters them for itself."""

    def start_with_modes(new_thread):
        new_thread.run = _modes()(new_thread.run)
        start(new_thread)

    return start_with_modes


class _Autocast(torch.autocast):
    def __init__(self, device_type, *args, **kwargs):
        super().__init__("cpu" if device_type == "cuda" else device_type, *args, **kwargs)


def _saving_from_the_card():
    """torch.save notes that a storage was on the card, and torch.load puts it back there."""

    def location(storage):
        return str(CUDA) if hasattr(storage, "block") else None

    def restore(storage, location):
        return memory.allocate(storage) if location.startswith("cuda") else None

    return [(0, location, restore), *torch.serialization._package_registry]
