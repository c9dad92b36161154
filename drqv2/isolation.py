"""Keeps a call of the Python API from changing the process that makes it."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from drqv2.accelerate.runtime import restoring_torch_settings
from drqv2.loggers.console import logging_to_console
from drqv2.resources.randomness import random_state, set_random_state

_lock = threading.RLock()


@contextmanager
def isolated() -> Iterator[None]:
    """Restore the import path, the global generators, logging and torch's settings on exit.

    Calls from several threads take turns, because they would share all of these.
    """
    with _lock, logging_to_console(unless_configured=True), restoring_torch_settings(), torch.enable_grad():
        import_path, generators = list(sys.path), random_state()
        try:
            yield
        finally:
            sys.path[:] = import_path
            set_random_state(generators)
