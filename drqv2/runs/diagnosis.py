"""Reads from the rows of train.csv whether a run is dead, and why. docs/health.md has the evidence."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

Row = Mapping[str, float]
Values = Mapping[str, Any]


class Symptom(NamedTuple):
    name: str
    shows: Callable[[Row, Values], bool]  # from a row and the run's config
    steps: int  # for how long it must show in every row
    meaning: str
    remedy: str

    @property
    def advice(self) -> str:
        return f"{self.meaning}. What helps: {self.remedy}"


def _is_pinned(row: Row, config: Values) -> bool:
    """Whether every image gets the same extreme action, with no perturbation to come, such as DrM's."""
    is_perturbed = config["agent"].get("perturb_every_steps")
    return row["action_saturation"] == 1 and row["action_spread"] < 1e-4 and not is_perturbed


def _finds_no_reward(row: Row, config: Values) -> bool:
    is_uniform = row["step"] < (config["agent"].get("num_expl_steps") or 0)
    is_exploring = is_uniform or row["actor_ent"] >= 0  # the entropy is 0 at a deviation of 0.24
    return row["batch_reward"] == 0 and not (is_exploring or config.get("offline"))


# Causes come before their effects: the first that has lasted is the diagnosis.
SYMPTOMS = (
    Symptom(
        "blank image",
        lambda row, config: row["changing_pixels"] == 0 and not config.get("proprio"),
        1000,
        "every observation in a batch is the same image",
        "look at what the agent sees with save_train_video=true, and check the camera, wrappers and renderer",
    ),
    Symptom(
        "no reward",
        _finds_no_reward,
        5000,
        "no batch holds any reward, and little exploration noise is left to find one",
        "explore for longer with stddev_schedule and agent.num_expl_steps, or use agent=drm or demos.path",
    ),
    Symptom(
        "dead encoder",
        lambda row, config: row["dead_features"] == 1 and not config.get("proprio"),
        1000,
        "every feature is zero for every image, so no gradient reaches the encoder",
        "lower lr, or start from a working encoder with init_from",
    ),
    Symptom(
        "dormant critic",
        lambda row, config: row["critic_dormant"] > 0.9 and _is_pinned(row, config),
        2000,
        "over 90% of the critic's units are dormant, and every image gets the same extreme action",
        "lower lr, since steps that are too large do this; the paper's is 1e-4",
    ),
    Symptom(
        "saturated actions",
        _is_pinned,
        15_000,
        "the policy gives the same extreme action for every image, and its tanh passes no gradient",
        "lower lr, take another seed, or use agent=drm, which perturbs dormant networks",
    ),
)


class Diagnosis(NamedTuple):
    symptom: Symptom
    frame: int  # at which it began

    def __str__(self) -> str:
        return f"{self.symptom.name} since frame {self.frame:,}"

    @classmethod
    def from_dict(cls, stored: object) -> Self | None:
        """None for anything that `as_dict` does not return."""
        match stored:
            case {"symptom": name, "since_frame": int(frame)}:
                return next((cls(each, frame) for each in SYMPTOMS if each.name == name), None)
        return None

    def as_dict(self) -> dict[str, str | int]:
        name, _, _, meaning, remedy = self.symptom
        return {"symptom": name, "since_frame": self.frame, "meaning": meaning, "remedy": remedy}


class Examination:
    """Follows a run row by row. A diagnosis stands for as long as its symptom shows."""

    def __init__(self, config: Values, rows: Iterable[Row] = ()) -> None:
        self.diagnosis: Diagnosis | None = None
        self._config, self._first_rows = config, dict[Symptom, Row]()  # of the symptoms that show now
        for row in sorted((row for row in rows if "frame" in row), key=lambda row: row["frame"]):
            self.add(row)

    def add(self, row: Row) -> None:
        if not {"frame", "step"} <= row.keys():
            return
        for symptom in SYMPTOMS:
            with suppress(KeyError):  # a row that lacks its columns says nothing either way
                if symptom.shows(row, self._config):
                    self._first_rows.setdefault(symptom, row)
                else:
                    self._first_rows.pop(symptom, None)
        lasting = [
            Diagnosis(symptom, int(first["frame"]))
            for symptom in SYMPTOMS
            if (first := self._first_rows.get(symptom)) and row["step"] - first["step"] >= symptom.steps
        ]
        if self.diagnosis not in lasting:
            self.diagnosis = lasting[0] if lasting else None
