"""Lossless coding of single frames: zstd, with earlier frames as its dictionary (the reference).

A frame depends on its reference alone, so any frame can be decoded without its neighbours.
"""

import numpy as np
import zstandard

from replay.system.region import Region

_SHORTEST_MATCH = 6  # two pixels; shorter matches crowd out better ones, and each takes time to decode
_SMALL_FRAME_BYTES = 2048  # up to here, copying a frame twice costs less than a turn of a Python loop


def _dictionary(reference: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(reference, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


def compressor(reference: bytes, level: int) -> zstandard.ZstdCompressor:
    parameters = zstandard.ZstdCompressionParameters(compression_level=level, min_match=_SHORTEST_MATCH)
    return zstandard.ZstdCompressor(dict_data=_dictionary(reference), compression_params=parameters)


def _decompressor(reference: np.ndarray) -> zstandard.ZstdDecompressor:
    return zstandard.ZstdDecompressor(dict_data=_dictionary(reference.tobytes()))


def decode_run(packed: np.ndarray, sizes: np.ndarray, reference: np.ndarray, frame_bytes: int) -> np.ndarray:
    """Frames that lie end to end and share a reference, as rows of raw bytes."""
    decompress = _decompressor(reference).decompress
    frames = np.empty((len(sizes), frame_bytes), np.uint8)
    for frame, stored in zip(frames, np.split(packed, np.cumsum(sizes)[:-1]), strict=True):
        frame[:] = stored if stored.size == frame_bytes else np.frombuffer(decompress(stored.data), np.uint8)
    return frames


class Decoder:
    """Turns stored frames back into pixels, following the references in shared storage as they change."""

    def __init__(self, storage: Region) -> None:
        self._references = storage.arrays["references"]
        self._sizes = storage.arrays["reference_sizes"]
        self._writes = storage.arrays["reference_writes"]
        # Every slot gets a full-sized copy now, so that memory does not grow as the slots fill.
        self._decompressors = [_decompressor(reference) for reference in self._references]
        self._loaded = np.zeros_like(self._writes)

    def decode(
        self,
        source: np.ndarray,
        offsets: np.ndarray,
        sizes: np.ndarray,
        slots: np.ndarray,
        out: np.ndarray,
        places: np.ndarray | None = None,
    ) -> None:
        """Write frame i, which lies at `offsets[i]` in `source`, to `out[places[i]]` (default `out[i]`)."""
        for slot in np.flatnonzero(self._loaded != self._writes):
            self._decompressors[slot] = _decompressor(self._references[slot, : self._sizes[slot]])
            self._loaded[slot] = self._writes[slot]
        places, raw = np.arange(len(offsets)) if places is None else places, sizes == out.shape[1]
        if raw.any():
            _copy(source, offsets[raw], out, places[raw])
        if not raw.all():
            self._decompress(source, offsets[~raw], sizes[~raw], slots[~raw], out, places[~raw])

    def _decompress(
        self,
        source: np.ndarray,
        offsets: np.ndarray,
        sizes: np.ndarray,
        slots: np.ndarray,
        out: np.ndarray,
        places: np.ndarray,
    ) -> None:
        """In the order of storage, so that one reference is hot at a time. A frame wanted twice is copied."""
        stored, target, size = source.data, out.reshape(-1).data, out.shape[1]
        offsets, firsts, inverse = np.unique(offsets, return_index=True, return_inverse=True)
        ends, slots, starts = offsets + sizes[firsts], slots[firsts], places[firsts] * size
        first, last = _runs(
            (offsets[1:] != ends[:-1]) | (np.diff(starts) != size) | (slots[1:] != slots[:-1])
        )
        jobs = slots[first], offsets[first], ends[last], starts[first], starts[last] + size
        for slot, offset, end, start, stop in zip(*(column.tolist() for column in jobs), strict=True):
            reader = self._decompressors[slot].stream_reader(stored[offset:end], read_across_frames=True)
            reader.readinto(target[start:stop])
        repeated = starts[inverse] != places * size
        for start, copy in zip(
            starts[inverse][repeated].tolist(), (places[repeated] * size).tolist(), strict=True
        ):
            target[copy : copy + size] = target[start : start + size]


def _copy(source: np.ndarray, offsets: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
    """Copy raw frames from `offsets` in `source` to the rows `places` of `out`."""
    size = out.shape[1]
    if size <= _SMALL_FRAME_BYTES:
        frame_at_every_byte = np.ndarray(source.size - size + 1, f"V{size}", source, strides=(1,))
        out.view(frame_at_every_byte.dtype)[:, 0][places] = frame_at_every_byte[offsets]
        return
    first, last = _runs((np.diff(offsets) != size) | (np.diff(places) != 1))
    jobs = offsets[first], places[first] * size, (last + 1 - first) * size
    stored, target = source.data, out.reshape(-1).data
    for offset, start, length in zip(*(column.tolist() for column in jobs), strict=True):
        target[start : start + length] = stored[offset : offset + length]


def _runs(apart: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and last frame of each run of neighbours, which go in one call as most of a stack does."""
    lasts = np.flatnonzero(apart)
    return np.append(0, lasts + 1), np.append(lasts, len(apart))
