from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of upstream's numbers, which is not part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip(f"upstream's reference data is not at {folder}")
    return folder


@pytest.fixture(scope="session")
def straight(tmp_path_factory):
    """The folder of the tiny run, left alone. Copy it before changing it."""
    from tests.training.runs import run

    return run(tmp_path_factory.mktemp("straight") / "run")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs CUDA")
