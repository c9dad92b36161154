"""Hydra's config, checked once and turned into a frozen model. Nothing here imports torch."""

from drqv2.config.composition import ComposedJob, compose, compose_job
from drqv2.config.declaration import flatten
from drqv2.config.experiment import learning_settings, paper_config
from drqv2.config.files import CONFIG_DIR
from drqv2.config.overrides import normalize_overrides
from drqv2.config.resuming import config_in_force
from drqv2.config.schema import Config
from drqv2.config.settings import SETTINGS

__all__ = [
    "CONFIG_DIR",
    "SETTINGS",
    "ComposedJob",
    "Config",
    "compose",
    "compose_job",
    "config_in_force",
    "flatten",
    "learning_settings",
    "normalize_overrides",
    "paper_config",
]
