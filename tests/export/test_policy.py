import json
import subprocess
import sys
import zipfile

import numpy as np
import onnxruntime
import pytest

import drqv2
from drqv2.errors import UserError
from drqv2.export.command import main as export
from tests.envs.test_external import RICH
from tests.training.runs import ROOT

RUN_ALONE = """
import sys, torch
sys.modules["drqv2"] = None
metadata = {"metadata.json": ""}
program = torch.export.load("policy.pt2", extra_files=metadata)
assert not any("critic" in name for name in program.state_dict)
print(program.module()(torch.full((1, 9, 16, 16), 7, dtype=torch.uint8)).item(), metadata["metadata.json"])
"""


def assert_has_no_paths(contents):
    for text in (str(ROOT), sys.prefix, "site-packages", '.py"', "pytest"):
        assert text.encode() not in contents


@pytest.mark.slow
def test_a_pt2_file_runs_without_this_package(straight, tmp_path):
    export([str(straight), f"policy={tmp_path / 'policy.pt2'}"])
    printed = subprocess.check_output([sys.executable, "-c", RUN_ALONE], cwd=tmp_path, text=True)
    action, metadata = printed.split(maxsplit=1)
    expected = drqv2.load_policy(straight)(np.full((9, 16, 16), 7, np.uint8))
    assert float(action) == pytest.approx(expected[0], abs=1e-5) and json.loads(metadata)["frame_stack"] == 3
    assert [json.loads(metadata)[key] for key in ("action_low", "action_high")] == [[-1], [1]]
    with zipfile.ZipFile(tmp_path / "policy.pt2") as archive:
        assert_has_no_paths(b"".join(map(archive.read, archive.namelist())))


@pytest.mark.slow
def test_onnx_matches_with_the_default_encoder(straight, tmp_path):
    export([str(straight), f"policy={tmp_path / 'policy.onnx'}"])
    obs = np.random.default_rng(0).integers(256, size=(70, 9, 16, 16), dtype=np.uint8)
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["action"], {"obs": obs})
    np.testing.assert_allclose(actions, list(map(drqv2.load_policy(straight), obs)), atol=1e-5)
    assert_has_no_paths((tmp_path / "policy.onnx").read_bytes())


@pytest.mark.slow
def test_onnx_matches_at_any_batch_size_with_views_proprio_and_a_users_encoder(tmp_path):
    own = f"import_paths=['{ROOT / 'examples/auxiliary_loss'}']"
    encoder = "agent.encoder._target_=state_prediction.StridedEncoder"
    folder = drqv2.train(*RICH, own, encoder, "num_train_frames=60", run_dir=tmp_path).folder
    export([str(folder), f"policy={tmp_path / 'policy.onnx'}", "frame=final"])
    assert_has_no_paths((tmp_path / "policy.onnx").read_bytes())
    session, policy = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), drqv2.load_policy(folder)
    metadata = session.get_modelmeta().custom_metadata_map
    assert metadata["action_repeat"] == "2" and metadata["camera"] != "null"
    assert [json.loads(metadata[key]) for key in ("action_low", "action_high")] == [[0, 0], [10, 10]]
    random = np.random.default_rng(0)
    for size in (1, 2, 70):
        obs, proprio = (
            random.integers(256, size=(size, 18, 16, 16), dtype=np.uint8),
            random.random((size, 3), "f"),
        )
        (actions,) = session.run(["action"], {"obs": obs, "proprio": proprio})
        np.testing.assert_allclose(actions, list(map(policy, zip(obs, proprio, strict=True))), atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["policy=a.pt"], "must end in"),
        (["policy=a.pt2", "out=b"], "one at a time"),
        (["frame=3"], "needs policy"),
    ],
)
def test_bad_keys_are_refused(straight, arguments, cause):
    with pytest.raises(UserError, match=cause):
        export([str(straight), *arguments])
