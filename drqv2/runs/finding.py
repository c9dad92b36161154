"""Find the run folders under a folder, for status, sweeps, evaluation and reports alike."""

import os
from collections.abc import Collection
from pathlib import Path

from drqv2.runs.folder import RunFolder


def find_runs(root: Path, also: Collection[str] = ()) -> list[Path]:
    """Return every run folder at or under `root`, ours or upstream's, once and in sorted order.

    A run inside another run's folder counts, and links are followed. Hidden folders are skipped,
    because a sweep keeps its source and its abandoned attempts in them. A file or folder named in `also`
    marks a run too.
    """
    runs, seen = [], set()
    for name, children, _ in os.walk(root, followlinks=True):
        folder = Path(name)
        if folder.resolve() in seen:
            children.clear()
            continue
        seen.add(folder.resolve())
        run = RunFolder(folder)
        signs = run.status, run.first_config, *run.tables, *(folder / each for each in also)
        if any(map(os.path.exists, signs)):
            runs.append(folder)
        # Real folders come first, so that a link such as `latest` does not lend a run its name.
        visible = (child for child in children if not child.startswith("."))
        children[:] = sorted(visible, key=lambda child: (folder / child).is_symlink())
    return sorted(runs)
