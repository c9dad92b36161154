"""drqv2-export: a run's saved replay as upstream's npz files, or its policy as a program of its own."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from drqv2.config.arguments import parse_arguments
from drqv2.errors import UserError
from drqv2.evaluation.options import Frame
from drqv2.runs.conventions import made_with
from drqv2.runs.files import check_writable
from drqv2.runs.folder import RunFolder
from drqv2.runs.stored_config import upgrade_config
from drqv2.runs.upstream.episodes import write_episode
from drqv2.validation import Flag, Model, UserPath
from replay import SavedReplayError
from replay.persistence.checkpoint import saved_episodes, saved_runs

log = logging.getLogger(__name__)


class Options(Model):
    run: UserPath = Field(description="a run folder; for policy=, a snapshot or policy file too")
    out: UserPath | None = Field(None, description="the folder to write to (the run's buffer/)")
    policy: UserPath | None = Field(
        None, description="write the greedy policy instead: FILE.onnx or FILE.pt2"
    )
    frame: Frame = Field(None, description="which policy: a frame, best, final or latest (latest)")
    trust: Flag = Field(False, description="build whatever classes the policy's config names (false)")


def main(argv: Sequence[str]) -> None:
    options = parse_arguments(Options, argv, "Export a run's replay as upstream's npz files, or its policy.")
    if options.policy:
        if options.out:
            raise UserError("out= is for the replay and policy= for the policy; export one at a time")
        from drqv2.evaluation.policy import load_policy
        from drqv2.export.policy import export_policy

        policy = load_policy(options.run, options.frame, trust=options.trust)
        export_policy(policy, options.policy)
        log.info(f"Wrote the policy of frame {policy.frame:,} to {options.policy}")
        return
    if unused := {"frame", "trust"} & options.model_fields_set:
        raise UserError(f"{min(unused)}= is for a policy, and needs policy=FILE")
    folder = RunFolder(options.run)
    out = options.out or folder.upstream_buffer
    log.info(f"Wrote {export_replay(folder, out):,} episodes to {out}")


def export_replay(folder: RunFolder, out: Path) -> int:
    """Write the episodes that the latest snapshot's buffer held, and return how many."""
    from drqv2.runs import saved

    if not folder.snapshot.exists():
        raise UserError(f"run={folder.path} is not a run folder with a {folder.snapshot.name}")
    snapshot = saved.load(folder.snapshot, saved.SNAPSHOT)
    config, checkpoint = upgrade_config(snapshot["config"]), snapshot["replay"]
    if not checkpoint:
        cause = "offline=true" if config["offline"] else f"snapshot.replay={config['snapshot']['replay']}"
        raise UserError(f"{folder.path} has no saved replay: it ran with {cause}")
    if any(out.glob("*.npz")):
        raise UserError(f"{out} already holds episodes; choose another out=FOLDER")
    directory = folder.saved_replay(config["snapshot"]["replay_dir"], snapshot["run_id"])
    finished, record = snapshot["progress"]["episode"], made_with(config, config["train_wrappers"])
    try:
        # Counting also finds damage before anything is written.
        count = sum(1 for _ in saved_runs(directory, checkpoint))
        check_writable(out)
        for index, episode in enumerate(saved_episodes(directory, checkpoint), finished - count):
            actions, rewards, discounts = (episode.pop(name)[1:] for name in ("action", "reward", "discount"))
            frames, stack = episode.pop("frame"), config["frame_stack"]
            write_episode(out, index, frames, actions, rewards, discounts, stack, episode, record)
    except SavedReplayError as error:
        raise UserError(str(error)) from error
    return count
