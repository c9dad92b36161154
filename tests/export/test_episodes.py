import numpy as np
import pytest

from drqv2.errors import UserError
from drqv2.export.command import main
from tests.training.runs import results, run


def test_the_replay_exports_in_upstreams_layout(straight, tmp_path):
    main([f"run={straight}", f"out={tmp_path}"])
    files = sorted(tmp_path.iterdir(), key=lambda path: path.name.split("_")[1])
    assert [path.name.partition("_")[2] for path in files] == ["5_10.npz", "6_10.npz", "7_10.npz"]
    for path, row in zip(files, results(straight, "train")[-3:], strict=True):
        episode = np.load(path)
        assert episode["observation"].shape == (11, 9, 16, 16)
        assert np.array_equal(episode["observation"][1:, :6], episode["observation"][:-1, 3:])
        assert [episode[name][0].tolist() for name in ("action", "reward", "discount")] == [[0], [0], [1]]
        assert episode["reward"].sum() == pytest.approx(row["episode_reward"])
    with pytest.raises(UserError, match="made with action_repeat=2, and this run has action_repeat=4"):
        run(tmp_path / "run", f"demos.path={tmp_path}", "action_repeat=4")
    with pytest.raises(UserError, match="already holds episodes"):
        main([f"run={straight}", f"out={tmp_path}"])
