"""An `Evaluator` in a process of its own. Frame numbers go in and rows come out, as lines of JSON."""

import json
import os
import select
import sys
from contextlib import suppress
from pathlib import Path

from drqv2.config import Config
from drqv2.errors import UserError
from drqv2.runs.folder import RunFolder
from replay.system.children import become_child, describe_exit, start_child, stop_child


class EvaluatorProcess:
    def __init__(self, config: Config, folder: RunFolder) -> None:
        orders = json.dumps({"config": config.values, "folder": str(folder.path)})
        self._child = start_child(__name__, orders, environment={"OMP_NUM_THREADS": "1"})
        self.pid = self._child.pid

    def submit(self, frame: int) -> None:
        assert self._child.stdin
        with suppress(BrokenPipeError):  # `result` says how it died
            self._child.stdin.write(b"%d\n" % frame)

    def result(self, timeout: float) -> dict[str, float] | None:
        """The next row, if one comes within `timeout` seconds."""
        assert self._child.stdout
        if not select.select([self._child.stdout], [], [], timeout)[0]:
            return None
        if not (line := self._child.stdout.readline()):
            raise self._death()
        answer = json.loads(line)
        if isinstance(answer, str):
            raise UserError(answer)
        return answer

    def check(self) -> None:
        """One that has failed for a reason of its own exits with 0, and gives the reason as its result."""
        if self._child.poll():
            raise self._death()

    def _death(self) -> UserError:
        return UserError(f"the evaluation process (pid {self.pid}) {describe_exit(self._child.wait())}")

    def close(self) -> None:
        stop_child(self._child)


def main() -> None:
    orders = json.loads(become_child())
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what an agent or a library prints must not pass for an answer

    from drqv2.evaluation.evaluator import Evaluator

    try:
        evaluator = Evaluator(Config.from_values(orders["config"]), RunFolder(Path(orders["folder"])))
        for line in sys.stdin:
            print(json.dumps(evaluator.evaluate(int(line))), file=answers)
    except UserError as error:
        print(json.dumps(str(error)), file=answers)


if __name__ == "__main__":
    main()
