"""What a reader should know about a run before trusting it. Marked runs stay in every figure and number."""

from collections import Counter

from drqv2.analysis.curves import Curve
from drqv2.analysis.groups import Group
from drqv2.analysis.runs import Run

_LEARNED_GAIN = 0.05  # of the greatest possible return
_COLLAPSE_LOSS = 0.5


def greatest_return(runs: list[Run]) -> float:
    """Rewards are at most 1 a frame."""
    return max(run.episode_frames for run in runs) or 1000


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
    learning = learning_mark(run.returns, greatest_return(peers))
    if learning == "never learned" and run.status.get("state") in ("pending", "running", "interrupted"):
        learning = "has not learned yet"
    commits = Counter(tuple(other.commits) for other in group.runs if other.commits)
    odd_commit = run.commits and tuple(run.commits) != commits.most_common(1)[0][0]
    found = [
        learning,
        not len(run.returns) and "no evaluation yet",
        run.status.get("state") == "failed" and "failed",
        run.status.get("shrunken") and "shrunken buffer",
        (len(run.commits) > 1 or odd_commit) and "mixed commits",
        sum(peer.seed == run.seed for peer in peers) > 1 and "repeated seed",
        *(f"unfinished last line of {name} left out" for name in run.cut_tables),
    ]
    return [mark for mark in found if isinstance(mark, str)]
