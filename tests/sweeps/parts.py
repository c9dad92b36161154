"""A wrapper through which tests watch a sweep's jobs from the inside, and upset chosen ones."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import drqv2
from drqv2.envs import Wrapper
from drqv2.sweeps.job import Job


class Witness(Wrapper):
    """Notes each attempt in the job's folder. UPSETS maps seeds to what befalls their first, part-way in."""

    unsaved_attributes = ("steps", "upset", "folder")

    def __init__(self, env):
        super().__init__(env)
        self.steps, self.upset = 0, None
        if "jobs" not in Path(sys.argv[-1]).parts:  # a run left alone, in the test's own process
            return
        job = Job.read(Path(sys.argv[-1]))
        self.folder = job.folder
        if not attempts(job.folder):
            self.upset = json.loads(os.environ.get("UPSETS", "{}")).get(str(job.values["seed"]))
        seen = {"code": [drqv2.__file__, __file__], "gpu": os.environ.get("CUDA_VISIBLE_DEVICES")}
        seen["flag"] = os.environ.get("FLAG")
        with (job.folder / "attempts").open("a") as file:
            print(json.dumps(seen), file=file)

    def step(self, action):
        self.steps += 1
        if self.steps >= 35 and self.upset == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.steps >= 35 and self.upset == "dawdle":  # until the test's signal comes
            (self.folder / "dawdling").touch()
            time.sleep(0.5)
        return super().step(action)


def attempts(folder):
    path = folder / "attempts"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
