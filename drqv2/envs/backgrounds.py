"""Endless clips of square RGB images: generated, or streamed from a folder one frame at a time."""

import os
import re
import signal
import subprocess
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from drqv2.errors import UserError

Clip = Generator[np.ndarray, None, None]

DECODER_BYTES = 200_000_000  # ffmpeg on one thread, with a 4K video
_VIDEOS = (".avi", ".gif", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ogv", ".webm", ".wmv")
_IMAGES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_WAVES, _DISCS = 6, 10
_checked: set[int] = set()  # fingerprints of lists of files


def generated_clip(random: np.random.Generator, size: int) -> Clip:
    """Coloured waves from coarse to fine, and discs that drift across them."""
    points = np.stack(np.meshgrid(*[np.linspace(0, 1, size, dtype=np.float32)] * 2), axis=-1)
    scales = np.geomspace(4, 30, _WAVES)
    phases = points @ (random.normal(size=(2, _WAVES)) * scales) + random.uniform(0, 2 * np.pi, _WAVES)
    rates, mean = random.normal(0, 0.15, _WAVES), random.uniform(60, 195, 3)
    colours = random.normal(size=(_WAVES, 3)) * (80 / np.sqrt(scales))[:, None]
    starts, speeds = random.uniform(0, 1.4, (_DISCS, 2)), random.normal(0, 0.012, (_DISCS, 2))
    radii, paints = random.uniform(0.03, 0.15, _DISCS), random.uniform(0, 255, (_DISCS, 3))
    x, y = points[0, :, 0], points[:, :1, 1]
    for time in count():
        image = mean + np.sin((phases + rates * time).astype(np.float32)) @ colours
        centres = (starts + speeds * time) % 1.4 - 0.2  # they leave the image before they wrap round
        for (across, down), radius, paint in zip(centres, radii, paints, strict=True):
            image[(x - across) ** 2 + (y - down) ** 2 < radius**2] = paint
        yield np.clip(image, 0, 255).astype(np.uint8)


def find_clips(folder: str | Path) -> list[str]:
    """Return the videos and images under a folder, sorted, without hidden ones such as `._a.mp4`."""
    root, files = Path(str(folder)).expanduser().absolute(), []
    if not root.is_dir():
        raise UserError(
            f"the backgrounds' folder {root} {'is a file' if root.exists() else 'does not exist'}"
        )

    def refuse(error: OSError) -> None:
        raise UserError(f"cannot list the backgrounds in {error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [f"{parent}/{n}" for n in names if n.lower().endswith(_VIDEOS + _IMAGES) and n[0] != "."]
    if not files:
        raise UserError(
            f"the backgrounds' folder {root} has no videos or images ({' '.join(_VIDEOS + _IMAGES)})"
        )
    return sorted(files)


def check_clips(files: Sequence[str]) -> None:
    """Raise `UserError` unless every file gives an image. Unchanged files are read once in a process."""
    if broken := next((file for file in files if not Path(file).is_file()), None):
        raise UserError(f"cannot read the background {broken}: it is a broken link, or not a regular file")
    fingerprint = hash(tuple(hash((file, Path(file).stat().st_mtime_ns)) for file in files))
    if fingerprint not in _checked:
        for file in tqdm(files, "Checking backgrounds", unit=" files", leave=False, disable=None, delay=1):
            with closing(_play(file, 8, start=0)) as clip:
                next(clip)
        _checked.add(fingerprint)


def choose_clip(files: Sequence[str], random: np.random.Generator) -> tuple[str, float]:
    """One of the files, and the share of its length at which to start."""
    return files[int(random.integers(len(files)))], random.random()


def play_clip(files: Sequence[str], random: np.random.Generator, size: int) -> Clip:
    """One of the files, cropped to its middle square. A video starts anywhere and loops; an image stays."""
    file, start = choose_clip(files, random)
    return _play(file, size, start)


def _play(file: str, size: int, start: float) -> Clip:
    if file.lower().endswith(_IMAGES):
        image = _read_image(file, size)
        while True:
            yield image
    seconds = start and start * _duration(file)
    while True:
        frames = 0
        crop = f"crop='min(iw,ih)':'min(iw,ih)',scale={size}:{size}:flags=area+bitexact+accurate_rnd"
        output = ["-vf", f"setpts=PTS-STARTPTS,{crop}", "-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
        with _ffmpeg(
            file, ["-ss", f"{seconds:.3f}"] if seconds else [], output, subprocess.DEVNULL
        ) as process:
            try:
                while len(data := process.stdout.read(3 * size**2)) == 3 * size**2:  # type: ignore[union-attr]
                    frames += 1
                    yield np.frombuffer(data, np.uint8).reshape(size, size, 3)
                if process.wait() < 0:
                    raise UserError(f"ffmpeg was killed by signal {-process.returncode} while it read {file}")
            finally:
                process.kill()
        if not (frames or seconds):
            raise UserError(f"cannot read the background {file}: ffmpeg finds no video in it")
        seconds = 0


def _read_image(file: str, size: int) -> np.ndarray:
    try:
        with Image.open(file, formats=("BMP", "JPEG", "PNG", "TIFF", "WEBP")) as stored:
            stored.draft("RGB", (2 * size, 2 * size))
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I;16"):  # converting would clip it to white
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return np.asarray(ImageOps.fit(image.convert("RGB"), (size, size), Image.Resampling.BOX))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"cannot read the background {file}: {error}") from error


def _duration(file: str) -> float:
    """Return a video's length in seconds, or 0 if its header does not say."""
    found = re.search(
        rb"Duration: (\d+):(\d+):([\d.]+)", _ffmpeg(file, [], [], subprocess.PIPE).communicate()[1]
    )
    return float(np.dot([*map(float, found.groups())], [3600, 60, 1])) if found else 0


def _ffmpeg(file: str, before: list[str], after: list[str], stderr: int) -> "subprocess.Popen[bytes]":
    from imageio_ffmpeg import get_ffmpeg_exe

    # A playlist under a video's name could otherwise make it open URLs.
    options = ["-nostdin", "-protocol_whitelist", "file", "-threads", "1", "-filter_threads", "1", *before]
    command = [
        get_ffmpeg_exe(),
        *options,
        "-i",
        f"file:{file}",
        *(["-threads", "1", *after] if after else []),
    ]
    # It inherits the mask, so a signal to the whole job does not cut a clip short.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGPIPE})
    try:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
