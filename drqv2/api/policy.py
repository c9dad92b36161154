"""A trained policy, from any file or run folder that has one."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from drqv2.agent import Agent
from drqv2.build import make_agent, make_environment
from drqv2.config import Config, read_run_config, with_defaults
from drqv2.envs import Environment
from drqv2.errors import UserError
from drqv2.resources.randomness import own_randomness
from drqv2.runs import saved
from drqv2.runs.csv_reading import read_table
from drqv2.runs.folder import RunFolder
from drqv2.runs.origin import simulator_change
from drqv2.runs.status import read_status
from drqv2.runs.upstream.snapshot import is_upstream_snapshot, read_upstream_snapshot

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Policy:
    """Call it with a uint8 observation of shape `config.obs_shape` to get the mean action."""

    agent: Agent
    config: Config
    step: int
    path: Path

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        return self.agent.act(obs, self.step, eval_mode=True)

    @property
    def frame(self) -> int:
        return self.step * self.config.action_repeat

    def make_env(self) -> Environment:
        """The environment that the run evaluated in."""
        return make_environment(self.config, for_training=False)


def load_policy(path: str | Path, frame: int | str | None = None, device: str = "cpu") -> Policy:
    """Load a snapshot or policy file, this trainer's or upstream's, or one from a run folder.

    `frame` chooses among a folder's: a number, "best", "final", or by default the latest.
    """
    path = Path(path).expanduser()
    candidates = _candidates(RunFolder(path), frame) if path.is_dir() else [path]
    problems = []
    for file in candidates:
        try:
            policy = _load(file, device)
        except saved.UnreadableError as error:
            problems.append(str(error))
            continue
        if frame is not None and policy.frame != frame and (isinstance(frame, int) or file == path):
            continue
        if problems:
            log.warning(f"{'; '.join(problems)}; using {file}, from frame {policy.frame:,}")
        return policy
    kept = RunFolder(path).policy_frames
    wanted = "no policy" if frame is None else f"no policy for frame={frame}"
    raise UserError(
        "; ".join(problems) or f"{path} has {wanted}{f'; it has those of {kept}' if kept else ''}"
    )


def _candidates(folder: RunFolder, frame: int | str | None) -> list[Path]:
    """The files that may be the one asked for, the likeliest first."""
    frames, status = folder.policy_frames, read_status(folder.path)
    if frame == "best":
        rows = [row for row in read_table(folder.path / "eval.csv") if row["frame"] in frames]
        return [folder.policy(int(max(rows, key=lambda row: row["episode_reward"])["frame"]))] if rows else []
    if frame == "final":
        finished = folder.policy("final").exists() or status.get("state") == "done"
        return [folder.policy(frames[-1])] if frames and finished else []
    if frame is not None:
        return [*([folder.policy(frame)] if frame in frames else []), *folder.snapshots]
    snapshot_frame = status.get("snapshot_frame")
    if snapshot_frame is None and frames and folder.snapshots:
        with suppress(saved.UnreadableError):
            snapshot_frame = saved.load(folder.snapshots[0], saved.SNAPSHOT)["progress"]["frame"]
    newer = [folder.policy(f) for f in reversed(frames) if f >= (snapshot_frame or 0)]
    return [
        *newer,
        *folder.snapshots,
        *(folder.policy(f) for f in reversed(frames[: len(frames) - len(newer)])),
    ]


def _load(path: Path, device: str) -> Policy:
    weights: dict[str, Any]
    if is_upstreams := is_upstream_snapshot(path):
        upstream = read_upstream_snapshot(path)
        try:
            values = read_run_config(path.parent)
        except UserError as error:
            raise UserError(f"upstream's {path} needs the .hydra/config.yaml beside it: {error}") from error
        if values["agent"]["_target_"] != "drqv2.DrQV2Agent":
            raise UserError(f"{path} is of the agent {values['agent']['_target_']}, which is not DrQ-v2's")
        log.warning(
            f"{path} does not say which simulator it was trained on; returns may differ under this one"
        )
        step, weights = upstream.step, {"policy": upstream.policy}
    else:
        weights = saved.load(path, saved.SNAPSHOT, saved.POLICY)
        values, step = with_defaults(weights["config"]), weights["progress"]["step"]
        if change := simulator_change(weights["origin"]):
            log.warning(f"{path} {change}")

    config = Config.from_values(values)
    with own_randomness(config.seed):
        agent = make_agent(config, device)
    if is_upstreams and isinstance(agent, torch.nn.Module):
        # Upstream's layout gives upstream's rounding, and the last bit of an action can decide an episode.
        agent.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    try:
        if "policy" in weights:
            agent.load_policy_state_dict(weights["policy"])
        else:
            agent.load_state_dict(weights["agent"])
    except RuntimeError as error:
        raise UserError(
            f"the weights in {path} do not fit its config: {' '.join(str(error).split())}"
        ) from error
    return Policy(agent, config, step, path)
