import csv
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drqv2.errors import UserError
from drqv2.runs.csv_reading import check_table, read_table
from drqv2.runs.table import Table, as_text

ROWS = [{"frame": 10, "fps": 1.5}, {"frame": 20, "fps": 2.5}]
NEXT = {"frame": 30, "fps": 3.5}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "train.csv"


def kept(table, frame):
    rows = []
    table.continue_from(frame, rows.append)
    return rows


def superseded(path):
    return path.with_name("train.csv.superseded").read_text()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("frame,fps\n10,1.5\n20,2.5\n", "frame,fps\n10,1.5\n20,2.5\n30,3.5\n"),
        ("frame,fps\r\n10,1.5\r\n20,2.5", "frame,fps\n10,1.5\n20,2.5\n30,3.5\n"),
        ("frame,fps\n10,1.5\n20,2.5", "frame,fps\n10,1.5\n20,2.5\n30,3.5\n"),
        ("frame,fps,Note\r\n10,1.5\r\n20,2.5", "frame,fps,Note\n10,1.5,\n20,2.5,\n30,3.5,\n"),
        (
            'My Note,frame,fps,\n"Slow,\nthen OK",10,1.5,=B2\nA remark\nN/A,20,2.5,007\n',
            'My Note,frame,fps,\n"Slow,\nthen OK",10,1.5,=B2\nA remark,,,\nN/A,20,2.5,007\n,30,3.5,\n',
        ),
        (
            "\ufeffsep=;\r\nMy run\r\nFrame;FPS;Größe\r\n10;1,5;3 m, or so\r\n;;\r\n20;2,5;2,5 m",
            '\ufeffMy run\nFrame,FPS,Größe\n10,1.5,"3 m, or so"\n,,\n20,2.5,"2,5 m"\n30,3.5,\n',
        ),
    ],
)
def test_resuming_keeps_all_that_the_user_added(path, before, after):
    path.write_bytes(before.encode())
    table = Table(path)
    assert kept(table, 20) == ROWS
    table.append(NEXT)
    assert path.read_bytes().decode() == after
    assert read_table(path) == [*ROWS, NEXT]
    assert list(path.parent.iterdir()) == [path]


def test_rows_after_the_snapshot_are_set_aside_with_their_remarks(path):
    path.write_text('frame,"a,b",note\n10,1,\n20,2,odd\n30,3')
    assert kept(Table(path), 10) == [{"frame": 10, "a,b": 1}]
    assert path.read_text() == 'frame,"a,b",note\n10,1,\n'
    assert superseded(path) == 'frame,"a,b",note\n20,2,odd\n30,3\n'


@pytest.mark.parametrize("torn", ["2", "20,", "20,2.5", "30,3.5,1", "30,2.5,1e"])
def test_a_torn_last_line_is_not_continued(path, torn):
    path.with_name("status.json").write_text('{"state": "running"}')
    path.write_text(f'frame,"a,b",fps\n10,1,2\n{torn}')
    assert kept(Table(path), 20) == [{"frame": 10, "a,b": 1, "fps": 2}]
    assert path.read_text() == 'frame,"a,b",fps\n10,1,2\n'


def test_a_last_cell_that_may_be_torn_is_set_aside_and_its_row_stays(path):
    path.with_name("status.json").write_text('{"state": "running"}')
    path.write_text("frame,fps,pss_mb\n10,1.5,14")
    assert kept(Table(path), 10) == ROWS[:1]
    assert path.read_text() == "frame,fps,pss_mb\n10,1.5,\n" and superseded(path).endswith("\n10,1.5,14\n")


@pytest.mark.slow
def test_memory_does_not_grow_with_the_log(path):
    path.write_text("frame,fps\n" + "".join(f"{frame},1.5\n" for frame in range(10_000)))
    tracemalloc.start()
    check_table(path)
    table = Table(path)
    table.continue_from(5000, len)
    table.append({"frame": 5001, "success": 1})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000 and len(read_table(path)) == 5002  # the rows alone would take 2.4 MB


def test_a_new_column_keeps_the_users(path):
    path.write_text("frame,note\n10,odd\n")
    table = Table(path)
    table.continue_from(10)
    table.append(ROWS[1])
    assert path.read_text() == "frame,note,fps\n10,odd,\n20,,2.5\n"


def test_an_edit_during_the_run_is_kept_and_a_bad_one_does_not_end_it(path):
    table = Table(path)
    table.append(ROWS[0])
    path.write_text("note;frame;fps\nodd;10;1,5")
    table.append(ROWS[1])
    assert path.read_text() == "note,frame,fps\nodd,10,1.5\n,20,2.5\n"
    path.write_text("note,frame,fps\n,10,fast\n")
    table.append(NEXT)
    assert path.read_text() == "note,frame,fps\n,10,fast\n,30,3.5\n"
    path.unlink()
    table.sync()
    table.append(NEXT)
    assert read_table(path) == [NEXT]


def test_a_file_that_cannot_be_read_is_left_as_it_is(path):
    path.write_text(text := "frame,fps\n10,fast\n20,2\n")
    for read in (read_table, lambda path: Table(path).continue_from(10)):
        with pytest.raises(UserError, match="line 2: fps is 'fast'"):
            read(path)
    assert path.read_text() == text


def test_a_formula_in_an_earlier_releases_header_becomes_text(path):
    path.write_text("frame,=1+1\n10,-2\n")
    table = Table(path)
    assert kept(table, 10) == [{"frame": 10, "=1+1": -2}]
    table.append({"frame": 20, "=1+1": -3})
    assert path.read_text() == "frame,'=1+1\n10,-2\n20,-3\n"


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(st.text("aA=+-@'\",;| \t\né", min_size=1).map(str.strip).filter(bool), unique=True))
def test_any_metric_name_comes_back_and_is_no_formula(tmp_path_factory, names):
    path = tmp_path_factory.mktemp("names") / "train.csv"
    rows = [{"frame": frame} | dict.fromkeys(names, -frame) for frame in (1, 2)]
    Table(path).append(rows[0])
    table = Table(path)
    assert kept(table, 1) == rows[:1]
    table.append(rows[1])
    assert read_table(path) == rows
    with path.open(newline="", encoding="utf-8") as file:
        assert not any(name.startswith(tuple("=+-@")) for name in next(csv.reader(file)))


def test_only_what_could_be_a_formula_gets_an_apostrophe():
    assert [as_text(cell) for cell in ("=1+1", "\t@A1", "exp lr=1", "")] == [
        "'=1+1",
        "'\t@A1",
        "exp lr=1",
        "",
    ]
