"""drqv2-export: a run's saved replay as upstream's npz files, or its policy as a program of its own."""

import logging
from collections.abc import Sequence
from pathlib import Path

from drqv2.config import rules
from drqv2.config.arguments import Key, parse_keys
from drqv2.errors import UserError
from drqv2.evaluation.options import Frame
from drqv2.runs.files import check_writable
from drqv2.runs.folder import RunFolder
from drqv2.runs.upstream.episodes import write_episode
from drqv2.validation import check
from replay import SavedReplayError
from replay.persistence.checkpoint import saved_episodes, saved_runs

log = logging.getLogger(__name__)

_KEYS = {
    "run": Key(rules.path, None, "a run folder; for policy=, a snapshot or policy file too", True),
    "out": Key(rules.path, None, "the folder to write to (the run's buffer/)", True),
    "policy": Key(rules.path, None, "write the greedy policy instead: FILE.onnx or FILE.pt2", True),
    "frame": Key(
        lambda key, value: check(Frame, value, key),
        None,
        "which policy: a frame, best, final or latest (latest)",
    ),
}


def main(argv: Sequence[str]) -> None:
    options = parse_keys(argv, _KEYS, "Export a run's replay as upstream's npz files, or its policy.")
    if options["policy"]:
        if options["out"]:
            raise UserError("out= is for the replay and policy= for the policy; export one at a time")
        from drqv2.evaluation.policy import load_policy
        from drqv2.export.policy import export_policy

        policy = load_policy(options["run"], options["frame"])
        export_policy(policy, Path(options["policy"]))
        log.info(f"Wrote the policy of frame {policy.frame:,} to {options['policy']}")
        return
    if options["frame"] is not None:
        raise UserError("frame= chooses a policy, and needs policy=FILE")
    folder = RunFolder(Path(options["run"]))
    out = Path(options["out"] or folder.path / "buffer")
    log.info(f"Wrote {export_replay(folder, out):,} episodes to {out}")


def export_replay(folder: RunFolder, out: Path) -> int:
    """Write the episodes that the latest snapshot's buffer held, and return how many."""
    from drqv2.runs import saved

    if not folder.snapshot.exists():
        raise UserError(f"run={folder.path} is not a run folder with a snapshot.pt")
    snapshot = saved.load(folder.snapshot, saved.SNAPSHOT)
    config, checkpoint = snapshot["config"], snapshot["replay"]
    if not checkpoint:
        raise UserError(
            f"{folder.path} has no saved replay: it ran with snapshot.replay={config['snapshot']['replay']}"
        )
    if any(out.glob("*.npz")):
        raise UserError(f"{out} already holds episodes; choose another out=FOLDER")
    directory = folder.saved_replay(config["snapshot"]["replay_dir"], snapshot["run_id"])
    finished = snapshot["progress"]["episode"]
    try:
        # Counting also finds damage before anything is written.
        count = sum(1 for _ in saved_runs(directory, checkpoint))
        check_writable(out)
        for index, episode in enumerate(saved_episodes(directory, checkpoint), finished - count):
            actions, rewards, discounts = (episode[name][1:] for name in ("action", "reward", "discount"))
            extras = {
                name: episode[name] for name in episode.keys() - {"frame", "action", "reward", "discount"}
            }
            write_episode(
                out, index, episode["frame"], actions, rewards, discounts, config["frame_stack"], extras
            )
    except SavedReplayError as error:
        raise UserError(str(error)) from error
    return count
