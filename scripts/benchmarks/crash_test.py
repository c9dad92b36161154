"""SIGKILL a training run at random moments, half of them aimed at a save, and check that nothing changes.

Its episodes are of uneven lengths. A killed run is resumed until it finishes, and must end with the weights,
losses and returns of one left alone.
"""

import argparse
import math
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from drqv2.runs.status import read_status
from tests.training.runs import assert_same_run, run, wrapped_in

# The tests' tiny run, made longer, with a worker and a snapshot every seven steps.
SETTINGS = ("num_train_frames=600", "replay_buffer_num_workers=1", "snapshot.every_frames=14")


def start(folder: Path, overrides: list[str]) -> int:
    """Fork, which saves importing torch for every kill. This process never renders, so that is safe."""
    if pid := os.fork():
        return pid
    try:
        run(folder, *SETTINGS, wrapped_in("Uneven"), *overrides)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def is_saving(folder: Path, since: float) -> bool:
    for partial in (folder / ".snapshot.pt.partial", *folder.glob("policies/.*.partial")):
        try:
            if partial.stat().st_mtime > since:  # or an earlier kill left it
                return True
        except FileNotFoundError:
            continue
    return False


def live(folder: Path, overrides: list[str], delay: float = math.inf, aim_at_save: bool = False) -> str:
    """Kill the run `delay` seconds after it has begun, or in its next save after that. Says how it ended."""
    born, pid, deadline = time.time(), start(folder, overrides), None
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        if deadline is None and read_status(folder).get("pid") == pid:
            deadline = time.monotonic() + delay
        if deadline and time.monotonic() > deadline and (not aim_at_save or is_saving(folder, born)):
            os.kill(pid, signal.SIGKILL)
        time.sleep(0.002)
    code = os.waitstatus_to_exitcode(ended[1])
    if code == -signal.SIGKILL:
        return "inside a save" if is_saving(folder, born) else "elsewhere"
    return "finished" if code == 0 else sys.exit(f"the run in {folder} failed with status {code}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as num_envs=3")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, help="where to keep the runs (default: a temporary folder)")
    arguments = parser.parse_intermixed_args()
    root = arguments.folder or Path(tempfile.mkdtemp(prefix="crash-test-"))
    chance, kills, runs = random.Random(arguments.seed), Counter[str](), 0

    live(root / "straight", arguments.overrides)
    seconds = (
        read_status(root / "straight")["updated_at"] - (root / "straight" / "config.yaml").stat().st_mtime
    )
    while kills.total() < arguments.kills:
        runs += 1
        folder = root / f"killed-{runs}"
        while kills.total() < arguments.kills:
            ending = live(
                folder,
                arguments.overrides,
                chance.uniform(0, 0.6 * seconds),
                aim_at_save=kills.total() % 2 == 0,
            )
            if ending == "finished":
                break
            kills[ending] += 1
        else:
            live(folder, arguments.overrides)
        assert_same_run(root / "straight", folder)
    print(f"{kills.total()} kills, {kills['inside a save']} inside a save, over {runs} runs in {root}:")
    print("every one resumed, and ended with the same weights, losses and returns.")


if __name__ == "__main__":
    main()
