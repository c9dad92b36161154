"""dm_control logs through absl, which would otherwise configure the whole process's logging."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet_logging() -> Iterator[None]:
    """Silence dm_control's start-up messages, and keep absl from adding a handler to the root logger."""
    import absl.logging

    absl.logging.get_absl_logger().setLevel(logging.WARNING)
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)
