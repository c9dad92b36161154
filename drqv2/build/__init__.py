"""Where settings become objects, in one direction: measurements, spec, plan, and then the trainer."""

from drqv2.build.agent import make_agent, make_learner
from drqv2.build.environment import check_camera, env_spec, make_environment
from drqv2.build.planning import measure, plan_run
from drqv2.build.trackers import make_trackers

__all__ = [
    "check_camera",
    "env_spec",
    "make_agent",
    "make_environment",
    "make_learner",
    "make_trackers",
    "measure",
    "plan_run",
]
