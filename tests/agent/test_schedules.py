import subprocess
import sys

import pytest

from drqv2.errors import UserError
from drqv2.schedules import parse_schedule


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        (0.2, {0: 0.2, 10**9: 0.2}),
        ("0", {5: 0}),
        ("linear(1.0, 0.1, 1e3)", {0: 1, 500: 0.55, 1000: 0.1, 5000: 0.1}),
        ("step_linear(1,0.5,100,0.1,200)", {0: 1, 50: 0.75, 100: 0.5, 200: 0.3, 300: 0.1, 999: 0.1}),
    ],
)
def test_values(spec, values):
    schedule = parse_schedule(spec)
    assert {step: schedule(step) for step in values} == pytest.approx(values)


@pytest.mark.parametrize(
    "spec",
    [-0.1, "nan", "inf", "", None, "1,2", "cosine(1,0,9)", "linear(1,0)", "linear(1,-1,9)", "linear(1,0,0)"],
)
def test_bad_schedules_are_named(spec):
    with pytest.raises(UserError, match="stddev_schedule") as error:
        parse_schedule(spec)
    assert repr(spec) in str(error.value)


def test_parsing_needs_no_torch():
    code = "import sys, drqv2.schedules; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
