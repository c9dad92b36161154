import csv
import re
from html.parser import HTMLParser

import imageio.v3 as imageio
import pytest

from drqv2.analysis import figures
from drqv2.analysis.aggregate_figures import aggregate_figure
from drqv2.analysis.command import load_study, main
from drqv2.analysis.tables import build_tables
from drqv2.analysis.task_figures import returns_figure
from drqv2.config import paper_config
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
    (write_run(root / "torn", seed=9) / "config.yaml").write_text("{")
    out = root / "report"
    assert main([str(root), "--out", str(out), "--baseline", "exp", "--frames", "2e5,210000"]) == 0
    return out


@pytest.mark.slow
def test_the_page_needs_no_other_file(report):
    links = Page(report / "report.html").links
    assert sum(link.startswith("data:image/png") for link in links) == 6
    assert all(link.startswith(("data:", "#")) for link in links)


def test_figures_come_as_png_and_pdf(report):
    for name in ("aggregate", "intervals", "improvement", "returns_cartpole_balance", "task____my_task"):
        assert imageio.improps(report / "figures" / f"{name}.png").shape[1] / 300 in (3.25, 6.75)  # inches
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


@pytest.mark.slow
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


def test_an_unreadable_run_is_listed_and_left_out(report):
    (row,) = rows(report / "left_out.csv")
    assert row["folder"].endswith("torn") and row["reason"] in Page(report / "report.html").text


def test_curves_are_tidy(report):
    curves = rows(report / "curves.csv")
    assert len(curves) == 6 * 51
    last = {"group": "exp", "task": "cartpole_balance", "seed": "3", "frame": "1000000", "return": "910.0"}
    assert curves[-1].items() >= (last | {"memory": "2500.5"}).items()


def test_the_aggregates_reach_the_tables(report):
    worse = rows(report / "aggregate.csv")[0]
    expected = {
        "iqm": 700,
        "median": 700,
        "mean": 700,
        "optimality_gap": 300,
        "probability_of_improvement": 0,
    }
    assert {name: float(worse[name]) for name in expected} == expected
    profile = {
        row["score"]: row["fraction_above"] for row in rows(report / "profiles.csv") if row["group"] == "exp"
    }
    assert (profile["880"], profile["900"], profile["910"]) == ("1.0", "0.333", "0.0")


@pytest.mark.parametrize("seeds", [2, 4, 5])
def test_a_band_needs_five_seeds(tmp_path, seeds):
    for seed in range(seeds):
        write_run(tmp_path / str(seed), "cheetah_jog", seed, rising(500 + 50 * seed))
    study = load_study([tmp_path])
    (axes,) = returns_figure(study, "cheetah_jog").axes
    assert len(axes.lines) == seeds + 1
    assert any(band.get_paths() for band in axes.collections) == (seeds >= 5)
    assert [text.get_text() for text in aggregate_figure(study).legends[0].texts] == ["exp"]


def test_groups_are_chosen_by_overrides_as_they_were_typed(tmp_path):
    agent = paper_config("cheetah_run")["agent"]
    for number, (lr, nstep) in enumerate([(1e-4, 3), (1e-4, 1), (3e-4, 3), (3e-4, 1)]):
        write_run(tmp_path / str(number), "cheetah_run", lr=lr, nstep=nstep, agent=agent | {"lr": lr})
    for typed, name in {
        "lr=1e-4": "exp",
        "agent.lr=0.0003": "exp agent.lr=0.0003",
        "exp nstep=1 lr=1e-4": "exp nstep=1",
        "lr=3e-4,nstep=1": "exp agent.lr=0.0003 nstep=1",
        "stddev_schedule=linear(1.0, 0.1, 500000)": "exp",
    }.items():
        assert load_study([tmp_path], baseline=typed).baseline.name == name
    assert len(load_study([tmp_path], baseline="lr=1e-4", chosen=["lr=3e-4"]).groups) == 3
    with pytest.raises(UserError, match="no group is named 'lr=5'"):
        load_study([tmp_path], baseline="lr=5")


@pytest.mark.slow
def test_a_figure_that_fails_costs_only_itself(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(figures.OF_EACH_TASK, "task", lambda *_: 1 / 0)
    assert main([str(write_run(tmp_path / "run")), "--out", str(tmp_path / "out")]) == 0
    assert caplog.messages == ["the figure task_walker_walk is left out: division by zero"]
    assert (tmp_path / "out/figures/returns_walker_walk.pdf").exists()


def test_a_short_run_is_drawn_beside_as_much_of_the_published_curve(tmp_path):
    task = "cartpole_balance_sparse"
    write_run(tmp_path / "run", task, returns={0: 60, 20_000: 300, 40_000: 990}, batch_size=128)
    study = load_study([tmp_path])
    figure = returns_figure(study, task)
    (axes,) = figure.axes
    published = dict(axes.lines[-1].get_xydata())
    assert published[40_000] == 1000 and min(published) == 0 and axes.get_xlim() == (0, 41_600)
    labels = [text.get_text() for text in figure.legends[0].texts]
    assert labels == ["exp batch_size=128, 1 seed", "published (Yarats et al.), 10 seeds"]
    (verdict,) = study.verdicts.values()
    assert (verdict.comparison.frame, verdict.comparison.difference.value) == (40_000, -10)
