"""Environments seen through pixels. Importing this package loads no simulator; `make_env` does."""

from drqv2.envs.allowances import bytes_per_frame
from drqv2.envs.checks import CheckedEnvironment
from drqv2.envs.factory import make_env
from drqv2.envs.frame_stack import FrameStack, Observation
from drqv2.envs.interface import Environment, PhysicsDivergenceError, Step
from drqv2.envs.rendering import Renderer, choose_renderer
from drqv2.envs.scenes import SCENES, RandomColors, RotateCamera, ShiftCamera, VideoBackground
from drqv2.envs.spec import EnvSpec
from drqv2.envs.tasks import PAPER_TASKS, action_size, canonical_task_name, default_episode_frames
from drqv2.envs.wrappers import ColorTint, Wrapper

__all__ = [
    "PAPER_TASKS",
    "SCENES",
    "CheckedEnvironment",
    "ColorTint",
    "EnvSpec",
    "Environment",
    "FrameStack",
    "Observation",
    "PhysicsDivergenceError",
    "RandomColors",
    "Renderer",
    "RotateCamera",
    "ShiftCamera",
    "Step",
    "VideoBackground",
    "Wrapper",
    "action_size",
    "bytes_per_frame",
    "canonical_task_name",
    "choose_renderer",
    "default_episode_frames",
    "make_env",
]
