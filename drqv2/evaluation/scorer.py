"""Plays the policies that the evaluate command has loaded, with the settings that its options ask for."""

import logging
import re
from pathlib import Path

from drqv2 import targets
from drqv2.build.environment import env_spec
from drqv2.build.environment_checks import check_wrappers
from drqv2.build.planning import measure
from drqv2.config import Config
from drqv2.envs.tasks import is_external
from drqv2.errors import UserError
from drqv2.evaluation.options import Options
from drqv2.evaluation.policy import Policy
from drqv2.evaluation.pool import EvaluationPool
from drqv2.evaluation.request import (
    PLAIN,
    Request,
    Results,
    Setup,
    derive_seed,
    reports_success,
    with_condition,
)
from drqv2.evaluation.scores import Row, spelled, success_rate, summary
from drqv2.resources.hardware import find_device, unimportable_target
from drqv2.resources.plan import EVALUATION_WORKER_BYTES
from drqv2.runs.folder import scores_picture
from drqv2.runs.state_copy import state_bytes
from drqv2.runs.table import as_text
from replay.system.child import WorkerError
from replay.system.limits import memory_limit, usable_cpus

log = logging.getLogger(__name__)

_MIN_STEPS_FOR_WORKERS = 2000  # fewer are played in about the time that a worker takes to start
_MAX_WORKERS = {"cpu": 16, "cuda": 5}  # each worker that acts on the card has a CUDA context there


class Scorer:
    """Scores the policies of `runs` runs in turn, and keeps the same workers for as long as they suit."""

    def __init__(self, options: Options, runs: int) -> None:
        self._options, self._runs = options, runs
        self._device = find_device("cpu" if options.device == "run" else options.device)
        self._card = find_device("auto" if options.device == "run" else options.device).index
        self._pool: EvaluationPool | None = None
        self._pool_settings: tuple[object, ...] = ()

    def score(self, policy: Policy, groups: list[str], number: int) -> dict[str, list[Row]]:
        """Play a policy of run `number`, print its summaries, and return each condition's rows."""
        config = _as_asked(policy, self._options)
        setup = Setup.from_config(config, policy.agent_factory(str(self._device)))
        request = self._request(policy, config, list(setup.conditions), number)
        results = self._play(policy, config, setup, request)
        rows = {name: _rows(policy, config, groups, request.seed, results, name) for name in results}
        for name, episodes in results.items():
            about = f"{policy.path}: {config.task_name} at frame {policy.frame:,}"
            about += "" if name == PLAIN else f" under {name}"
            scores = summary([episode.reward for episode in episodes], "episode")
            log.info(f"{about}: {scores}{success_rate(rows[name])}")
            if diverged := sum(episode.diverged for episode in episodes):
                log.warning(
                    f"{about}: {diverged} of {len(episodes)} episodes ended where the physics diverged"
                )
        for video in filter(Path.exists, request.videos.values()):
            log.info(f"Video: {video}")
        return rows

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None

    def _request(self, policy: Policy, config: Config, conditions: list[str], number: int) -> Request:
        options, videos, pictures = self._options, {}, {}
        asked = options.episodes or ("run" if options.seed == "run" else 10)
        episodes = config.num_eval_episodes if asked == "run" else int(asked)
        seed = derive_seed(config.seed, policy.frame) if options.seed == "run" else int(options.seed)
        if video := options.video:
            if isinstance(video, str):
                video = Path(re.sub(r"\W", "_", f"{config.task_name}_{policy.frame}") + f".{video}")
            elif options.frame == "all":
                video = video.with_stem(f"{video.stem}_{policy.frame}")
            stem = f"{video.stem}-{number}" if self._runs > 1 else video.stem
            videos = {name: video.with_stem(with_condition(stem, name)) for name in conditions}
        if options.out and config.eval_conditions:
            pictures = {name: scores_picture(options.out, config.task_name, name) for name in conditions}
        return Request(None, policy.step, episodes, seed, videos, pictures, options.record)

    def _play(self, policy: Policy, config: Config, setup: Setup, request: Request) -> Results:
        workers = self._workers(policy, config, request.episodes * len(setup.conditions))
        settings = workers, config.import_paths  # another run's modules may have the same names
        try:
            if self._pool and settings == self._pool_settings:
                self._pool.submit(request, setup)
            else:
                self.close()
                self._pool, self._pool_settings = EvaluationPool(setup, workers, self._card), settings
                self._pool.submit(request)
            return self._pool.result()
        except (UserError, WorkerError) as error:
            self.close()
            raise UserError(str(error)) if isinstance(error, WorkerError) else error from None

    def _workers(self, policy: Policy, config: Config, episodes: int) -> int:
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
        if self._pool and self._pool.pids:
            return len(self._pool.pids)  # the memory that they hold would count against them below
        agents = 2 * state_bytes(policy.agent.state_dict())
        each = EVALUATION_WORKER_BYTES[self._device.type] + env_spec(config).memory_bytes[0] + agents
        fitting = int(memory_limit().available / each)
        workers = min(usable_cpus(), episodes, fitting, _MAX_WORKERS[self._device.type])
        return workers if workers > 1 else 0


def _as_asked(policy: Policy, options: Options) -> Config:
    """Return the run's config with the task, camera, wrappers and conditions that the options ask for."""
    trained, task = policy.config, options.task or policy.config.task_name
    asked = {key: getattr(options, key) for key in ("camera", "eval_wrappers", "eval_conditions")}
    values = trained.values | {key: value for key, value in asked.items() if value != "run"}
    if task == trained.task_name:
        config = Config.from_values(targets.with_code_folders(values))
    else:
        values |= {"task_name": task, "measured": {}, "env": {}, "demos": {}, "train_wrappers": []}
        values["offline"] = False
        values["old_images"] &= is_external(task)
        # Nothing is trained, so the settings of training must neither refuse the task nor ask for a trial.
        values |= {"num_seed_frames": 10**12, "replay_buffer_size": 10**12, "nstep": 1}
        values["replay"] = values["replay"] | {"codec": "raw"}
        values["snapshot"] = values["snapshot"] | {"best_by": "episode_reward"}
        config = measure(Config.from_values(targets.with_code_folders(values)))
    check_wrappers(config.model_copy(update={"train_wrappers": []}))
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


def _rows(
    policy: Policy, config: Config, groups: list[str], seed: int, results: Results, name: str
) -> list[Row]:
    rows = [
        Row(
            snapshot=spelled(policy.path),
            task=config.task_name,
            frame=policy.frame,
            seed=seed,
            episode=index,
            episode_reward=episode.reward,
            group=as_text("; ".join(groups)),
            train_seed=config.seed,
            condition=name,
        )
        for index, episode in enumerate(results[name])
    ]
    if reports_success(results):
        for row, episode in zip(rows, results[name], strict=True):
            row["success"] = episode.success or 0.0
    return rows
