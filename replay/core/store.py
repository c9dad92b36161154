"""What the buffer holds, in memory and on disk, and the ways to put it back."""

from collections.abc import Iterable, Mapping
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

from replay.compression.codec import Decoder, decode_run
from replay.compression.references import References
from replay.core.layout import Layout
from replay.core.priorities import Priorities
from replay.core.ring import Ring, Run
from replay.persistence.checkpoint import (
    FORMAT,
    Checkpoint,
    check_format,
    describe_rows,
    saved_runs,
    segments_of,
)
from replay.persistence.journal import Journal, ReplayMismatchError
from replay.system.region import Region


class Store:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._settings = layout, layout.settings
        self.region = Region.reserve(layout.storage, self._settings.directory)
        self.ring = Ring(layout, self.region)
        self.decoder = Decoder(self.region)
        self.references = References(layout, self.region, self.ring, self.decoder)
        is_prioritised = self._settings.priority_exponent is not None
        self.priorities = Priorities(self._settings, self.ring, self.region) if is_prioritised else None
        self._journal = None
        if self._settings.save_to is not None:
            directory = Path(self._settings.save_to)
            self._journal = Journal(directory, self._settings.columns, layout.rows, layout.arena_bytes)

    @property
    def journal(self) -> Journal:
        if self._journal is None:
            raise ValueError("this buffer is not being saved: make it with save_to=FOLDER")
        return self._journal

    def append(self, run: Run) -> None:
        if self._journal:  # first, so that a full disk leaves the ring as it was
            self._journal.append(self.ring.head, run, self.references[run.generation])
        self._hold(run)

    def _hold(self, run: Run) -> None:
        if self._settings.codec == "raw" and self._settings.compresses:
            size = self._settings.frame_bytes
            frames = run.raw
            if frames is None:  # restored from disk
                frames = decode_run(run.packed, run.sizes, self.references[run.generation], size)
            run = run._replace(packed=frames.reshape(-1), sizes=np.full_like(run.sizes, size))
        if self.priorities:
            self.priorities.drop(self.ring.make_room(run))
        self.ring.append(run)
        if self.priorities:
            self.priorities.admit(range(self.ring.head - len(run.sizes), self.ring.head))

    def images(self, rows: np.ndarray) -> np.ndarray:
        images = np.empty((len(rows), self._settings.frame_bytes), np.uint8)
        self.decoder.decode(self.ring.arena, *self.ring.locate(rows), images)
        return images

    def checkpoint(self) -> dict[str, Any]:
        return self._saved_rows() | self._saved_priorities()

    def _saved_priorities(self) -> dict[str, Any]:
        return {"priorities": self.priorities.state()} if self.priorities else {}

    def _load_priorities(self, saved: Mapping[str, Any]) -> None:
        if self.priorities:
            self.priorities.load(saved.get("priorities"))

    def _saved_rows(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "rows": describe_rows(self._settings),
            "tail": self.ring.tail,
            "head": self.ring.head,
            "shrunken": self.ring.shrunken,
            "renewed_at": self.references.held_renewed_at,
            "segments": [list(astuple(segment)) for segment in self.journal.since(self.ring.tail)],
        }

    def restore(self, checkpoint: Checkpoint) -> None:
        directory = self.journal.directory
        check_format(directory, checkpoint)
        if checkpoint["rows"] != describe_rows(self._settings):
            raise ReplayMismatchError(f"the replay in {directory} has other fields: {checkpoint['rows']}")
        exponent = self._settings.priority_exponent
        if (saved := checkpoint.get("priorities", {}).get("exponent", exponent)) != exponent:
            raise ReplayMismatchError(f"the replay in {directory} has priority_exponent={saved}")
        self.references.clear()
        self.ring.clear(checkpoint["tail"])
        try:
            for run, reference in saved_runs(directory, checkpoint):
                if len(run.sizes) > self._layout.open_rows or reference.size > self._layout.reference_bytes:
                    break
                if not run.lead and not self._settings.sample_unfinished:
                    raise ReplayMismatchError(f"the replay in {directory} needs sample_unfinished=True")
                if run.generation not in self.references:
                    self.references[run.generation] = reference
                self._hold(run)
            if (self.ring.tail, self.ring.head) != (checkpoint["tail"], checkpoint["head"]):
                raise ReplayMismatchError(f"the replay in {directory} does not fit this capacity and budget")
        except BaseException:
            self.references.clear()
            self.ring.clear()
            self._load_priorities({})
            raise
        self._load_priorities(checkpoint)
        self.ring.shrunken, self.references.renewed_at = checkpoint["shrunken"], checkpoint["renewed_at"]
        self.journal.continue_from(segments_of(checkpoint), self.ring.head)

    def prune(self, keep: Iterable[Checkpoint]) -> None:
        checkpoints = [*keep, self._saved_rows()]
        self.journal.keep_only({segment.name for c in checkpoints for segment in segments_of(c)})

    def contents(self) -> dict[str, Any]:
        """Everything held, as views of the parts of the arrays that are in use."""
        counters = {name: getattr(self.ring, name) for name in Ring.COUNTERS}
        contents = {"ring": counters, "renewed_at": self.references.renewed_at, "arrays": self._in_use()}
        return contents | self._saved_priorities()

    def set_contents(self, contents: dict[str, Any]) -> None:
        vars(self.ring).update(contents["ring"])
        self.references.renewed_at = contents["renewed_at"]
        for name, array in self._in_use().items():
            array[...] = contents["arrays"][name]
        self._load_priorities(contents)

    def _in_use(self) -> dict[str, np.ndarray]:
        ring, arrays = self.ring, self.region.arrays
        in_use = {name: array for name, array in arrays.items() if name.startswith("reference")}
        in_use |= {
            name: a[: ring.head] for name, a in arrays.items() if name.startswith(("index/", "column/"))
        }
        start = ring.byte_tail % ring.arena_bytes
        end = start + ring.frame_bytes_used
        return in_use | {
            "arena": ring.arena[start:end],
            "wrapped": ring.arena[: max(0, end - ring.arena_bytes)],
        }
