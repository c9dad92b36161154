"""The run folder: its tables, snapshots, policies and status. See docs/snapshots.md."""
