import logging
from functools import cache

import pytest

# Importing it closes every logging handler, and under capsys absl's would close pytest's own stream.
import submitit  # noqa: F401

from tests.sweeps.sweeping import SMALL
from tests.training.runs import ROOT, run


@pytest.fixture(scope="session")
def alone(tmp_path_factory):
    """Returns the folder of a seed's run, trained outside any sweep."""
    return cache(lambda seed: run(tmp_path_factory.mktemp("alone") / "run", f"seed={seed}", base=SMALL))


@pytest.fixture(autouse=True)
def _in_the_checkout(monkeypatch, caplog):
    monkeypatch.chdir(ROOT)  # where jobs find the tests' wrappers
    caplog.set_level(logging.INFO, "drqv2")
