"""Scores the policy of each run under a path, and summarises the runs by task and group."""

import logging
import re
import sys
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from drqv2.accelerate.runtime import configure_torch
from drqv2.analysis.grouping import experiment_name, group_names
from drqv2.build.environment import env_spec, make_environment
from drqv2.build.planning import measure
from drqv2.config import Config
from drqv2.errors import UserError
from drqv2.evaluation import Episode, EvaluationPool, Request, Setup, evaluation_seed
from drqv2.evaluation.policy import Policy, load_policy
from drqv2.evaluation.scores import Row, check_destination, success_rate, summary, write_scores
from drqv2.resources.devices import find_device
from drqv2.resources.hardware import unimportable_target
from drqv2.runs.files import check_writable
from drqv2.runs.finding import find_runs
from drqv2.runs.stored_config import read_run_config
from drqv2.runs.table import as_text
from replay.system.limits import memory_limit, usable_cpus

log = logging.getLogger(__name__)

_POLICY_FILES = ("snapshot.pt", "snapshot.previous.pt", "policies")
_MIN_STEPS_FOR_WORKERS = 2000  # fewer are played in about the time that a worker takes to start
_WORKER_BYTES = {"cpu": 500e6, "cuda": 2e9}  # generous allowances of host memory
_MAX_WORKERS = {"cpu": 16, "cuda": 5}  # each worker has a CUDA context on the card


@dataclass(frozen=True)
class Options:
    """The arguments of `drqv2.evaluate`, checked."""

    snapshot: Path
    frame: int | str | None
    episodes: int | str
    seed: int | str
    task: str | None
    camera: int | str | list[int | str] | None
    eval_wrappers: list[dict[str, Any]] | str
    import_paths: list[str]
    eval_workers: int | str
    device: str
    video: Path | str | None  # a file, or a format
    out: Path | None
    record: Path | None


class IncompleteScoresError(UserError):
    """Some of several runs could not be evaluated. `rows` are the scores of the others."""

    rows: list[Row]


def score_runs(options: Options) -> list[Row]:
    """Return the rows of every run, and rewrite `options.out` after each. Call it inside `isolated`."""
    sys.path += options.import_paths
    configure_torch(torch.device("cpu"), threads=1, precision="fp32", deterministic=False)  # as in a worker
    sources, groups = _find_sources(options.snapshot)
    if options.device != "run":
        find_device(options.device)
    if options.out:
        check_destination(options.out)

    if options.record:
        if len(sources) > 1:
            raise UserError(f"record= takes one policy, and {options.snapshot} holds {len(sources)} runs")
        if any(options.record.glob("*.npz")):
            raise UserError(f"{options.record} already holds episodes; choose another record=FOLDER")
        check_writable(options.record)

    rows: list[Row] = []
    by_group: dict[tuple[str, str], list[list[Row]]] = {}
    failures = 0
    with closing(_Scorer(options, len(sources))) as scorer:
        for number, source in enumerate(sources, 1):
            try:
                policy = load_policy(_spelled(source), options.frame)
                names = groups.get(source) or [experiment_name(policy.config.values)]
                scores = scorer.score(policy, names, number)
            except UserError as error:
                if len(sources) == 1:
                    raise
                failures += 1
                log.warning(str(error) if str(source) in str(error) else f"{source}: {error}")
                continue
            rows += scores
            for name in names:
                by_group.setdefault((scores[0]["task"], name), []).append(scores)
            if options.out:
                write_scores(options.out, rows)

    for (task, name), runs in sorted(by_group.items()) if len(sources) > 1 else ():
        means = [fmean(row["episode_reward"] for row in run) for run in runs]
        log.info(
            f"{task}, {name}: {summary(means, 'run')}{success_rate([row for run in runs for row in run])}"
        )
    if failures:
        incomplete = IncompleteScoresError(f"{failures} of {len(sources)} runs could not be evaluated")
        incomplete.rows = rows
        raise incomplete
    return rows


def _find_sources(path: Path) -> tuple[list[Path], dict[Path, list[str]]]:
    """Return the file or the run folders to score, and each folder's groups in a report of `path`."""
    if not path.exists():
        raise UserError(f"snapshot={path} does not exist")
    if not path.is_dir():
        return [path], {}
    runs = find_runs(path, also=_POLICY_FILES)
    sources = [run for run in runs if any((run / name).exists() for name in _POLICY_FILES)]
    if not sources:
        raise UserError(f"there is no snapshot or policy in {path}")
    configs = {}
    for run in runs:  # those without a policy too, because they affect the other groups' names
        with suppress(UserError):  # scoring the run reports it
            has_config = (run / "config.yaml").exists() or (run / ".hydra").exists()
            configs[run] = read_run_config(run) if has_config else load_policy(_spelled(run)).config.values
    return sources, dict(zip(configs, group_names(list(configs.values())), strict=True))


class _Scorer:
    """Scores one policy after another, and keeps the same workers for as long as they suit."""

    def __init__(self, options: Options, runs: int) -> None:
        self._options, self._runs = options, runs
        self._pool: EvaluationPool | None = None
        self._pool_settings: tuple[object, ...] = ()

    def score(self, policy: Policy, groups: list[str], number: int) -> list[Row]:
        """Play the policy of run `number`, print its summary, and return its rows."""
        options, config = self._options, self._conditions(policy)
        count = config.num_eval_episodes if options.episodes == "run" else int(options.episodes)
        seed = evaluation_seed(config.seed, policy.frame) if options.seed == "run" else int(options.seed)
        video = self._video_path(re.sub(r"\W", "_", f"{config.task_name}_{policy.frame}"), number)
        older_video = _modified(video)
        episodes = self._play(policy, config, Request(None, policy.step, count, seed, video, options.record))

        rows = [
            Row(
                snapshot=_spelled(policy.path),
                task=config.task_name,
                frame=policy.frame,
                seed=seed,
                episode=index,
                episode_reward=episode.reward,
                group=as_text("; ".join(groups)),
                train_seed=config.seed,
            )
            for index, episode in enumerate(episodes)
        ]
        if any(episode.success is not None for episode in episodes):
            for row, episode in zip(rows, episodes, strict=True):
                row["success"] = episode.success or 0.0
        scores = summary([episode.reward for episode in episodes], "episode") + success_rate(rows)
        log.info(f"{policy.path}: {config.task_name} at frame {policy.frame:,}: {scores}")
        if options.record:
            log.info(f"The episodes are in {options.record}")
        if diverged := sum(episode.diverged for episode in episodes):
            log.warning(f"{policy.path}: {diverged} of {count} episodes ended where the physics diverged")
        if video:
            log.info(f"Video: {video}{' could not be written' if _modified(video) == older_video else ''}")
        return rows

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None

    def _conditions(self, policy: Policy) -> Config:
        """Return the run's config with the task, camera and wrappers that the options ask for."""
        trained, task = policy.config, self._options.task or policy.config.task_name
        asked = {key: getattr(self._options, key) for key in ("camera", "eval_wrappers")}
        config = replace(trained, task_name=task, **{k: v for k, v in asked.items() if v != "run"})
        if task != trained.task_name:
            config = _on_another_task(config)
        for name, now, then in (
            ("actions", env_spec(config).action_shape[0], env_spec(trained).action_shape[0]),
            ("low-dimensional observations", env_spec(config).proprio_dim, env_spec(trained).proprio_dim),
        ):
            if now != then:
                raise UserError(
                    f"task={task} has {now} {name}, but {policy.path} was trained on "
                    f"{trained.task_name}, which has {then}"
                )
        if config.views != trained.views:
            raise UserError(
                f"camera={config.camera} is {config.views} view(s), and the policy takes {trained.views}"
            )
        return config

    def _play(self, policy: Policy, config: Config, request: Request) -> list[Episode]:
        make_env = partial(make_environment, config, for_training=False)
        flags = config.skip_diverged_episodes, bool(config.proprio)
        setup = Setup(policy.agent_factory(), make_env, config.frame_stack, config.seed, *flags)
        device, force_device = self._device(config), self._options.device.startswith("cuda")
        workers = self._workers(config, request.episodes, device)
        try:
            if not self._pool or self._pool_settings != (device, workers):
                self.close()
                self._pool_settings = device, workers
                self._pool = EvaluationPool(
                    **setup._asdict(), workers=workers, device=str(device), force_device=force_device
                )
            else:
                self._pool.setup = setup
            self._pool.submit(request)
            return self._pool.result(wait=True) or []
        except UserError:
            self.close()  # a worker may have died, and the others still have this run's episodes queued
            raise

    def _device(self, config: Config) -> torch.device:
        if self._options.device != "run":
            return find_device(self._options.device)
        # Timing decides between a GPU and the CPU, so a deterministic run keeps to the CPU.
        return find_device("cpu" if config.deterministic or config.agent_device == "cpu" else "auto")

    def _workers(self, config: Config, episodes: int, device: torch.device) -> int:
        asked, target = self._options.eval_workers, unimportable_target(config)
        if asked != "auto":
            if asked and target:
                raise UserError(
                    f"evaluation workers cannot import {target}; move the class to a module, "
                    "or use eval_workers=0"
                )
            return min(int(asked), episodes)
        if target or self._runs * episodes * config.episode_steps < _MIN_STEPS_FOR_WORKERS:
            return 0
        if self._pool and self._pool.pids and self._pool_settings[0] == device:
            return len(self._pool.pids)  # the memory that they hold would count against them below
        fitting = int(memory_limit().available / _WORKER_BYTES[device.type])
        workers = min(usable_cpus(), episodes, fitting, _MAX_WORKERS[device.type])
        return workers if workers > 1 else 0

    def _video_path(self, default_name: str, number: int) -> Path | None:
        if (video := self._options.video) is None:
            return None
        path = Path(f"{default_name}.{video}") if isinstance(video, str) else video
        return path.with_stem(f"{path.stem}-{number}") if self._runs > 1 else path


def _on_another_task(config: Config) -> Config:
    """The config without what belonged to the run's own environment, and measured again if it must be."""
    values: dict[str, Any] = config.values | {
        "task_name": config.task_name,
        "camera": config.camera,
        "measured": {},
    }
    values |= {"env": {}, "demos": {}, "train_wrappers": [], "eval_wrappers": config.eval_wrappers}
    # Nothing is trained, so the settings of training must neither refuse the task nor ask for a trial.
    values |= {"num_seed_frames": 10**12, "replay_buffer_size": 10**12, "nstep": 1}
    values["replay"] = values["replay"] | {"codec": "raw"}
    values["snapshot"] = values["snapshot"] | {"best_by": "episode_reward"}
    return measure(Config.from_values(values))


def _spelled(path: Path) -> str:
    """Put ./ before a relative path, so that it is not taken for a formula or a home folder."""
    return str(path) if path.is_absolute() else f"./{path}"


def _modified(path: Path | None) -> int | None:
    with suppress(OSError):
        return path.stat().st_mtime_ns if path else None
    return None
