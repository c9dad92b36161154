"""Walking along episodes in the ring, and which rows start a transition."""

import numpy as np

from replay.core.ring import Ring
from replay.settings import Settings


class Transitions:
    """Rows are counted from the start of the ring's oldest lap, so `take(mode="wrap")` needs no division."""

    def __init__(self, settings: Settings, ring: Ring) -> None:
        self._settings, self._ring = settings, ring

    def is_start(self, rows: np.ndarray) -> np.ndarray:
        s, ring = self._settings, self._ring
        future = self.follow(rows, "ahead", s.nstep)
        valid = (future[1] > rows) & ring.index["is_step"].take(future[1], mode="wrap")
        if not s.short_windows:
            cut_short = valid & (future[-1] == future[-2])
            valid[cut_short] = self.column("discount", future[-1][cut_short]) == 0  # by a termination
        if s.sample_unfinished:  # steps leave one by one, so the oldest stacks have lost images
            valid &= self.follow(rows, "behind", s.frame_stack - 1)[-1] >= ring.tail % ring.rows
        return valid

    def follow(self, rows: np.ndarray, link: str, hops: int) -> np.ndarray:
        """The rows reached after 0 to `hops` hops along the episode. At its ends they repeat."""
        distances, hop = self._ring.index[link], np.add if link == "ahead" else np.subtract
        path = np.empty((hops + 1, *rows.shape), np.int64)
        path[0] = rows
        for i in range(hops):
            hop(path[i], distances.take(path[i], mode="wrap"), out=path[i + 1])
        return path

    def column(self, name: str, rows: np.ndarray) -> np.ndarray:
        return self._ring.columns[name].take(rows, axis=0, mode="wrap")
