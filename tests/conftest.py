from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    """Keeps the record of trusted code, which training writes, out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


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


@pytest.fixture(autouse=True)
def card(request):
    """Gives each `cuda` test a card. Its value is the pretend card, or None if there is a real one.

    Fixtures of a wider scope are made before this one, so those that need a card use `any_card` themselves.
    """
    if not (marker := request.node.get_closest_marker("cuda")):
        yield None
        return
    from tests.pretend_card import any_card

    with any_card() as pretend:
        if pretend and marker.kwargs.get("real"):
            pytest.skip("needs a real card")
        if not pretend and marker.kwargs.get("pretend"):
            pytest.skip("needs the pretend card")
        yield pretend
