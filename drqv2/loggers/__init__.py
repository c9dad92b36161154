"""What a run reports as it goes: console, CSV, TensorBoard and video."""
