"""What a reader should know about a run before trusting it. Marked runs stay in every figure and number."""

from collections import Counter

from drqv2.analysis.curves import Curve
from drqv2.analysis.groups import Group
from drqv2.analysis.runs import Run
from drqv2.envs.tasks import is_external

_LEARNED_GAIN = 0.05  # of the range of returns
_COLLAPSE_LOSS = 0.5


def return_range(runs: list[Run]) -> tuple[float, float]:
    """On DeepMind Control a reward is from 0 to 1 a frame. Elsewhere, the range is what these runs scored."""
    if not is_external(runs[0].task):
        return 0, max(run.episode_frames for run in runs) or 1000
    returns = [float(value) for run in runs for value in run.returns.y] or [0]
    return min(returns), max(returns) if max(returns) > min(returns) else min(returns) + 1


def learning_mark(returns: Curve, greatest: float) -> str | None:
    """Marks a curve whose last evaluations are hardly above those of the untrained policy."""
    if len(returns) < 3:
        return None
    untrained = returns.at(0) or 0
    late = returns.y[-min(5, len(returns) // 3) :].mean()
    if late - untrained >= _LEARNED_GAIN * greatest:
        return None
    return "collapsed" if returns.y.max() - late > _COLLAPSE_LOSS * greatest else "never learned"


def marks(run: Run, group: Group) -> list[str]:
    peers = group.on(run.task)
    low, high = return_range(peers)
    learning = learning_mark(run.returns, high - low)
    if learning == "never learned" and run.status.get("state") in ("pending", "running", "interrupted"):
        learning = "has not learned yet"
    commits = Counter(tuple(other.commits) for other in group.runs if other.commits)
    odd_commit = run.commits and tuple(run.commits) != commits.most_common(1)[0][0]
    found = [
        run.diagnosis and f"dead: {run.diagnosis.symptom.name}",
        run.stopped_at and "stopped early",
        learning,
        not len(run.returns) and "no evaluation yet",
        {row["frame"] for row in run.evaluations} - set(run.returns.x) and "an evaluation has no return",
        run.status.get("state") == "failed" and "failed",
        run.status.get("shrunken") and "shrunken buffer",
        run.status.get("exact") is False and "resumed inexactly",
        "eval_changed_at" in run.status and "eval_wrappers changed",
        (len(run.commits) > 1 or odd_commit) and "mixed commits",
        sum(peer.seed == run.seed for peer in peers) > 1 and "repeated seed",
        *(f"unfinished last line of {name} left out" for name in run.cut_tables),
    ]
    return [mark for mark in found if isinstance(mark, str)]
