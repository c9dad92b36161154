"""The columns of train.csv and eval.csv, and the ways in which people spell their names and numbers."""

import re
from contextlib import suppress

PHASES = ("env", "act", "replay", "update", "eval", "save")
RESULTS = ("frame", "episode_reward", "success")  # a condition's columns begin with the last two
_MEMORY = (
    "rss pss tree_rss envs_rss gpu gpu_used workers_private evaluator_private replay_reserved replay_used"
)
_OWN_COLUMNS = (
    *RESULTS,
    *("step", "fps", "buffer_size", "episode", "episode_length", "diverged_episodes", "total_time"),
    *("batch_reward", "critic_target_q", "critic_q1", "critic_q2", "critic_loss"),
    *("actor_loss", "actor_logprob", "actor_ent"),
    *(f"{phase}_time" for phase in PHASES),
    *(f"{name}_mb" for name in _MEMORY.split()),
)
_BY_LETTERS = {name.replace("_", ""): name for name in (*_OWN_COLUMNS, "seed", "hour")}  # published curves
_NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group}'\u2019\s]\d{{3}})+)([{mark}]\d*)?(e[+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


def is_own_column(name: str) -> bool:
    """Whether the trainer writes this column, so that it must hold numbers."""
    return name in _OWN_COLUMNS


def column_names(header: list[str]) -> list[str]:
    """Return the names that a header's cells stand for, such as `episode_reward` for "Episode Reward"."""
    names = [re.sub(r"^'(?=[\s']*[=+@-])", "", cell.strip()) for cell in header]
    return [name if _own_spelling(name) in names else _own_spelling(name) for name in names]


def _own_spelling(name: str) -> str:
    words = re.sub(r"[\s_-]+", "_", name.lower())
    is_condition = words.startswith(("episode_reward_", "success_"))
    return _BY_LETTERS.get(words.replace("_", ""), words if is_condition else name)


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
