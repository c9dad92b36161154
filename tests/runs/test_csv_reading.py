import codecs

import pytest

from drqv2.errors import UserError
from drqv2.runs.csv_reading import read_sheet, read_table

PLAIN = "frame,episode_reward,pss_mb\n0,25.5,\n10000,-0.125,1432.75\n"
ROWS = [{"frame": 0, "episode_reward": 25.5}, {"frame": 10000, "episode_reward": -0.125, "pss_mb": 1432.75}]
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")


def saved(tmp_path, content):
    path = tmp_path / "eval.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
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


@pytest.mark.parametrize("name", ["pss_mb", "a,b", "a;b", "a\tb"])
def test_a_file_cut_anywhere_gives_only_whole_rows(tmp_path, name):
    whole = PLAIN.replace("pss_mb", f'"{name}"')
    rows = [{key.replace("pss_mb", name): value for key, value in row.items()} for row in ROWS]
    for length in range(len(whole) + 1):
        path = saved(tmp_path, text := whole[:length])
        assert read_table(path) == rows[: max(0, text.count("\n") - 1)]
        assert bool(read_sheet(path).unfinished) == (text[-1:] not in "\n")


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
