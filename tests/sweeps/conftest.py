import logging

import pytest

# Importing it closes every logging handler, and under capsys absl's would close pytest's own stream.
import submitit  # noqa: F401

from tests.training.runs import ROOT


@pytest.fixture(autouse=True)
def _in_the_checkout(monkeypatch, caplog):
    monkeypatch.chdir(ROOT)  # where jobs find the tests' wrappers
    caplog.set_level(logging.INFO, "drqv2")
