"""Playing a policy, for the trainer and the evaluate command alike."""

from drqv2.evaluation.player import Episode, Request, Setup, evaluation_seed
from drqv2.evaluation.pool import EvaluationPool

__all__ = ["Episode", "EvaluationPool", "Request", "Setup", "evaluation_seed"]
