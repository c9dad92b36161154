"""What the user wrote is what runs, or it is refused by name."""

import re

import hydra
import pytest
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from drqv2 import cli
from drqv2.config import Config, compose_job
from drqv2.errors import UserError

TASK = "defaults: [walker_walk, _self_]\nnstep: 5\nbatch_size: 64\n"
HEADER = "# @package _global_\n"


def config(*overrides, **options):
    return Config.from_values(compose_job(overrides, **options).values)


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode(encoding))


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        cli.train(arguments)
    return stop.value.code, "".join(capsys.readouterr())


@pytest.mark.parametrize("start", ["", HEADER, "\ufeff" + HEADER, "---\n" + HEADER, "# mine\n" + HEADER])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_task_file_takes_effect_however_it_starts(tmp_path, start, newline):
    write(tmp_path / "task/mine.yaml", (start + TASK).replace("\n", newline))
    found = config("task=mine", config_dir=tmp_path)
    assert (found.task_name, found.nstep, found.batch_size) == ("walker_walk", 5, 64)


def test_yaml_keeps_its_anchors_and_its_spellings_of_numbers(tmp_path):
    text = "lr: &rate 3e-4\nagent: {<<: {stddev_clip: *rate}}\nnum_seed_frames: 1_000\nuse_tb: False\n"
    write(tmp_path / "task/mine.yaml", TASK + text + "experiment: ${oc.env:NO_SUCH,a b}\nmax_videos:")
    found = config("task=mine", config_dir=tmp_path)
    assert (found.lr, found.agent["stddev_clip"], found.num_seed_frames) == (3e-4, 3e-4, 1000)
    assert (found.use_tb, found.experiment, found.max_videos) == (False, "a b", None)


def test_the_users_file_wins_over_the_packaged_one(tmp_path):
    write(tmp_path / "task/walker_walk.yaml", TASK.replace("walker_walk", "walker_run"))
    assert config("task=walker_walk", config_dir=tmp_path).nstep == 5


def test_a_misspelled_key_is_refused_unless_something_refers_to_it(tmp_path):
    write(tmp_path / "task/mine.yaml", TASK + "batchsize: 32\n")
    with pytest.raises(UserError, match=r"mine\.yaml sets batchsize.*did you mean batch_size"):
        config("task=mine", config_dir=tmp_path)
    assert config("task=mine", "batch_size=${batchsize}", config_dir=tmp_path).batch_size == 32


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("replay_ratio=4", "replay_ratio is not a setting; did you mean agent.update_every_steps"),
        ("+replay_ratio=4", "replay_ratio is not a setting; did you mean agent.update_every_steps"),
        ("++hidden_dim=4", "did you mean agent.hidden_dim"),
        (
            "agent.hiden_dim=4",
            r"did you mean agent.hidden_dim\? To pass a new key on, write \+agent.hiden_dim",
        ),
        ("+expectile=0.5", "did you mean agent.expectile"),
        ("presets=quick", "did you mean preset"),
        ("+run_name=a", "run_name is not a setting"),
        ("+measured.env=1", "measured.env is not a setting"),
        ("+a=1 +b=${a}", "^b is not a setting"),
        ("+my.a=0.1 +my.b=2 lr=${my.a}", "^my.b is not a setting"),
        ("+hydra.job.nmae=a", "hydra.job.nmae is not supported"),
        ("hydra/job_logging=none", "hydra.job_logging is not supported"),
    ],
)
def test_a_key_that_nothing_reads_is_refused_with_the_nearest(typed, message):
    with pytest.raises(UserError, match=message):
        config(*typed.split())


def test_a_key_of_the_users_own_is_read_through_an_interpolation(tmp_path):
    assert config("+my={a:0.1,b:${.a}}", "lr=${my.b}").agent["lr"] == 0.1
    write(tmp_path / "task/mine.yaml", TASK + "rate: 0.5\nlr: ${rate}")
    assert config("task=mine", "lr=0.1", config_dir=tmp_path).lr == 0.1
    with pytest.raises(UserError, match=r"^rate is not a setting"):
        config("task=mine", "lr=0.1", "rate=0.2", config_dir=tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("task/mine.yaml", TASK + "replay.codec: raw", "written as nested keys"),
        ("task/mine.yaml", TASK + "nstep: 2", "duplicate key nstep"),
        ("task/mine.yaml", TASK + "hydra: {verbose: true}", "hydra.verbose is not supported"),
        ("task/mine.yaml", "- a", "key: value"),
        ("task/mine.yaml", "defaults: [mine]", "includes itself"),
        ("task/mine.yml", TASK, "rename it to mine.yaml"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, name, text, message):
    write(tmp_path / name, text)
    with pytest.raises(UserError, match=message):
        config("task=mine", config_dir=tmp_path)


def test_another_hydra_application_is_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setattr(ConfigStore(), "repo", dict(ConfigStore().repo))
    ConfigStore().store("config", {"theirs": 1})
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.2"):
        assert "theirs" not in config("task=walker_walk").values
        assert hydra.compose("config") == {"theirs": 1} and str(hydra.version.getbase()) == "1.2"
    assert not OmegaConf.has_resolver("run_name")


def test_only_upstreams_run_goes_on_in_another_folder(tmp_path):
    (tmp_path / ".hydra").mkdir()
    both = [f"resume={tmp_path}", f"hydra.run.dir={tmp_path}/new"]
    assert compose_job(both).folder == tmp_path / "new"
    (tmp_path / "config.yaml").touch()
    with pytest.raises(UserError, match="name different folders"):
        compose_job(both)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_file_that_is_not_utf_8_is_named(tmp_path, encoding):
    write(tmp_path / "task/mine.yaml", "# café\n" + TASK, encoding)
    with pytest.raises(UserError, match=r"mine\.yaml.*UTF-8"):
        config("task=mine", config_dir=tmp_path)


@pytest.mark.parametrize("text", ["2026_12_26", "1.10", "010", "1e3", "true"])
def test_a_name_stays_as_typed(tmp_path, text):
    write(tmp_path / "task/mine.yaml", f"{TASK}experiment: {text}\nseed: 010\n")
    from_file = config("task=mine", config_dir=tmp_path)
    assert (config(f"experiment={text}").experiment, from_file.experiment, from_file.seed) == (text, text, 10)


def test_hydras_keys_work():
    job = compose_job(
        ["dry_run=False", "+hydra.job.env_set.FLAG=on", "experiment=${hydra:runtime.output_dir}"]
    )
    assert (job.values["dry_run"], job.variables) == (False, {"FLAG": "on"})
    assert job.values["experiment"] == str(job.folder)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--config-dir nowhere", "nowhere"),
        ("--config-path x", "--config-dir"),
        ("--info", "--cfg hydra"),
        ("lr=[", "lr=[ cannot be read"),
        ("hydra.job.chdir=true", "hydra.job.chdir"),
        ("+hydra.callbacks.mine._target_=a.B", "hydra.callbacks"),
        ("hydra.run.dir=", "hydra.run.dir"),
        ("hydra.run.dir=~nouser/x", "nouser"),
        ("import_paths=[a,~nouser/x]", "~nouser is no user's home"),
        ("hydra.sweep.dir=x", "add -m"),
        ("preset=smoke agent.hidden_dim=1e12", "agent.hidden_dim"),
        ("replay.memory_gb=1e300", "replay.memory_gb"),
        ("dry_run=no", "dry_run must be true or false"),
        ("preset=smoke ~agent.lr", "agent.lr"),
        ("save_snapshot=false snapshot.every_frames=10", "snapshot.every_frames=10 has no effect"),
        ("eval_every_frames=null num_eval_episodes=3", "num_eval_episodes=3 has no effect"),
        ("lr=0.1 agent.lr=0.2", "lr=0.1 has no effect"),
        ("compile=true capture=true", "choose one"),
    ],
)
@pytest.mark.slow
def test_a_refusal_is_one_line_that_names_the_cause(arguments, named, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code, printed = command(capsys, *arguments.split())
    assert code == 1 and named in printed and printed.count("\n") == 1
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("flag", "shown"),
    [
        ("--hydra-help", "hydra.run.dir"),
        ("--version", "drqv2 "),
        ("hydra.run.dir=x --cfg all --resolve", "output_dir: x"),
        ("task=Walker-Walk --cfg job --resolve -p agent", "lr: 0.0001"),
        ("task=Walker-Walk --cfg job", "batch_size: 512"),
    ],
)
def test_flags_that_print(flag, shown, capsys):
    code, printed = command(capsys, *flag.split())
    assert code == 0 and shown in printed and ("job --resolve" not in flag or "${" not in printed)


@pytest.mark.slow
def test_the_plan_says_how_many_transitions_fit_and_what_would_hold_all(capsys):
    plan = ["task=cartpole_balance", "dry_run=true"]
    printed = command(capsys, *plan, "replay.memory_gb=0.1")[1]
    advice = re.search(
        r"about [\d,]+ of 550,000 transitions.*(replay.memory_gb=\S+) holds them all", printed
    )[1]
    assert re.search(r"GB  550,000 transitions, compressed\n", command(capsys, *plan, advice)[1])
