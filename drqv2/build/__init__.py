"""Where settings become objects, in one direction: measurements, spec, plan, and then the trainer."""
