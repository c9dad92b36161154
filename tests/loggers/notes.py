"""A user's own tracker."""

import json
import os
import time
from pathlib import Path


class Notes:
    def __init__(self, run, fault=None):
        self.run, self.fault = run, fault

    def log(self, kind, row):
        if self.fault == "hang":
            time.sleep(1000)
        if self.fault == "slow":
            time.sleep(0.1)
        if self.fault == "exit":
            os._exit(3)
        if self.fault == "fail":
            raise ConnectionError("the service is down")
        self.write(kind, row)

    def video(self, kind, frame, path):
        self.write("video", path.name)

    def latest(self, figures):
        self.write("latest", figures)

    def close(self, state):
        self.write("close", state)

    def write(self, event, value):
        with Path(self.run.folder, "notes").open("a") as file:
            print(json.dumps([self.run.id, event, value]), file=file)
