"""Write cfgs/config.yaml and docs/settings.md from the declarations in drqv2/config/settings.py.

The `defaults`, `agent` and `hydra` blocks of config.yaml are written by hand, and are kept.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from drqv2.config import CONFIG_DIR
from drqv2.config.experiment import role_of
from drqv2.config.settings import SETTINGS
from drqv2.validation import describe

CONFIG, PAGE = CONFIG_DIR / "config.yaml", Path(__file__).parents[1] / "docs" / "settings.md"
INTRODUCTION = """\
# Settings

Give a setting on the command line as `key=value`, or in a YAML file. `task=`, `agent=`, `preset=` and
`sweep=` each choose a file of settings in [cfgs/](../cfgs).

A key that nothing reads is refused with the nearest real one, and so is a setting that another switches off.
A key of your own must be read by an interpolation, as in `+n=5 'nstep=${n}'`. An agent checks its own keys.

A setting marked ✓ may change when a run is [resumed](snapshots.md#overrides-on-resume); of those, only
`eval_wrappers` splits a report's groups. An offline run may also go online, and then set what it has not used
so far, such as `num_envs`.

Each is declared in [settings.py](../drqv2/config/settings.py), from which
`python scripts/settings_reference.py` writes this page and `config.yaml`."""
HEADER = "| Setting | Default | Accepts | Meaning | On resume |\n|---|---|---|---|:-:|"
AGENT_HEADER = "| Setting | Default | Meaning |\n|---|---|---|"


def spelled(value: object) -> str:
    text = yaml.safe_dump([value], default_flow_style=True).strip()[1:-1]
    return "1e-4" if text == "0.0001" else text


def block(name: str) -> str:
    return re.search(rf"^{name}:.*(\n .*)+", CONFIG.read_text(), re.MULTILINE)[0]


def config_lines() -> Iterator[str]:
    yield block("defaults")
    last_group = ""
    for key, setting in SETTINGS.items():
        group, _, name = key.rpartition(".")
        if setting.heading:
            yield f"\n# {setting.heading}"
        if group and group != last_group:
            yield f"{group}:"
        last_group = group
        if key == "agent":
            yield block("agent")
        elif setting.default is ...:
            yield f"# {key}, set by the task's file: {setting.meaning}"
        else:
            yield f"{'  ' * bool(group)}{name}: {spelled(setting.default)} # {setting.meaning}"
    yield f"\n{block('hydra')}"


def code(text: str) -> str:
    return re.sub(r"[\w.+/]*[=_][\w.=/]*[\w/](\([\w,]+\))?", r"`\g<0>`", text)


def agent_rows(text: str) -> Iterator[str]:
    """A row for each key of an agent's YAML that has a comment."""
    for name, default, comment in re.findall(r"^ *(\w+): *(.*?) *# (.*)", text, re.MULTILINE):
        default = "by task" if default.startswith("${by_task") else default and f"`{default}`"
        yield f"| `agent.{name}` | {default} | {code(comment)} |"


def page_lines() -> Iterator[str]:
    yield INTRODUCTION
    for key, setting in SETTINGS.items():
        if setting.heading:
            yield f"\n## {setting.heading}\n\n{HEADER}"
        default = "below" if key == "agent" else "the task's"
        default = default if setting.default is ... else f"`{spelled(setting.default)}`"
        accepts = re.sub(r"a whole number of at least (\d+)", r"\1 or more", describe(setting.kind, True))
        text = code(f"{accepts.replace(' or more, up to', ' to')} | {setting.meaning}")
        yield f"| `{key}` | {default} | {text} | {'✓' * (role_of(key) != 'learning')} |"
    files = {f"agent={path.stem}": path.read_text() for path in sorted(CONFIG_DIR.glob("agent/*.yaml"))}
    for title, text in ({"The agent": block("agent")} | files).items():
        if rows := list(agent_rows(text)):
            yield from (f"\n## {title}\n\n{AGENT_HEADER}", *rows)


def documents() -> dict[Path, str]:
    return {CONFIG: "\n".join(config_lines()) + "\n", PAGE: "\n".join(page_lines()) + "\n"}


if __name__ == "__main__":
    for path, text in documents().items():
        path.write_text(text)
