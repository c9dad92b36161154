"""Score and film saved policies: python scripts/evaluate.py snapshot=RUN_DIR"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that a bare checkout works

from drqv2.cli import evaluate

if __name__ == "__main__":
    evaluate()
