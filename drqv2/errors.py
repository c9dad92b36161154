"""Failures that are not bugs. The commands print these as one line, with no traceback."""


class UserError(Exception):
    """Bad input, or a machine that cannot do what was asked. The message names the cause."""


class DivergenceError(UserError):
    """The losses or the physics stopped being finite."""
