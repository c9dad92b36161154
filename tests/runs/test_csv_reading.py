import codecs

import pytest

from drqv2.errors import UserError
from drqv2.runs.csv_reading import ends_mid_line, read_table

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


def test_a_file_cut_anywhere_gives_only_whole_rows(tmp_path):
    for length in range(len(PLAIN) + 1):
        path = saved(tmp_path, text := PLAIN[:length])
        assert read_table(path) == ROWS[: max(0, text.count("\n") - 1)]
        assert ends_mid_line(path) == (text[-1:] not in "\n")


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
        (PLAIN.encode("utf-16"), "not UTF-8 text"),
    ],
)
def test_what_cannot_be_read_names_its_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read_table(saved(tmp_path, content))
