"""Print docs/settings.md, from the comments in cfgs/ and the rules in drqv2/config/schema.py."""

import re
from collections.abc import Iterator
from pathlib import Path

from drqv2.config import CONFIG_DIR
from drqv2.config.experiment import is_operational
from drqv2.config.schema import SETTINGS

INTRODUCTION = """\
# Settings

Give a setting on the command line as `key=value`, or in a YAML file. `task=`, `agent=`, `preset=` and
`sweep=` each choose a file of settings in [cfgs/](../cfgs). A setting marked ✓ leaves what is learned as it
is, so it may change when a run is resumed, and it does not split a report's groups.

`python scripts/settings_reference.py > docs/settings.md` writes this page."""
HEADER = "| Setting | Default | Accepts | Meaning | On resume |\n|---|---|---|---|:-:|"

# Settings that config.yaml does not spell out: each follows a key there, and has a default and a meaning.
ELSEWHERE = {
    "frame_stack": {
        "task_name": ("the task's", "the environment alone, where task=NAME also loads its settings"),
        "num_train_frames": ("the task's", "the length of the run; null has no end"),
        "stddev_schedule": ("the task's", "the deviation of the exploration noise, by step"),
    },
    "agent.stddev_clip": {
        "agent.encoder": ("`drqv2.agent.Encoder`", "the encoder's class, and its own keys"),
        "agent.encoder.channels": ("`32`", "channels of each convolution; add it with `+`"),
        "agent.encoder.layers": ("`4`", "convolutions; add it with `+`"),
        "agent.augmentation": ("`drqv2.agent.RandomShift`", "the augmentation's class, and its own keys"),
        "agent.augmentation.pad": ("`4`", "the largest shift in pixels, or 0 for none; add it with `+`"),
    },
}


def row(key: str, default: str, meaning: str) -> str:
    text = re.sub(r"[\w.+/]*[=_][\w.=/]+(\([\w,]+\))?", r"`\g<0>`", f"{SETTINGS[key].__doc__} | {meaning}")
    return f"| `{key}` | {default} | {text} | {'✓' * is_operational(key)} |"


def sections(path: Path, prefix: str = "") -> Iterator[str]:
    """A heading for each comment that starts a line, and a row for each setting."""
    group = ""
    for line in path.read_text().splitlines():
        if line.startswith("# "):
            yield f"\n## {re.split(r'[.] | [(]', line[2:])[0]}\n\n{HEADER}"
        elif found := re.fullmatch(r"(  )?(\w+):\s*(.*?)\s*(?:# (.*))?", line):
            is_nested, name, default, comment = found.groups()
            key, group = (f"{group}.{name}", group) if is_nested else (prefix + name, name)
            if same := re.fullmatch(r"\$\{(\w+)\}", default):
                comment = f"the agent's own copy of {same[1]}"
            if key in SETTINGS and comment and key != "agent.encoder":
                default = "by task" if default.startswith("${by_task") else f"`{default or '{kwargs: {}}'}`"
                yield row(key, default, comment)
            yield from (row(other, *cells) for other, cells in ELSEWHERE.get(key, {}).items())


def page() -> str:
    drm = sections(CONFIG_DIR / "agent" / "drm.yaml", "agent.")
    return "\n".join([INTRODUCTION, *sections(CONFIG_DIR / "config.yaml"), *drm]) + "\n"


if __name__ == "__main__":
    print(page(), end="")
