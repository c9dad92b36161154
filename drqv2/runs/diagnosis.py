"""Reads from the rows of train.csv whether a run is dead, and why. docs/health.md has the evidence."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, Self

Row = Mapping[str, float]


class Symptom(NamedTuple):
    name: str
    shows: Callable[[Row], bool]  # a column that a row lacks is NaN, so no comparison with it holds
    steps: int  # for how long it must show in every row
    meaning: str
    remedy: str

    @property
    def advice(self) -> str:
        return f"{self.meaning}. What helps: {self.remedy}"


def _acts_blindly(row: Row) -> bool:
    return row["action_spread"] < 1e-4


def _is_pinned(row: Row) -> bool:
    """DrM, which logs `dormant_ratio`, perturbs its weights from time to time, and so never stays pinned."""
    return row["action_saturation"] == 1 and _acts_blindly(row) and math.isnan(row["dormant_ratio"])


# Causes come before their effects: the first that has lasted is the diagnosis.
SYMPTOMS = (
    Symptom(
        "blank image",
        lambda row: row["changing_pixels"] == 0 and _acts_blindly(row),
        1000,
        "every observation in a batch is the same image",
        "look at what the agent sees with save_train_video=true, and check the camera, wrappers and renderer",
    ),
    Symptom(
        "no reward",
        lambda row: row["batch_reward"] == 0 and row["actor_ent"] < 0,  # a deviation under 0.24
        5000,
        "no batch holds any reward, and little exploration noise is left to find one",
        "explore for longer with stddev_schedule and agent.num_expl_steps, or use agent=drm or demos.path",
    ),
    Symptom(
        "dead encoder",
        lambda row: row["dead_features"] == 1 and _acts_blindly(row),
        1000,
        "every feature is zero for every image, so no gradient reaches the encoder",
        "lower lr, or start from a working encoder with init_from",
    ),
    Symptom(
        "dormant critic",
        lambda row: row["critic_dormant"] > 0.9 and _is_pinned(row),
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
    """Follows a run row by row. A diagnosis is withdrawn if its symptom goes."""

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self.diagnosis: Diagnosis | None = None
        self._first_rows: dict[Symptom, Row] = {}  # of the symptoms that show now
        for row in rows:
            self.add(row)

    def add(self, row: Row) -> None:
        # Where several episodes end in one round, only the first row has had updates.
        if not ({"frame", "step", "batch_reward"} <= row.keys()):
            return
        row = defaultdict(lambda: math.nan, row)
        self._first_rows = {each: self._first_rows.get(each, row) for each in SYMPTOMS if each.shows(row)}
        lasting = (
            Diagnosis(symptom, int(first["frame"]))
            for symptom, first in self._first_rows.items()
            if row["step"] - first["step"] >= symptom.steps
        )
        self.diagnosis = next(lasting, None)
