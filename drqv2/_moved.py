"""Import paths of earlier releases."""

import sys

from replay._moved import MovedModules

MOVES = {"drqv2.training.run": "drqv2.api.run"}
sys.meta_path.append(MovedModules(MOVES))
