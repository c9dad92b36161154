"""The first release's Stable-Baselines3 saves name `replay.stacks.StackLayout`."""

from replay.core.stacks import StackLayout

__all__ = ["StackLayout"]
