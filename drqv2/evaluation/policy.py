"""Loads a trained policy from a file or a run folder."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from drqv2.agent import Agent
from drqv2.build.agent import make_agent
from drqv2.build.environment import make_environment
from drqv2.config import Config
from drqv2.envs import Environment, Observation
from drqv2.errors import UserError
from drqv2.evaluation.options import Frame
from drqv2.resources.randomness import own_randomness
from drqv2.runs import saved
from drqv2.runs.csv_reading import read_table
from drqv2.runs.folder import RunFolder
from drqv2.runs.origin import simulator_change
from drqv2.runs.status import read_status
from drqv2.runs.stored_config import read_run_config, upgrade_config
from drqv2.runs.trust import check_policy
from drqv2.runs.upstream.snapshot import is_upstream_snapshot, read_upstream_snapshot
from drqv2.validation import Flag, UserPath, check

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Policy:
    """Call it with a uint8 observation of shape `config.obs_shape` to get the mean action, in [-1, 1].

    If the run had `proprio`, call it with the pair (pixels, proprio).

    Attributes:
        agent: The agent, with the saved weights.
        config: The run's settings.
        step: The training step at which the weights were saved. `frame` is the same in frames.
        path: The file that they came from.
        from_upstream: Whether upstream's program wrote that file.
    """

    agent: Agent
    config: Config
    step: int
    path: Path
    from_upstream: bool = False

    def __call__(self, obs: np.ndarray | Observation) -> np.ndarray:
        return self.agent.act(obs, self.step, eval_mode=True)

    @property
    def frame(self) -> int:
        return self.step * self.config.action_repeat

    def make_env(self) -> Environment:
        """Build the environment that the run evaluated in."""
        return make_environment(self.config, for_training=False)

    def agent_factory(self, device: str) -> Callable[[], Agent]:
        """Return a picklable function that builds this policy's agent on a device.

        It carries the weights, because a run that is still training may replace or delete the file.
        """
        weights = {"policy": self.agent.policy_state_dict()}
        return partial(_make_agent, self.config, weights, self.from_upstream, device)


def load_policy(
    path: str | Path, frame: int | str | None = None, device: str = "cpu", *, trust: bool = False
) -> Policy:
    """Load a snapshot or policy file, this trainer's or upstream's, or one from a run folder.

    `frame` chooses among a folder's: a number, "best", "final", or by default the latest. If that
    file is damaged, an older one is used with a warning. Raises `UserError` if there is no such policy,
    or if you did not train it and its config names other code than this project's, unless you `trust` it.
    """
    path, trust = check(UserPath, path, "path"), check(Flag, trust, "trust")
    frame = None if frame == "latest" else check(Frame, frame, "frame")
    candidates = _candidates(RunFolder(path), frame) if path.is_dir() else [path]
    problems = []
    for file in candidates:
        try:
            policy = _load(file, device, trust)
        except saved.UnreadableError as error:
            problems.append(str(error))
            continue
        if frame is not None and policy.frame != frame and (isinstance(frame, int) or file == path):
            if file == path:
                raise UserError(
                    f"{path} holds only the policy of frame {policy.frame}; "
                    f"for frame={frame}, name its run folder"
                )
            continue
        if problems:
            log.warning(f"{'; '.join(problems)}; using {file}, from frame {policy.frame:,}")
        return policy
    kept = RunFolder(path).policy_frames
    wanted = "no policy" if frame is None else f"no policy for frame={frame}"
    raise UserError(
        "; ".join(problems) or f"{path} has {wanted}{f'; it has those of {kept}' if kept else ''}"
    )


def load_policies(path: str, frame: int | str | None, trust: bool) -> Iterator[Policy]:
    """Yield what `load_policy` returns, or with "all" each kept policy. Damage is raised after the others."""
    folder, problems = RunFolder(Path(path)), []
    if frame != "all" or not folder.policy_frames:
        yield load_policy(path, None if frame == "all" else frame, trust=trust)
        return
    for each in folder.policy_frames:
        try:
            yield _load(folder.policy(each), "cpu", trust)
        except saved.UnreadableError as error:
            problems.append(str(error))
    if problems:
        raise UserError("; ".join(problems))


def _candidates(folder: RunFolder, frame: int | str | None) -> list[Path]:
    """Return the files that may hold the policy for `frame`, in the order in which to try them."""
    frames, status = folder.policy_frames, read_status(folder.path)
    if frame == "best":
        rows = [
            row
            for row in read_table(folder.table("eval"))
            if row["frame"] in frames and math.isfinite(row.get("episode_reward", math.nan))
        ]
        has_success = any("success" in row for row in rows)
        column = read_run_config(folder.path)["snapshot"]["best_by"] if has_success else "episode_reward"
        best = max(rows, key=lambda row: (row.get(column, 0), row["episode_reward"]), default=None)
        return [folder.policy(int(best["frame"]))] if best else []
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


def _load(path: Path, device: str, trust: bool) -> Policy:
    weights: dict[str, Any]
    if from_upstream := is_upstream_snapshot(path):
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
        values, step = weights["config"], weights["progress"]["step"]
        if change := simulator_change(weights["origin"]):
            log.warning(f"{path} {change}")

    config = Config.from_values(check_policy(upgrade_config(values), path, trust))
    try:
        agent = _make_agent(config, weights, from_upstream, device)
    except _WeightsError as error:
        raise UserError(f"the weights in {path} do not fit its config: {error}") from error
    return Policy(agent, config, step, path, from_upstream)


class _WeightsError(UserError):
    """The agent refused the saved weights."""


def _make_agent(config: Config, weights: Mapping[str, Any], from_upstream: bool, device: str) -> Agent:
    """Build the agent, and load a policy file's or a snapshot's weights."""
    with own_randomness(config.seed):
        agent = make_agent(config, device)
    if from_upstream and isinstance(agent, torch.nn.Module):
        # Upstream's memory format gives its rounding, and the last bit of an action can decide an episode.
        agent.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    try:
        if "policy" in weights:
            agent.load_policy_state_dict(weights["policy"])
        else:
            agent.load_state_dict(weights["agent"])
    except RuntimeError as error:
        raise _WeightsError(" ".join(str(error).split())) from error
    return agent
