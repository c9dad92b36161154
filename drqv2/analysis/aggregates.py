"""Statistics across tasks, as rliable defines them (Agarwal et al., 2021, arXiv 2108.13264).

rliable needs as many seeds on each task. Here the counts may differ, and each task still weighs the same.
"""

from collections.abc import Callable, Sequence

import numpy as np

from drqv2.analysis.estimates import TAIL, Estimate

FULL_SCORE = 1000
RESAMPLES, CURVE_RESAMPLES = 20_000, 2000

Strata = Sequence[Sequence[float]]  # per task, a score per seed
Tasks = list[np.ndarray]  # the same, with any leading axes of resamples


def interquartile_mean(tasks: Tasks) -> np.ndarray:
    """The mean of all scores but the lowest and the highest quarter, each rounded down to whole runs."""
    scores = np.concatenate(tasks, axis=-1)
    weights = np.concatenate([np.full(task.shape[-1], 1 / task.shape[-1] / len(tasks)) for task in tasks])
    trimmed, order = len(weights) // 4 / len(weights), np.argsort(scores)
    inside = np.diff(np.cumsum(weights[order], axis=-1).clip(trimmed, 1 - trimmed), prepend=trimmed)
    return (inside * np.take_along_axis(scores, order, axis=-1)).sum(axis=-1) / (1 - 2 * trimmed)


def median(tasks: Tasks) -> np.ndarray:
    """The median of the tasks' means."""
    return np.median([task.mean(axis=-1) for task in tasks], axis=0)


def mean(tasks: Tasks) -> np.ndarray:
    return np.mean([task.mean(axis=-1) for task in tasks], axis=0)


def optimality_gap(tasks: Tasks) -> np.ndarray:
    """How far a run falls short of the full score, on average."""
    return FULL_SCORE - mean([np.minimum(task, FULL_SCORE) for task in tasks])


def iqm_difference(ours: Tasks, theirs: Tasks) -> np.ndarray:
    return interquartile_mean(ours) - interquartile_mean(theirs)


def probability_of_improvement(ours: Tasks, theirs: Tasks) -> np.ndarray:
    """The chance that a run of ours beats one of theirs on a random task. A tie counts a half."""
    signs = (np.sign(a[..., :, None] - b[..., None, :]) for a, b in zip(ours, theirs, strict=True))
    return (1 + np.mean([each.mean(axis=(-2, -1)) for each in signs], axis=0)) / 2


def fraction_above(threshold: float) -> Callable[[Tasks], np.ndarray]:
    """One point of a performance profile: the fraction of runs that score more than `threshold`."""
    return lambda tasks: mean([task > threshold for task in tasks])


AGGREGATES = {"iqm": interquartile_mean, "median": median, "mean": mean, "optimality_gap": optimality_gap}


def bootstrap(statistic: Callable[..., np.ndarray], *groups: Strata, resamples: int = RESAMPLES) -> Estimate:
    """The statistic of these groups, with a percentile interval from resampling seeds within each task."""
    value = float(statistic(*([np.asarray(task, float) for task in group] for group in groups)))
    if any(len(task) < 2 for group in groups for task in group):  # one seed would pass for no spread
        return Estimate(value)
    random = np.random.default_rng(0)
    resampled = ([random.choice(task, (resamples, len(task))) for task in group] for group in groups)
    low, high = np.quantile(statistic(*resampled), [TAIL, 1 - TAIL])
    return Estimate(value, float(low), float(high))
