"""The columns of train.csv and eval.csv, and the ways in which people spell their names and numbers."""

import re
from collections.abc import Collection
from contextlib import suppress

PHASES = ("env", "act", "replay", "update", "eval", "save")
RESULTS = ("episode_reward", "success")  # a condition's columns are these with `_NAME` added
_MEMORY = (
    "rss pss tree_rss envs_rss gpu gpu_used workers_private evaluator_private replay_reserved replay_used"
)
TRAINER_COLUMNS = (
    *RESULTS,
    *("frame", "step", "fps", "buffer_size", "episode", "episode_length", "diverged_episodes", "total_time"),
    *(f"{phase}_time" for phase in PHASES),
    *(f"{name}_mb" for name in _MEMORY.split()),
)
AGENT_COLUMNS = (
    *("batch_reward", "critic_target_q", "critic_q1", "critic_q2", "critic_loss"),
    *("actor_loss", "actor_logprob", "actor_ent"),
)
HEALTH_COLUMNS = (
    *("action_saturation", "action_spread", "changing_pixels", "dead_features"),
    *("actor_dormant", "critic_dormant", "value_gap"),
)
_OWN_COLUMNS = (*TRAINER_COLUMNS, *AGENT_COLUMNS, *HEALTH_COLUMNS, "discounted_return")
# With the columns of score files and of the published curves.
_KNOWN_COLUMNS = (*_OWN_COLUMNS, "snapshot", "task", "condition", "train_seed", "seed", "hour")
_NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group}'\u2019\s]\d{{3}})+)([{mark}]\d*)?(e[+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


def letters(name: str) -> str:
    """Return what is left of a name without its case and separators."""
    return re.sub(r"[\s_-]", "", name.lower())


def return_beside(success_column: str) -> str:
    """Return the column with the same condition's return: episode_reward_NAME for success_NAME."""
    return success_column.replace("success", "episode_reward", 1)


def is_own_column(name: str, header: Collection[str] = ()) -> bool:
    """Whether the trainer writes this column, so that it must hold numbers."""
    is_condition = name.startswith("episode_reward_") or (
        name.startswith("success_") and return_beside(name) in header
    )
    return is_condition or name in _OWN_COLUMNS


def column_names(header: list[str]) -> list[str]:
    """Return the names that a header's cells stand for, such as `episode_reward` for "Episode Reward"."""
    names = [re.sub(r"^'(?=[\s']*[=+@-])", "", cell.strip()) for cell in header]
    return [name if _own_spelling(name) in names else _own_spelling(name) for name in names]


def _own_spelling(name: str) -> str:
    if known := [column for column in _KNOWN_COLUMNS if letters(column) == letters(name)]:
        return known[0]
    if name.startswith(("episode_reward_", "success_")):  # a condition's name keeps its case
        return name
    words = re.sub(r"[\s_-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return words if words.startswith(("episode_reward_", "success_")) else name


def readings(cell: str, delimiter: str) -> dict[str, str]:
    """Return a lower-case cell as `float` spells it, for each decimal mark under which it is a number."""
    if delimiter == "," or cell in ("nan", "inf", "-inf"):
        with suppress(ValueError):
            float(cell)
            return dict.fromkeys("." if "." in cell else ".,", cell)
    cell = cell.replace("\u2212", "-")
    return {
        mark: re.sub(rf"[^\de+{mark}-]", "", cell).replace(",", ".")
        for mark, number in _NUMBER_BY_DECIMAL_MARK.items()
        if number.fullmatch(cell)
    }
