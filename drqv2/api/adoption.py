"""Continuing, in a new folder, a run that upstream's program began. The old folder is only read."""

import filecmp
import logging
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drqv2.build.agent import make_agent
from drqv2.build.environment import env_spec
from drqv2.config import Config
from drqv2.data.demonstrations import add_piece, with_progress
from drqv2.data.episode_files import find_files, name_parts, open_table
from drqv2.data.episode_reading import count_rows, read_pieces
from drqv2.errors import UserError
from drqv2.resources.randomness import cpu_random_state, own_randomness
from drqv2.runs.csv_reading import read_rows
from drqv2.runs.folder import RunFolder
from drqv2.runs.resuming import Resumption
from drqv2.runs.stored_config import read_run_config
from drqv2.runs.upstream.snapshot import read_upstream_snapshot
from replay import ReplayBuffer

log = logging.getLogger(__name__)


def check_destination(source: RunFolder, folder: RunFolder) -> None:
    """Raise `UserError` unless `folder` is free, or is one in which `source` is continued already."""
    if folder.path.resolve().is_relative_to(source.path.resolve()):
        raise UserError(
            f"{source.path} is upstream's and is never written to; hydra.run.dir=NEW_FOLDER goes on elsewhere"
        )
    configs = source.first_config, folder.first_config
    is_same_run = all(map(Path.is_file, configs)) and filecmp.cmp(*configs, shallow=False)
    if folder.snapshots and not is_same_run:
        raise UserError(f"{folder.path} holds another run than {source.path}; choose another folder")
    was_cut_short = is_same_run and folder.has_lock_file and not folder.config.exists()
    if not (folder.snapshots or was_cut_short):
        folder.check_unused()


class Adoption(Resumption):
    """Stands in for a snapshot of ours, until the run has written its first one."""

    def __init__(self, source: RunFolder) -> None:
        self.source, self.path = RunFolder(source.path.absolute()), source.snapshot
        self._upstream = read_upstream_snapshot(self.path, whole=True)
        try:
            values = read_run_config(source.path)
        except UserError as error:
            raise UserError(f"upstream's {self.path} needs the settings beside it: {error}") from error
        if (agent := values["agent"].get("_target_")) != "drqv2.DrQV2Agent":
            raise UserError(f"{self.path} is of the agent {agent}, which is not DrQ-v2's")
        stored, step = Config.from_values(values), self._upstream.step
        frame = step * stored.action_repeat
        times = (
            row.get("total_time", 0.0)
            for table in source.tables
            for row in read_rows(table)
            if row["frame"] <= frame
        )
        updates = (int(state["step"]) for state in self._upstream.adam["critic"].values())
        progress = {"frame": frame, "step": step, "episode": self._upstream.episode}
        progress |= {"updates": max(updates, default=0), "first_update_step": stored.seed_steps}
        with own_randomness(stored.seed):
            random = cpu_random_state()
        self.snapshot = {
            "config": values,
            "progress": progress | {"total_time": max(times, default=0.0)},
            "random": random,
            **{key: [] for key in ("overrides", "episodes", "metrics")},
            **dict.fromkeys(("run_id", "finished", "priorities", "replay", "previous")),
        }

    def check_config(self, config: Config) -> None:
        """Refuse weights or episodes that do not fit the config, before anything is written."""
        super().check_config(config)
        self.snapshot["agent"] = self._agent_state(config)
        self._spec, self._files, self._rows = env_spec(config), self._episode_files(), 0
        if self._upstream.episode and not (self._files or config.snapshot.refill_replay):
            raise UserError(
                f"cannot resume: {self.source.upstream_buffer} has no episodes; if the replay is lost for "
                "good, snapshot.refill_replay=true goes on from the weights with a new one"
            )
        for file in self._files:
            with open_table(file) as table:
                self._rows += (rows := count_rows(table, self._spec))
                if (steps := rows - 1) > (most := self._spec.episode_steps):
                    raise UserError(f"has {steps} steps, and this run's episodes have {most}")
        del self._upstream  # the plan has room for one copy of the weights

    def copy_logs(self, folder: RunFolder) -> None:
        """Copy the first config and the CSV files, and delete the replay of an attempt that was cut short."""
        folder.first_config.parent.mkdir(exist_ok=True)
        for path in (self.source.first_config, self.source.first_overrides, *self.source.tables):
            if path.exists():
                shutil.copyfile(path, folder.path / path.relative_to(self.source.path))
        folder.delete_replay(None, "")

    def restore_replay(self, buffer: ReplayBuffer, directory: Path, allow_empty: bool) -> None:
        """Compress the episodes in buffer/ into the replay, oldest first."""
        pieces = read_pieces(self._files, self._spec, log.warning)
        for piece in with_progress(pieces, "Loading episodes", self._rows):
            add_piece(buffer, piece)
        buffer.end_episode()
        if self._files:
            # A buffer that is not saved has no checkpoint, but must still count as restored.
            self.snapshot["replay"] = buffer.checkpoint() if buffer.settings.save_to else True

    def warn_of_changes(self, origin: Mapping[str, Any]) -> None:
        log.warning(
            f"{self.path} has neither random states nor the simulator's version, so the run does not go on "
            "exactly as upstream's would have"
        )

    def _episode_files(self) -> list[Path]:
        """Those of the episodes that had ended at the snapshot. A kill may have torn a later one."""
        folder = self.source.upstream_buffer
        files = sorted(find_files(folder), key=name_parts) if folder.is_dir() else []
        numbers = (re.search(r"_(\d+)_\d+$", file.stem) for file in files)
        pairs = zip(files, numbers, strict=True)
        return [file for file, number in pairs if not number or int(number[1]) < self._upstream.episode]

    def _agent_state(self, config: Config) -> Mapping[str, Any]:
        agent: Any = make_agent(config, "cpu")
        for name, weights in self._upstream.policy.items():
            try:
                getattr(agent, name).load_state_dict(weights)
            except RuntimeError as error:
                cause = str(error).splitlines()[1].strip()
                raise UserError(f"the {name} in {self.path} does not fit its config: {cause}") from error
        missing = []
        for name, stored in self._upstream.adam.items():
            optimizer, keys = getattr(agent, f"{name}_opt"), list(getattr(agent, name).state_dict())
            # A weight without moments counts its steps from zero, which keeps the bias correction right.
            state = {index: stored[key] for index, key in enumerate(keys) if key in stored}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
            missing += [f"{name}.{key}" for key in keys if key not in stored]
        if missing and self.snapshot["progress"]["updates"]:
            log.warning(f"{self.path} has no moments for {', '.join(missing)}, so Adam starts those afresh")
        return agent.state_dict()
