"""Writes run folders as the trainer does."""

import csv
import json

import yaml

from drqv2.config import paper_config

FRAMES = range(0, 1_000_001, 20_000)


def rising(final, frames=FRAMES):
    """Returns that climb from 20 and are level from 400,000 frames on."""
    return {frame: 20 + (final - 20) * min(1, frame / 400_000) for frame in frames}


def write_run(
    folder,
    task="walker_walk",
    seed=1,
    returns=None,
    status=None,
    episode_length=1000,
    columns=None,
    training=None,
    **settings,
):
    """For a frame, `columns` returns more of eval.csv, and `training` more of train.csv."""
    folder.mkdir(parents=True)
    config = {**(paper_config(task) or paper_config("quadruped_walk")), "task_name": task, "seed": seed}
    (folder / "config.yaml").write_text(yaml.safe_dump(config | settings))
    (folder / "status.json").write_text(
        json.dumps({"state": "done", "commits": ["abc1234"], **(status or {})})
    )
    rows = [
        {"frame": frame, "episode_length": episode_length, "episode_reward": value, "total_time": frame / 100}
        for frame, value in (rising(900) if returns is None else returns).items()
    ]
    costs = {"env_time": 50, "update_time": 120, "pss_mb": 2500.5}
    _write(folder / "eval.csv", [row | (columns(row["frame"]) if columns else {}) for row in rows])
    rows = [row | costs | {"replay_used_mb": row["frame"] / 1000} for row in rows[1:]]
    _write(folder / "train.csv", [row | (training(row["frame"]) if training else {}) for row in rows])
    return folder


def _write(path, rows):
    if rows:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[-1]))
            writer.writeheader()
            writer.writerows(rows)
