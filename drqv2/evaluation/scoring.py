"""Scores the policy of each run under a path, and summarises the runs by task and group."""

import logging
import sys
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from drqv2.accelerate.runtime import configure_torch
from drqv2.analysis.grouping import experiment_name, group_names
from drqv2.errors import UserError
from drqv2.evaluation.options import Options
from drqv2.evaluation.policy import load_policies, load_policy
from drqv2.evaluation.request import PLAIN
from drqv2.evaluation.scorer import Scorer
from drqv2.evaluation.scores import Row, check_destination, spelled, success_rate, summary, write_scores
from drqv2.runs.files import check_writable
from drqv2.runs.finding import find_runs
from drqv2.runs.folder import RunFolder
from drqv2.runs.stored_config import read_run_config

log = logging.getLogger(__name__)


class IncompleteScoresError(UserError):
    """Some of several runs could not be evaluated. `rows` are the scores of the others."""

    rows: list[Row]


def score_runs(options: Options) -> list[Row]:
    """Return every run's rows, and rewrite `options.out` after each policy. Call it inside `isolated`."""
    sys.path += options.import_paths
    configure_torch(torch.device("cpu"), threads=1, precision="fp32", deterministic=False)  # as in a worker
    sources, groups = _find_sources(options.snapshot, options.trust)
    _check_outputs(options, len(sources))

    rows: list[Row] = []
    by_group: dict[tuple[str, str, int, str], list[list[Row]]] = defaultdict(list)
    failures = 0
    with closing(Scorer(options, len(sources))) as scorer:
        for number, source in enumerate(sources, 1):
            try:
                for policy in load_policies(spelled(source), options.frame, options.trust):
                    names = groups.get(source) or [experiment_name(policy.config.values)]
                    for condition, scores in scorer.score(policy, names, number).items():
                        rows += scores
                        frame = policy.frame if options.frame == "all" else -1
                        for name in names:
                            by_group[scores[0]["task"], name, frame, condition].append(scores)
                    if options.out:
                        write_scores(options.out, rows)
            except UserError as error:
                if len(sources) == 1:
                    raise
                failures += 1
                log.warning(str(error) if str(source) in str(error) else f"{source}: {error}")

    if len(sources) > 1:
        for group in sorted(by_group, key=lambda group: group[:3]):
            _summarise(*group, by_group[group])
    if options.record:
        log.info(f"The episodes are in {options.record}")
    if failures:
        incomplete = IncompleteScoresError(f"{failures} of {len(sources)} runs could not be evaluated")
        incomplete.rows = rows
        raise incomplete
    return rows


def _summarise(task: str, group: str, frame: int, condition: str, runs: list[list[Row]]) -> None:
    """Print the scores of a group's runs. A `frame` of -1 is whichever each run's policy has."""
    about = f"{task}, {group}" + (f", at frame {frame:,}" if frame >= 0 else "")
    about += "" if condition == PLAIN else f", under {condition}"
    means = [fmean(row["episode_reward"] for row in run) for run in runs]
    log.info(f"{about}: {summary(means, 'run')}{success_rate([row for run in runs for row in run])}")


def _check_outputs(options: Options, runs: int) -> None:
    if options.out:
        check_destination(options.out)
    if options.record:
        if options.frame == "all":
            raise UserError("record= takes one policy, so choose another frame than all")
        if runs > 1:
            raise UserError(f"record= takes one policy, and {options.snapshot} holds {runs} runs")
        if any(options.record.rglob("*.npz")):
            raise UserError(f"{options.record} already holds episodes; choose another record=FOLDER")
        check_writable(options.record)


def _find_sources(path: Path, trust: bool) -> tuple[list[Path], dict[Path, list[str]]]:
    """Return the file or the run folders to score, and each folder's groups in a report of `path`."""
    if not path.exists():
        raise UserError(f"snapshot={path} does not exist")
    if not path.is_dir():
        return [path], {}
    root = RunFolder(path)
    names = [each.name for each in (root.snapshot, root.previous_snapshot, root.policy_folder)]
    runs = [RunFolder(run) for run in find_runs(path, also=names)]
    if not (sources := [run.path for run in runs if run.snapshots or run.policy_folder.exists()]):
        raise UserError(f"there is no snapshot or policy in {path}")
    configs: dict[Path, dict[str, Any]] = {}
    for run in runs:  # those without a policy too, because they affect the other groups' names
        with suppress(UserError):  # scoring the run reports it
            if run.config.exists() or run.first_config.exists():
                configs[run.path] = read_run_config(run.path)
            else:
                configs[run.path] = load_policy(spelled(run.path), trust=trust).config.values
    return sources, dict(zip(configs, group_names(list(configs.values())), strict=True))
