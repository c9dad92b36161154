"""The terminal: messages, a line per row, and a progress bar where there is a terminal to draw it on."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from logging.handlers import MemoryHandler
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

_LOGGERS = ("drqv2", "replay")
_RETURN = "episode_reward_"  # under the condition whose name follows
_MEMORY = (
    "rss {rss_mb:,.0f} pss {pss_mb:,.0f} tree {tree_rss_mb:,.0f} workers {workers_private_mb:,.0f} "
    "replay {replay_used_mb:,.0f}/{replay_reserved_mb:,.0f}"
)


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        stream = sys.stderr if is_warning else sys.stdout
        with suppress(OSError, UnicodeError):  # a terminal that has gone must not stop the run
            tqdm.write(f"{'warning: ' if is_warning else ''}{record.getMessage()}", file=stream)
            stream.flush()


@contextmanager
def _handling(handler: logging.Handler) -> Iterator[None]:
    levels = {logger: logger.level for logger in map(logging.getLogger, _LOGGERS)}
    for logger in levels:
        logger.setLevel(logger.level or logging.INFO)
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
            logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()


@contextmanager
def logging_to_console(unless_configured: bool = False) -> Iterator[None]:
    """Print the package's messages. With `unless_configured`, leave them to the caller's own handlers."""
    tqdm.set_lock(threading.RLock())  # its default is multiprocessing's, which a kill can leak
    has_console = unless_configured and logging.getLogger(_LOGGERS[0]).hasHandlers()
    with _handling(logging.NullHandler() if has_console else _Console()):
        yield


@contextmanager
def logging_to_file() -> Iterator[Callable[[Path], None]]:
    """Yields a function that opens the log file. Earlier messages wait in memory until it is called."""
    waiting = MemoryHandler(capacity=1)

    def open_file(path: Path) -> None:
        handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        handler.handleError = lambda record: None  # type: ignore[method-assign]  # a full disk is reported once
        waiting.setTarget(handler)

    with _handling(waiting):
        try:
            yield open_file
        finally:
            waiting.flush()
            with suppress(OSError):
                if waiting.target:
                    waiting.target.close()


def progress_bar(frame: int, total: int | None) -> "tqdm[NoReturn]":
    return tqdm(
        initial=frame,
        total=total,
        unit=" frames",
        disable=None,
        file=sys.stdout,
        dynamic_ncols=True,
        smoothing=0.02,
    )


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def row_line(kind: str, row: Mapping[str, float], total_frames: int | None) -> str:
    parts = [f"{kind:5} frame {row['frame']:>9,.0f}"]
    if "episode_reward" in row:  # an offline run plays no training episodes
        parts.append(f"return {row['episode_reward']:6.1f}")
    if "success" in row:
        parts.append(f"success {row['success']:4.0%}")
    conditions = {name.removeprefix(_RETURN): row[name] for name in row if name.startswith(_RETURN)}
    parts += [f"{name} {reward:.1f}" for name, reward in conditions.items()]
    if "fps" in row:
        left = f", {duration((total_frames - row['frame']) / row['fps'])} left" if total_frames else ""
        parts.append(f"{row['fps']:,.1f} frames/s{left}")
    gpu = f" gpu {row['gpu_mb']:,.0f}" if "gpu_mb" in row else ""
    return " | ".join([*parts, f"MB: {_MEMORY.format_map(row)}{gpu}"])
