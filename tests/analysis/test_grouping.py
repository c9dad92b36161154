import subprocess
import sys

import pytest

from drqv2.analysis.grouping import changes_from_paper, group_names
from drqv2.config import CONFIG_DIR, compose, paper_config


def config(task, **settings):
    return paper_config(task) | settings


def test_a_config_gets_every_group_that_it_fits_in_any_order():
    configs = [config("cheetah_run"), config("cheetah_run", nstep=1), config("walker_walk")]
    names = [["exp"], ["exp nstep=1"], ["exp", "exp nstep=1"]]
    assert group_names(configs) == names
    assert group_names(configs[::-1]) == names[::-1]
    assert group_names([]) == []


def test_the_precision_default_of_either_release_is_the_papers():
    configs = [config("cheetah_run", precision=precision) for precision in ("auto", "fp32", "bf16")]
    assert group_names(configs) == [["exp"], ["exp"], ["exp precision=bf16"]]
    assert [changes_from_paper(each) for each in configs] == [{}, {}, {"precision": "bf16"}]


@pytest.mark.slow
def test_naming_groups_imports_nothing_heavy():
    code = "import sys, drqv2.analysis.grouping; print({'matplotlib', 'scipy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    "agent", sorted({path.stem for path in (CONFIG_DIR / "agent").iterdir()} - {"drqv2"})
)
def test_a_shipped_agent_and_its_defaults_are_one_setting(agent):
    assert changes_from_paper(compose(["task=cheetah_run", f"agent={agent}"])) == {"agent": agent}
