"""Many runs from one command. Each job is a fresh process, with a config and a source frozen at launch."""
