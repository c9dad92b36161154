"""Means on one task, and the t intervals of a mean, a difference and a ratio."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

TAIL = 0.025  # on each side of a 95% interval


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


def ratio_interval(above: Sequence[float], below: Sequence[float]) -> Estimate:
    """The ratio of the means of paired values, with the delta method's interval."""
    ratio = sum(above) / sum(below)
    residuals = summarise(
        [(a - ratio * b) / summarise(below).mean for a, b in zip(above, below, strict=True)]
    )
    return mean_interval(residuals._replace(mean=ratio))


def _t_interval(value: float, variance: float, freedom: float) -> Estimate:
    if freedom <= 0:
        return Estimate(value)
    margin = float(stdtrit(freedom, 1 - TAIL)) * math.sqrt(variance)
    return Estimate(value, value - margin, value + margin)
