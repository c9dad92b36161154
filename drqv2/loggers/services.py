"""Weights & Biases and MLflow as trackers. Each imports its library in the tracker's own process."""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drqv2.config import flatten
from drqv2.loggers.tracking import TrackedRun


class Wandb:
    """`options` go to `wandb.init`. Its variables work too, such as WANDB_MODE=offline and WANDB_PROJECT."""

    def __init__(self, run: TrackedRun, **options: Any) -> None:
        import wandb

        self._wandb = wandb
        defaults = {"id": run.id, "resume": "allow", "name": run.name, "group": run.group[-128:]}
        defaults |= {"dir": run.folder} | ({} if "WANDB_PROJECT" in os.environ else {"project": "drqv2"})
        self._run: Any = wandb.init(**defaults | options)  # type: ignore[arg-type]
        self._run.config.update(run.config, allow_val_change=True)
        self._run.define_metric("*", step_metric="frame")

    def log(self, kind: str, row: Mapping[str, float]) -> None:
        self._run.log({"frame": row["frame"]} | {f"{kind}/{name}": value for name, value in row.items()})

    def video(self, kind: str, frame: int, path: Path) -> None:
        name = f"{kind}/video{path.stem.removeprefix(str(frame))}"  # ends with the condition, if it has one
        self._run.log({"frame": frame, name: self._wandb.Video(str(path), format="mp4")})

    def latest(self, figures: Mapping[str, float]) -> None:
        self._run.summary.update({f"latest/{name}": value for name, value in figures.items()})

    def close(self, state: str) -> None:
        self._run.finish(exit_code=int(state == "failed"))
        self._wandb.teardown()


class MLflow:
    """Logs to `tracking_uri`, or else MLflow's default, under `experiment`, or else the run's own."""

    def __init__(
        self, run: TrackedRun, tracking_uri: str | None = None, experiment: str | None = None
    ) -> None:
        import mlflow
        from filelock import FileLock

        self._entities, name = mlflow.entities, experiment or run.config["experiment"]
        # A sweep's runs start together, and must not all create the database and the experiment.
        with FileLock(Path(run.folder).parent / ".mlflow.lock"):
            self._client = client = mlflow.MlflowClient(tracking_uri)
            known = client.get_experiment_by_name(name)
            experiment_id = known.experiment_id if known else client.create_experiment(name)
        settings = {_name(key): str(value) for key, value in flatten(run.config).items()}
        if earlier := client.search_runs([experiment_id], f"tags.run_id = '{run.id}'"):
            self._id = earlier[0].info.run_id
            client.update_run(self._id, status="RUNNING")
            for key, value in settings.items():  # a parameter cannot change, so a new value is a tag
                if earlier[0].data.params.get(key) != value or f"resumed.{key}" in earlier[0].data.tags:
                    client.set_tag(self._id, f"resumed.{key}", value)
        else:
            tags = {"run_id": run.id, "group": run.group, "folder": run.folder}
            self._id = client.create_run(experiment_id, tags=tags, run_name=run.name).info.run_id
            client.log_batch(self._id, params=[self._entities.Param(*each) for each in settings.items()])

    def log(self, kind: str, row: Mapping[str, float]) -> None:
        when = round(1000 * time.time()), int(row["frame"])
        metrics = [
            self._entities.Metric(f"{kind}/{_name(name)}", value, *when) for name, value in row.items()
        ]
        self._client.log_batch(self._id, metrics=metrics)

    def video(self, kind: str, frame: int, path: Path) -> None:
        self._client.log_artifact(self._id, str(path), f"{kind}_video")

    def latest(self, figures: Mapping[str, float]) -> None:
        tags = [self._entities.RunTag(f"latest.{name}", str(value)) for name, value in figures.items()]
        self._client.log_batch(self._id, tags=tags)

    def close(self, state: str) -> None:
        self._client.set_terminated(
            self._id, {"done": "FINISHED", "interrupted": "KILLED"}.get(state, "FAILED")
        )


def _name(text: str) -> str:
    """MLflow allows only these characters in the name of a metric or a parameter."""
    return re.sub(r"[^\w.\- ]", "_", text)
