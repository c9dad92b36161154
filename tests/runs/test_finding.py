from drqv2.runs.finding import find_runs


def test_nested_and_linked_runs_are_found_once_and_hidden_ones_are_not(tmp_path):
    files = ["status.json", "a/train.csv", "a/deep/er/eval.csv", "b/.hydra/config.yaml"]
    for name in (*files, "a/.attempt-1/train.csv", "c/notes.txt", "../elsewhere/status.json"):
        (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / name).touch()
    root = tmp_path / "root"
    for link, target in {"0_latest": root / "b", "a/loop": root, "linked": tmp_path / "elsewhere"}.items():
        (root / link).symlink_to(target)
    assert find_runs(root) == [root / name for name in ("", "a", "a/deep/er", "b", "linked")]
    assert find_runs(root / "absent") == []
