"""Videos and pictures. An mp4's images stream to ffmpeg, which encodes in a process of its own."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

VIDEO_SIZE = 256
FRAMES_PER_SECOND = 20

log = logging.getLogger(__name__)
_warned_folders: set[Path] = set()


def wants_video(max_videos: int | None, total_frames: int | None, first_frame: int, frames: int) -> bool:
    """Whether to film what spans these frames, when `max_videos` are spread from the start to the end."""
    if not (max_videos and total_frames):
        return True
    marks = (total_frames - total_frames * i // max(1, max_videos - 1) for i in range(max_videos))
    return any(first_frame <= mark < first_frame + frames for mark in marks)


class Video:
    """Writes images to an mp4 or gif, which appears at `path` once it is complete.

    With no path it does nothing. A failure never raises: it is warned of once for each folder.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._writer: Any = None

    def __bool__(self) -> bool:
        return self.path is not None

    def __enter__(self) -> Self:
        return self

    def add(self, image: np.ndarray) -> None:
        if not self.path:
            return
        rows, columns = (np.arange(VIDEO_SIZE) * size // VIDEO_SIZE for size in image.shape[:2])
        try:
            if self._writer is None:
                self._writer = _open(_partial(self.path))
            self._writer.append_data(image[..., :3].take(rows, axis=0).take(columns, axis=1))
        except Exception as error:
            self.give_up(error)

    def film(self, render: Callable[[int], np.ndarray]) -> None:
        """Add `render(VIDEO_SIZE)`, which is called only if the video is wanted."""
        try:
            if self.path:
                self.add(render(VIDEO_SIZE))
        except Exception as error:
            self.give_up(error)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.finish()
        self._discard()

    def finish(self) -> None:
        if not self.path or self._writer is None:
            return
        try:
            self._writer.close()
            _partial(self.path).replace(self.path)
            self.path = self._writer = None
        except Exception as error:
            self.give_up(error)

    def give_up(self, error: Exception) -> None:
        if self.path and self.path.parent not in _warned_folders:
            _warned_folders.add(self.path.parent)
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            log.warning(f"cannot write the video {self.path}: {cause}")
        self._discard()

    def _discard(self) -> None:
        with suppress(Exception):
            if self._writer is not None:
                self._writer.close()
        with suppress(OSError):
            if self.path:
                _partial(self.path).unlink()
        self.path = self._writer = None


def save_picture(path: Path, image: np.ndarray) -> None:
    """Write a PNG file, with the cameras side by side. A failure is only warned of."""
    import imageio.v2 as imageio

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        imageio.imwrite(_partial(path), np.hstack(np.dsplit(image, image.shape[2] // 3)))
        _partial(path).replace(path)
    except OSError as error:
        log.warning(f"cannot write the picture {path}: {error.strerror}")


def _partial(path: Path) -> Path:
    return path.with_name(f".partial-{path.name}")


def _open(path: Path) -> Any:
    import imageio.v2 as imageio

    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".gif":
        return imageio.get_writer(path, duration=1000 / FRAMES_PER_SECOND, loop=0)
    options = ["-preset", "veryfast", "-threads", "1"]
    return imageio.get_writer(
        path,
        "FFMPEG",  # type: ignore[arg-type]
        fps=FRAMES_PER_SECOND,
        output_params=options,
        ffmpeg_log_level="quiet",
    )
