"""With this folder on PYTHONPATH, a process gets the pretend card when it imports torch, and not before.

PRETEND_CARD=GIGABYTES,CAN_PIN sets it up, such as 24,0. An empty CUDA_VISIBLE_DEVICES hides it.
"""

import importlib.util
import os
import sys
from pathlib import Path

_inserted = []  # a context that is collected would take the card out again


def _insert_card():
    sys.path.insert(0, str(Path(__file__).resolve().parents[3]))
    from tests.pretend_card import pretend_card

    del sys.path[0]
    gigabytes, can_pin = os.environ.get("PRETEND_CARD", "8,1").split(",")
    _inserted.append(pretend_card(float(gigabytes), can_pin == "1"))
    _inserted[0].__enter__()


class _AfterTorch:
    """An import hook that leaves the finding to Python's own, and then extends torch's loader."""

    is_finding = False

    def find_spec(self, name, path=None, target=None):
        if name != "torch" or self.is_finding:
            return None
        self.is_finding = True
        spec = importlib.util.find_spec(name)
        self.is_finding = False
        load = spec.loader.exec_module

        def load_and_insert(module):
            load(module)
            _insert_card()

        spec.loader.exec_module = load_and_insert
        return spec


if os.environ.get("CUDA_VISIBLE_DEVICES") != "":
    sys.meta_path.insert(0, _AfterTorch())
