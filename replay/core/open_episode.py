"""Where an episode waits, and is compressed, until it joins the ring."""

import threading
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np

from replay.compression import codec
from replay.compression.references import References
from replay.core.ring import Run
from replay.system.child import work_in_background
from replay.system.region import Region

_FRAMES_PER_JOB = 8  # waking the encoder costs the writer more than storing a frame does
_MAX_JOBS = 8  # a writer further ahead waits, or the queue would grow with the episode


class Encoder:
    """One thread that compresses frames in the order given. zstd releases the GIL while it works."""

    def __init__(self, references: References, level: int) -> None:
        self.thread = ThreadPoolExecutor(1, "replay-encoder", initializer=work_in_background)
        self.references = references
        self.compressor = lru_cache(1)(lambda g: codec.compressor(references[g].tobytes(), level))
        self._busy = threading.Lock()

    def compress(self, frame: np.ndarray, generation: int) -> bytes:
        with self._busy:  # the writer packs an episode's last frames itself, and zstd is not thread-safe
            return self.compressor(generation).compress(frame.data)


class OpenEpisode:
    """Frames are copied in raw and then packed toward the front of the same area, which always has room."""

    def __init__(self, env: int, storage: Region, encoder: Encoder | None) -> None:
        self._env, self._encoder = env, encoder
        self._frames = storage.arrays["open_frames"][env]
        self._packed = self._frames.reshape(-1)
        self._sizes = storage.arrays["open_sizes"][env]
        self._columns = {name: column[env] for name, column in storage.group("open/").items()}
        self._jobs: deque[Future[None]] = deque()
        self.is_open, self.generation = False, 0
        self.clear()

    def clear(self) -> None:
        self._wait()
        self.rows = self.lead = self._handed_over = self._packed_bytes = 0

    @property
    def steps(self) -> int:
        return self.rows - self.lead

    def append(self, frame: np.ndarray, values: Mapping[str, Any], is_step: bool) -> None:
        row = self.rows
        self._frames[row] = frame.reshape(-1)
        for name, column in self._columns.items():
            column[row] = values.get(name, 0)
        self.rows += 1
        self.lead += not is_step
        if self._encoder is None:
            self._sizes[row] = frame.size
            self._packed_bytes += frame.size
        elif self.rows - self._handed_over >= _FRAMES_PER_JOB:
            while self._jobs and (self._jobs[0].done() or len(self._jobs) >= _MAX_JOBS):
                self._jobs.popleft().result()
            self._jobs.append(self._encoder.thread.submit(self._pack, self._encoder, self._hand_over()))

    def use_reference(self, generation: int) -> None:
        """Compress against this generation, starting again if some frames have used another."""
        if self._encoder and self._handed_over and generation != self.generation:
            self._wait()
            packed = self._packed[: self._packed_bytes], self._sizes[: self._handed_over]
            reference, size = self._encoder.references[self.generation], self._frames.shape[1]
            self._frames[: self._handed_over] = codec.decode_run(*packed, reference, size)
            self._handed_over = self._packed_bytes = 0
        self.generation = generation

    def _hand_over(self) -> range:
        rows, self._handed_over = range(self._handed_over, self.rows), self.rows
        return rows

    def _pack(self, encoder: Encoder, rows: range) -> None:
        for row in rows:
            frame = self._frames[row]
            compressed = encoder.compress(frame, self.generation)
            stored = np.frombuffer(compressed, np.uint8) if len(compressed) < frame.size else frame
            self._packed[self._packed_bytes : self._packed_bytes + stored.size] = stored
            self._sizes[row] = stored.size
            self._packed_bytes += stored.size

    def _wait(self) -> None:
        while self._jobs:
            self._jobs[0].result()
            self._jobs.popleft()

    def run(self) -> Run:
        """The waiting rows, as views that are valid until `clear`."""
        self._wait()
        if self._encoder:
            self._pack(self._encoder, self._hand_over())
        columns = {name: column[: self.rows] for name, column in self._columns.items()}
        packed = self._packed[: self._packed_bytes]
        return Run(self._env, self.lead, self.generation, self._sizes[: self.rows], packed, columns)
