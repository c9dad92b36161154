"""The statistics: means with t intervals, Welch's interval, and the interquartile mean with its bootstrap."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

TAIL = 0.025  # on each side of a 95% interval
RESAMPLES = 2000

Strata = Sequence[Sequence[float]]  # per task, a score per seed


class Estimate(NamedTuple):
    """A value and its 95% interval, whose ends are NaN where there are too few seeds."""

    value: float
    low: float = math.nan
    high: float = math.nan


class Summary(NamedTuple):
    mean: float
    deviation: float  # the sample's, with n - 1
    seeds: int


def summarise(values: Sequence[float]) -> Summary:
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
    return Summary(float(np.mean(values)), deviation, len(values))


def mean_interval(sample: Summary) -> Estimate:
    return _t_interval(sample.mean, sample.deviation**2 / sample.seeds, sample.seeds - 1)


def welch_interval(ours: Summary, theirs: Summary) -> Estimate:
    """Our mean minus theirs, without assuming equal variances."""
    difference = ours.mean - theirs.mean
    if min(ours.seeds, theirs.seeds) < 2:
        return Estimate(difference)
    a, b = ours.deviation**2 / ours.seeds, theirs.deviation**2 / theirs.seeds
    if a + b == 0:
        return Estimate(difference, difference, difference)
    freedom = (a + b) ** 2 / (a**2 / (ours.seeds - 1) + b**2 / (theirs.seeds - 1))
    return _t_interval(difference, a + b, freedom)


def iqm_interval(strata: Strata) -> Estimate:
    """The interquartile mean, with a percentile bootstrap that resamples seeds within each task."""
    resampled = _resampled_iqm(strata, np.random.default_rng(0))
    return _percentile_interval(interquartile_mean(strata), resampled)


def iqm_difference(ours: Strata, theirs: Strata) -> Estimate:
    random = np.random.default_rng(0)
    resampled = _resampled_iqm(ours, random) - _resampled_iqm(theirs, random)
    return _percentile_interval(interquartile_mean(ours) - interquartile_mean(theirs), resampled)


def interquartile_mean(strata: Strata) -> float:
    """The mean of the middle half of all scores. Tasks weigh the same, however many seeds each has."""
    return float(_middle_half(np.concatenate(strata), strata))


def _middle_half(scores: np.ndarray, strata: Strata) -> np.ndarray:
    weights = np.concatenate([np.full(len(task), 1 / len(task) / len(strata)) for task in strata])
    order = np.argsort(scores)
    # A score that straddles a quartile counts for the part of it that lies inside.
    inside = np.diff(np.cumsum(weights[order], axis=-1).clip(0.25, 0.75), prepend=0.25)
    return 2 * (inside * np.take_along_axis(scores, order, axis=-1)).sum(axis=-1)


def _resampled_iqm(strata: Strata, random: np.random.Generator) -> np.ndarray:
    if any(len(task) < 2 for task in strata):  # one seed would pass for a task with no spread
        return np.full(RESAMPLES, np.nan)
    scores = np.hstack([random.choice(task, (RESAMPLES, len(task))) for task in strata])
    return _middle_half(scores, strata)


def _percentile_interval(value: float, resampled: np.ndarray) -> Estimate:
    low, high = np.quantile(resampled, [TAIL, 1 - TAIL])
    return Estimate(value, float(low), float(high))


def _t_interval(value: float, variance: float, freedom: float) -> Estimate:
    if freedom <= 0:
        return Estimate(value)
    margin = float(stdtrit(freedom, 1 - TAIL)) * math.sqrt(variance)
    return Estimate(value, value - margin, value + margin)
