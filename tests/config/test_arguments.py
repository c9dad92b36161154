from pathlib import Path
from typing import Literal

import numpy as np
import pytest
from pydantic import Field

from drqv2.config.arguments import parse_arguments
from drqv2.errors import UserError
from drqv2.validation import Component, Count, Model, Positive, UserPath, checks_arguments


class Options(Model):
    run: UserPath = Field(description="a run folder")
    episodes: Count | Literal["run"] = 10
    wrappers: list[Component] = Field([])
    folders: list[UserPath] | UserPath = Field([])


def test_arguments_are_read_as_the_train_command_reads_them():
    options = parse_arguments(
        Options, ["1.10", "episodes=1e2", "wrappers=[{_target_:a.B,x:1}]", "folders=[a]"], ""
    )
    assert dict(options) == {
        "run": Path("1.10"),
        "episodes": 100,
        "wrappers": [{"_target_": "a.B", "x": 1}],
        "folders": [Path("a")],
    }


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ([], "run=PATH is required: a run folder"),
        (["run="], "run is empty"),
        (["a", "episode=1"], "there is no key 'episode'; try episodes"),
        (["a", "episodes=0"], "episodes must be run or a whole number of at least 1, not 0"),
        (["a", "wrappers=[{"], "wrappers=.. cannot be read"),
    ],
)
def test_a_bad_argument_is_named(argv, message):
    with pytest.raises(UserError, match=message):
        parse_arguments(Options, argv, "")


def test_a_function_checks_the_arguments_that_have_constrained_types():
    @checks_arguments("agent.")
    def make(shape: tuple, lr: Positive, width: Count = 1):
        return shape, lr, width

    assert repr(make("any", 1, width=np.float64(1e3))) == "('any', 1, 1000)"
    with pytest.raises(UserError, match=r"^agent\.lr must be a positive number, not True$"):
        make((), True)
    with pytest.raises(UserError, match=r"no setting agent\.widht; try agent\.width$"):
        make((), 1, widht=2)
    with pytest.raises(UserError, match=r"^agent\.lr is not set$"):
        make(())
