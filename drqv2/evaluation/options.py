"""The keys of the evaluate command and of `drqv2.evaluate`. Nothing here imports torch."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from drqv2.config.kinds import Cameras, Conditions, Seed
from drqv2.envs import canonical_task_name
from drqv2.validation import (
    AbsolutePath,
    Component,
    Device,
    Flag,
    Model,
    Natural,
    UserPath,
    check,
    then,
    whole,
)


def _folders(paths: str | list[str]) -> list[str]:
    for path in (paths := [paths] if isinstance(paths, str) else paths):
        if not Path(path).is_dir():
            raise ValueError(f"names {path}, which is not a folder")
    return paths


def _video(value: Any) -> Path | str | None:
    """Return a file, a format, or None."""
    name = "mp4" if value is True else str(value)
    if value in (False, None):
        return None
    if name in ("mp4", "gif"):
        return name
    if Path(name).suffix in (".mp4", ".gif"):
        return check(UserPath, name, "video")
    raise ValueError(f"must be true, false, mp4, gif or a file ending in .mp4 or .gif, not {value!r}")


Frame = Literal["best", "final", "latest"] | Natural | None
_Run = Literal["run"]  # what the run's own evaluations used


def _key(default: Any, meaning: str) -> Any:
    return Field(default, description=meaning)


class Options(Model):
    snapshot: UserPath = _key(..., "a snapshot or policy file, a run folder, or a folder of runs")
    frame: Literal["all"] | Frame = _key("latest", "of a run's policies: a frame, best, final, all or latest")
    episodes: _Run | Annotated[int, whole(1, 10**6)] | None = _key(None, "how many for each policy (10)")
    seed: _Run | Seed = _key(1, "of the environment; run repeats eval.csv's figure (1)")
    task: Annotated[str, then(canonical_task_name, "a task")] | None = _key(None, "another than the run's")
    camera: Cameras | None = _key("run", "an index, a name, or null for the paper's (the run's)")
    eval_wrappers: _Run | list[Component] = _key("run", "as in training, or [] for none (the run's)")
    eval_conditions: _Run | Conditions = _key("run", "more to score under, as in training, or [] (the run's)")
    import_paths: Annotated[AbsolutePath | list[AbsolutePath], then(_folders, "a folder or a [list]")] = _key(
        [], "a folder, or a [list], with the code of agents and wrappers"
    )
    trust: Flag = _key(False, "run the code that someone else's policy names (false)")
    eval_workers: Literal["auto"] | Annotated[int, whole(0, 128)] = _key(
        "auto", "processes that play side by side; 0 for none (auto)"
    )
    device: _Run | Device = _key("run", "where the policy acts: cpu, cuda, or auto for a GPU if any (cpu)")
    video: Annotated[Any, then(_video, "a file or a format")] = _key(
        None, "film the first episode: FILE.mp4, FILE.gif, or mp4 or gif to name it for you"
    )
    out: UserPath | None = _key(None, "a CSV file to write, with a row per episode")
    record: UserPath | None = _key(None, "a folder for the episodes, as demonstrations")
