"""What a person sees of a run: the console, CSV, TensorBoard, videos and the status file."""
