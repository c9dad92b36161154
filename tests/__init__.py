# A regular package, so that a stray `tests` which some library has installed cannot hide it.
