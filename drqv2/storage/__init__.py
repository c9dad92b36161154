"""The files that a run keeps: snapshots and policies, and where they came from. See docs/format.md."""
