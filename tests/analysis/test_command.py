import csv
import re
from html.parser import HTMLParser

import pytest

from drqv2.analysis.command import load_study, main
from drqv2.analysis.tables import build_tables
from drqv2.errors import UserError
from tests.analysis.folders import rising, write_run

NAME = '=1+1 <script>alert("x")</script> $\\frac$ & 実験'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """A sweep in progress: finished runs, a half-written line, a run with no evaluation, a queued job."""
    root = tmp_path_factory.mktemp("sweep")
    for seed, final in enumerate((890, 900, 910), 1):
        write_run(root / f"a{seed}", "cartpole_balance", seed, rising(final))
        write_run(root / f"b{seed}", "cartpole_balance", seed, rising(final - 200), experiment=NAME)
    with (root / "a1" / "eval.csv").open("a") as file:
        file.write("1020000,1000,9")
    write_run(root / "new", "../my task", returns={}, status={"state": "running"})
    (root / "queued").mkdir()
    (root / "queued" / "status.json").write_text('{"state": "pending"}')
    out = root / "report"
    assert main([str(root), "--out", str(out), "--baseline", "exp", "--frames", "2e5,210000"]) == 0
    return out


def test_the_page_needs_no_other_file(report):
    links = Page(report / "report.html").links
    assert sum(link.startswith("data:image/png") for link in links) == 3
    assert all(link.startswith(("data:", "#")) for link in links)


def test_figures_come_as_png_and_pdf(report):
    for name in ("aggregate", "task_cartpole_balance", "task____my_task"):
        assert (report / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (report / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_names_stay_text(report):
    page = Page(report / "report.html")
    assert NAME in page.text and "script" not in page.tags
    assert rows(report / "aggregate.csv")[0]["group"] == f"'{NAME}"


def test_unfinished_runs_are_shown(report):
    text = Page(report / "report.html").text
    assert all(part in text for part in ("no evaluation yet", "unfinished last line of eval.csv", "queued"))


def test_the_numbers(report):
    returns = {
        row["frame"]: float(row["mean"]) for row in rows(report / "returns.csv") if row["group"] == "exp"
    }
    assert returns == {"200000": 460, "210000": 482, "1000000": 900}
    (difference,) = rows(report / "differences.csv")
    assert float(difference["difference_high"]) == pytest.approx(-200 + 2.7764 * (200 / 3) ** 0.5, abs=0.01)
    verdicts = [(row["frame"], row["verdict"]) for row in rows(report / "verdicts.csv")]
    assert verdicts == [("", "nothing published"), ("980000", "below"), ("980000", "below")]


def test_a_spreadsheet_changes_no_number(tmp_path):
    folder = write_run(tmp_path / "run")
    before = repr(build_tables(load_study([folder]), [100_000]))
    for path in folder.glob("*.csv"):
        text = path.read_text().replace(",", ";").replace(".", ",").replace("\n", "\r\n;;\r\n")
        path.write_bytes(text.encode("utf-8-sig"))
    assert repr(build_tables(load_study([folder]), [100_000])) == before


def test_upstreams_run_against_its_curves(reference, tmp_path, capsys):
    main([str(reference / "upstream_run"), "--reference", str(reference / "curves"), "--out", str(tmp_path)])
    assert "settings are not the paper's" in capsys.readouterr().out
    (verdict,) = rows(tmp_path / "verdicts.csv")
    assert verdict["frame"] == "80000" and round(float(verdict["mean"])) == 991
    assert "action_repeat=4" in verdict["note"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing"], "missing is not a folder"),
        (["empty"], "no run folders under empty"),
        (["run", "--baseline", "other"], "no group is named 'other'; there are 'exp'"),
        (["run", "--reference", "empty"], "holds no dmc_<task>.csv"),
        (["run", "--frames", "100,000"], "--frames takes"),
        (["run", "--frames", "nan"], "--frames takes"),
        (["run", "--out", "run/eval.csv"], "cannot write the report"),
    ],
)
def test_bad_arguments_name_their_cause(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "run")
    (tmp_path / "empty").mkdir()
    with pytest.raises(UserError, match=re.escape(cause)):
        main(arguments)
