import pytest

from drqv2.analysis.command import load_study
from drqv2.analysis.tables import build_tables
from drqv2.analysis.verdict import Outcome
from tests.analysis.folders import rising, write_run

TASKS = ("cheetah_run", "humanoid_run", "walker_walk")


def sweep(root, *variants):
    for index, settings in enumerate(variants):
        for task in TASKS:
            write_run(root / f"{index}_{task}", task, **settings)
    return load_study([root])


@pytest.mark.parametrize(
    ("variants", "names"),
    [
        ([{}], ["exp"]),
        ([{"nstep": 3}], ["exp"]),
        ([{"nstep": 1, "batch_size": 256}], ["exp"]),
        ([{}, {"seed": 2, "save_video": False, "num_train_frames": 5000}], ["exp"]),
        ([{}, {"discount": 0.9}], ["exp", "exp discount=0.9"]),
        ([{}, {"nstep": 1, "seed": 2}], ["exp", "exp nstep=1"]),
        ([{"nstep": 1}, {"nstep": 3}], ["exp nstep=1", "exp nstep=3"]),
        ([{}, {"experiment": "new"}], ["exp", "new"]),
    ],
)
def test_each_variant_is_one_group_across_tasks(tmp_path, variants, names):
    groups = sweep(tmp_path, *variants).groups
    assert [group.name for group in groups] == names
    assert all(sorted({run.task for run in group.runs}) == list(TASKS) for group in groups)


def test_settings_are_the_papers_or_not_task_by_task(tmp_path):
    outcomes = [verdict.outcome for verdict in sweep(tmp_path, {"nstep": 3}).verdicts.values()]
    assert outcomes == [Outcome.FEW_SEEDS, Outcome.FEW_SEEDS, Outcome.OTHER_SETTINGS]


def test_marked_runs_still_count(tmp_path):
    write_run(tmp_path / "1", seed=1)
    write_run(tmp_path / "2", seed=2, returns=rising(24))
    write_run(tmp_path / "3", seed=3, status={"shrunken": True})
    write_run(tmp_path / "4", seed=4, status={"commits": ["abc1234", "def5678"]})
    write_run(tmp_path / "5", seed=5, status={"commits": ["def5678"]})
    study = load_study([tmp_path])
    expected = [[], ["never learned"], ["shrunken buffer"], ["mixed commits"], ["mixed commits"]]
    assert list(study.marks.values()) == expected
    (verdict,) = study.verdicts.values()
    assert verdict.comparison.ours.mean == pytest.approx((4 * 900 + 24) / 5)


def test_a_seed_run_twice_and_a_folder_named_twice_count_once(tmp_path):
    first = write_run(tmp_path / "a", returns=rising(800))
    write_run(tmp_path / "b", returns=rising(600))
    study = load_study([tmp_path, first])
    assert list(study.marks.values()) == [["repeated seed"]] * 2
    assert study.scores(study.groups[0], {"walker_walk": 1e6}) == {"walker_walk": [700]}


def test_groups_are_compared_at_the_same_frame_and_on_shared_tasks(tmp_path):
    for seed in (1, 2):
        write_run(tmp_path / f"a{seed}", seed=seed, returns=rising(820))
        write_run(tmp_path / f"b{seed}", seed=seed, returns=rising(620, [0, 200_000]), experiment="short")
        write_run(tmp_path / f"c{seed}", "reach_duplo", seed, rising(200), episode_length=250)
    study = load_study([tmp_path], baseline="exp")
    full, short = study.groups
    assert study.scores(full, study.horizons(full)) == {"reach_duplo": [800, 800], "walker_walk": [820, 820]}
    assert study.horizons(full, short) == {"walker_walk": 200_000}
    assert study.iqm_against_baseline(short) == pytest.approx((-100, -100, -100))
    assert study.against_baseline(short, "walker_walk").frame == 200_000


def test_a_killed_seed_is_marked_and_what_it_cuts_short_is_named(tmp_path):
    for seed in (1, 2, 3):
        write_run(tmp_path / str(seed), seed=seed)
    assert build_tables(load_study([tmp_path]), [])["aggregate"][0]["cut_short"] == []
    silent = {"state": "running", "updated_at": 0}
    write_run(tmp_path / "4", seed=4, returns=rising(900, [0, 120_000]), status=silent)
    study = load_study([tmp_path])
    assert list(study.marks.values()) == [[], [], [], ["failed"]]
    assert [verdict.is_early for verdict in study.verdicts.values()] == [True]
    (row,) = build_tables(study, [])["aggregate"]
    assert (row["frames_per_task"], row["cut_short"]) == (120_000, ["walker_walk at 120,000"])


def test_time_is_split_into_phases(tmp_path):
    (run,) = load_study([write_run(tmp_path / "run")]).runs
    seconds = {phase: round(hours * 3600) for phase, hours in run.hours_by_phase.items() if hours}
    assert seconds == {"env": 2500, "update": 6000, "other": 1500}


def test_a_finished_runs_last_row_counts_without_a_line_end(tmp_path):
    path = write_run(tmp_path / "run", returns={0: 3.24, 100: 1.48}) / "eval.csv"
    path.write_text(path.read_text().rstrip())
    (row,) = build_tables(load_study([tmp_path]), [])["runs"]
    assert (row["return"], row["marks"]) == (1.48, [])


def succeeding(folder, seed, rate):
    """Its environment mentions success only when there is one."""
    status = {"success": rate} if rate else {}
    columns = {1000: status}
    return write_run(
        folder, "gym/Reach-v0", seed, {0: 1, 1000: 9}, status, columns=lambda f: columns.get(f, {})
    )


def test_success_counts_in_any_spelling_and_a_run_without_any_counts_as_zero(tmp_path):
    path = succeeding(tmp_path / "1", 1, 0.5) / "eval.csv"
    path.write_text(path.read_text().replace("success", "Success"))
    succeeding(tmp_path / "2", 2, 0)
    study = load_study([tmp_path])
    assert study.strata(study.groups[0]) == [[500, 0]]
    assert study.strata(study.groups[0], progress=0) == [[0, 0]]
    path.write_text(path.read_text().replace("Success", "Solved"))
    assert "has lost the column 'success'" in load_study([tmp_path]).left_out[path.parent]


def test_an_offline_run_needs_no_episode_columns(tmp_path):
    folder = write_run(tmp_path / "run", offline=True)
    (folder / "train.csv").write_text("frame,total_time,update_time,pss_mb\n1000,3600,1800,900\n")
    tables = build_tables(load_study([folder]), [])
    assert [(row["return"], row["peak_pss_mb"], row["marks"]) for row in tables["runs"]] == [(900, 900, [])]
    assert tables["verdicts"][0]["note"] == "offline=True"


def test_a_return_or_a_whole_log_that_has_been_emptied_is_named(tmp_path):
    path = write_run(tmp_path / "1", returns={0: 3.24, 100: 1.48}) / "eval.csv"
    path.write_text(path.read_text().replace("1.48", "n/a"))
    emptied = write_run(tmp_path / "2", seed=2, status={"eval_reward": 900})
    (emptied / "eval.csv").write_text("")
    study = load_study([tmp_path])
    assert list(study.marks.values()) == [["an evaluation has no return"]]
    assert "has no numbers under 'episode_reward'" in study.left_out[emptied]
