import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from drqv2.loggers.tensorboard import Board
from drqv2.runs.csv_reading import read_table
from drqv2.runs.folder import KINDS, RunFolder
from drqv2.runs.table import Table

# The evaluation of frame 10 ends late.
FIRST = [("eval", 0), ("train", 10), ("train", 20), ("train", 30), ("eval", 10), ("eval", 30)]


def start(folder, frame, rows=(), reward=1.5, tensorboard=True):
    tables = {kind: Table(folder.table(kind)) for kind in KINDS}
    for table in tables.values():
        table.continue_from(frame)
    board = Board(folder if tensorboard else None)
    for kind, at in rows:
        row = {"frame": at, "episode_reward": reward + at}
        tables[kind].append(row)
        board.append(kind, row)
    board.close()


def event_files(folder):
    return sorted(folder.tensorboard.iterdir())


def assert_same_curves(folder):
    shown = EventAccumulator(str(folder.tensorboard)).Reload()
    stored = [event for path in event_files(folder) for event in LegacyEventFileLoader(str(path)).Load()]
    rows = {kind: read_table(folder.table(kind)) for kind in KINDS}
    assert sum(bool(event.summary.value) for event in stored) == sum(map(len, rows.values()))
    for kind in KINDS:
        curve = [(event.step, event.value) for event in shown.Scalars(f"{kind}/episode_reward")]
        assert curve == [(row["frame"], row["episode_reward"]) for row in rows[kind]]


@pytest.fixture
def folder(tmp_path):
    start(folder := RunFolder(tmp_path), 0, FIRST)
    return folder


@pytest.mark.parametrize("later", [[], [("train", 25), ("eval", 25)]])
def test_rows_that_a_resume_drops_leave_the_events(folder, later):
    start(folder, 20, later, reward=7)
    assert_same_curves(folder)
    start(folder, 10, later)
    assert_same_curves(folder)


def test_it_catches_up_with_a_start_that_had_no_tensorboard(folder):
    start(folder, 20, [("train", 30), ("train", 40)], reward=7, tensorboard=False)
    start(folder, 40)
    assert_same_curves(folder)


def test_a_row_that_the_user_deleted_leaves_the_events(folder):
    folder.table("train").write_text(folder.table("train").read_text().replace("20,21.5\n", ""))
    start(folder, 30)
    assert len(read_table(folder.table("train"))) == 2
    assert_same_curves(folder)


@pytest.mark.parametrize("end", [b"", bytes(100)])
def test_a_torn_event_is_written_again(folder, end):
    (first,) = event_files(folder)
    first.write_bytes(first.read_bytes()[:-9] + end)
    start(folder, 30)
    assert_same_curves(folder)
