"""Time a resume, a snapshot and a stop of the real trainer with a full buffer, and watch its memory.

The run is staged, not trained: its saved replay is recorded episodes, written over and over.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import psutil
from recording import record

from drqv2.api.run import train
from drqv2.build.environment import env_spec
from drqv2.config import Config, compose
from drqv2.resources.plan import replay_layout
from drqv2.runs import saved
from replay import ReplayBuffer
from replay.compression import codec

TRAIN = Path(__file__).resolve().parents[2] / "train.py"
FRAMES = "num_train_frames=3100000"
compressor = codec.compressor


def remembering(reference: bytes, level: int) -> SimpleNamespace:
    """Compresses a repeated frame once for each reference, which saves many minutes of staging."""
    compress = cache(compressor(reference, level).compress)
    return SimpleNamespace(compress=lambda frame: compress(bytes(frame)))


def stage(folder: Path, task: str, transitions: int) -> None:
    overrides = [f"task={task}", f"replay_buffer_size={transitions}", "num_eval_episodes=1"]
    train(compose([*overrides, "num_train_frames=2", "eval_every_frames=null"]), folder)
    config = Config.from_values(compose([*overrides, FRAMES]))
    settings = replay_layout(config, env_spec(config), workers=0).settings
    episodes, action = record(task, episodes=4, steps=500), np.zeros(settings.action_shape, np.float32)
    with (
        patch.object(codec, "compressor", remembering),
        ReplayBuffer(**asdict(settings) | {"save_to": folder / "replay"}) as buffer,
    ):
        for number in range(transitions // 500):
            first, *frames = episodes[number % len(episodes)]
            buffer.start_episode(first)
            for step, frame in enumerate(frames, 1):
                buffer.add(frame, action, 1.0, 1.0, last=step == 500)
        buffer.sync()
        snapshot = saved.load(folder / "snapshot.pt", saved.SNAPSHOT)
        snapshot["progress"] |= {"step": transitions, "frame": 2 * transitions, "episode": transitions // 500}
        saved.save(folder / "snapshot.pt", saved.SNAPSHOT, snapshot | {"replay": buffer.checkpoint()})
        print(f"Staged {len(buffer):,} transitions of {task}, in {buffer.stats().used_bytes / 1e9:.2f} GB")


def drop_from_cache(folder: Path) -> None:
    for path in folder.glob("replay/*.segment") if hasattr(os, "posix_fadvise") else ():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def tree_pss(pid: int) -> int:
    process = psutil.Process(pid)
    return sum(each.memory_full_info().pss for each in (process, *process.children()))


def measure(folder: Path) -> None:
    log, overrides = folder / "output.txt", [f"resume={folder}", FRAMES, "eval_every_frames=3e7"]
    start, peak = time.monotonic(), 0
    with log.open("w") as output:
        trainer = subprocess.Popen([sys.executable, TRAIN, *overrides], stdout=output, stderr=output)
    while "Snapshot of" not in log.read_text():
        if trainer.poll() is not None:
            sys.exit(log.read_text())
        time.sleep(0.5)
        peak = max(peak, tree_pss(trainer.pid))
    resumed = time.monotonic() - start
    time.sleep(8)  # a few updates
    training = tree_pss(trainer.pid)
    trainer.send_signal(signal.SIGTERM)
    start = time.monotonic()
    trainer.wait()
    stopped = time.monotonic() - start

    text, segments = log.read_text(), list(folder.glob("replay/*.segment"))
    print(
        f"Saved replay: {sum(path.stat().st_size for path in segments) / 1e9:.2f} GB in {len(segments)} files"
    )
    print(f"From the command to training again: {resumed:.1f} s")
    print(f"A snapshot: {' s and '.join(re.findall(r'written in (.+) s', text))} s")
    print(f"From TERM to gone: {stopped:.1f} s")
    print(f"PSS: at most {peak / 1e9:.2f} GB while resuming, and {training / 1e9:.2f} GB in training")
    print(f"Planned: {re.findall(r'total +(.+)', text)[0]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default="walker_walk")
    parser.add_argument("--transitions", type=int, default=1_000_000)
    parser.add_argument(
        "--folder", type=Path, help="keep the staged run here, to measure again without staging"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.folder or Path(temporary)
        if not (folder / "snapshot.pt").exists():
            stage(folder, arguments.task, arguments.transitions)
        drop_from_cache(folder)
        measure(folder)


if __name__ == "__main__":
    main()
