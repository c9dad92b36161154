"""Check and time this machine for a run: python scripts/check.py task=cheetah_run"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that a bare checkout works

from drqv2.cli import check

if __name__ == "__main__":
    check()
