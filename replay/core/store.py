"""What the buffer holds, in memory and on disk, and the ways to put it back."""

import logging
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
from replay.core.sizing import ReplayFullError, Stats, layout_to_hold, needed_bytes
from replay.persistence.checkpoint import (
    FORMAT,
    Checkpoint,
    check_format,
    describe_rows,
    saved_runs,
    segments_of,
)
from replay.persistence.journal import Journal, ReplayMismatchError
from replay.system.limits import memory_limit
from replay.system.region import Region, region_bytes

log = logging.getLogger("replay")


class Store:
    def __init__(self, layout: Layout) -> None:
        self.layout, self._settings = layout, layout.settings
        self.arena, self._index, self.staging = (
            Region.reserve(specs, self._settings.directory)
            for specs in (layout.arena, layout.index, layout.staging)
        )
        self.decoder = Decoder(self.staging)
        self.ring = Ring(layout, self._index, self.arena, self.decoder)
        self.references = References(layout, self.staging, self.ring)
        is_prioritised = self._settings.priority_exponent is not None
        self.priorities = Priorities(self._settings, self.ring, self._index) if is_prioritised else None
        save_to = self._settings.save_to
        self._journal = None if save_to is None else Journal(Path(save_to), self._settings.columns)

    @property
    def journal(self) -> Journal:
        if self._journal is None:
            raise ValueError("this buffer is not being saved: make it with save_to=FOLDER")
        return self._journal

    def append(self, run: Run) -> None:
        """What can fail comes first, so that a full machine or disk leaves the contents as they were."""
        held = self._as_held(run)
        self._grow_for(held)
        if self._journal:
            self._journal.append(self.ring, run, self.references[run.generation])
        self._hold(held)

    def stats(self) -> Stats:
        ring, layout = self.ring, self.layout
        index_bytes = (ring.head - ring.tail) * layout.row_bytes
        return Stats(
            transitions=ring.transitions,
            reserved_bytes=layout.reserved_bytes,
            used_bytes=ring.frame_bytes_used + index_bytes + self.references.used_bytes,
            slot_bytes=layout.slot_bytes,
            needed_bytes=needed_bytes(layout, ring),
            shrunken=ring.shrunken,
        )

    def _as_held(self, run: Run) -> Run:
        """The run in the codec of the ring. Saved runs are always compressed."""
        if self._settings.codec != "raw" or not self._settings.compresses:
            return run
        size = self._settings.frame_bytes
        frames = decode_run(run.packed, run.sizes, self.references[run.generation], size)
        return run._replace(packed=frames.reshape(-1), sizes=np.full_like(run.sizes, size))

    def _hold(self, run: Run) -> None:
        if self.priorities:
            self.priorities.drop(self.ring.make_room(run))
        self.ring.append(run)
        if self.priorities:
            self.priorities.admit(range(self.ring.head - len(run.sizes), self.ring.head))

    def _grow_for(self, run: Run) -> None:
        old = self.layout
        if not (new := layout_to_hold(run, old, self.ring)):
            return
        self._resize(new)
        cause = "its episodes are shorter" if new.rows > old.rows else "its images are larger"
        log.warning(f"the replay has grown {_growth(old, new)}, because {cause} than planned")

    def _resize(self, layout: Layout) -> None:
        """Move the contents, which must fit, into this layout. Raises `ReplayFullError` before any change."""
        old, index, directory = self.layout, None, self._settings.directory
        problem = f"the replay must grow {_growth(old, layout)}"
        more = max(0, layout.arena_bytes - old.arena_bytes) + region_bytes(layout.index) * (
            layout.rows != old.rows
        )
        if more and not directory and more > (limit := memory_limit()).available - limit.margin:
            spare = max(0, limit.available - limit.margin)
            raise ReplayFullError(f"{problem}, but {limit.source} has only {spare / 1e9:.3g} GB to spare")
        try:
            if layout.rows != old.rows:
                index = Region.reserve(layout.index, directory)
            if layout.arena_bytes > old.arena_bytes:
                self.arena.resize(layout.arena)
        except OSError as error:
            raise ReplayFullError(f"{problem} ({error.strerror})") from error
        self.ring.move_seam(layout.arena_bytes)
        if index:
            priorities, self._index = self._saved_priorities(), index
            self.ring.move_index(layout.rows, index)
            if self.priorities:
                self.priorities.use(index)
                self._load_priorities(priorities)
        self.layout = layout
        if layout.arena_bytes < old.arena_bytes:  # within a budget, the index has taken some of its bytes
            self.arena.resize(layout.arena)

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
            "grown": self.layout.grown,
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
        too_small = ReplayMismatchError(f"the replay in {directory} does not fit this capacity and budget")
        try:
            self._resize(Layout(self.layout.settings, checkpoint.get("grown", (0, 0))))
        except ValueError as error:
            raise too_small from error
        self.references.clear()
        self.ring.clear(checkpoint["tail"])
        try:
            for run, reference in saved_runs(directory, checkpoint):
                if len(run.sizes) > self.layout.open_rows or reference.size > self.layout.reference_bytes:
                    break
                if not run.lead and not self._settings.sample_unfinished:
                    raise ReplayMismatchError(f"the replay in {directory} needs sample_unfinished=True")
                if run.generation not in self.references:
                    self.references[run.generation] = reference
                self._grow_for(held := self._as_held(run))
                self._hold(held)
            if (self.ring.tail, self.ring.head) != (checkpoint["tail"], checkpoint["head"]):
                raise too_small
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
        return contents | {"grown": self.layout.grown} | self._saved_priorities()

    def set_contents(self, contents: dict[str, Any]) -> None:
        self._resize(Layout(self.layout.settings, contents.get("grown", (0, 0))))
        vars(self.ring).update(contents["ring"])
        self.references.renewed_at = contents["renewed_at"]
        for name, array in self._in_use().items():
            array[...] = contents["arrays"][name]
        self._load_priorities(contents)

    def _in_use(self) -> dict[str, np.ndarray]:
        ring, arrays = self.ring, self._index.arrays | self.staging.arrays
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


def _growth(old: Layout, new: Layout) -> str:
    sizes = f"from {old.reserved_bytes / 1e9:.3g} to {new.reserved_bytes / 1e9:.3g} GB"
    return f"{sizes} to hold all {new.settings.capacity:,} transitions"
