# Several jobs at once on this machine. docs/sweeps.md lists its keys.
_target_: drqv2.sweeps.local.Local
