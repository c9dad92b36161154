import codecs
import json
import pickle

import pytest

from drqv2.errors import UserError
from drqv2.runs.csv_reading import open_sheet, read_later, read_table

PLAIN = "frame,episode_reward,pss_mb\n0,25.5,\n10000,-0.125,1432.75\n"
ROWS = [{"frame": 0, "episode_reward": 25.5}, {"frame": 10000, "episode_reward": -0.125, "pss_mb": 1432.75}]
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")


def saved(tmp_path, content, state=None):
    if state:
        (tmp_path / "status.json").write_text(json.dumps({"state": state}))
    path = tmp_path / "eval.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.rstrip(),
        PLAIN.replace("episode_reward", " EpisodeReward ").replace("\n", "\r\r\n"),
        codecs.BOM_UTF8 + PLAIN.encode(),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", ", "),
        PLAIN.replace("\n", "\r\n").rstrip(),
        PLAIN + PLAIN.partition("\n")[0] + "\n",
        "frame,Episode-Reward,pss_mb,note,\n0,25.5,,3 tries,7\n,,,frame\n10000,-0.125,1432.75,ok\n",
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", "\n\n,,\n"),
        PLAIN + "\0\0\0",
        EUROPEAN,
        EUROPEAN.rstrip(),
        EUROPEAN.replace("1432,75", "1432.75"),
        "sep=;\n" + EUROPEAN.replace("10000", "10.000").replace("1432", "1.432"),
        EUROPEAN.replace("10000", "10\u00a0000"),
        'frame,episode_reward,pss_mb\n0,"25,5",\n10000,"-0,125","1432,75"\n',
        'My run\n\nFrame,Episode Reward,PSS_MB,remarks\n0,25.5,n/a,odd\n"10,000",-1.25E-01,1432.75,\n',
    ],
)
def test_every_spelling_gives_the_same_rows(tmp_path, content):
    assert read_table(saved(tmp_path, content)) == ROWS


@pytest.mark.parametrize("state", ["running", "failed"])
@pytest.mark.parametrize("name", ["pss_mb", "a,b", "a;b", "a\tb", "success", "episode_reward_dark"])
def test_a_file_cut_anywhere_gives_no_wrong_number(tmp_path, name, state):
    whole = PLAIN.replace("pss_mb", f'"{name}"')
    rows = [{key.replace("pss_mb", name): value for key, value in row.items()} for row in ROWS]
    for length in range(len(whole) + 1):
        text = whole[:length]
        expected = rows[: max(0, text.count("\n") - 1)]
        has_all_results = "\n" in text and text.split("\n")[-1].count(",") == 2
        if has_all_results and not name.startswith(("success", "episode")):
            expected.append({key: rows[len(expected)][key] for key in ("frame", "episode_reward")})
        with open_sheet(saved(tmp_path, text, state)) as sheet:
            assert [line.row for line in sheet] == expected
        assert bool(sheet.unfinished) == (text[-1:] not in "\n")


@pytest.mark.parametrize("state", ["done", "interrupted", None])
def test_an_ended_runs_last_row_needs_no_line_end(tmp_path, state):
    path = saved(tmp_path, "frame,episode_reward\n0,3.24\n100,1.48", state)
    assert read_table(path)[-1] == {"frame": 100, "episode_reward": 1.48}


@pytest.mark.parametrize(
    "name", ["success", "diverged_episodes", "gpu_used_mb", "episode_reward_color_hard", "success_color_hard"]
)
def test_a_known_column_may_have_any_case_and_spaces(tmp_path, name):
    for spelling in (
        name.title(),
        name.title().replace("_", ""),
        name.upper(),
        f" {name.replace('_', ' ').capitalize()} ",
    ):
        assert read_table(saved(tmp_path, f"Frame,{spelling}\n0,0.5\n")) == [{"frame": 0, name: 0.5}]


def test_a_conditions_name_stays_as_it_was_typed(tmp_path):
    row = {"frame": 0, "episode_reward_Low-Light": 1, "success_Low-Light": 1}
    assert read_table(saved(tmp_path, f"{','.join(row)},Success criteria\n0,1,1,none yet\n")) == [row]


def test_rows_that_are_read_later_are_those_of_now(tmp_path):
    rows = read_later(path := saved(tmp_path, PLAIN))
    path.unlink()
    assert pickle.loads(pickle.dumps(rows))() == ROWS


def test_a_short_last_line_is_half_written_under_upstreams_line_ends_too(tmp_path):
    assert read_table(saved(tmp_path, PLAIN.replace("\n", "\r\n") + "20000,9")) == ROWS


def test_an_agents_names_keep_their_spelling(tmp_path):
    assert read_table(saved(tmp_path, "frame,fps,FPS,Aux Loss\n0,1,2,3\n")) == [
        {"frame": 0, "fps": 1, "FPS": 2, "Aux Loss": 3}
    ]


def test_a_missing_file_has_no_rows(tmp_path):
    assert read_table(tmp_path / "eval.csv") == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("frame;episode_reward\n0;1.234\n", "line 2: episode_reward '1.234' could be 1.234 or 1234"),
        (PLAIN + "20000,#DIV/0!,\n", "line 4: episode_reward is '#div/0!'"),
        (PLAIN + "20000,3,5,1432,75\n", "line 4: 5 cells under 3"),
        (PLAIN + ",3,\n", "line 4: the row has no frame"),
        ("frame;episode_reward_dark\n0;1.234\n", "could be 1.234 or 1234"),
        ("frame,episode_reward_dark\n0,#REF!\n", "line 2: episode_reward_dark is '#ref!'"),
        ("frame,Success\n0,yes\n", "line 2: success is 'yes'"),
        ("a,b\n1,2\n", "no header with a 'frame'"),
        ("frame,fps,fps\n1,2,3\n", "two columns named 'fps'"),
        (PLAIN + '20000,"3,\n30000,4,\n', "line 4: unexpected end of data; check its quotation marks"),
        (PLAIN.encode("utf-16"), 'not UTF-8 text; save it as "CSV UTF-8"'),
        (PLAIN.encode("utf-16-le"), "must be a CSV file in UTF-8"),
        ("frame,note\n0,\u00e9t\u00e9\n".encode("cp1252"), "not UTF-8 text"),
        (b"PK\x03\x04\x14\x00\xb5", "not UTF-8 text"),
    ],
)
def test_what_cannot_be_read_names_its_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read_table(saved(tmp_path, content))
