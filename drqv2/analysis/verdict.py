"""Says whether a task's returns are above, below or not distinguishable from the published ones."""

from dataclasses import dataclass
from enum import StrEnum

from drqv2.analysis.curves import Seeds, common_end, values_at
from drqv2.analysis.estimates import Estimate, Summary, summarise, welch_interval
from drqv2.analysis.published import Published

FEWEST_SEEDS = 3  # with two, the interval is as much luck as measurement


class Outcome(StrEnum):
    ABOVE = "above"
    SAME = "not distinguishable"
    BELOW = "below"
    FEW_SEEDS = "too few seeds"
    OTHER_SETTINGS = "settings are not the paper's"
    OTHER_AGENT = "another agent"
    TOO_SHORT = "too few frames"
    UNPUBLISHED = "nothing published"


@dataclass(frozen=True)
class Comparison:
    frame: int
    ours: Summary
    theirs: Summary

    @property
    def difference(self) -> Estimate:
        return welch_interval(self.ours, self.theirs)


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    comparison: Comparison | None = None
    note: str = ""
    is_early: bool = False  # judged before the published curve's end


def judge(returns: Seeds, published: Published | None, changed_settings: str = "") -> Verdict:
    if published is None:
        return Verdict(Outcome.UNPUBLISHED)
    first = min(frame for frame in published.summaries if frame > 0)
    comparison = _last_shared(returns, published, first)
    if changed_settings:
        return Verdict(Outcome.OTHER_SETTINGS, comparison, changed_settings)
    if comparison is None:
        return Verdict(Outcome.TOO_SHORT, note=f"the first published figure is at {first:,}")
    notes, last = [], max(published.summaries)
    if is_early := comparison.frame < last:
        notes.append(f"early: the slowest seed sets the frame, and the published curve runs to {last:,}")
    if missing := len(returns) - comparison.ours.seeds:
        notes.append(f"{missing} of {len(returns)} seeds have not got this far")
    return Verdict(_outcome(comparison), comparison, "; ".join(notes), is_early)


def _last_shared(returns: Seeds, published: Published, first: int) -> Comparison | None:
    # The slowest seed sets the frame. Judging only those that got further would favour the survivors.
    end = common_end(returns, at_least=first) or 0
    for frame in sorted(published.summaries, reverse=True):
        if first <= frame <= end and (values := values_at(returns, frame)):
            return Comparison(frame, summarise(values), published.summaries[frame])
    return None


def _outcome(comparison: Comparison) -> Outcome:
    if min(comparison.ours.seeds, comparison.theirs.seeds) < FEWEST_SEEDS:
        return Outcome.FEW_SEEDS
    if comparison.difference.low > 0:
        return Outcome.ABOVE
    return Outcome.BELOW if comparison.difference.high < 0 else Outcome.SAME
