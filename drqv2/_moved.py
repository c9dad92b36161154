"""Import paths of earlier releases."""

import sys

from replay._moved import MovedModules

MOVES = {"drqv2.evaluation.policy": "drqv2.api.policy", "drqv2.training.run": "drqv2.api.run"}
sys.meta_path.append(MovedModules(MOVES))
